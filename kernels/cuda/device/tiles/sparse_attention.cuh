#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_SPARSE_ATTENTION_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_SPARSE_ATTENTION_CUH_

#include "kernels/cuda/device/tiles/pattern_walk.cuh"
#include "kernels/cuda/device/tiles/softmax.cuh"

namespace matlane::kernels::cuda {

// A block has one window's queries in one head, and keeps a running maximum for each.
template <typename T>
struct AttentionMmaKernel {
  static constexpr int kArchitecture = kAmpere;
  static constexpr int kResidentBlocks = 3;
  struct Stage : AttentionStage {
    PatternTile tile;
  };
  struct Shared {
    OwnPanels queries;
    Stage stages[2];
  };

  static __device__ __forceinline__ void Run(const AttentionMmaProblem& p, int64_t block) {
    Shared& shared = SharedMemory<Shared>();
    PatternWalk walk(p.pattern, block);
    const int64_t b = walk.member / p.heads;
    const int64_t head = walk.member - b * p.heads;
    // Rows of the operands [batch, tokens, heads, depth]. Keeping only these saves registers.
    const int64_t first_query = (b * p.pattern.rows + walk.first) * p.heads + head;
    const int64_t first_key = b * p.keys * p.heads + head;
    const uint8_t* const key_keep = p.key_keep != nullptr ? p.key_keep + b * p.keys : nullptr;
    const auto tokens_from = [&](const void* x, int64_t row, int depth) {
      return Tokens(x, row * depth, p.heads * depth, depth);
    };
    shared.queries.Fill(tokens_from(p.q, first_query, p.depth), 0, walk.count);
    TileSoftmax softmax;
    WeightedSums<T> y;
    // A bit for each of the two rows that has met a key.
    unsigned met = 0;
    bool non_finite = false;
    RunPipeline(
        shared.stages, walk.tiles,
        [&](int tile, Stage& stage) {
          const int32_t key = walk.Fetch(tile, stage.tile);
          stage.factors.Fill(tokens_from(p.k, first_key, p.depth), key, key >= 0);
          stage.values.Fill(tokens_from(p.v, first_key, p.value_depth), key, key >= 0);
        },
        [&](const Stage& stage) {
          non_finite = __syncthreads_or(stage.values.template HasNonFinite<T>(p.value_depth)) != 0;
        },
        [&](int /*tile*/, const Stage& stage) {
          PairMasks masks = PatternWalk::Masks(stage.tile);
          if (key_keep != nullptr) {
            const int32_t key = stage.tile.columns[LaneIndex()];
            const uint32_t kept = __ballot_sync(kWholeWarp, key >= 0 && Read(key_keep + key) != 0);
            masks = {{masks.bits[0] & kept, masks.bits[1] & kept}};
          }
          if (!masks.AnyInWarp()) return;
          met |= (masks.bits[0] != 0 ? 1 : 0) | (masks.bits[1] != 0 ? 2 : 0);
          Pairs weights = shared.queries.template Dots<T>(stage.factors, p.depth);
          const float scale = p.scale;
          ForEachPair([&](int row, int i) { weights(row, i) *= scale; });
          Exclude(masks, weights);
          const RowValues shrink = softmax.Weigh(weights, kLargeWeight<T>);
          y.template Add<false>(shrink, weights, masks, stage.values, p.value_depth, non_finite);
        });
    // A query whose keys all score -inf gives NaN.
    RowValues factors = {1 / RowSum(softmax.totals[0]), 1 / RowSum(softmax.totals[1])};
    if ((met & 1) == 0) factors[0] = 0;
    if ((met & 2) == 0) factors[1] = 0;
    y.Store(factors, p.y, first_query * p.value_depth, p.heads * p.value_depth, walk.count,
            p.value_depth);
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_SPARSE_ATTENTION_CUH_
