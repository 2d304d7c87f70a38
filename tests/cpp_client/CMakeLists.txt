matlane_test(cpp_client_test SOURCES client_test.cc relay.cc settings_test.cc
             LIBRARIES matlane_test_server matlane_cpu matlane_io)
