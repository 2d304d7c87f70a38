matlane_test(cli_test SOURCES cli_test.cc LIBRARIES matlane_io matlane_test_server)
target_compile_definitions(cli_test PRIVATE MATLANE_CLI="$<TARGET_FILE:matlane>")
add_dependencies(cli_test matlane)
