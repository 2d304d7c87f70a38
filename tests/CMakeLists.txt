find_package(GTest CONFIG REQUIRED)

set(MATLANE_DATA_DIR ${PROJECT_SOURCE_DIR}/../shared/data
    CACHE PATH "Public matrices. Tests that need them skip where they are absent")

# Tests are compiled without optimisation: their time goes to the libraries they call.
add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-O0>)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# matlane_test(NAME SOURCES ... LIBRARIES ...) builds a GoogleTest program and registers it.
function(matlane_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gmock_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
endfunction()

add_library(matlane_test_support support/tensors.cc)
target_link_libraries(matlane_test_support PUBLIC matlane_tensor GTest::gmock)

add_library(matlane_test_allocator support/test_allocator.cc)
target_link_libraries(matlane_test_allocator PUBLIC matlane_check)

add_subdirectory(tensor)
add_subdirectory(ops)
add_subdirectory(proto)
add_subdirectory(schema)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(cpp_client)
add_subdirectory(kernels)
add_subdirectory(package)
