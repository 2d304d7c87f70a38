// Dense attention and its two backward passes. A block computes one slice of a result for a tile
// of tokens, and adds its terms in a fixed order.

#include "kernels/cuda/device/attention_tile.cuh"
#include "kernels/cuda/device/running_softmax.cuh"

namespace matlane::kernels::cuda {

template <typename Real>
struct TileKernel {
  using Shared = AttentionShared<Real>;
  // Allows 168 registers.
  static constexpr int kResidentBlocks = 3;
};

// N sums for each of a thread's rows.
template <typename Real, int N>
struct RowSums {
  __device__ __forceinline__ void Scale(int row, Real factor) {
#pragma unroll
    for (int n = row * N; n < (row + 1) * N; ++n) {
      parts[n] *= factor;
      if constexpr (std::is_same_v<Real, float>) totals[n] *= factor;
    }
  }

  __device__ __forceinline__ void EndRound() {
    if (carry.Due()) Carry(parts, totals);
  }

  // Leaves the whole sums in `parts`, after which they may still be scaled.
  __device__ __forceinline__ void Finish() { AddTotals(parts, totals); }

  Vector<Real, kTeamRows* N> parts = {};
  Vector<Real, kTeamRows* N> totals = {};
  CarryCounter carry;
};

// Turns a row's scores into weights against the highest so far, with -0 for the excluded. Returns
// the factor by which earlier weights shrink.
template <typename Real>
__device__ __forceinline__ Real WeighRow(const Team& team, int row, RunningSoftmax<Real>& softmax,
                                         typename AttentionTile<Real>::Pairs& scores) {
  Real max = -INFINITY;
#pragma unroll
  for (int j = 0; j < kLanePairs; ++j) max = std::fmax(max, scores[row * kLanePairs + j]);
  const Real shrink = softmax.Raise(team.Max(max));
#pragma unroll
  for (int n = row * kLanePairs; n < (row + 1) * kLanePairs; ++n) {
    scores[n] = scores[n] == -INFINITY ? Real{-0.0} : softmax.Weight(scores[n]);
  }
  return shrink;
}

// A pair's weight, or with `of_score` its score's gradient. -0 if it is excluded.
template <typename Real>
__device__ __forceinline__ Real BackwardWeight(Real score, Real dot,
                                               const Vector<Real, kQueryStatistics>& statistics,
                                               bool of_score) {
  const Real weight = std::exp(score - statistics[kHighestScore]) * statistics[kInverseTotal];
  if (score == -INFINITY) return Real{-0.0};
  return of_score ? weight * (dot - statistics[kMeanDot]) : weight;
}

template <typename Real>
struct DenseAttentionKernel : TileKernel<Real> {
  static __device__ __forceinline__ void Run(const DenseAttentionProblem& p, int64_t block) {
    AttentionTile<Real> tile(p, block);
    const int64_t kv_head = tile.head / p.group;
    const int64_t col = tile.slice * kAttentionSlice;
    Vector<RunningSoftmax<Real>, kTeamRows> softmax;
    RowSums<Real, 1> totals;
    RowSums<Real, kLaneColumns> y;
#pragma unroll 1
    for (int64_t start = tile.reach.first; start < tile.reach.end; start += kAttentionTile) {
      auto weights = tile.Scores(kv_head, tile.head, start);
#pragma unroll
      for (int i = 0; i < kTeamRows; ++i) {
        const Real shrink = WeighRow(tile.team, i, softmax[i], weights);
        y.Scale(i, shrink);
        totals.Scale(i, shrink);
#pragma unroll
        for (int j = 0; j < kLanePairs; ++j) totals.parts[i] += weights[i * kLanePairs + j];
      }
      tile.AddProduct(weights, p.other.values, p.value_depth, kv_head, start, col, y.parts);
      totals.EndRound();
      y.EndRound();
    }
    totals.Finish();
    y.Finish();
#pragma unroll
    for (int i = 0; i < kTeamRows; ++i) y.Scale(i, InverseTotal(tile.team.Sum(totals.parts[i])));
    tile.Store(y.parts, p.values_out, p.value_depth, col);
  }
};

// One sweep over the keys gathers the statistics, and another the gradients.
template <typename Real>
struct DenseAttentionQueriesKernel : TileKernel<Real> {
  using Statistics = Vector<Vector<Real, kQueryStatistics>, kTeamRows>;

  static __device__ __forceinline__ void Run(const DenseAttentionProblem& p, int64_t block) {
    AttentionTile<Real> tile(p, block);
    const int64_t kv_head = tile.head / p.group;
    const int64_t col = tile.slice * kAttentionSlice;
    const Statistics statistics = Gather(tile, kv_head);
    // In [batch, heads, queries].
    const auto row_of = [&](int i) {
      return (tile.member * p.own.heads + tile.head) * p.own.tokens + tile.Token(i);
    };
#pragma unroll
    for (int n = 0; n < kTeamRows * kQueryStatistics; ++n) {
      const int i = n / kQueryStatistics;
      if (p.statistics != nullptr && tile.slice == 0 && tile.team.lane == 0 && tile.HasRow(i)) {
        Store<Real>(p.statistics, row_of(0) * kQueryStatistics + n,
                    statistics[i][n % kQueryStatistics]);
      }
    }

    // Every score has a gradient to write, if only a 0.
    const bool writes_scores = p.dscores != nullptr && tile.slice == 0;
    if (writes_scores) tile.reach = {0, p.other.tokens};
    RowSums<Real, kLaneColumns> dq;
#pragma unroll 1
    for (int64_t start = tile.reach.first; start < tile.reach.end; start += kAttentionTile) {
      auto gradients = tile.Scores(kv_head, tile.head, start);
      const auto dots = tile.ValueDots(kv_head, start);
#pragma unroll
      for (int n = 0; n < kTeamRows * kLanePairs; ++n) {
        const int i = n / kLanePairs;
        const int64_t key = tile.Other(start, n % kLanePairs);
        gradients[n] = BackwardWeight(gradients[n], dots[n], statistics[i], true);
        if (writes_scores && tile.HasRow(i) && key < p.other.tokens) {
          tile.StoreElement(p.dscores, row_of(i) * p.other.tokens + key, gradients[n]);
        }
      }
      if (p.factors_out == nullptr) continue;
      tile.AddProduct(gradients, p.other.factors, p.depth, kv_head, start, col, dq.parts);
      dq.EndRound();
    }
    if (p.factors_out == nullptr) return;
    dq.Finish();
#pragma unroll
    for (int i = 0; i < kTeamRows; ++i) dq.Scale(i, static_cast<Real>(p.scale));
    tile.Store(dq.parts, p.factors_out, p.depth, col);
  }

  static __device__ __forceinline__ Statistics Gather(AttentionTile<Real>& tile, int64_t kv_head) {
    Vector<RunningSoftmax<Real>, kTeamRows> softmax;
    // Of the weights, and of the weighted dots.
    RowSums<Real, 2> sums;
#pragma unroll 1
    for (int64_t start = tile.reach.first; start < tile.reach.end; start += kAttentionTile) {
      auto weights = tile.Scores(kv_head, tile.head, start);
      auto dots = tile.ValueDots(kv_head, start);
#pragma unroll
      for (int n = 0; n < kTeamRows * kLanePairs; ++n) {
        if (weights[n] == -INFINITY) dots[n] = 0;
      }
#pragma unroll
      for (int i = 0; i < kTeamRows; ++i) {
        sums.Scale(i, WeighRow(tile.team, i, softmax[i], weights));
#pragma unroll
        for (int n = i * kLanePairs; n < (i + 1) * kLanePairs; ++n) {
          sums.parts[2 * i] += weights[n];
          sums.parts[2 * i + 1] += weights[n] * dots[n];
        }
      }
      sums.EndRound();
    }
    sums.Finish();
    Statistics statistics;
#pragma unroll
    for (int i = 0; i < kTeamRows; ++i) {
      const Real inverse_total = InverseTotal(tile.team.Sum(sums.parts[2 * i]));
      statistics[i][kHighestScore] = softmax[i].max;
      statistics[i][kInverseTotal] = inverse_total;
      statistics[i][kMeanDot] = tile.team.Sum(sums.parts[2 * i + 1]) * inverse_total;
    }
    return statistics;
  }
};

// A block has a slice of dk or of dv, and goes over the queries of every head that shares its keys.
template <typename Real>
struct DenseAttentionKeysKernel : TileKernel<Real> {
  static __device__ __forceinline__ void Run(const DenseAttentionProblem& p, int64_t block) {
    AttentionTile<Real> tile(p, block);
    const bool of_k = tile.slice < p.factor_slices;
    const int64_t col = (tile.slice - (of_k ? 0 : p.factor_slices)) * kAttentionSlice;
    RowSums<Real, kLaneColumns> sums;
#pragma unroll 1
    for (int64_t head = tile.head * p.group; head < (tile.head + 1) * p.group; ++head) {
#pragma unroll 1
      for (int64_t start = tile.reach.first; start < tile.reach.end; start += kAttentionTile) {
        auto weights = tile.Scores(head, head, start);
        typename AttentionTile<Real>::Pairs dots = {};
        if (of_k) dots = tile.ValueDots(head, start);
#pragma unroll
        for (int j = 0; j < kLanePairs; ++j) {
          const int64_t query = std::min(tile.Other(start, j), p.other.tokens - 1);
          const int64_t row = (tile.member * p.other.heads + head) * p.other.tokens + query;
          Vector<Real, kQueryStatistics> statistics;
#pragma unroll
          for (int s = 0; s < kQueryStatistics; ++s) {
            statistics[s] = Load<Real>(p.statistics, row * kQueryStatistics + s);
          }
#pragma unroll
          for (int n = j; n < kTeamRows * kLanePairs; n += kLanePairs) {
            weights[n] = BackwardWeight(weights[n], dots[n], statistics, of_k);
          }
        }
        tile.AddProduct(weights, of_k ? p.other.factors : p.other.values,
                        of_k ? p.depth : p.value_depth, head, start, col, sums.parts);
        sums.EndRound();
      }
    }
    sums.Finish();
#pragma unroll
    for (int i = 0; i < kTeamRows; ++i) sums.Scale(i, of_k ? static_cast<Real>(p.scale) : 1);
    tile.Store(sums.parts, of_k ? p.factors_out : p.values_out, of_k ? p.depth : p.value_depth,
               col);
  }
};

cudaError_t LaunchDenseAttention(DType dtype, const Grid<DenseAttentionProblem>& grid,
                                 cudaStream_t stream) {
  return LaunchForArithmetic<DenseAttentionKernel, float>(dtype, grid, stream);
}

cudaError_t LaunchDenseAttentionQueries(DType dtype, const Grid<DenseAttentionProblem>& grid,
                                        cudaStream_t stream) {
  return LaunchForArithmetic<DenseAttentionQueriesKernel, float>(dtype, grid, stream);
}

cudaError_t LaunchDenseAttentionKeys(DType dtype, const Grid<DenseAttentionProblem>& grid,
                                     cudaStream_t stream) {
  return LaunchForArithmetic<DenseAttentionKeysKernel, float>(dtype, grid, stream);
}

}  // namespace matlane::kernels::cuda
