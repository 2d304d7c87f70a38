#ifndef MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_MERGE_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_MERGE_CUH_

#include "kernels/cuda/device/attention.cuh"

namespace matlane::kernels::cuda {

// A thread per piece strand and column. Those of a row's first piece bring its pieces to a common
// maximum and add them up, in order.
template <typename T>
struct AttentionMergeKernel {
  using Real = Accumulator<T>;

  static __device__ __forceinline__ void Run(const AttentionProblem& p, int64_t block) {
    const int64_t index = ThreadIndex(block) / p.value_depth;
    const int64_t col = ThreadIndex(block) % p.value_depth;
    if (index >= p.rows.piece_strands()) return;
    const Strand strand(p.rows, index);
    if (strand.unit.piece != 0) return;
    const int64_t pieces = CeilDiv(strand.unit.row_length, p.rows.partition.piece_length);
    const auto partial_of = [&](int64_t piece) {
      return static_cast<const Real*>(p.partials) +
             (index + piece * p.rows.strands_per_unit()) * (p.value_depth + kAttentionStatistics);
    };
    // The maximum comes first, since rescaling the sums for each piece would round them each time.
    RunningSoftmax<Real> softmax;
    for (int64_t i = 0; i < pieces; ++i) {
      softmax.max = std::fmax(softmax.max, Read(partial_of(i) + p.value_depth));
    }
    Real sum = 0;
    Real total = 0;
    Real total_weight = 0;
    bool any_key = false;
    for (int64_t i = 0; i < pieces; ++i) {
      const Real* partial = partial_of(i);
      const Real weight = softmax.Weight(Read(partial + p.value_depth));
      sum += weight * Read(partial + col);
      softmax.sum += weight * Read(partial + p.value_depth + 1);
      any_key |= Read(partial + p.value_depth + 2) != 0;
      Carry(sum, total);
      Carry(softmax.sum, total_weight);
    }
    softmax.sum += total_weight;
    const Real mean = any_key ? (total + sum) / softmax.sum : 0;
    if (p.statistics != nullptr) return softmax.StoreWith(mean, p.statistics, QueryRow(p, strand));
    Store<T>(p.y, QueryRow(p, strand) * p.value_depth + col, mean);
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_ATTENTION_MERGE_CUH_
