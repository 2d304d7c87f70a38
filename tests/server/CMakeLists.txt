add_library(matlane_test_server test_server.cc)
target_link_libraries(matlane_test_server PUBLIC matlane_server matlane_client matlane_test_support
                      PRIVATE gRPC::grpc++)

add_library(matlane_server_suite OBJECT server_suite.cc)
target_link_libraries(matlane_server_suite PUBLIC matlane_test_server)

matlane_test(queue_test SOURCES queue_test.cc LIBRARIES matlane_queue)
matlane_test(server_test SOURCES server_test.cc LIBRARIES matlane_server_suite matlane_cpu matlane_proto)

# Its outcome depends on how the machine schedules threads, so it stays out of the default run.
matlane_test(batching_test SOURCES batching_test.cc LIBRARIES matlane_test_server matlane_cpu)
set_tests_properties(batching_test PROPERTIES LABELS full)

add_test(NAME process_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/process_test.sh ${PROJECT_BINARY_DIR}/bin)
