# nvcc's PTX, translated to run on the emulation. Only tests link this.

find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
set(python ${Python3_EXECUTABLE} -B)
set(ptx $<TARGET_OBJECTS:matlane_cuda_kernels_ptx>)
set(translator translate.py instructions.py)
set(generated ${CMAKE_CURRENT_BINARY_DIR})

# A file for each source, so that they compile side by side.
get_target_property(shipped_kernels matlane_cuda_kernels_ptx SOURCES)
list(TRANSFORM shipped_kernels REPLACE ".*/(.*)\\.cu$" "${generated}/\\1.cc")
list(APPEND shipped_kernels ${generated}/ShippedKernels.cc)
set(faulty_kernels ${generated}/faulty.cc ${generated}/FaultyKernels.cc)

add_custom_command(OUTPUT ${shipped_kernels}
    COMMAND ${python} translate.py ShippedKernels ${generated} ${ptx}
    DEPENDS ${translator} matlane_cuda_kernels_ptx ${ptx}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMAND_EXPAND_LISTS VERBATIM)
add_custom_command(OUTPUT ${faulty_kernels}
    COMMAND ${python} plant_faults.py ${generated}/faulty.ptx ${ptx}
    COMMAND ${python} translate.py FaultyKernels ${generated} ${generated}/faulty.ptx
    BYPRODUCTS ${generated}/faulty.ptx
    DEPENDS plant_faults.py ${translator} matlane_cuda_kernels_ptx ${ptx}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMAND_EXPAND_LISTS VERBATIM)

# Optimising these would take longer than it saves. They check their own accesses.
foreach(kernels shipped_kernels faulty_kernels)
  add_library(matlane_ptx_${kernels} OBJECT ${${kernels}})
  target_link_libraries(matlane_ptx_${kernels} PRIVATE matlane_emulation)
  target_compile_options(matlane_ptx_${kernels} PRIVATE
      -O0 -g0 -w -fwrapv -ffp-contract=off -fno-sanitize=all)
  set_target_properties(matlane_ptx_${kernels} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()

add_library(matlane_cuda_ptx arithmetic.cc launch.cc memory.cc
    $<TARGET_OBJECTS:matlane_ptx_shipped_kernels> $<TARGET_OBJECTS:matlane_cuda_kernels>
    $<TARGET_OBJECTS:matlane_cuda_emulated_host>)
add_dependencies(matlane_cuda_ptx matlane_cuda_kernels)
target_compile_options(matlane_cuda_ptx PRIVATE -O2)
set_source_files_properties(launch.cc PROPERTIES
    COMPILE_DEFINITIONS MATLANE_TESTED_PTX=${MATLANE_TESTED_PTX})
target_link_libraries(matlane_cuda_ptx PUBLIC matlane_emulation)
target_link_options(matlane_cuda_ptx PUBLIC --coverage)

matlane_test(cuda_ptx_test SOURCES ptx_test.cc
    LIBRARIES matlane_cuda_ptx matlane_ptx_faulty_kernels matlane_backend_suite
              matlane_cuda_paths_suite)
set_tests_properties(cuda_ptx_test PROPERTIES ${emulated_test})

# For tests/python/test_ptx.py.
add_executable(cuda_ptx_server server_loader.cc $<TARGET_OBJECTS:matlane-server>)
get_target_property(server_libraries matlane-server LINK_LIBRARIES)
list(REMOVE_ITEM server_libraries matlane_cuda_loader)
target_link_libraries(cuda_ptx_server PRIVATE matlane_cuda_ptx ${server_libraries})

# A stand-in for the real module.
add_library(matlane_ptx_module MODULE ${PROJECT_SOURCE_DIR}/kernels/cuda/module.cc)
get_target_property(version matlane_cuda_loader MATLANE_MODULE_VERSION)
target_compile_definitions(matlane_ptx_module PRIVATE MATLANE_CUDA_MODULE_VERSION="${version}")
target_link_libraries(matlane_ptx_module PRIVATE matlane_cuda_ptx)
target_link_options(matlane_ptx_module PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(matlane_ptx_module PROPERTIES
    EXPORT_COMPILE_COMMANDS OFF LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
