#ifndef MATLANE_KERNELS_CUDA_DEVICE_EDGE_SOFTMAX_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_EDGE_SOFTMAX_CUH_

#include "kernels/cuda/device/edges.cuh"
#include "kernels/cuda/device/running_softmax.cuh"

namespace matlane::kernels::cuda {

// The weighted mean of a strand's values, in one pass. For a backward pass's statistics, an edge's
// one value is g . v. The merge of attention's pieces finishes a long row.
template <typename T>
struct EdgeSoftmaxKernel {
  using Real = Accumulator<T>;
  using Sums = Vector<Real, kColumnsPerLane>;

  static __device__ __forceinline__ void Run(const EdgeProblem& p, int64_t block) {
    const Team team(block, p.lanes);
    const int64_t index = team.index / p.slices;
    if (index >= p.rows.strands()) return;
    const Strand strand(p.rows, index);
    if (strand.unit.idle) return;
    const LaneColumns cols(p, team);
    const int64_t width = p.softmax_width();

    RunningSoftmax<Real> softmax;
    Sums sums = {};
    Sums totals = {};
    Real total_weight = 0;
    CarryCounter carry;
    bool any_key = false;
    for (Edge<T> edge(p, team, strand); edge.Next(); any_key = true) {
      const Real score = edge.Score();
      const Real g_dot_value = p.g != nullptr ? edge.GDotValue() : 0;
      const Real shrink = softmax.Raise(score);
      const Real weight = softmax.Weight(score);
      const Real factor = edge.Factor();
      softmax.sum += weight;
      if constexpr (std::is_same_v<Real, float>) total_weight *= shrink;
#pragma unroll
      for (int j = 0; j < kColumnsPerLane; ++j) {
        if (cols[j] >= width) continue;
        const Real value = p.g != nullptr ? g_dot_value : edge.Value(cols[j]);
        sums[j] = sums[j] * shrink + weight * factor * value;
        if constexpr (std::is_same_v<Real, float>) totals[j] *= shrink;
      }
      if (carry.Due()) {
        Carry(sums, totals);
        Carry(softmax.sum, total_weight);
      }
    }
    AddTotals(sums, totals);
    softmax.sum += total_weight;

    const int64_t row = OwnRow(p, strand);
    Real* partial = static_cast<Real*>(p.partials) + index * (width + kAttentionStatistics);
#pragma unroll
    for (int j = 0; j < kColumnsPerLane; ++j) {
      if (cols[j] >= width) continue;
      const Real mean = any_key ? sums[j] / softmax.sum : 0;
      if (strand.unit.is_piece) {
        partial[cols[j]] = sums[j];
      } else if (p.g != nullptr) {
        softmax.StoreWith(mean, p.statistics, row);
      } else {
        Store<T>(p.y, row * width + cols[j], mean);
      }
    }
    if (strand.unit.is_piece && cols[0] == 0)
      softmax.StoreWith(any_key ? 1 : 0, partial + width, 0);
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_EDGE_SOFTMAX_CUH_
