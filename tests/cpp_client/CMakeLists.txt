matlane_test(cpp_client_test
    SOURCES client_test.cc fake_lane_server.cc fake_program_server.cc fake_service.cc lane_test.cc
            lane_wire_test.cc program_test.cc program_wire_test.cc relay.cc settings_test.cc
    LIBRARIES matlane_test_server matlane_cpu matlane_grpc_bytes matlane_io)

add_test(NAME cpp_client_over_grpc_test
         COMMAND cpp_client_test --gtest_brief=1
                 --gtest_filter=FullServerTest.*:VersionTest.*:*RepeatedRunTest.*-*SendsItsSteps*)
set_tests_properties(cpp_client_over_grpc_test PROPERTIES ENVIRONMENT MATLANE_TEST_WITHOUT_LANES=1 TIMEOUT 900)
