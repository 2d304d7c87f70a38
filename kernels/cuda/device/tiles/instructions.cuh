// The instructions of Ampere and later cards that CUDA C++ has no intrinsic for. T is a half type.
//
// In the layouts, a lane's group is lane / 4 and its place is lane % 4. A word holds two elements,
// the first in its low half.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_INSTRUCTIONS_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_INSTRUCTIONS_CUH_

#include "kernels/cuda/device/elements.cuh"

namespace matlane::kernels::cuda {

// A lane's words of four 8 x 8 matrices: of each, the row `group` from column 2 * place on.
using Fragment = Vector<uint32_t, 4>;
// A lane's part of a 16 x 8 matrix: two columns from 2 * place on, of row `group` and then of row
// `group` + 8.
using Sums = Vector<float, 4>;

}  // namespace matlane::kernels::cuda

#ifndef __CUDACC__
// A host compiler gets the emulation's.
#include <tile_instructions.h>
#else

namespace matlane::kernels::cuda {

// sums += a b, for a whole warp. a is 16 x 16, as its upper left, lower left, upper right and lower
// right quarters. b is 16 x 8, as the transposes of its upper and lower halves.
//
// Products are exact, but cards round the sums towards zero. So keep chains of these short.
template <typename T>
__device__ __forceinline__ void MultiplyAdd(const Fragment& a, uint32_t b_upper, uint32_t b_lower,
                                            Sums& sums) {
#define MATLANE_MMA(types)                                                            \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." types                         \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_upper), "r"(b_lower))
  if constexpr (std::is_same_v<T, __half>) {
    MATLANE_MMA("f16.f16");
  } else {
    MATLANE_MMA("bf16.bf16");
  }
#undef MATLANE_MMA
}

__device__ __forceinline__ uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// For a whole warp. Lane i names row i % 8 of matrix i / 8: an aligned vector in shared memory.
template <bool kTransposed>
__device__ __forceinline__ Fragment LoadMatrices(const void* row) {
  Fragment f;
#define MATLANE_LDMATRIX(form)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])                           \
               : "r"(SharedAddress(row))                                                  \
               : "memory")
  if constexpr (kTransposed) {
    MATLANE_LDMATRIX(".trans");
  } else {
    MATLANE_LDMATRIX("");
  }
#undef MATLANE_LDMATRIX
  return f;
}

// Starts to fill a vector in shared memory with 0 to 16 bytes, and zeros after them. Both addresses
// are aligned to a vector.
__device__ __forceinline__ void StartCopy(void* shared, const void* global, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(SharedAddress(shared)), "l"(global), "r"(bytes)
               : "memory");
}

// Makes a group of the copies that this thread has started since its last.
__device__ __forceinline__ void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's kPending newest groups. Other threads also need a barrier.
template <int kPending>
__device__ __forceinline__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

template <typename T>
__device__ __forceinline__ uint32_t RoundPair(float first, float second) {
  uint32_t word;
  if constexpr (std::is_same_v<T, __half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(second), "f"(first));
  }
  return word;
}

// Within two units in the last place, but 0 for a subnormal result.
__device__ __forceinline__ float FastExp2(float x) {
  float y;
  // volatile keeps nvcc from making a branch around it.
  asm volatile("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

}  // namespace matlane::kernels::cuda

#endif  // __CUDACC__

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_INSTRUCTIONS_CUH_
