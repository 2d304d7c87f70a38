add_subdirectory(cpu)
add_subdirectory(service)

add_executable(matlane-bench-growth growth.cc)
target_link_libraries(matlane-bench-growth PRIVATE matlane_cpu matlane_ops)
