#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_DENSE_ATTENTION_GRAD_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_DENSE_ATTENTION_GRAD_CUH_

#include "kernels/cuda/device/tiles/dense_walk.cuh"

namespace matlane::kernels::cuda {

// Keeps a row's weights, which may be of any size, within the range of float16 by a power of two.
template <typename T>
class WeightScale {
 public:
  // Returns the factors by which earlier weights shrink.
  __device__ __forceinline__ RowValues Apply(Pairs& weights) {
    RowValues shrink = {1, 1};
    if constexpr (std::is_same_v<T, __half>) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        float max = 0;
#pragma unroll
        for (int i = 0; i < Pairs::kCount; ++i) max = std::fmax(max, std::fabs(weights(row, i)));
        const float power = BitCast<float>(BitCast<uint32_t>(RowMax(max)) & 0x7f800000);
        const float before = unit[row];
        unit[row] = std::fmax(before, std::fmin(power, 0x1p127F) * (1 / kLargeWeight<T>));
        // The reciprocal of a power of two.
        const float factor = BitCast<float>(0x7f000000 - BitCast<uint32_t>(unit[row]));
        shrink[row] = before * factor;
#pragma unroll
        for (int i = 0; i < Pairs::kCount; ++i) weights(row, i) *= factor;
      }
    }
    return shrink;
  }

  static constexpr float kFirstUnit = std::is_same_v<T, __half> ? 0x1p-100F : 1;
  // What a scaled weight of 1 stands for.
  RowValues unit = {kFirstUnit, kFirstUnit};
};

// Both passes. A block of queries goes over the keys twice: for the statistics, and for dq. A block
// of keys computes dk or dv, and goes over the queries of every head that shares its keys.
template <typename T>
class DenseAttentionGradMmaKernel {
 public:
  static constexpr int kArchitecture = kAmpere;
  static constexpr int kResidentBlocks = 2;
  struct Shared {
    OwnPanels factors;
    OwnPanels values;
    AttentionStage stages[2];
  };

  static __device__ __forceinline__ void Run(const DenseAttentionGradMmaProblem& problem,
                                             int64_t block) {
    const DenseAttentionProblem& p = problem.attention;
    const bool by_keys = problem.pass == BackwardPass::kKeys;
    const bool both = p.factors_out != nullptr && p.values_out != nullptr;
    const bool for_dv = both ? block % 2 == 1 : p.values_out != nullptr;
    void* const out = for_dv ? p.values_out : p.factors_out;
    const auto out_depth = static_cast<int>(for_dv ? p.value_depth : p.depth);
    DenseWalk<T> walk(p, both ? block / 2 : block);
    // Every score has a gradient to write, if only a 0.
    if (p.dscores != nullptr) walk.ReachAll();
    const int tiles = walk.tiles();
    const int sweeps = by_keys                                  ? static_cast<int>(p.group)
                       : out != nullptr || p.dscores != nullptr ? 2
                                                                : 1;
    const int64_t first_head = by_keys ? walk.head * p.group : walk.head / p.group;

    Shared& shared = SharedMemory<Shared>();
    shared.factors.Fill({p.own.factors, walk.member, walk.head, p.depth}, walk.first, walk.count);
    if (!for_dv) {
      shared.values.Fill({p.own.values, walk.member, walk.head, p.value_depth}, walk.first,
                         walk.count);
    }
    Statistics statistics;
    WeightScale<T> scale;
    WeightedSums<T> sums;
    bool non_finite = false;
    const auto summed = [&](const AttentionStage& stage) -> const TokenPanel& {
      return for_dv ? stage.values : stage.factors;
    };
    const auto use = [&](int step, const AttentionStage& stage) {
      const int tile = step % tiles;
      const int64_t query_head = by_keys ? first_head + step / tiles : walk.head;
      const bool gathers = !by_keys && step < tiles;
      if (!by_keys && step == tiles) statistics.Finish();
      PairMasks masks = walk.Masks(tile);
      if (!masks.AnyInWarp() && p.dscores == nullptr) return;
      Pairs weights = shared.factors.template Dots<T>(stage.factors, static_cast<int>(p.depth));
      walk.Score(tile, query_head, masks, weights);
      Pairs dots = shared.values.template Dots<T>(stage.values,
                                                  for_dv ? 0 : static_cast<int>(p.value_depth));
      if (gathers) return statistics.Add(weights, dots);
      if (non_finite) masks = walk.TakingPart(weights);
      // In [batch, heads, queries].
      const int64_t first_query = (walk.member * (by_keys ? p.other : p.own).heads + query_head) *
                                  (by_keys ? p.other : p.own).tokens;
#pragma unroll
      for (int i = 0; i < Pairs::kCount; ++i) {
        Vector<QueryValues, 2> of = {statistics.Of(0), statistics.Of(1)};
        if (by_keys)
          of[0] = of[1] = ReadStatistics(p, first_query, walk.Start(tile) + Pairs::Column(i));
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          float& x = weights(row, i);
          const float weight = FastExp(x - of[row][kHighestScore]) * of[row][kInverseTotal];
          x = x == -INFINITY ? 0 : for_dv ? weight : weight * (dots(row, i) - of[row][kMeanDot]);
        }
      }
      if (p.dscores != nullptr) StoreScores(p, walk, first_query, tile, weights);
      if (out == nullptr) return;
      const RowValues shrink = scale.Apply(weights);
      sums.template Add<true>(shrink, weights, masks, summed(stage), out_depth, non_finite);
    };
    RunPipeline(
        shared.stages, sweeps * tiles,
        [&](int step, AttentionStage& stage) {
          walk.Fetch(step % tiles, first_head + (by_keys ? step / tiles : 0), stage);
        },
        [&](const AttentionStage& stage) {
          non_finite = __syncthreads_or(summed(stage).template HasNonFinite<T>(out_depth)) != 0;
        },
        use);

    if (!by_keys && p.statistics != nullptr) {
      if (sweeps == 1) statistics.Finish();
      StoreStatistics(p, walk, statistics);
    }
    if (out == nullptr) return;
    const float factor = for_dv ? 1 : static_cast<float>(p.scale);
    walk.Store(sums, {factor * scale.unit[0], factor * scale.unit[1]}, out, out_depth);
  }

 private:
  using QueryValues = Vector<float, kQueryStatistics>;

  // Of a lane's two queries. Those of a query that has met no tile need no finishing.
  class Statistics {
   public:
    __device__ __forceinline__ void Add(Pairs& scores, Pairs& dots) {
      ForEachPair([&](int row, int i) {
        if (scores(row, i) == -INFINITY) dots(row, i) = 0;
      });
      const RowValues shrink = softmax_.Weigh(scores, 1);
      RowValues sums = {};
      ForEachPair([&](int row, int i) { sums[row] += scores(row, i) * dots(row, i); });
      dots_ = {std::fma(dots_[0], shrink[0], sums[0]), std::fma(dots_[1], shrink[1], sums[1])};
    }

    // Turns the totals into their inverses, and the sums of dots into means.
    __device__ __forceinline__ void Finish() {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        softmax_.totals[row] = InverseTotal(RowSum(softmax_.totals[row]));
        dots_[row] = RowSum(dots_[row]) * softmax_.totals[row];
      }
    }

    __device__ __forceinline__ QueryValues Of(int row) const {
      return {softmax_.highest[row], softmax_.totals[row], dots_[row]};
    }

   private:
    TileSoftmax softmax_;
    RowValues dots_ = {};
  };

  static __device__ __forceinline__ QueryValues ReadStatistics(const DenseAttentionProblem& p,
                                                               int64_t first_query, int query) {
    const float* values = static_cast<const float*>(p.statistics) + first_query * kQueryStatistics +
                          std::min(query, static_cast<int>(p.other.tokens) - 1) * kQueryStatistics;
    return {Read(values), Read(values + 1), Read(values + 2)};
  }

  static __device__ __forceinline__ void StoreStatistics(const DenseAttentionProblem& p,
                                                         const DenseWalk<T>& walk,
                                                         const Statistics& statistics) {
    const int64_t first = (walk.member * p.own.heads + walk.head) * p.own.tokens + walk.first;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      if (LaneColumn() != 0 || OwnToken(row) >= walk.count) break;
      static_cast<QueryValues*>(p.statistics)[first + OwnToken(row)] = statistics.Of(row);
    }
  }

  static __device__ __forceinline__ void StoreScores(const DenseAttentionProblem& p,
                                                     const DenseWalk<T>& walk, int64_t first_query,
                                                     int tile, const Pairs& gradients) {
    const int64_t keys = p.other.tokens;
    const int left = static_cast<int>(keys) - walk.Start(tile);
    T* const corner =
        static_cast<T*>(p.dscores) + (first_query + walk.first) * keys + walk.Start(tile);
    ForEachPair([&](int row, int i) {
      if (OwnToken(row) >= walk.count || Pairs::Column(i) >= left) return;
      Store<T>(corner + OwnToken(row) * keys, Pairs::Column(i), gradients(row, i));
    });
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_DENSE_ATTENTION_GRAD_CUH_
