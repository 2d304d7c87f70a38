add_executable(matlane-demo demo.cc)
target_link_libraries(matlane-demo PRIVATE matlane::client)

# tests/package builds this one against an installed Matlane.
add_executable(matlane-caller EXCLUDE_FROM_ALL caller.cc)
target_link_libraries(matlane-caller PRIVATE matlane::client)
