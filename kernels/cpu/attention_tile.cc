#include "kernels/cpu/attention_tile.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/simd/convert.h"
#include "tensor/scalar.h"

namespace matlane::kernels::cpu {
namespace {

// With AVX2 in float32. A pair's exponential costs about as much as so many multiply-adds.
constexpr double kNanosecondsPerOperation = 0.02;
constexpr int64_t kOperationsPerWeight = 24;

// Calls visit(tokens, sequence) for the tiles that start within `cell`.
template <typename Visit>
void ForEachPackedTile(const DenseAttention& op, TokenRange cell, Visit visit) {
  const int64_t* offsets = op.offsets;
  const int64_t* start = std::upper_bound(offsets, offsets + op.sequences, cell.first) - 1;
  for (; *start < cell.end; ++start) {
    const TokenRange sequence = {start[0], start[1]};
    const int64_t skipped = std::max<int64_t>(cell.first - sequence.first, 0);
    const int64_t first = sequence.first + CeilDiv(skipped, kTileTokens) * kTileTokens;
    if (first < std::min(sequence.end, cell.end)) {
      visit(TokenRange{first, std::min(first + kTileTokens, sequence.end)}, sequence);
    }
  }
}

}  // namespace

Job MakeTileJob(const DenseAttention& op, BackwardPass side, int64_t operations_per_pair,
                std::function<void(const Tile&, Worker&)> run) {
  const bool by_queries = side == BackwardPass::kQueries;
  const int64_t heads = by_queries ? op.heads : op.kv_heads;
  const int64_t tokens = by_queries ? op.queries : op.keys;
  const TokenRange others = {0, by_queries ? op.keys : op.queries};
  const int64_t cells = CeilDiv(tokens, kTileTokens);
  const int64_t units = op.batch * heads * cells;
  // A tile's lanes all go over each block that one of them needs.
  const double pairs = MostPairs(op) + 1.0 * op.batch * heads * tokens * kPadding;
  return {.units = units,
          .nanoseconds =
              pairs * (operations_per_pair + kOperationsPerWeight) * kNanosecondsPerOperation,
          .run = [=, &op, run = std::move(run)](int64_t begin, int64_t end, Worker& worker) {
            for (int64_t unit = begin; unit < end && worker.Continue(1); ++unit) {
              const int64_t first = unit % cells * kTileTokens;
              const TokenRange cell = {first, std::min(first + kTileTokens, tokens)};
              const auto visit = [&](TokenRange own, TokenRange sequence) {
                run({side, unit / cells / heads, unit / cells % heads, own, sequence}, worker);
              };
              op.sequences > 0 ? ForEachPackedTile(op, cell, visit) : visit(cell, others);
            }
          }};
}

template <typename T>
LaneSums<T>::LaneSums(int64_t rows, int64_t width, Memory& memory)
    : rows_(rows), width_(width), memory_(memory) {
  std::fill_n(memory.sums, rows * width, 0);
}

template <typename T>
void LaneSums<T>::Prepare(const T* shrink) {
  if (terms_ > 0 && terms_ % kLongestChain == 0) {
    for (int64_t i = 0; i < rows_ * width_; ++i) {
      const double carried = terms_ > kLongestChain ? memory_.totals[i] * shrink_[i % width_] : 0;
      memory_.totals[i] = carried + std::exchange(memory_.sums[i], 0);
    }
    std::fill_n(shrink_, width_, 1);
  }
  if (++terms_ <= kLongestChain || shrink == nullptr) return;
  for (int64_t lane = 0; lane < width_; ++lane) shrink_[lane] *= shrink[lane];
}

template <typename T>
void LaneSums<T>::Finish() {
  for (int64_t i = 0; terms_ > kLongestChain && i < rows_ * width_; ++i) {
    memory_.sums[i] = static_cast<T>(memory_.totals[i] * shrink_[i % width_] + memory_.sums[i]);
  }
}

template <typename T>
TileKernel<T>::TileKernel(const DenseAttention& op, const Tile& tile, HeadRows values,
                          Memory& memory, Worker& worker)
    : op_(op),
      tile_(tile),
      memory_(memory),
      worker_(worker),
      simd_(AttentionLanes<T>()),
      width_(CeilDiv(tile.tokens.size(), simd_.vector_size) * simd_.vector_size),
      band_(tile.side == BackwardPass::kQueries ? AttentionBand::Of(op)
                                                : AttentionBand::Of(op).Transposed()),
      reach_(band_.Reach(tile.tokens, tile.others)),
      own_{HeadRows::Of(tile.side == BackwardPass::kQueries ? op.q : op.k, tile.member, tile.head,
                        op.depth),
           values} {
  std::fill_n(ones_, kTileTokens, 1);
  for (const int operand : {0, 1}) {
    if (own_[operand].depth <= kDepthSlice) Pack(own_[operand], memory.packed[operand]);
  }
}

template <typename T>
bool TileKernel<T>::ForEachBlock(absl::FunctionRef<void(TokenRange)> visit) {
  const int64_t operations = kOperationsPerWeight + op_.depth + op_.value_depth;
  return ForEachSlice(reach_.size(), kBlockTokens, width_ * operations, worker_,
                      [&](int64_t start, int64_t length) {
                        visit({reach_.first + start, reach_.first + start + length});
                      });
}

template <typename T>
void TileKernel<T>::Prefetch(HeadRows x, TokenRange block) {
  if (x.depth > kDepthSlice || block.size() <= 0) return;
  ahead_ = {};
  ahead_.Add(x.rows.From(block.first), block.size(), x.depth);
}

template <typename T>
void TileKernel<T>::PrefetchAfter(HeadRows x, TokenRange block) {
  Prefetch(x, {block.end, std::min(block.end + kBlockTokens, reach_.end)});
}

template <typename T>
bool TileKernel<T>::Scores(int64_t head, HeadRows others, TokenRange block, T* scores) {
  const BiasKind kind = op_.bias.data == nullptr         ? BiasKind::kNone
                        : op_.bias.dtype == DType::kBool ? BiasKind::kKeeps
                                                         : BiasKind::kAdds;
  const bool masked = kind != BiasKind::kNone || !band_.Covers(tile_.tokens, block);
  if (masked) {
    if (kind != BiasKind::kNone) ReadBias(head, block);
    const AttentionBand back = band_.Transposed();
    const int64_t shift = block.first - tile_.tokens.first;
    const LaneBand band = {shift + back.low, shift + back.high, tile_.tokens.size()};
    if (!simd_.make_mask(kind, band, block.size(), width_, memory_.mask)) return false;
  }
  MultiplyByOwn(0, others, block, static_cast<T>(op_.scale), scores);
  if (masked) simd_.add_mask(memory_.mask, block.size() * width_, scores);
  return true;
}

template <typename T>
void TileKernel<T>::Dots(HeadRows others, TokenRange block, T* dots) {
  MultiplyByOwn(1, others, block, 1, dots);
}

template <typename T>
void TileKernel<T>::AddProduct(HeadRows slice, TokenRange block, const T* weights, T alpha,
                               const T* shrink, bool skips_excluded, T* sums) {
  if (slice.depth == 0) return;
  const Rows<const T> x =
      ReadAs(slice.rows.From(block.first), block.size(), slice.depth, memory_.staged);
  Multiply({slice.depth, block.size(), width_, x.data, 1, x.stride, weights, sums, alpha, shrink,
            skips_excluded});
}

template <typename T>
void TileKernel<T>::Write(const T* x, int64_t rows, Sink to) {
  const int64_t tokens = tile_.tokens.size();
  WriteAs(to, tokens, rows, memory_.staged, [&](Rows<T> y) {
    Transpose({x, kDTypeOf<T>, width_}, rows, tokens, {y.data, kDTypeOf<T>, y.stride});
  });
}

template <typename T>
void TileKernel<T>::Multiply(const LaneProduct<T>& product) {
  simd_.multiply(product, ahead_);
  ahead_ = {};
}

template <typename T>
void TileKernel<T>::Pack(HeadRows slice, T* packed) {
  if (slice.depth == 0) return;
  const int64_t tokens = tile_.tokens.size();
  Source rows = slice.rows.From(tile_.tokens.first);
  if (tokens < width_ || rows.dtype != kDTypeOf<T>) {
    Converters<T>().widen(rows, tokens, slice.depth, 0, {memory_.staged, slice.depth});
    std::fill(memory_.staged + tokens * slice.depth, memory_.staged + width_ * slice.depth, 0);
    rows = {memory_.staged, kDTypeOf<T>, slice.depth};
  }
  Transpose(rows, width_, slice.depth, {packed, kDTypeOf<T>, width_});
}

// The sums take their terms in one order from either side, so all passes get the same scores.
template <typename T>
void TileKernel<T>::MultiplyByOwn(int operand, HeadRows others, TokenRange block, T alpha, T* y) {
  const int64_t rows = block.size();
  T* const packed = memory_.packed[operand];
  const auto multiply = [&](HeadRows slice, const T* beta, T* to) {
    const Rows<const T> x = ReadAs(slice.rows.From(block.first), rows, slice.depth, memory_.staged);
    Multiply({rows, slice.depth, width_, x.data, x.stride, 1, packed, to, alpha, beta});
  };
  if (others.depth <= kDepthSlice) return multiply(others, nullptr, y);

  LaneSums<T> sums(rows, width_, memory_.deep_dots);
  ForEachSlice(others.depth, kDepthSlice, rows * width_, worker_, [&](int64_t col, int64_t) {
    Pack(own_[operand].SliceFrom(col), packed);
    sums.Prepare(nullptr);
    multiply(others.SliceFrom(col), ones_, sums.Row(0));
  });
  sums.Finish();
  std::copy_n(sums.Row(0), rows * width_, y);
}

template <typename T>
void TileKernel<T>::ReadBias(int64_t head, TokenRange block) {
  const Extents& strides = op_.bias.strides;
  const bool by_queries = tile_.side == BackwardPass::kQueries;
  const int64_t lane_stride = strides[by_queries ? 2 : 3];
  const int64_t row_stride = strides[by_queries ? 3 : 2];
  const DType dtype = op_.bias.dtype == DType::kBool ? DType::kUInt8 : op_.bias.dtype;
  const void* first = Source{op_.bias.data, dtype}
                          .From(0, tile_.member * strides[0] + head * strides[1] +
                                       tile_.tokens.first * lane_stride + block.first * row_stride)
                          .data;
  const int64_t tokens = tile_.tokens.size();
  const Rows<T> mask = {memory_.mask, width_};
  if (lane_stride == 1) {
    Converters<T>().widen({first, dtype, row_stride}, block.size(), tokens, 0, mask);
  } else if (row_stride == 1) {
    const Rows<const T> x = ReadAs({first, dtype, lane_stride}, lane_stride == 0 ? 1 : tokens,
                                   block.size(), memory_.staged);
    Transpose({x.data, kDTypeOf<T>, lane_stride == 0 ? 0 : x.stride}, tokens, block.size(),
              {mask.data, kDTypeOf<T>, width_});
  } else {
    for (int64_t i = 0; i < block.size(); ++i) {
      for (int64_t j = 0; j < tokens; ++j) {
        mask[i][j] = LoadScalar<T>(first, dtype, i * row_stride + j * lane_stride);
      }
    }
  }
}

template class LaneSums<double>;
template class LaneSums<float>;
template class TileKernel<double>;
template class TileKernel<float>;

}  // namespace matlane::kernels::cpu
