#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_DENSE_ATTENTION_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_DENSE_ATTENTION_CUH_

#include "kernels/cuda/device/tiles/dense_walk.cuh"

namespace matlane::kernels::cuda {

// A block has kOwnTokens queries of one head, and keeps a running maximum for each.
template <typename T>
struct DenseAttentionMmaKernel {
  static constexpr int kArchitecture = kAmpere;
  static constexpr int kResidentBlocks = 3;
  struct Shared {
    OwnPanels queries;
    AttentionStage stages[2];
  };

  static __device__ __forceinline__ void Run(const DenseAttentionProblem& p, int64_t block) {
    Shared& shared = SharedMemory<Shared>();
    const DenseWalk<T> walk(p, block);
    const int64_t kv_head = walk.head / p.group;
    const auto value_depth = static_cast<int>(p.value_depth);
    shared.queries.Fill({p.own.factors, walk.member, walk.head, p.depth}, walk.first, walk.count);
    TileSoftmax softmax;
    WeightedSums<T> y;
    bool non_finite = false;
    RunPipeline(
        shared.stages, walk.tiles(),
        [&](int tile, AttentionStage& stage) { walk.Fetch(tile, kv_head, stage); },
        [&](const AttentionStage& stage) {
          non_finite = __syncthreads_or(stage.values.HasNonFinite<T>(value_depth)) != 0;
        },
        [&](int tile, const AttentionStage& stage) {
          PairMasks masks = walk.Masks(tile);
          if (!masks.AnyInWarp()) return;
          Pairs weights = shared.queries.template Dots<T>(stage.factors, static_cast<int>(p.depth));
          walk.Score(tile, walk.head, masks, weights);
          if (non_finite) masks = walk.TakingPart(weights);
          const RowValues shrink = softmax.Weigh(weights, kLargeWeight<T>);
          y.template Add<false>(shrink, weights, masks, stage.values, value_depth, non_finite);
        });
    walk.Store(y,
               {InverseTotal(RowSum(softmax.totals[0])), InverseTotal(RowSum(softmax.totals[1]))},
               p.values_out, value_depth);
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_DENSE_ATTENTION_CUH_
