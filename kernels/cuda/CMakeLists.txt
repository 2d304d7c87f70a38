# The module and its loader pass C++ objects, so they must agree on every header that defines one.
set(shared_headers
    kernels/backend.h kernels/map_functions.h kernels/pattern.h kernels/primitives.h kernels/ref.h
    kernels/attention.h kernels/views.h kernels/work.h tensor/storage.h tensor/include/matlane/choices.h
    kernels/gpu_backend.h
    kernels/cuda/module.h kernels/cuda/options.h tensor/include/matlane/activation.h
    tensor/include/matlane/buffer.h tensor/include/matlane/dtype.h tensor/sizes.h)
set(version "${absl_VERSION}")
foreach(header IN LISTS shared_headers)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${header})
  file(SHA1 ${PROJECT_SOURCE_DIR}/${header} digest)
  string(SHA1 version "${version}${digest}")
endforeach()

add_library(matlane_cuda_loader loader.cc)
target_link_libraries(matlane_cuda_loader PUBLIC matlane_dense PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(matlane_cuda_loader PRIVATE
    MATLANE_CUDA_MODULE_VERSION="${version}" MATLANE_HAS_CUDA_MODULE=$<TARGET_EXISTS:matlane_cuda>)

# The emulation in tests/kernels/cuda builds these too.
file(GLOB host_sources CONFIGURE_DEPENDS cuda_*.cc plan/*.cc runtime/*.cc)
set_target_properties(matlane_cuda_loader PROPERTIES
    MATLANE_BACKEND_SOURCES "${host_sources}" MATLANE_MODULE_VERSION ${version})

if(NOT MATLANE_CUDA)
  return()
endif()
find_package(CUDAToolkit 13.0 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublas OR NOT TARGET CUDA::cusparse)
  message(STATUS "No CUDA 13 toolkit with cuBLAS and cuSPARSE: building without the CUDA module")
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
# Machine code for Ampere, Ada and Hopper. Turing and later cards compile PTX at start.
set(MATLANE_CUDA_ARCHITECTURES 75-virtual 80 90-real CACHE STRING "GPUs to build kernels for")
set(CMAKE_CUDA_ARCHITECTURES ${MATLANE_CUDA_ARCHITECTURES})
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
# CMake learned these flags in 3.25.2.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

file(GLOB device_sources CONFIGURE_DEPENDS device/*.cu)
add_library(matlane_cuda_kernels STATIC ${device_sources})

# The same as text, which the tests execute.
set(MATLANE_TESTED_PTX 80 CACHE STRING "The GPU whose PTX the tests execute: 80 or later")
add_library(matlane_cuda_kernels_ptx OBJECT EXCLUDE_FROM_ALL ${device_sources})
set_target_properties(matlane_cuda_kernels_ptx PROPERTIES EXPORT_COMPILE_COMMANDS OFF
    CUDA_PTX_COMPILATION ON CUDA_ARCHITECTURES ${MATLANE_TESTED_PTX}-virtual)

foreach(kernels matlane_cuda_kernels matlane_cuda_kernels_ptx)
  target_include_directories(${kernels} PRIVATE
      $<TARGET_PROPERTY:matlane_dense,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_options(${kernels} PRIVATE --expt-relaxed-constexpr)
endforeach()

# A register spill, or any other use of local memory, is a warning, and so an error in CI.
target_compile_options(matlane_cuda_kernels PRIVATE
    -lineinfo
    -Xptxas=--warn-on-spills,--warn-on-local-memory-usage
    $<$<BOOL:${MATLANE_WERROR}>:--Werror=all-warnings>)
target_link_libraries(matlane_cuda_kernels PUBLIC CUDA::cudart)

add_library(matlane_cuda_backend STATIC ${host_sources})
set_target_properties(matlane_cuda_backend PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Planning copies and clears many small structs. GCC would use string instructions, which start slowly.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(matlane_cuda_backend PRIVATE $<$<CONFIG:Release>:-O3> -mstringop-strategy=libcall)
endif()
target_link_libraries(matlane_cuda_backend PUBLIC
    matlane_cuda_kernels matlane_dense absl::cleanup CUDA::cublas
    CUDA::cublasLt CUDA::cusparse Threads::Threads ${CMAKE_DL_LIBS})

add_library(matlane_cuda MODULE module.cc)
target_link_libraries(matlane_cuda PRIVATE matlane_cuda_backend)
target_link_options(matlane_cuda PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(matlane_cuda PRIVATE MATLANE_CUDA_MODULE_VERSION="${version}")

# The linters see these sources once, through the emulation.
set_target_properties(matlane_cuda_kernels matlane_cuda_backend matlane_cuda
                      PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
