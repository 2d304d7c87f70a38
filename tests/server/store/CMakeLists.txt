matlane_test(transfers_test SOURCES transfers_test.cc
             LIBRARIES matlane_test_server matlane_cpu matlane_proto)
