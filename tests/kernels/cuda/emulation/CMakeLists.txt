# The CUDA backend's own sources, built against stand-ins for the toolkit. Only tests link this.

add_library(matlane_emulation_unchecked OBJECT unchecked.cc)
target_include_directories(matlane_emulation_unchecked PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(matlane_emulation_unchecked PRIVATE -O2 -fno-sanitize=all)

# For every source that holds kernels or touches device memory.
add_library(matlane_emulation_checks INTERFACE)
set(checks -fsanitize=address,alignment,integer-divide-by-zero -fno-sanitize-recover=all)
target_compile_options(matlane_emulation_checks INTERFACE
    ${checks} -g1 -fno-omit-frame-pointer -fno-strict-aliasing -Wno-unknown-pragmas)

add_library(matlane_emulation blas.cc blas_lt.cc block.cc device.cc graphs.cc product.cc runtime.cc
                              sparse.cc tensor_cores.cc)
set_source_files_properties(tensor_cores.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")
target_include_directories(matlane_emulation PUBLIC include)
target_compile_options(matlane_emulation PRIVATE -O1)
target_link_options(matlane_emulation PUBLIC ${checks})
target_link_libraries(matlane_emulation
    PUBLIC matlane_dense Threads::Threads
    PRIVATE matlane_emulation_checks matlane_emulation_unchecked)

get_target_property(host_sources matlane_cuda_loader MATLANE_BACKEND_SOURCES)
add_library(matlane_cuda_emulated_host OBJECT
    ${host_sources} ${PROJECT_SOURCE_DIR}/kernels/cuda/module.cc)
get_target_property(version matlane_cuda_loader MATLANE_MODULE_VERSION)
set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cuda/module.cc PROPERTIES
    COMPILE_DEFINITIONS MATLANE_CUDA_MODULE_VERSION="${version}")
target_link_libraries(matlane_cuda_emulated_host PRIVATE matlane_emulation matlane_emulation_checks)

file(GLOB kernels CONFIGURE_DEPENDS *_kernels.cc)
add_library(matlane_cuda_emulated $<TARGET_OBJECTS:matlane_cuda_emulated_host> ${kernels})
target_compile_options(matlane_cuda_emulated PRIVATE -O1)
target_link_libraries(matlane_cuda_emulated
    PUBLIC matlane_emulation PRIVATE matlane_emulation_checks)

# Always counting lines spares scripts/cuda-coverage.sh a build of its own.
target_compile_options(matlane_cuda_emulated_host PRIVATE --coverage)
target_compile_options(matlane_cuda_emulated PRIVATE --coverage)
target_link_options(matlane_cuda_emulated PUBLIC --coverage)

# The same as a module that is linked as the real one is, and so shares no symbol with its loader.
add_library(matlane_emulated_module MODULE ${PROJECT_SOURCE_DIR}/kernels/cuda/module.cc)
target_link_libraries(matlane_emulated_module PRIVATE matlane_cuda_emulated)
target_link_options(matlane_emulated_module PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(matlane_emulated_module PROPERTIES
    EXPORT_COMPILE_COMMANDS OFF LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
