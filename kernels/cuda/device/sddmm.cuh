#ifndef MATLANE_KERNELS_CUDA_DEVICE_SDDMM_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SDDMM_CUH_

#include "kernels/cuda/device/strands.cuh"

namespace matlane::kernels::cuda {

// A team per strand, with its lanes along the dense rows. Pieces need no merging.
template <typename T>
struct SddmmKernel : Vectorizing<T, SddmmKernel<T>> {
  using Real = Accumulator<T>;

  template <int N>
  static __device__ __forceinline__ void Compute(const SddmmProblem& p, int64_t block) {
    const Team team(block, p.lanes);
    if (team.index >= p.rows.strands()) return;
    Strand strand(p.rows, team.index);
    if (strand.unit.idle) return;
    const int64_t a_start = p.a.Index(strand.member, strand.row, 0);
    const int64_t b_start = p.b.Index(strand.member, 0, 0);
    const auto alpha = static_cast<Real>(p.alpha);
    const auto beta = static_cast<Real>(p.beta);
    while (!strand.done()) {
      const Fetched next = strand.Fetch();
      const auto dots = TeamDots<T, N>(team, p.width, p.a.data, a_start, p.b.data, b_start,
                                       p.b.row_stride, next.columns);
#pragma unroll
      for (int i = 0; i < kFetch; ++i) {
        if (next.columns[i] < 0 || (i & (team.lanes - 1)) != team.lane) continue;
        Real y = alpha * dots[i];
        if (p.c != nullptr) y += beta * Load<T>(p.c, next.values[i]);
        Store<T>(p.y, strand.repeat * p.y_stride + next.values[i], y);
      }
    }
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SDDMM_CUH_
