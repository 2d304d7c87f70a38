matlane_test(proto_test SOURCES compatibility_test.cc lifted_arrays_test.cc wire_test.cc
             LIBRARIES matlane_proto matlane_test_support)
target_compile_definitions(proto_test PRIVATE RELEASED_SCHEMA="${CMAKE_CURRENT_SOURCE_DIR}/released.txt")
