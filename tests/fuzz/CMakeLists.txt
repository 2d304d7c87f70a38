add_custom_target(matlane_fuzzers)

# matlane_fuzzer(NAME SOURCES ... LIBRARIES ... [REPLAYS COUNT]) builds a libFuzzer program, which
# scripts/fuzz.sh runs. Its sources define what fuzzer.h declares. Without MATLANE_FUZZ they are only
# linted.
#
# REPLAYS is for one that needs the messages or most of the server, which take long to build with
# sanitizers. Without MATLANE_FUZZ it is an ordinary test that tries so many inputs.
function(matlane_fuzzer name)
  cmake_parse_arguments(ARG "" "REPLAYS" "SOURCES;LIBRARIES" ${ARGN})
  if(MATLANE_FUZZ)
    add_executable(${name} ${ARG_SOURCES})
    # Clang 14's AddressSanitizer fails at random in position-independent programs on new kernels.
    target_link_options(${name} PRIVATE -fsanitize=fuzzer -no-pie)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzzers)
    add_dependencies(matlane_fuzzers ${name})
  elseif(ARG_REPLAYS)
    add_executable(${name} ${ARG_SOURCES} replay.cc)
    target_compile_options(${name} PRIVATE -O0)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
    add_test(NAME ${name} COMMAND ${name} ${ARG_REPLAYS})
    set_tests_properties(${name} PROPERTIES TIMEOUT 900)
  else()
    add_library(${name} OBJECT EXCLUDE_FROM_ALL ${ARG_SOURCES})
  endif()
  target_link_libraries(${name} PRIVATE matlane_fuzz_driver ${ARG_LIBRARIES})
endfunction()

add_library(matlane_fuzz_driver OBJECT EXCLUDE_FROM_ALL fuzzer.cc)
target_include_directories(matlane_fuzz_driver PUBLIC ${PROJECT_SOURCE_DIR})

add_library(matlane_fuzz_files EXCLUDE_FROM_ALL files.cc)
target_link_libraries(matlane_fuzz_files PUBLIC matlane_io)
foreach(format edge_list matrix_market npy npz safetensors shard_index)
  matlane_fuzzer(${format}_fuzzer SOURCES ${format}_fuzzer.cc LIBRARIES matlane_fuzz_files)
endforeach()

find_package(PkgConfig REQUIRED)
pkg_check_modules(libarchive REQUIRED IMPORTED_TARGET libarchive)
matlane_fuzzer(tar_fuzzer SOURCES tar_fuzzer.cc LIBRARIES matlane_fuzz_files PkgConfig::libarchive)

find_package(ZLIB REQUIRED)
matlane_fuzzer(saved_program_fuzzer SOURCES saved_program_fuzzer.cc
               LIBRARIES matlane_fuzz_files matlane_saved_program_reader ZLIB::ZLIB REPLAYS 20000)

matlane_fuzzer(lifted_arrays_fuzzer SOURCES lifted_arrays_fuzzer.cc LIBRARIES matlane_proto
               REPLAYS 20000)
matlane_fuzzer(request_fuzzer SOURCES request_fuzzer.cc LIBRARIES matlane_decoding matlane_reference
               REPLAYS 20000)
matlane_fuzzer(lane_fuzzer SOURCES lane_fuzzer.cc ../support/raw_lane.cc
               LIBRARIES matlane_pipeline matlane_reference REPLAYS 1000)
