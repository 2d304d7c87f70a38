if(NOT MATLANE_CUDA)
  return()
endif()
if(MATLANE_SANITIZE MATCHES "thread|memory")
  message(STATUS "The CUDA emulation needs AddressSanitizer, so it is left out of this build")
  return()
endif()

add_subdirectory(emulation)

# Each run of ctest counts lines afresh, for scripts/cuda-coverage.sh.
add_test(NAME cuda_forget_line_counts COMMAND find ${CMAKE_CURRENT_BINARY_DIR} -name *.gcda -delete)
set_tests_properties(cuda_forget_line_counts PROPERTIES FIXTURES_SETUP fresh_line_counts)
set(emulated_test LABELS cuda-emulated FIXTURES_REQUIRED fresh_line_counts)

add_library(matlane_cuda_paths_suite OBJECT
    lean_suite.cc paths_suite.cc resident_suite.cc tiles_suite.cc)
target_link_libraries(matlane_cuda_paths_suite PUBLIC matlane_test_allocator GTest::gmock)

add_library(matlane_fake_driver MODULE fake_driver.cc)
set_target_properties(matlane_fake_driver PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(fake_driver FAKE_DRIVER="$<TARGET_FILE:matlane_fake_driver>")

# The suites that every backend passes.
matlane_test(cuda_backend_test SOURCES backend_test.cc
    LIBRARIES matlane_cuda_emulated matlane_backend_suite matlane_cuda_paths_suite
              matlane_operator_suite)
matlane_test(cuda_server_test SOURCES pinned_test.cc server_test.cc
    LIBRARIES matlane_cuda_emulated matlane_server_suite)

# The loader again, with its lines counted.
add_library(matlane_cuda_counted_loader OBJECT ${PROJECT_SOURCE_DIR}/kernels/cuda/loader.cc)
target_link_libraries(matlane_cuda_counted_loader PUBLIC matlane_dense ${CMAKE_DL_LIBS})
target_compile_options(matlane_cuda_counted_loader PRIVATE --coverage)
target_compile_definitions(matlane_cuda_counted_loader PRIVATE
    $<TARGET_PROPERTY:matlane_cuda_loader,COMPILE_DEFINITIONS>)
set_target_properties(matlane_cuda_counted_loader PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

matlane_test(cuda_pipeline_test
    SOURCES batching_test.cc choices_test.cc emulation_test.cc fault_test.cc loader_test.cc resident_test.cc
            plans_test.cc routes_test.cc turns_test.cc
            candidates_test.cc
    LIBRARIES matlane_cuda_emulated matlane_cuda_counted_loader matlane_test_allocator)
set_source_files_properties(emulation_test.cc PROPERTIES COMPILE_OPTIONS
    "$<TARGET_PROPERTY:matlane_emulation_checks,INTERFACE_COMPILE_OPTIONS>")
target_compile_definitions(cuda_pipeline_test PRIVATE
    ${fake_driver} EMULATED_MODULE="$<TARGET_FILE:matlane_emulated_module>")
add_dependencies(cuda_pipeline_test matlane_emulated_module matlane_fake_driver)

set_tests_properties(cuda_backend_test cuda_pipeline_test cuda_server_test
                     PROPERTIES ${emulated_test})

if(TARGET matlane_cuda)
  matlane_test(cuda_toolkit_test SOURCES toolkit_test.cc
      LIBRARIES matlane_cuda_backend matlane_cuda_loader)
  target_compile_definitions(cuda_toolkit_test PRIVATE
      ${fake_driver} CUDA_MODULE="$<TARGET_FILE:matlane_cuda>")
  add_dependencies(cuda_toolkit_test matlane_cuda matlane_fake_driver)
  add_subdirectory(ptx)
endif()

add_subdirectory(${PROJECT_SOURCE_DIR}/tests/gpu ${PROJECT_BINARY_DIR}/tests/gpu)
