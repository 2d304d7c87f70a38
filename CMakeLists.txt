cmake_minimum_required(VERSION 3.25)
project(matlane VERSION 0.1.0 LANGUAGES CXX)

option(MATLANE_BUILD_TESTS "Build the tests" ON)
option(MATLANE_BUILD_BENCHMARKS "Build the benchmarks" ON)
option(MATLANE_CUDA "Build the CUDA backend if the toolkit is found" ON)
option(MATLANE_FUZZ "Build the libFuzzer targets; see the fuzz preset" OFF)
option(MATLANE_WERROR "Treat compiler warnings as errors" OFF)
set(MATLANE_SANITIZE "" CACHE STRING "Sanitizers for the whole build, such as address,undefined")

include(cmake/Toolchain.cmake)

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
# Only protobuf's own package files name the parts of Abseil that it needs, and Debian has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
find_package(gRPC 1.51 CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)

add_subdirectory(base)
add_subdirectory(tensor)
add_subdirectory(kernels)
add_subdirectory(graph)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(client/cpp)
add_subdirectory(client/cli)
add_subdirectory(examples)

# What is shipped: the server, the CLI and, where it can be built, the CUDA module.
add_custom_target(matlane_programs DEPENDS matlane-server matlane)
if(TARGET matlane_cuda)
  add_dependencies(matlane_programs matlane_cuda)
endif()

include(cmake/Install.cmake)

if(MATLANE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

if(MATLANE_BUILD_TESTS OR MATLANE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

if(MATLANE_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()
