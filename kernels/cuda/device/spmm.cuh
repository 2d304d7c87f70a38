#ifndef MATLANE_KERNELS_CUDA_DEVICE_SPMM_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SPMM_CUH_

#include "kernels/cuda/device/strands.cuh"

namespace matlane::kernels::cuda {

// The values of what a strand has fetched, and 0 past its end.
template <typename T>
__device__ __forceinline__ Vector<Accumulator<T>, kFetch> WeightsOf(const SpmmProblem& p,
                                                                    const Strand& strand,
                                                                    const Fetched& next) {
  Vector<Accumulator<T>, kFetch> weights = {};
  const int64_t start = strand.repeat * p.values_stride;
#pragma unroll
  for (int i = 0; i < kFetch; ++i) {
    if (next.columns[i] < 0) continue;
    weights[i] = p.values != nullptr ? Load<T>(p.values, start + next.values[i]) : 1;
  }
  return weights;
}

// Scales the sums for N columns of a strand's row, adds c and stores them.
template <typename T, int N>
__device__ __forceinline__ void FinishSpmm(const SpmmProblem& p, const Strand& strand, int64_t col,
                                           Vector<Accumulator<T>, N> sum) {
  using Real = Accumulator<T>;
  if (p.reduce == Reduction::kMean && strand.unit.row_length > 0) {
#pragma unroll
    for (int j = 0; j < N; ++j) {
      sum[j] /= static_cast<Real>(strand.unit.row_length * p.rows.block_cols);
    }
  }
#pragma unroll
  for (int j = 0; j < N; ++j) {
    sum[j] *= static_cast<Real>(p.alpha);
    if (p.c.data == nullptr) continue;
    sum[j] += static_cast<Real>(p.beta) *
              Load<T>(p.c.data, p.c.Index(strand.member, strand.row, col + j));
  }
  StoreVector<T, N>(p.y.data, p.y.Index(strand.member, strand.row, col), sum);
}

// Finishes a whole row, or leaves what a piece gave for the merge. `index` is the strand's.
template <typename T, int N>
__device__ __forceinline__ void StoreStrand(const SpmmProblem& p, const Strand& strand,
                                            int64_t index, int64_t col,
                                            const Vector<Accumulator<T>, N>& result) {
  if (!strand.unit.is_piece) return FinishSpmm<T, N>(p, strand, col, result);
#pragma unroll
  for (int j = 0; j < N; ++j) {
    Store<Accumulator<T>>(p.partials, index * p.width + col + j, result[j]);
  }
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
    Vector<Real, N> sum = {};
    Vector<Real, N> total = {};
    CarryCounter carry;
    while (!strand.done()) {
      const Fetched next = strand.Fetch();
      const auto weights = WeightsOf<T>(p, strand, next);
      AddWeightedRows<T, N>(p.b.data, b_start, p.b.row_stride, next.columns, weights, sum);
      if (carry.Due()) Carry(sum, total);
    }
    AddTotals(sum, total);
    StoreStrand<T, N>(p, strand, index, col, sum);
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SPMM_CUH_
