# Statuses, allocation, threads and timers, for the server and the client alike.
add_library(matlane_base allocator.cc executor.cc spare_threads.cc timers.cc)
target_include_directories(matlane_base PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(matlane_base PUBLIC absl::cord absl::core_headers absl::statusor absl::strings
                                          Threads::Threads)
