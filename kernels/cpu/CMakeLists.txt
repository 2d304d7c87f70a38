find_package(hwy CONFIG REQUIRED)

# Highway compiles each file but byte_products.cc once per instruction set.
add_library(matlane_simd OBJECT
  simd/byte_products.cc simd/convert.cc simd/elementwise.cc simd/gemm_block.cc simd/sampled_dots.cc
  simd/softmax.cc simd/target.cc simd/weighted_rows.cc)
target_link_libraries(matlane_simd PUBLIC matlane_dense hwy::hwy)
# SSSE3 adds little to SSE4, and the kernels keep vectors in arrays, which SVE and RVV forbid.
target_compile_definitions(matlane_simd PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_RVV)")

add_library(matlane_thread_pool launcher.cc thread_pool.cc)
target_link_libraries(matlane_thread_pool PUBLIC matlane_dense absl::inlined_vector Threads::Threads)

add_library(matlane_cpu
  attention.cc band.cc cpu_backend.cc gather.cc gemm.cc gemm_epilogue.cc gemm_pack.cc
  gemm_panels.cc gemm_stack.cc gemm_tile.cc map.cc pattern_walk.cc reductions.cc sddmm.cc
  softmax.cc spmm.cc)
target_link_libraries(matlane_cpu
  PUBLIC matlane_dense
  PRIVATE matlane_simd matlane_thread_pool)
