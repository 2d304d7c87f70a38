#include "kernels/cuda/plan/mock_step.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/plan/batch_layout.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {
namespace {

using enum Method;

constexpr Method kGemmMethods[] = {kGemmTiled,   kGemmDot,       kGemmWideMma,
                                   kGemmThinMma, kCublasStrided, kCublasLtBias};
constexpr Method kSddmmMethods[] = {kSddmm, kSddmmLean, kSddmmMma, kCusparseSddmm};
constexpr Method kSpmmMethods[] = {kSpmm, kSpmmLean, kCusparseSpmm};
constexpr Method kAttentionMethods[] = {kAttention, kEdgeSoftmax, kAttentionLean, kAttentionMma};

// float32 holds every integer up to this. A longer sum could round, in each route's own way.
constexpr int64_t kMostExactSum = 1 << 24;
// With offsets, a term of a Gemm is at most 4.
constexpr int64_t kMostExactDepth = kMostExactSum / 4;

// Points a copy of a step at the mock's operands, and notes its form meanwhile.
class MockMaker {
 public:
  template <typename... Numbers>
  void Note(Numbers... numbers) {
    (mock_.form.push_back(static_cast<int64_t>(numbers)), ...);
  }

  template <typename T>
  void Read(Ref<T>& ref, DType dtype, int64_t elements) {
    Note(ref.present());
    if (!ref.present()) return;
    const ValueId id = {ValueId::Role::kInput, static_cast<int32_t>(mock_.operands.size())};
    mock_.operands.push_back(Rebase(ref, id, dtype, elements));
  }

  void Read(MatrixView& view, int64_t count, int64_t rows, int64_t cols) {
    if (view.data.present()) NoteStrides(view, count);
    Read(view.data, view.dtype, view.Index(count - 1, rows - 1, cols - 1) + 1);
  }

  void Write(MutableMatrixView& view, int64_t count, int64_t rows, int64_t cols) {
    NoteStrides(view, count);
    mock_.result = Rebase(view.data, {ValueId::Role::kOutput, 0}, view.dtype,
                          view.Index(count - 1, rows - 1, cols - 1) + 1);
    mock_.shape = {count, rows, cols};
    mock_.view = {view.data, view.dtype, {view.batch_stride, view.row_stride, view.col_stride}};
  }

  void Write(OutputRef& ref, DType dtype, int64_t elements) {
    MutableMatrixView view = {ref, dtype};
    Write(view, 1, 1, elements);
    ref = view.data;
  }

  // A factor that keeps sums exact, and is 0 if this one is.
  double Plain(double factor) {
    Note(factor != 0, factor == 1);
    return factor == 0 || factor == 1 ? factor : 2;
  }

  // Keeps the kind of work that a chain is, with functions that give exact results.
  void Read(Chain<MatrixView>& chain, int64_t count, int64_t rows, int64_t cols) {
    Note(chain.size());
    for (Link<MatrixView>& link : chain) {
      const bool adds = link.function == MapFunction::kAdd;
      Note(adds);
      if (adds) {
        Read(link.operand, count, rows, cols);
      } else if (link.function != MapFunction::kRoundToFloat16 &&
                 link.function != MapFunction::kRoundToBFloat16) {
        link = {MapFunction::kRelu};
      }
    }
  }

  MockStep Finish(Step step, std::span<const Method> methods, std::string description,
                  double tolerance = 0) {
    Note(step.index());
    mock_.step = std::move(step);
    mock_.methods = methods;
    mock_.description = std::move(description);
    mock_.tolerance = tolerance;
    return std::move(mock_);
  }

 private:
  template <typename T>
  MockStep::Operand Rebase(Ref<T>& ref, ValueId id, DType dtype, int64_t elements) {
    Note(dtype, ref.offset % kVectorBytes);
    ref = Ref<T>(id, ref.offset % kBufferAlignment);
    return {dtype, ref.offset / SizeOf(dtype) + elements};
  }

  template <typename Void>
  void NoteStrides(const BasicMatrixView<Void>& view, int64_t count) {
    for (const int64_t stride :
         {view.row_stride, view.col_stride, count > 1 ? view.batch_stride : 0}) {
      Note(stride <= 1 ? stride : 2 + FillsVectors(stride, view.dtype));
    }
  }

  MockStep mock_;
};

std::string OnPattern(const char* primitive, const Pattern& pattern, DType dtype, int64_t width) {
  return absl::StrCat(primitive, " of ", pattern.value_count(), " entries in ", DTypeName(dtype),
                      ", width ", width);
}

std::optional<MockStep> MockOf(const Gemm& gemm) {
  if (gemm.groups.size() != 1) return std::nullopt;
  GemmGroup g = gemm.groups[0];
  if (std::min({g.count, g.m, g.n, g.k}) == 0 || g.k > kMostExactDepth || g.alpha == 0) {
    return std::nullopt;
  }
  MockMaker maker;
  // A sequence's length changes from call to call, and a route's speed only slowly with it.
  maker.Note(std::bit_width<uint64_t>(g.m - 1), std::bit_width<uint64_t>(g.count - 1), g.n, g.k,
             g.allow_tf32, g.activation != Activation::kNone, g.offset_a != 0, g.offset_b != 0);
  g.alpha = maker.Plain(g.alpha);
  g.beta = maker.Plain(g.beta);
  g.offset_a = g.offset_a != 0;
  g.offset_b = g.offset_b != 0;
  if (g.activation != Activation::kNone) g.activation = Activation::kRelu;
  if (g.beta == 0) g.c = {};
  maker.Read(g.a, g.count, g.m, g.k);
  maker.Read(g.b, g.count, g.k, g.n);
  maker.Read(g.c, g.count, g.m, g.n);
  maker.Read(g.scale.data, g.scale.dtype, g.n);
  maker.Read(g.bias.data, g.bias.dtype, g.n);
  maker.Read(g.chain, g.count, g.m, g.n);
  maker.Write(g.y, g.count, g.m, g.n);
  return maker.Finish(Gemm{{g}}, kGemmMethods,
                      absl::StrCat("Gemm of ", g.m, "x", g.k, " ", DTypeName(g.a.dtype), " by ",
                                   g.k, "x", g.n, " ", DTypeName(g.b.dtype)));
}

std::optional<MockStep> MockOf(Sddmm op) {
  const Pattern& pattern = *op.pattern;
  if (op.ties.use != Ties::Use::kNone || op.width == 0 || op.width > kMostExactSum ||
      op.alpha == 0) {
    return std::nullopt;
  }
  const DType dtype = op.a.dtype;
  MockMaker maker;
  maker.Note(op.count, op.width);
  op.alpha = maker.Plain(op.alpha);
  op.beta = maker.Plain(op.beta);
  if (op.beta == 0) op.c = {};
  maker.Read(op.a, op.count, pattern.rows * pattern.block_rows, op.width);
  maker.Read(op.b, op.count, pattern.cols * pattern.block_cols, op.width);
  maker.Read(op.c, dtype, pattern.value_count());
  maker.Write(op.y, dtype, op.count / pattern.members * pattern.value_count());
  return maker.Finish(op, kSddmmMethods, OnPattern("Sddmm", pattern, dtype, op.width));
}

std::optional<MockStep> MockOf(Spmm op) {
  const Pattern& pattern = *op.pattern;
  if (op.ties.use != Ties::Use::kNone || op.reduce == Reduction::kMax ||
      op.reduce == Reduction::kMin || op.alpha == 0 || pattern.entries() == 0 ||
      pattern.cols * pattern.block_cols > kMostExactSum) {
    return std::nullopt;
  }
  const DType dtype = op.b.dtype;
  const int64_t rows = pattern.rows * pattern.block_rows;
  MockMaker maker;
  maker.Note(op.count, op.width, op.reduce, FillsVectors(op.values_stride, dtype));
  op.alpha = maker.Plain(op.alpha);
  op.beta = maker.Plain(op.beta);
  if (op.beta == 0) op.c = {};
  // Every route leaves it to the same kernel.
  op.chain.clear();
  maker.Read(op.values, dtype, (op.count - 1) * op.values_stride + pattern.value_count());
  maker.Read(op.b, op.count, pattern.cols * pattern.block_cols, op.width);
  maker.Read(op.c, op.count, rows, op.width);
  maker.Write(op.y, dtype, op.count * rows * op.width);
  // A mean is a quotient, which is not exact. With c, it is at most 4.
  const double tolerance = op.reduce == Reduction::kSum ? 0 : IsHalf(dtype) ? 0x1p-5 : 0x1p-18;
  return maker.Finish(op, kSpmmMethods, OnPattern("Spmm", pattern, dtype, op.width), tolerance);
}

std::optional<MockStep> MockOf(Attention op) {
  const Pattern& pattern = *op.pattern;
  // Only one kernel takes these.
  if (op.edge_k.present() || op.edge_v.present() || op.dtype == DType::kFloat64 || op.depth == 0 ||
      pattern.entries() == 0) {
    return std::nullopt;
  }
  const int64_t queries = op.batch * pattern.rows * pattern.block_rows;
  const int64_t keys = op.batch * pattern.cols * pattern.block_cols;
  MockMaker maker;
  maker.Note(op.batch, op.heads, op.depth, op.value_depth, op.graph, op.additive, op.shared_bias);
  op.scale = 1 / std::sqrt(static_cast<double>(op.depth));
  op.negative_slope = 0.25;
  if (op.dropout != 0) op.dropout = 0.5;
  op.edge_ids = {};
  maker.Read(op.q, op.dtype, queries * op.heads * op.depth);
  maker.Read(op.k, op.dtype, keys * op.heads * op.depth);
  maker.Read(op.v, op.dtype, keys * op.heads * op.value_depth);
  maker.Read(op.key_keep, DType::kUInt8, keys);
  maker.Read(op.weight, DType::kFloat32, op.heads * op.depth);
  maker.Read(op.bias, DType::kFloat32, pattern.entries() * (op.shared_bias ? 1 : op.heads));
  maker.Read(op.seed, DType::kInt64, 1);
  maker.Write(op.y, op.dtype, queries * op.heads * op.value_depth);
  // A result is a weighted mean of values, doubled by dropout, and so at most 2.
  return maker.Finish(op, kAttentionMethods, OnPattern("Attention", pattern, op.dtype, op.depth),
                      IsHalf(op.dtype) ? 0x1p-5 : 0x1p-12);
}

}  // namespace

std::optional<MockStep> MockStep::Of(const Step& step) {
  return std::visit(
      [](const auto& op) -> std::optional<MockStep> {
        if constexpr (requires { MockOf(op); }) {
          return MockOf(op);
        } else {
          return std::nullopt;
        }
      },
      step);
}

}  // namespace matlane::kernels::cuda
