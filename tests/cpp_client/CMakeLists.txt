matlane_test(cpp_client_test
    SOURCES client_test.cc fake_lane_server.cc fake_program_server.cc fake_service.cc lane_test.cc
            lane_wire_test.cc preloaded_program_test.cc program_test.cc program_wire_test.cc
            relay.cc settings_test.cc
    LIBRARIES matlane_test_server matlane_cpu matlane_grpc_bytes matlane_io)
set_source_files_properties(preloaded_program_test.cc PROPERTIES COMPILE_DEFINITIONS
                            SAVED_PROGRAMS="${PROJECT_SOURCE_DIR}/tests/support/saved_programs")

add_test(NAME cpp_client_over_grpc_test
         COMMAND cpp_client_test --gtest_brief=1
                 --gtest_filter=FullServerTest.*:PreloadedProgramTest.*:VersionTest.*:*RepeatedRunTest.*-*SendsItsSteps*)
set_tests_properties(cpp_client_over_grpc_test PROPERTIES ENVIRONMENT MATLANE_TEST_WITHOUT_LANES=1 TIMEOUT 900)
