#ifndef MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_CUH_

#include "kernels/cuda/device/running_softmax.cuh"
#include "kernels/cuda/device/strands.cuh"

namespace matlane::kernels::cuda {

// The row of q and y, both [batch, tokens, heads, ...], that a strand computes.
__device__ __forceinline__ int64_t QueryRow(const AttentionProblem& p, const Strand& strand) {
  const int64_t queries = p.rows.member_rows * p.rows.block_rows;
  return (strand.member / p.heads * queries + strand.row) * p.heads + strand.member % p.heads;
}

// Scores, softmax and the weighted sum in one pass over a strand's keys, all in registers. A team
// has its lanes along the depth for the scores, and along one slice of the values for the sum.
template <typename T>
struct AttentionKernel : Vectorizing<T, AttentionKernel<T>> {
  using Real = Accumulator<T>;

  template <int N>
  static __device__ __forceinline__ void Compute(const AttentionProblem& p, int64_t block) {
    const Team team(block, p.lanes);
    const int64_t index = team.index / p.slices;
    if (index >= p.rows.strands()) return;
    Strand strand(p.rows, index);
    if (strand.unit.idle) return;
    const int64_t col = (team.index % p.slices * team.lanes + team.lane) * N;
    const int64_t query = QueryRow(p, strand);
    const int64_t first_key = strand.member / p.heads * p.keys;
    const int64_t first_key_row = first_key * p.heads + strand.member % p.heads;

    RunningSoftmax<Real> softmax;
    Vector<Real, N> sum = {};
    Vector<Real, N> total = {};
    Real total_weight = 0;
    CarryCounter carry;
    bool any_key = false;
    while (!strand.done()) {
      Vector<int64_t, kFetch> keys = strand.Fetch().columns;
#pragma unroll
      for (int i = 0; i < kFetch; ++i) {
        if (p.key_keep != nullptr && keys[i] >= 0 && Read(p.key_keep + first_key + keys[i]) == 0) {
          keys[i] = -1;
        }
        any_key |= keys[i] >= 0;
      }
      auto weights = TeamDots<T, N>(team, p.depth, p.q, query * p.depth, p.k,
                                    first_key_row * p.depth, p.heads * p.depth, keys);
      const Real shrink = Weigh(static_cast<Real>(p.scale), keys, weights, softmax);
      if (col >= p.value_depth) continue;
#pragma unroll
      for (int j = 0; j < N; ++j) sum[j] *= shrink;
      if constexpr (std::is_same_v<Real, float>) {
#pragma unroll
        for (int j = 0; j < N; ++j) total[j] *= shrink;
        total_weight *= shrink;
      }
      AddWeightedRows<T, N>(p.v, first_key_row * p.value_depth + col, p.heads * p.value_depth, keys,
                            weights, sum);
      if (carry.Due()) {
        Carry(sum, total);
        Carry(softmax.sum, total_weight);
      }
    }
    if (col >= p.value_depth) return;
    AddTotals(sum, total);
    softmax.sum += total_weight;

    if (!strand.unit.is_piece) {
#pragma unroll
      for (int j = 0; j < N; ++j) sum[j] = any_key ? sum[j] / softmax.sum : 0;
      return StoreVector<T, N>(p.y, query * p.value_depth + col, sum);
    }
    Real* partial = static_cast<Real*>(p.partials) + index * (p.value_depth + kAttentionStatistics);
#pragma unroll
    for (int j = 0; j < N; ++j) partial[col + j] = sum[j];
    if (col == 0) softmax.StoreWith(any_key ? 1 : 0, partial + p.value_depth, 0);
  }

  // Turns dot products into weights. Returns the factor by which earlier weights shrink.
  static __device__ __forceinline__ Real Weigh(Real scale, const Vector<int64_t, kFetch>& keys,
                                               Vector<Real, kFetch>& dots,
                                               RunningSoftmax<Real>& softmax) {
    Real max = -INFINITY;
#pragma unroll
    for (int i = 0; i < kFetch; ++i) {
      dots[i] = keys[i] >= 0 ? scale * dots[i] : -INFINITY;
      max = std::fmax(max, dots[i]);
    }
    const Real shrink = softmax.Raise(max);
#pragma unroll
    for (int i = 0; i < kFetch; ++i) softmax.sum += dots[i] = softmax.Weight(dots[i]);
    return shrink;
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_CUH_
