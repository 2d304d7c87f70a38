find_package(hwy CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

# Loaded by the Python modules here, so that Matlane and its peers run in one process.
add_library(matlane_bench MODULE calls.cc limits.cc)
target_link_libraries(matlane_bench PRIVATE matlane_cpu matlane_graph hwy::hwy OpenMP::OpenMP_CXX)
# The instruction sets that the kernels are compiled for.
target_compile_definitions(matlane_bench PRIVATE $<TARGET_PROPERTY:matlane_simd,COMPILE_DEFINITIONS>)

find_library(XSMM_LIBRARY xsmm)
find_library(XSMM_NOBLAS_LIBRARY xsmmnoblas)
if(XSMM_LIBRARY AND XSMM_NOBLAS_LIBRARY)
  add_library(matlane_bench_xsmm MODULE xsmm_peer.cc)
  target_link_libraries(matlane_bench_xsmm PRIVATE
    ${XSMM_LIBRARY} ${XSMM_NOBLAS_LIBRARY} OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(matlane_bench matlane_bench_xsmm)
endif()
