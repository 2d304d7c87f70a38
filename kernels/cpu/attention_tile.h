// What dense attention's three passes share. Each holds a tile of tokens in the lanes of its
// vectors, and walks in blocks over the other tokens that these may meet.

#ifndef MATLANE_KERNELS_CPU_ATTENTION_TILE_H_
#define MATLANE_KERNELS_CPU_ATTENTION_TILE_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "kernels/attention_band.h"
#include "kernels/cpu/job.h"
#include "kernels/cpu/simd/attention_lanes.h"

namespace matlane::kernels::cpu {

inline constexpr int64_t kTileTokens = 64;
inline constexpr int64_t kBlockTokens = 128;
inline constexpr int64_t kBlockScores = kBlockTokens * kTileTokens;
// Deeper heads are taken in slices. Each slice of a result computes the scores again.
inline constexpr int64_t kDepthSlice = 512;

// One head of an operand, from its member's first token on.
struct HeadRows {
  static HeadRows Of(const MatrixView& x, int64_t member, int64_t head, int64_t depth) {
    if (depth == 0) return {{nullptr, x.dtype}};
    return {Source{x.data, x.dtype, x.row_stride}.From(0, x.Index(member, 0, head * depth)), depth};
  }

  // It is empty past the end.
  HeadRows SliceFrom(int64_t col) const {
    if (col >= depth) return {};
    return {rows.From(0, col), std::min(kDepthSlice, depth - col)};
  }

  Source rows;
  int64_t depth = 0;
};

// Up to kTileTokens queries of one head, or keys of one of their heads, all of one sequence.
struct Tile {
  BackwardPass side;
  int64_t member;
  int64_t head;
  TokenRange tokens;
  // The other side's tokens in the same sequence.
  TokenRange others;
};

// A job that calls `run` for each tile of a side, and does so many multiply-adds for a pair.
Job MakeTileJob(const DenseAttention& op, BackwardPass side, int64_t operations_per_pair,
                std::function<void(const Tile&, Worker&)> run);

// A matrix [rows, width] that gains a term for each block, after shrinking by a factor for each
// lane. Long sums are carried over into float64, as in LongSums.
template <typename T>
class LaneSums {
 public:
  // It has room for one more row than a slice is deep.
  struct Memory {
    alignas(64) T sums[(kDepthSlice + 1) * kTileTokens];
    double totals[(kDepthSlice + 1) * kTileTokens];
  };

  LaneSums(int64_t rows, int64_t width, Memory& memory);

  T* Row(int64_t row) { return memory_.sums + row * width_; }
  // To be called before each block's term. `shrink` is null if it is all ones.
  void Prepare(const T* shrink);
  // Makes the sums whole.
  void Finish();

 private:
  const int64_t rows_;
  const int64_t width_;
  Memory& memory_;
  int64_t terms_ = 0;
  // By which the totals have yet to shrink.
  double shrink_[kTileTokens];
};

template <typename T>
class TileKernel {
 public:
  struct Memory {
    // The tile's q or k, and its g or v, with a token in each lane.
    alignas(64) T packed[2][kDepthSlice * kTileTokens];
    alignas(64) T staged[kBlockTokens * kDepthSlice];
    alignas(64) T mask[kBlockScores];
    typename LaneSums<T>::Memory deep_dots;
  };

  // `values` is the tile's g or v, which only Dots reads.
  TileKernel(const DenseAttention& op, const Tile& tile, HeadRows values, Memory& memory,
             Worker& worker);

  const AttentionLaneKernels<T>& simd() const { return simd_; }
  // The tile's tokens, rounded up to whole vectors.
  int64_t width() const { return width_; }
  // A 1 for each lane.
  const T* ones() const { return ones_; }

  // Calls visit(block) for the other side's tokens that the band reaches. False if it is cancelled.
  bool ForEachBlock(absl::FunctionRef<void(TokenRange)> visit);

  // Has the next product fetch x's rows for a block, or for the one after it.
  void Prefetch(HeadRows x, TokenRange block);
  void PrefetchAfter(HeadRows x, TokenRange block);

  // These two write [block, width]. `head` is the queries', and `others` is k or q. Scores gives
  // false, and writes nothing, if every pair is excluded.
  bool Scores(int64_t head, HeadRows others, TokenRange block, T* scores);
  void Dots(HeadRows others, TokenRange block, T* dots);

  // sums = alpha * slice^T weights + shrink * sums.
  void AddProduct(HeadRows slice, TokenRange block, const T* weights, T alpha, const T* shrink,
                  bool skips_excluded, T* sums);

  // Writes x [rows, width] as a row of `to` for each of the tile's tokens.
  void Write(const T* x, int64_t rows, Sink to);

 private:
  void Multiply(const LaneProduct<T>& product);
  void Pack(HeadRows slice, T* packed);
  void MultiplyByOwn(int operand, HeadRows others, TokenRange block, T alpha, T* y);
  void ReadBias(int64_t head, TokenRange block);

  const DenseAttention& op_;
  const Tile& tile_;
  Memory& memory_;
  Worker& worker_;
  const AttentionLaneKernels<T>& simd_;
  const int64_t width_;
  const AttentionBand band_;
  const TokenRange reach_;
  const HeadRows own_[2];
  Lookahead ahead_;
  T ones_[kTileTokens];
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_ATTENTION_TILE_H_
