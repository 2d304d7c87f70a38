matlane_test(access_test SOURCES cgroup_test.cc health_test.cc withdrawal_test.cc
             LIBRARIES matlane_test_server matlane_cpu matlane_proto)
