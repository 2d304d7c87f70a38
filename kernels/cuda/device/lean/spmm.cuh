#ifndef MATLANE_KERNELS_CUDA_DEVICE_LEAN_SPMM_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_LEAN_SPMM_CUH_

#include "kernels/cuda/device/lean/strand.cuh"

namespace matlane::kernels::cuda {

// A thread per strand and vector of columns, as in the general kernel.
template <typename T>
struct SpmmLeanKernel {
  static constexpr int N = kVectorSize<T>;
  // The half types get 64 registers.
  static constexpr int kResidentBlocks = std::is_same_v<T, float> ? kLeanestBlocks : 8;

  static __device__ __forceinline__ void Run(const LeanSpmmProblem& p, int64_t block) {
    const Divisor::Result at = p.vectors.Divide(LeanThreadIndex(block));
    const LeanStrand strand(p.rows, at.quotient);
    if (strand.idle) return;
    Vector<float, N> sum = SumOf(p, strand, at.remainder);
    if (strand.is_piece) {
#pragma unroll
      for (int j = 0; j < N; ++j) p.partials[int64_t{LeanThreadIndex(block)} * N + j] = sum[j];
      return;
    }
    if (p.mean && strand.length > 0) {
#pragma unroll
      for (int j = 0; j < N; ++j) sum[j] /= static_cast<float>(strand.length);
    }
#pragma unroll
    for (int j = 0; j < N; ++j) sum[j] *= p.alpha;
    if (p.c.data != nullptr) {
      const auto c = LoadVector<T, N>(VectorAt(p.c, strand.member, strand.row, at.remainder), 0);
#pragma unroll
      for (int j = 0; j < N; ++j) sum[j] += p.beta * c[j];
    }
    StoreVector<T, N>(VectorAt(p.y, strand.member, strand.row, at.remainder), 0, sum);
  }

  static __device__ __forceinline__ Vector<float, N> SumOf(const LeanSpmmProblem& p,
                                                           const LeanStrand& strand,
                                                           uint32_t vector) {
    const char* b = Opaque(VectorAt(p.b, strand.member, 0, vector));
    const uint32_t row_bytes = p.b.row_bytes;
    const int32_t* columns = p.rows.columns + strand.begin;
    const bool weighted = p.values != nullptr;
    const T* values =
        static_cast<const T*>(p.values) + strand.repeat * p.values_stride + strand.begin;
    Vector<float, N> sum = {};
#pragma unroll 1
    for (int left = strand.length; left > 0; left -= kQuad) {
      const auto has = [left](int i) { return i == 0 || i < left; };
      Vector<int, kQuad> rows;
      Vector<float, kQuad> weights;
#pragma unroll
      for (int i = 0; i < kQuad; ++i) {
        rows[i] = has(i) ? Read(columns + i) : 0;
        weights[i] = weighted && has(i) ? Load<T>(values, i) : 1;
      }
      AddRows<T>(b, row_bytes, rows, has, weights, sum);
      columns = Opaque(columns + kQuad);
      values = Opaque(values + kQuad);
    }
    return sum;
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LEAN_SPMM_CUH_
