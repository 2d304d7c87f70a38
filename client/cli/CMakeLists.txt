add_subdirectory(load)

add_library(matlane_cli_output STATIC picture.cc print.cc progress.cc show.cc)
target_link_libraries(matlane_cli_output PUBLIC matlane_client matlane_io)

add_executable(matlane arguments.cc commands.cc files.cc health.cc load_test.cc main.cc
                       operator_commands.cc packed_form.cc saved_programs.cc session.cc)
target_compile_definitions(matlane PRIVATE MATLANE_VERSION="${PROJECT_VERSION}")
# Nothing here needs speed, and optimising CLI11 and gRPC's headers is slow.
set_source_files_properties(commands.cc health.cc load_test.cc main.cc operator_commands.cc
                            packed_form.cc saved_programs.cc PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(matlane PRIVATE matlane_cli_output matlane_grpc_bytes matlane_io matlane_load
                                      matlane_saved_program_reader absl::synchronization absl::time
                                      CLI11::CLI11)
