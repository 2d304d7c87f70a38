# The module and its loader pass C++ objects, so they must agree on every header that defines one.
set(shared_headers
    kernels/backend.h kernels/pattern.h kernels/primitives.h kernels/work.h kernels/cuda/module.h
    kernels/cuda/options.h tensor/include/matlane/activation.h tensor/include/matlane/buffer.h
    tensor/include/matlane/dtype.h tensor/sizes.h)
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
