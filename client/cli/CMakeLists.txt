add_subdirectory(load)

add_executable(matlane arguments.cc commands.cc main.cc print.cc)
target_compile_definitions(matlane PRIVATE MATLANE_VERSION="${PROJECT_VERSION}")
# This code only reads flags, and optimising CLI11 is slow.
set_source_files_properties(commands.cc main.cc PROPERTIES COMPILE_OPTIONS -O0)
target_link_libraries(matlane PRIVATE matlane_client matlane_io absl::time CLI11::CLI11)
