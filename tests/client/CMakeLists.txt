find_package(nlohmann_json CONFIG REQUIRED)
matlane_test(cli_test SOURCES cli_load_test.cc cli_output_test.cc cli_server_test.cc cli_test.cc
             LIBRARIES matlane_cli_output matlane_io matlane_load matlane_test_server
                       nlohmann_json::nlohmann_json)
target_compile_definitions(cli_test PRIVATE MATLANE_CLI="$<TARGET_FILE:matlane>")
add_dependencies(cli_test matlane)
