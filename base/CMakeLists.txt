# Threads and timers, for the server and the client alike.
add_library(matlane_base executor.cc timers.cc)
target_include_directories(matlane_base PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(matlane_base PUBLIC absl::core_headers Threads::Threads)
