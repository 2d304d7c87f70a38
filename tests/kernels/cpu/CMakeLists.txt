matlane_test(cpu_backend_test
  SOURCES every_target_test.cc interruption_test.cc large_shapes_test.cc thread_pool_test.cc
  LIBRARIES matlane_backend_suite matlane_cpu)
