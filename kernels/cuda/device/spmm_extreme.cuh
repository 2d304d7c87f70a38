// Spmm's max and min. The smallest term is the negative of the largest of their negatives, exactly.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_SPMM_EXTREME_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SPMM_EXTREME_CUH_

#include "kernels/cuda/device/spmm.cuh"

namespace matlane::kernels::cuda {

// Keeps NaN, and of equals the first.
template <typename Real>
__device__ __forceinline__ Real LargerTerm(Real first, Real second) {
  return second > first || std::isnan(second) ? second : first;
}

template <typename Real>
__device__ __forceinline__ Real SignOfTerms(const SpmmProblem& p) {
  return p.reduce == Reduction::kMin ? -1 : 1;
}

// Its threads are those of SpmmKernel. A piece stores its largest signed term.
template <typename T>
struct SpmmExtremeKernel : Vectorizing<T, SpmmExtremeKernel<T>> {
  using Real = Accumulator<T>;

  template <int N>
  static __device__ __forceinline__ void Compute(const SpmmProblem& p, int64_t block) {
    const int64_t index = ThreadIndex(block) * N / p.width;
    const int64_t col = ThreadIndex(block) * N % p.width;
    if (index >= p.rows.strands()) return;
    Strand strand(p.rows, index);
    if (strand.unit.idle) return;
    const int64_t b_start = p.b.Index(strand.member, 0, 0) + col;
    const Real sign = SignOfTerms<Real>(p);
    Vector<Real, N> largest;
#pragma unroll
    for (int j = 0; j < N; ++j) largest[j] = strand.done() ? sign * 0 : -INFINITY;
    while (!strand.done()) {
      const Fetched next = strand.Fetch();
      const auto weights = WeightsOf<T>(p, strand, next);
#pragma unroll
      for (int i = 0; i < kFetch; ++i) {
        if (next.columns[i] < 0) continue;
        const auto row = LoadVector<T, N>(p.b.data, b_start + next.columns[i] * p.b.row_stride);
#pragma unroll
        for (int j = 0; j < N; ++j) largest[j] = LargerTerm(largest[j], sign * weights[i] * row[j]);
      }
    }
#pragma unroll
    for (int j = 0; j < N; ++j) largest[j] *= strand.unit.is_piece ? 1 : sign;
    StoreStrand<T, N>(p, strand, index, col, largest);
  }
};

// Its threads are those of SpmmMergeKernel.
template <typename T>
struct SpmmExtremeMergeKernel {
  using Real = Accumulator<T>;

  static __device__ __forceinline__ void Run(const SpmmProblem& p, int64_t block) {
    const int64_t thread = ThreadIndex(block);
    if (thread >= p.rows.piece_strands() * p.width) return;
    const Strand strand(p.rows, thread / p.width);
    if (strand.unit.piece != 0) return;
    const int64_t pieces = CeilDiv(strand.unit.row_length, p.rows.partition.piece_length);
    const int64_t stride = p.rows.strands_per_unit() * p.width;
    Real largest = -INFINITY;
    for (int64_t i = 0; i < pieces; ++i) {
      largest = LargerTerm(largest, Load<Real>(p.partials, thread + i * stride));
    }
    FinishSpmm<T, 1>(p, strand, thread % p.width, {SignOfTerms<Real>(p) * largest});
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SPMM_EXTREME_CUH_
