matlane_test(cpp_client_test
    SOURCES client_test.cc fake_program_server.cc program_test.cc program_wire_test.cc relay.cc
            settings_test.cc
    LIBRARIES matlane_test_server matlane_cpu matlane_grpc_bytes matlane_io)
