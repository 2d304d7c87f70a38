#include <algorithm>
#include <limits>

#include "kernels/cpu/attention_tile.h"
#include "kernels/cpu/few_queries.h"
#include "kernels/cpu/jobs.h"

namespace matlane::kernels::cpu {
namespace {

template <typename T>
class ForwardTile {
 public:
  ForwardTile(const DenseAttention& op, const Tile& tile, Worker& worker)
      : op_(op),
        tile_(tile),
        scratch_(worker.Scratch<Scratch>()),
        kernel_(op, tile, {}, scratch_.kernel, worker) {}

  void Run() {
    const int64_t kv_head = tile_.head / (op_.heads / op_.kv_heads);
    const HeadRows k = HeadRows::Of(op_.k, tile_.member, kv_head, op_.depth);
    const HeadRows v = HeadRows::Of(op_.v, tile_.member, kv_head, op_.value_depth);
    const Sink y = Sink{op_.y, op_.q.dtype, op_.heads * v.depth}.From(
        tile_.member * op_.queries + tile_.tokens.first, tile_.head * v.depth);
    for (int64_t col = 0; col < v.depth && !cancelled_; col += kDepthSlice) {
      const HeadRows slice = v.SliceFrom(col);
      // An excluded key's weight of 0 does harm only beside infinity or NaN.
      if (!Attend(k, slice, false)) Attend(k, slice, true);
      kernel_.Write(scratch_.sums.sums, slice.depth, y.From(0, col));
    }
  }

 private:
  struct Scratch {
    typename TileKernel<T>::Memory kernel;
    typename LaneSums<T>::Memory sums;
    alignas(64) T scores[kBlockScores];
  };

  // An online softmax, which leaves the result in the scratch's sums. False if it is not finite.
  bool Attend(HeadRows k, HeadRows v, bool skips_excluded) {
    const AttentionLaneKernels<T>& simd = kernel_.simd();
    const int64_t width = kernel_.width();
    T* const scores = scratch_.scores;
    LaneSums<T> sums(v.depth + 1, width, scratch_.sums);
    T* const totals = sums.Row(v.depth);
    T highest[kTileTokens];
    T shrink[kTileTokens];
    // Not -inf, so that a block of -inf scores weighs 0 and not NaN.
    std::fill_n(highest, width, std::numeric_limits<T>::lowest());
    cancelled_ = !kernel_.ForEachBlock([&](TokenRange block) {
      kernel_.Prefetch(v, block);
      if (!kernel_.Scores(tile_.head, k, block, scores)) return;
      simd.raise(scores, block.size(), width, highest, shrink);
      sums.Prepare(shrink);
      simd.weigh(scores, block.size(), width, highest, shrink, skips_excluded, totals);
      kernel_.PrefetchAfter(k, block);
      kernel_.AddProduct(v, block, scores, 1, shrink, skips_excluded, sums.Row(0));
    });
    sums.Finish();
    std::transform(totals, totals + width, totals, InverseTotal<T>);
    return simd.scale(totals, v.depth, width, sums.Row(0));
  }

  const DenseAttention& op_;
  const Tile& tile_;
  Scratch& scratch_;
  TileKernel<T> kernel_;
  bool cancelled_ = false;
};

}  // namespace

Job MakeJob(const DenseAttention& op) {
  if (HasFewQueries(op)) return MakeFewQueriesJob(op);
  return MakeTileJob(op, BackwardPass::kQueries, op.depth + op.value_depth,
                     [&op](const Tile& tile, Worker& worker) {
                       op.q.dtype == DType::kFloat64 ? ForwardTile<double>(op, tile, worker).Run()
                                                     : ForwardTile<float>(op, tile, worker).Run();
                     });
}

}  // namespace matlane::kernels::cpu
