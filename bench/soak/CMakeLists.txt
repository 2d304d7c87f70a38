add_executable(matlane-soak latency.cc main.cc memory.cc overload.cc restarts.cc teams.cc)
target_link_libraries(matlane-soak PRIVATE matlane_bench_process matlane_io matlane_load
                                           absl::cleanup absl::str_format absl::synchronization)
add_dependencies(matlane-soak matlane-server)
# Its time goes to the libraries that it calls.
target_compile_options(matlane-soak PRIVATE -O0)
