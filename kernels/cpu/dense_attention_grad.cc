// With weights p and dots = g . v, a score's gradient is p * (dot - the weighted mean of the dots).
// Each result is summed by the one thread that writes it, in a fixed order.

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "kernels/cpu/attention_tile.h"
#include "kernels/cpu/jobs.h"
#include "kernels/cpu/simd/convert.h"

namespace matlane::kernels::cpu {
namespace {

HeadRows GradientRows(const DenseAttentionGrad& op, int64_t member, int64_t head) {
  const DenseAttention& f = op.forward;
  const int64_t width = f.heads * f.value_depth;
  return HeadRows::Of({op.g, f.q.dtype, width, 1, f.queries * width}, member, head, f.value_depth);
}

// The first of a tile's rows in a contiguous gradient [batch, tokens, heads * depth].
Sink RowsOf(const Tile& tile, void* gradient, DType dtype, int64_t tokens, int64_t heads,
            int64_t depth) {
  return Sink{gradient, dtype, heads * depth}.From(tile.member * tokens + tile.tokens.first,
                                                   tile.head * depth);
}

// One sweep over the keys gathers the statistics, and another the gradients.
template <typename T>
class QueriesTile {
 public:
  QueriesTile(const DenseAttentionGrad& op, const Tile& tile, Worker& worker)
      : op_(op),
        f_(op.forward),
        tile_(tile),
        worker_(worker),
        scratch_(worker.Scratch<Scratch>()),
        kernel_(f_, tile, GradientRows(op, tile.member, tile.head), scratch_.kernel, worker),
        k_(HeadRows::Of(f_.k, tile.member, tile.head / (f_.heads / f_.kv_heads), f_.depth)),
        v_(HeadRows::Of(f_.v, tile.member, tile.head / (f_.heads / f_.kv_heads), f_.value_depth)),
        first_row_((tile.member * f_.heads + tile.head) * f_.queries + tile.tokens.first) {}

  void Run() {
    GatherStatistics();
    if (op_.statistics_out != nullptr) {
      Transpose({statistics_, kDTypeOf<T>, kTileTokens}, kQueryStatistics, tile_.tokens.size(),
                Sink{op_.statistics_out, kDTypeOf<T>, kQueryStatistics}.From(first_row_));
    }
    if (op_.dscores != nullptr) WriteScoreGradients();
    for (int64_t col = 0; op_.dq != nullptr && col < f_.depth && !cancelled_; col += kDepthSlice) {
      const HeadRows slice = k_.SliceFrom(col);
      if (!SumGradient(slice, false)) SumGradient(slice, true);
      kernel_.Write(scratch_.sums.sums, slice.depth,
                    RowsOf(tile_, op_.dq, f_.q.dtype, f_.queries, f_.heads, f_.depth).From(0, col));
    }
  }

 private:
  struct Block {
    alignas(64) T scores[kBlockScores];
    T dots[kBlockScores];
    bool any_pair;
  };
  // So many blocks' products stay from the first sweep for the second. The rest share one more.
  static constexpr int64_t kKeptBlocks = (2 << 20) / sizeof(Block);

  struct Scratch {
    typename TileKernel<T>::Memory kernel;
    typename LaneSums<T>::Memory sums;
    Block blocks[kKeptBlocks + 1];
  };

  // Calls visit(keys, block) with the products of each block in which some pair takes part.
  template <typename Visit>
  void Sweep(bool reuses, Visit visit) {
    int64_t index = 0;
    cancelled_ = !kernel_.ForEachBlock([&](TokenRange keys) {
      Block& block = scratch_.blocks[std::min(index, kKeptBlocks)];
      if (!reuses || index >= kKeptBlocks) {
        kernel_.Prefetch(v_, keys);
        block.any_pair = kernel_.Scores(tile_.head, k_, keys, block.scores);
        kernel_.PrefetchAfter(k_, keys);
        if (block.any_pair) kernel_.Dots(v_, keys, block.dots);
      }
      ++index;
      if (block.any_pair) visit(keys, block);
    });
  }

  void GatherStatistics() {
    const int64_t width = kernel_.width();
    LaneSums<T> sums(2, width, scratch_.sums);
    T* const highest = statistics_[kHighestScore];
    T shrink[kTileTokens];
    std::fill_n(highest, width, std::numeric_limits<T>::lowest());
    Sweep(false, [&](TokenRange keys, const Block& block) {
      kernel_.simd().raise(block.scores, keys.size(), width, highest, shrink);
      sums.Prepare(shrink);
      kernel_.simd().weigh_dots(block.scores, block.dots, keys.size(), width, highest, shrink,
                                sums.Row(0));
    });
    sums.Finish();
    for (int64_t lane = 0; lane < width; ++lane) {
      statistics_[kInverseTotal][lane] = InverseTotal(sums.Row(0)[lane]);
      statistics_[kMeanDot][lane] = sums.Row(1)[lane] * statistics_[kInverseTotal][lane];
    }
  }

  // Calls visit(keys, gradients of their scores), which use up the kept products.
  template <typename Visit>
  void SweepGradients(Visit visit) {
    Sweep(std::exchange(products_kept_, false), [&](TokenRange keys, Block& block) {
      kernel_.simd().differentiate(
          {statistics_[kHighestScore], statistics_[kInverseTotal], statistics_[kMeanDot]},
          keys.size(), kernel_.width(), block.scores, block.dots);
      visit(keys, block.dots);
    });
  }

  void WriteScoreGradients() {
    const Sink rows = Sink{op_.dscores, f_.q.dtype, f_.keys}.From(first_row_);
    constexpr int64_t kZerosAtOnce = 1 << 16;
    ForEachSlice(tile_.tokens.size() * f_.keys, kZerosAtOnce, 1, worker_,
                 [&](int64_t start, int64_t count) {
                   std::memset(rows.From(0, start).data, 0, count * SizeOf(rows.dtype));
                 });
    SweepGradients([&](TokenRange keys, const T* gradients) {
      kernel_.Write(gradients, keys.size(), rows.From(0, keys.first));
    });
  }

  // Leaves a slice of dq in the scratch's sums. False if it is not finite.
  bool SumGradient(HeadRows k, bool skips_excluded) {
    LaneSums<T> sums(k.depth, kernel_.width(), scratch_.sums);
    SweepGradients([&](TokenRange keys, const T* gradients) {
      sums.Prepare(nullptr);
      kernel_.AddProduct(k, keys, gradients, static_cast<T>(f_.scale), kernel_.ones(),
                         skips_excluded, sums.Row(0));
    });
    sums.Finish();
    return kernel_.simd().scale(kernel_.ones(), k.depth, kernel_.width(), sums.Row(0));
  }

  const DenseAttentionGrad& op_;
  const DenseAttention& f_;
  const Tile& tile_;
  Worker& worker_;
  Scratch& scratch_;
  TileKernel<T> kernel_;
  const HeadRows k_;
  const HeadRows v_;
  // In [batch, heads, queries].
  const int64_t first_row_;
  T statistics_[kQueryStatistics][kTileTokens];
  bool products_kept_ = true;
  bool cancelled_ = false;
};

// Goes over the queries of every head that shares the tile's keys.
template <typename T>
class KeysTile {
 public:
  KeysTile(const DenseAttentionGrad& op, const Tile& tile, Worker& worker)
      : op_(op),
        f_(op.forward),
        tile_(tile),
        scratch_(worker.Scratch<Scratch>()),
        kernel_(f_, tile, HeadRows::Of(f_.v, tile.member, tile.head, f_.value_depth),
                scratch_.kernel, worker) {}

  void Run() {
    for (int64_t col = 0; col < std::max(f_.depth, f_.value_depth) && !cancelled_;
         col += kDepthSlice) {
      const auto cols = [&](const void* gradient, int64_t depth) {
        return gradient == nullptr ? 0 : std::clamp<int64_t>(depth - col, 0, kDepthSlice);
      };
      const int64_t k_cols = cols(op_.dk, f_.depth);
      const int64_t v_cols = cols(op_.dv, f_.value_depth);
      if (!SumGradients(col, k_cols, v_cols, false)) SumGradients(col, k_cols, v_cols, true);
      const auto write = [&](const T* sums, int64_t count, void* gradient, int64_t depth) {
        if (count == 0) return;
        kernel_.Write(
            sums, count,
            RowsOf(tile_, gradient, f_.q.dtype, f_.keys, f_.kv_heads, depth).From(0, col));
      };
      write(scratch_.dk.sums, k_cols, op_.dk, f_.depth);
      write(scratch_.dv.sums, v_cols, op_.dv, f_.value_depth);
    }
  }

 private:
  struct Scratch {
    typename TileKernel<T>::Memory kernel;
    typename LaneSums<T>::Memory dk;
    typename LaneSums<T>::Memory dv;
    alignas(64) T scores[kBlockScores];
    T dots[kBlockScores];
  };

  // Leaves so many columns of dk and dv in the scratch. False if they are not finite.
  bool SumGradients(int64_t col, int64_t k_cols, int64_t v_cols, bool skips_excluded) {
    const AttentionLaneKernels<T>& simd = kernel_.simd();
    const int64_t width = kernel_.width();
    const T* const ones = kernel_.ones();
    LaneSums<T> dk(k_cols, width, scratch_.dk);
    LaneSums<T> dv(v_cols, width, scratch_.dv);
    const int64_t group = f_.heads / f_.kv_heads;
    for (int64_t head = tile_.head * group; head < (tile_.head + 1) * group && !cancelled_;
         ++head) {
      const HeadRows q = HeadRows::Of(f_.q, tile_.member, head, f_.depth);
      const HeadRows g = GradientRows(op_, tile_.member, head);
      const Rows<const T> statistics =
          Rows<const T>{static_cast<const T*>(op_.statistics), kQueryStatistics}.From(
              (tile_.member * f_.heads + head) * f_.queries);
      cancelled_ = !kernel_.ForEachBlock([&](TokenRange queries) {
        kernel_.Prefetch(g, queries);
        if (!kernel_.Scores(head, q, queries, scratch_.scores)) return;
        kernel_.PrefetchAfter(q, queries);
        kernel_.Dots(g, queries, scratch_.dots);
        const T* first = statistics[queries.first];
        simd.differentiate({first + kHighestScore, first + kInverseTotal, first + kMeanDot, true},
                           queries.size(), width, scratch_.scores, scratch_.dots);
        dk.Prepare(nullptr);
        dv.Prepare(nullptr);
        kernel_.AddProduct({q.SliceFrom(col).rows, k_cols}, queries, scratch_.dots,
                           static_cast<T>(f_.scale), ones, skips_excluded, dk.Row(0));
        kernel_.AddProduct({g.SliceFrom(col).rows, v_cols}, queries, scratch_.scores, 1, ones,
                           skips_excluded, dv.Row(0));
      });
    }
    dk.Finish();
    dv.Finish();
    return simd.scale(ones, k_cols, width, dk.Row(0)) && simd.scale(ones, v_cols, width, dv.Row(0));
  }

  const DenseAttentionGrad& op_;
  const DenseAttention& f_;
  const Tile& tile_;
  Scratch& scratch_;
  TileKernel<T> kernel_;
  bool cancelled_ = false;
};

template <typename T>
void RunTile(const DenseAttentionGrad& op, const Tile& tile, Worker& worker) {
  op.pass == BackwardPass::kQueries ? QueriesTile<T>(op, tile, worker).Run()
                                    : KeysTile<T>(op, tile, worker).Run();
}

}  // namespace

Job MakeJob(const DenseAttentionGrad& op) {
  const DenseAttention& f = op.forward;
  return MakeTileJob(f, op.pass, 2 * (f.depth + f.value_depth),
                     [&op](const Tile& tile, Worker& worker) {
                       op.forward.q.dtype == DType::kFloat64 ? RunTile<double>(op, tile, worker)
                                                             : RunTile<float>(op, tile, worker);
                     });
}

}  // namespace matlane::kernels::cpu
