#ifndef MATLANE_KERNELS_CUDA_DEVICE_SPMM_MERGE_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SPMM_MERGE_CUH_

#include "kernels/cuda/device/spmm.cuh"

namespace matlane::kernels::cuda {

// A thread per piece strand and column. Those of a row's first piece add up its pieces, in order.
template <typename T>
struct SpmmMergeKernel {
  using Real = Accumulator<T>;

  static __device__ __forceinline__ void Run(const SpmmProblem& p, int64_t block) {
    const int64_t thread = ThreadIndex(block);
    if (thread >= p.rows.piece_strands() * p.width) return;
    const Strand strand(p.rows, thread / p.width);
    if (strand.unit.piece != 0) return;
    const int64_t pieces = CeilDiv(strand.unit.row_length, p.rows.partition.piece_length);
    const int64_t stride = p.rows.strands_per_unit() * p.width;
    Real sum = 0;
    Real total = 0;
    for (int64_t i = 0; i < pieces; ++i) {
      sum += Load<Real>(p.partials, thread + i * stride);
      Carry(sum, total);
    }
    FinishSpmm<T, 1>(p, strand, thread % p.width, {total + sum});
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SPMM_MERGE_CUH_
