find_package(hwy CONFIG REQUIRED)

# Highway compiles each file but the two *_products.cc once per instruction set.
file(GLOB sources CONFIGURE_DEPENDS simd/*.cc)
add_library(matlane_simd OBJECT ${sources})
target_link_libraries(matlane_simd PUBLIC matlane_dense hwy::hwy)
# SSSE3 adds little to SSE4, and the kernels keep vectors in arrays, which SVE and RVV forbid.
target_compile_definitions(matlane_simd PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")
# Its functions recover rounding errors, which needs each operation to round as it is written.
set_source_files_properties(simd/maps.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

add_library(matlane_thread_pool launcher.cc thread_pool.cc)
target_link_libraries(matlane_thread_pool PUBLIC matlane_dense absl::inlined_vector Threads::Threads)

file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
list(REMOVE_ITEM sources launcher.cc thread_pool.cc)
add_library(matlane_cpu ${sources})
target_link_libraries(matlane_cpu
  PUBLIC matlane_dense
  PRIVATE matlane_simd matlane_thread_pool)
