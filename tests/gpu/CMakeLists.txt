# The programs of scripts/gpu-check.sh. They lie one folder below the build's root, as the server
# does, so that they find the module.

# matlane_gpu_program(NAME SOURCES ... LIBRARIES ... ARGUMENTS ...) builds a program that calls the
# CUDA libraries itself, and tests a copy of it on the emulation.
function(matlane_gpu_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES;ARGUMENTS" ${ARGN})
  add_executable(${name}_emulated ${ARG_SOURCES})
  target_link_libraries(${name}_emulated PRIVATE matlane_cuda_emulated ${ARG_LIBRARIES})
  set_target_properties(${name}_emulated PROPERTIES OUTPUT_NAME ${name}
      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/rehearsal/gpu)
  add_test(NAME ${name}_emulated COMMAND ${name}_emulated ${ARG_ARGUMENTS})
  set_tests_properties(${name}_emulated PROPERTIES ${emulated_test} TIMEOUT 300)
  if(TARGET matlane_cuda)
    add_executable(${name} ${ARG_SOURCES})
    target_link_libraries(${name} PRIVATE matlane_cuda_backend ${ARG_LIBRARIES})
    target_compile_options(${name} PRIVATE -O2)
    set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
        EXPORT_COMPILE_COMMANDS OFF RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpu)
  endif()
endfunction()

matlane_gpu_program(gpu_probes SOURCES probes.cc)
add_subdirectory(${PROJECT_SOURCE_DIR}/bench/gpu ${PROJECT_BINARY_DIR}/bench/gpu)

if(NOT TARGET matlane_cuda)
  return()
endif()

add_executable(gpu_find_device find_device.cc)
target_link_libraries(gpu_find_device PRIVATE matlane_cuda_loader)

add_executable(gpu_test gpu_test.cc)
target_link_libraries(gpu_test PRIVATE
    matlane_cuda_loader matlane_backend_suite matlane_cuda_paths_suite matlane_operator_suite
    matlane_server_suite GTest::gmock_main)

set_target_properties(gpu_find_device gpu_test PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpu)

# A rehearsal lays rehearsal/ over the programs, which then find the emulation in the card's place.
set(stand_ins ${PROJECT_BINARY_DIR}/rehearsal/lib)
add_custom_command(OUTPUT ${stand_ins}/libmatlane_cuda.so ${stand_ins}/libcuda.so.1
    COMMAND ${CMAKE_COMMAND} -E make_directory ${stand_ins}
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:matlane_emulated_module>
            ${stand_ins}/libmatlane_cuda.so
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:matlane_fake_driver> ${stand_ins}/libcuda.so.1
    DEPENDS matlane_emulated_module matlane_fake_driver)

add_custom_target(gpu_check ALL DEPENDS ${stand_ins}/libmatlane_cuda.so)
add_dependencies(gpu_check matlane_cuda matlane-server matlane gpu_bench gpu_bench_emulated
                 gpu_find_device gpu_probes gpu_probes_emulated gpu_test)
