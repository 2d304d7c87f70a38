matlane_test(cpu_backend_test
  SOURCES bfloat16_test.cc every_target_test.cc interruption_test.cc large_shapes_test.cc
          long_reductions_test.cc schedule_test.cc shared_weights_test.cc short_rows_test.cc
  LIBRARIES matlane_backend_suite matlane_cpu matlane_test_allocator)

# Apart from the kernels, so that it is quick to build with ThreadSanitizer.
matlane_test(thread_pool_test SOURCES thread_pool_test.cc LIBRARIES matlane_thread_pool)
