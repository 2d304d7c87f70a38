# The load generator behind `matlane load-test` and bench/service.
add_library(matlane_load STATIC driver.cc workload.cc)
target_link_libraries(matlane_load PUBLIC matlane_client PRIVATE matlane_base)
# It works out large products, and GCC does not vectorise the loop at -O2.
set_source_files_properties(workload.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
