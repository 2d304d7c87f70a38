# An outside project, which knows only an installed Matlane.
cmake_minimum_required(VERSION 3.25)
project(caller LANGUAGES CXX)

find_package(matlane 0.1 REQUIRED)

add_executable(caller ../../../examples/caller.cc)
target_link_libraries(caller PRIVATE matlane::client)

# Every installed header must compile without the source tree.
file(GLOB headers ${matlane_DIR}/../../../include/matlane/*.h)
list(TRANSFORM headers PREPEND "SHELL:-include ")
target_compile_options(caller PRIVATE ${headers})
