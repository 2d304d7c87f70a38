add_executable(matlane-demo demo.cc)
target_link_libraries(matlane-demo PRIVATE matlane::client)
