add_subdirectory(cpu)
add_library(matlane_bench_process STATIC process.cc)
target_link_libraries(matlane_bench_process PUBLIC matlane_dense PRIVATE absl::cleanup)
add_subdirectory(service)
add_subdirectory(soak)

add_executable(matlane-bench-growth growth.cc)
target_link_libraries(matlane-bench-growth PRIVATE matlane_cpu matlane_ops)
