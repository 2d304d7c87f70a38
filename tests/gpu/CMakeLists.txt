# The programs of scripts/gpu-check.sh. They lie one folder below the build's root, as the server
# does, so that they find the module.

# matlane_gpu_program(NAME SOURCES ... LIBRARIES ... ARGUMENTS ...) builds a program that calls the
# CUDA libraries itself, and tests a copy of it on the emulation.
function(matlane_gpu_program name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES;ARGUMENTS" ${ARGN})
  add_executable(${name}_emulated ${ARG_SOURCES})
  target_link_libraries(${name}_emulated PRIVATE matlane_cuda_emulated ${ARG_LIBRARIES})
  add_test(NAME ${name}_emulated COMMAND ${name}_emulated ${ARG_ARGUMENTS})
  set_tests_properties(${name}_emulated PROPERTIES ${emulated_test} TIMEOUT 300)
  if(TARGET matlane_cuda)
    add_executable(${name} ${ARG_SOURCES})
    target_link_libraries(${name} PRIVATE matlane_cuda_backend ${ARG_LIBRARIES})
    target_compile_options(${name} PRIVATE -O2)
    set_target_properties(${name} PROPERTIES UNITY_BUILD ON EXPORT_COMPILE_COMMANDS OFF
        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpu)
  endif()
endfunction()

matlane_gpu_program(gpu_probes SOURCES probes.cc)
add_subdirectory(${PROJECT_SOURCE_DIR}/bench/gpu ${PROJECT_BINARY_DIR}/bench/gpu)

if(TARGET matlane_cuda)
  add_executable(gpu_find_device find_device.cc)
  target_link_libraries(gpu_find_device PRIVATE matlane_cuda_loader)

  add_executable(gpu_test gpu_test.cc)
  target_link_libraries(gpu_test PRIVATE
      matlane_cuda_loader matlane_backend_suite matlane_cuda_paths_suite matlane_operator_suite
      matlane_server_suite GTest::gmock_main)

  set_target_properties(gpu_find_device gpu_test PROPERTIES
      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpu)
  add_custom_target(gpu_check)
  add_dependencies(gpu_check
      matlane_cuda matlane-server matlane gpu_bench gpu_find_device gpu_probes gpu_test)
endif()
