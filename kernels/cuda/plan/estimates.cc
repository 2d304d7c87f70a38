#include "kernels/cuda/plan/estimates.h"

#include <algorithm>
#include <bit>
#include <variant>

#include "kernels/cuda/plan/blas_calls.h"
#include "kernels/cuda/plan/pattern_tiles.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cuda {
namespace {

// A twelfth of what a T4, the slowest card, does in float64.
constexpr double kLeastOperationsPerSecond = 1e10;
// One miss of the cache for each operation of a warp.
constexpr double kLeastSerialOperationsPerSecond = 1e7;
// Moving an element takes as long as this many multiply-adds.
constexpr double kOperationsPerElement = 16;
// A team takes about this many elements of a row, unless a block or a dense row is longer.
constexpr int64_t kPieceElements = 128;

// Each of these allows for vectors that grow by doubling.
constexpr int64_t kBytesPerProblem = 4 << 10;
constexpr int64_t kBytesPerBuffer = 512;
constexpr int64_t kBytesPerLink = 1 << 10;
constexpr int64_t kBytesPerMember = 128;
constexpr int64_t kBytesPerCusparseCall = 1 << 10;
constexpr int64_t kBytesPerLevel = 2 << 10;
constexpr int64_t kBytesPerPiece = 48;
// Only a run of more than 32 entries is cut, so its pieces have 16 on average.
constexpr int64_t kLeastPieceEntries = 16;

template <typename... Factors>
double Product(Factors... factors) {
  return (static_cast<double>(factors) * ...);
}

Cost CostOfRuns(const Segments& runs) {
  return {Product(runs.entries() + runs.count, runs.width, kOperationsPerElement),
          Product(runs.entries() / kPieceElements)};
}

int64_t PieceBytes(int64_t entries) { return entries / kLeastPieceEntries * kBytesPerPiece; }

template <typename Primitive>
int64_t ChainBytes(const Primitive& step) {
  if constexpr (requires { step.chain; }) return std::ssize(step.chain) * kBytesPerLink;
  return 0;
}

int64_t TileBytes(const Sddmm& op) {
  return IsHalf(op.a.dtype) ? HostBytesForTiles(*op.pattern) : 0;
}
int64_t TileBytes(const Attention& op) {
  return IsHalf(op.dtype) && !op.graph ? HostBytesForTiles(*op.pattern) : 0;
}
int64_t TileBytes(const auto& /*step*/) { return 0; }

// Beside kBytesPerProblem.
template <typename Primitive>
int64_t TableBytes(const Primitive& step, bool may_use_cusparse) {
  if constexpr (requires { step.groups; }) {
    int64_t bytes = 0;
    for (const GemmGroup& group : step.groups) {
      bytes += kBytesPerProblem + std::min(group.count, kLoneMembers) * kBytesPerMember +
               std::ssize(group.chain) * kBytesPerLink;
    }
    return bytes;
  } else if constexpr (requires { step.pattern; }) {
    const Pattern& pattern = *step.pattern;
    const int64_t pieces =
        PieceBytes(SatMul(pattern.entries(), std::min(pattern.block_cols, kLeastPieceEntries)));
    if constexpr (requires { step.count; }) {
      if (may_use_cusparse) {
        const int64_t joined_columns = pattern.members > 1 ? 2 * pattern.column_buffer.size() : 0;
        return SatAdd(pieces, joined_columns, pattern.offset_buffer.size(),
                      SatMul(step.count / pattern.members, kBytesPerCusparseCall));
      }
    }
    return pieces;
  } else if constexpr (requires { step.forward.pattern; }) {
    // Its pieces have half of kPieceElements on average, at least.
    const Pattern& pattern = *step.forward.pattern;
    return SatMul(pattern.entries(), std::min(pattern.block_cols, kPieceElements)) /
           (kPieceElements / 2) * kBytesPerPiece;
  } else if constexpr (requires { step.segments; }) {
    return PieceBytes(step.segments.entries());
  } else if constexpr (std::is_same_v<Primitive, Reduce>) {
    // A problem for each level, of which merging has the most.
    return std::bit_width<uint64_t>(step.length) * kBytesPerLevel;
  } else {
    return 0;
  }
}

}  // namespace

double Cost::MostSeconds() const {
  return operations / kLeastOperationsPerSecond +
         serial_operations / kLeastSerialOperationsPerSecond;
}

Cost CostOf(const Gemm& gemm) {
  Cost cost;
  for (const GemmGroup& g : gemm.groups) {
    cost += {Product(g.count, g.m, g.n, g.k + kOperationsPerElement * (1 + g.chain.size())),
             Product(g.k)};
  }
  return cost;
}

Cost CostOf(const Sddmm& sddmm) {
  const Pattern& pattern = *sddmm.pattern;
  return {Product(sddmm.count / pattern.members, pattern.value_count(), sddmm.width + 1,
                  kOperationsPerElement),
          Product(std::max(kPieceElements, pattern.block_cols), sddmm.width)};
}

Cost CostOf(const Spmm& spmm) {
  const Pattern& pattern = *spmm.pattern;
  const int64_t rows = pattern.members * pattern.rows * pattern.block_rows;
  return {
      Product(spmm.count / pattern.members, pattern.value_count() + rows * (1 + spmm.chain.size()),
              spmm.width, kOperationsPerElement),
      Product(pattern.cols, pattern.block_cols)};
}

Cost CostOf(const Softmax& softmax) { return CostOfRuns(softmax.segments); }

Cost CostOf(const SoftmaxGrad& gradient) { return CostOfRuns(gradient.segments); }

Cost CostOf(const Attention& a) {
  const Pattern& pattern = *a.pattern;
  const int64_t rows = pattern.members * pattern.rows * pattern.block_rows;
  // Each warp's slice of the result computes the scores again.
  const double per_pair = Product(a.depth, CeilDiv(a.value_depth, kWarpLanes)) + a.value_depth;
  return {Product(a.batch * a.heads / pattern.members, pattern.value_count() + rows, per_pair,
                  kOperationsPerElement),
          Product(std::max({kPieceElements, pattern.block_cols, a.value_depth}), a.depth + 1)};
}

Cost CostOf(const AttentionGrad& gradient) {
  // At most two kernels, whose slices each compute both of an edge's dot products again.
  Attention both = gradient.forward;
  both.value_depth = std::max(both.depth, both.value_depth);
  both.depth = 2 * both.value_depth;
  const Cost once = CostOf(both);
  // Pieces are up to 16 times as long, and a team takes all the rows of a part.
  const int64_t rows = gradient.dweight_parts.present() ? gradient.queries_per_part : 1;
  return {2 * once.operations, Product(2 * 16, once.serial_operations, rows)};
}

Cost CostOf(const Gather& gather) {
  return {Product(gather.outer, gather.count, gather.width + 1, kOperationsPerElement)};
}

Cost CostOf(const Map& map) {
  return {Product(SatProduct(std::span(map.shape).first(map.rank)),
                  std::max<size_t>(map.chain.size(), 1), kOperationsPerElement)};
}

Cost CostOf(const Dropout& dropout) { return {Product(dropout.count, kOperationsPerElement)}; }

Cost CostOf(const Reduce& reduce) {
  // A selection sorts runs of k, by comparisons in shared memory and then by searches.
  const double bits = std::bit_width<uint64_t>(reduce.k);
  return {
      Product(reduce.outer, reduce.length + 1, reduce.inner, bits * bits, kOperationsPerElement),
      Product(kPieceElements, std::bit_width<uint64_t>(reduce.length))};
}

Cost CostOf(const LayerNorm& norm) {
  return {Product(norm.rows, norm.width, kOperationsPerElement), Product(norm.width)};
}

int64_t HostBytesToPlan(const Work& work, bool may_use_cusparse) {
  int64_t bytes = kBytesPerBuffer *
                  (std::ssize(work.inputs) + std::ssize(work.scratch) + std::ssize(work.outputs));
  for (const Step& step : work.steps) {
    bytes = SatAdd(bytes, kBytesPerProblem,
                   std::visit(
                       [&](const auto& primitive) {
                         return SatAdd(TableBytes(primitive, may_use_cusparse),
                                       ChainBytes(primitive), TileBytes(primitive));
                       },
                       step));
  }
  return bytes;
}

}  // namespace matlane::kernels::cuda
