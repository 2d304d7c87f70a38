# Added by tests/gpu, which defines matlane_gpu_program.
matlane_gpu_program(gpu_bench
    SOURCES bandwidth_contests.cc contest.cc cublas_peers.cc cusparse_peers.cc gemm_contests.cc
            inputs.cc kernels_alone.cc main.cc patterns.cc peer.cc sparse_contests.cc
    LIBRARIES matlane_cpu matlane_io matlane_test_allocator GTest::gtest
    ARGUMENTS --tiny --gtest_brief=1)

if(TARGET matlane_cuda AND MATLANE_BUILD_BENCHMARKS)
  add_executable(matlane-bench-planning planning.cc)
  target_link_libraries(matlane-bench-planning PRIVATE matlane_cuda_backend)
  set_target_properties(matlane-bench-planning PROPERTIES
      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()
