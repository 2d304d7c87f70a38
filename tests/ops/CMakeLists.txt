add_library(matlane_operator_suite OBJECT attention_memory_test.cc dense_test.cc gradient_test.cc
            layout_test.cc long_sum_test.cc operator_suite.cc promotion_test.cc
            random_program_test.cc sparse_test.cc)
target_link_libraries(matlane_operator_suite PUBLIC matlane_graph matlane_test_allocator
                      matlane_test_support)

matlane_test(ops_test SOURCES backends_test.cc cut_gemms_test.cc passes_test.cc refusal_test.cc
                              shape_steps_test.cc
             LIBRARIES matlane_operator_suite matlane_check matlane_cpu)

add_executable(cpp_caller cpp_caller.cc)
target_link_libraries(cpp_caller PRIVATE matlane_client matlane_io)
