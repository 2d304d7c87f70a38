add_library(matlane_test_server raw_stream.cc test_server.cc)
target_link_libraries(matlane_test_server PUBLIC matlane_server matlane_client matlane_test_support
                      PRIVATE matlane_grpc_bytes)

add_library(matlane_server_suite OBJECT programs_suite.cc residents_suite.cc server_suite.cc)
target_link_libraries(matlane_server_suite PUBLIC matlane_test_server)

matlane_test(queue_test SOURCES fairness_test.cc queue_test.cc LIBRARIES matlane_queue)
matlane_test(pipeline_test SOURCES pipeline_test.cc
             LIBRARIES matlane_pipeline matlane_reference matlane_test_support)
matlane_test(lane_test SOURCES lane_test.cc ../support/raw_lane.cc
             LIBRARIES matlane_pipeline matlane_cpu matlane_test_support)
matlane_test(parts_test SOURCES parts_test.cc
             LIBRARIES matlane_test_server matlane_cpu matlane_proto)
matlane_test(store_test SOURCES store_test.cc
             LIBRARIES matlane_store matlane_reference matlane_test_support)
matlane_test(server_test
    SOURCES caches_test.cc execute_test.cc overload_test.cc replicas_test.cc residents_test.cc
            security_test.cc server_test.cc
    LIBRARIES matlane_server_suite matlane_cpu matlane_io matlane_proto)

# Clients take lanes where they can, so those tests that depend on the transport run again without.
add_test(NAME server_over_grpc_test
         COMMAND server_test --gtest_brief=1
                 --gtest_filter=Host/*:AsyncClientTest.*:BusyServerTest.*:ConnectionAgeTest.*:LimitTest.*:ReplicasTest.*:StopTest.*)
set_tests_properties(server_over_grpc_test PROPERTIES ENVIRONMENT MATLANE_TEST_WITHOUT_LANES=1 TIMEOUT 900)

# Its outcome depends on how the machine schedules threads, so it stays out of the default run.
matlane_test(batching_test SOURCES batching_test.cc LIBRARIES matlane_test_server matlane_cpu)
set_tests_properties(batching_test PROPERTIES LABELS full)

add_test(NAME process_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/process_test.sh ${PROJECT_BINARY_DIR}/bin)

add_subdirectory(access)
add_subdirectory(store)
