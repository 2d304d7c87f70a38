#ifndef MATLANE_KERNELS_CUDA_DEVICE_SPMM_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SPMM_CUH_

#include "kernels/cuda/device/strands.cuh"

namespace matlane::kernels::cuda {

// Scales the sums for N columns of a strand's row, adds c and stores them.
template <typename T, int N>
__device__ __forceinline__ void FinishSpmm(const SpmmProblem& p, const Strand& strand, int64_t col,
                                           Vector<Accumulator<T>, N> sum) {
  using Real = Accumulator<T>;
#pragma unroll
  for (int j = 0; j < N; ++j) {
    sum[j] *= static_cast<Real>(p.alpha);
    if (p.c.data == nullptr) continue;
    sum[j] += static_cast<Real>(p.beta) *
              Load<T>(p.c.data, p.c.Index(strand.member, strand.row, col + j));
  }
  StoreVector<T, N>(p.y.data, p.y.Index(strand.member, strand.row, col), sum);
}

// A thread per strand and vector of columns. Neighbouring threads read neighbouring vectors of b
// and the same entry of the pattern, so they never need to synchronise.
template <typename T>
struct SpmmKernel : Vectorizing<T, SpmmKernel<T>> {
  using Real = Accumulator<T>;

  template <int N>
  static __device__ __forceinline__ void Compute(const SpmmProblem& p, int64_t block) {
    const int64_t index = ThreadIndex(block) * N / p.width;
    const int64_t col = ThreadIndex(block) * N % p.width;
    if (index >= p.rows.strands()) return;
    Strand strand(p.rows, index);
    if (strand.unit.idle) return;
    const int64_t b_start = p.b.Index(strand.member, 0, 0) + col;
    const int64_t values_start = strand.repeat * p.values_stride;
    Vector<Real, N> sum = {};
    Vector<Real, N> total = {};
    CarryCounter carry;
    while (!strand.done()) {
      const Fetched next = strand.Fetch();
      Vector<Real, kFetch> weights = {};
#pragma unroll
      for (int i = 0; i < kFetch; ++i) {
        if (next.columns[i] >= 0) weights[i] = Load<T>(p.values, values_start + next.values[i]);
      }
      AddWeightedRows<T, N>(p.b.data, b_start, p.b.row_stride, next.columns, weights, sum);
      if (carry.Due()) Carry(sum, total);
    }
    AddTotals(sum, total);
    if (!strand.unit.is_piece) return FinishSpmm<T, N>(p, strand, col, sum);
#pragma unroll
    for (int j = 0; j < N; ++j) Store<Real>(p.partials, index * p.width + col + j, sum[j]);
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SPMM_CUH_
