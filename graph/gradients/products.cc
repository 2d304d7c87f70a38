// The gradients of the products and of attention.

#include <algorithm>

#include "graph/gradients/rules.h"
#include "graph/ops/checks.h"
#include "graph/ops/operators.h"

namespace matlane::graph {
namespace {

// The operands of a gradient operator, whose results all have the forward result's dtype. If a
// wanted one has a wider dtype than that, it widens them all, so that none is rounded to a half
// type.
class Widening {
 public:
  using Named = std::pair<std::string, std::optional<Tensor>>;

  // In the order of the operator's results. Those that are absent have none.
  Widening(Backward& backward, std::initializer_list<Named> operands) : backward_(backward) {
    for (const auto& [name, x] : operands) {
      if (!x) continue;
      names_.push_back(name);
      widens_ = widens_ || (backward.Wants(name) && IsFloat(x->dtype()) &&
                            x->dtype() != backward.grad().dtype());
    }
  }

  Tensor operator()(const Tensor& x) const {
    return widens_ && IsHalf(x.dtype()) ? backward_.Wide(x).tensor : x;
  }
  std::optional<Tensor> operator()(const std::optional<Tensor>& x) const {
    return x ? std::optional((*this)(*x)) : x;
  }
  Tensor grad() const { return (*this)(backward_.grad()); }

  void Give(const absl::StatusOr<Plan>& plan) const { backward_.GiveAll(names_, plan); }

 private:
  Backward& backward_;
  std::vector<std::string> names_;
  bool widens_ = false;
};

MapFunction FunctionOf(Activation activation) {
  constexpr MapFunction kFunctions[] = {MapFunction::kScale, MapFunction::kRelu, MapFunction::kGelu,
                                        MapFunction::kSilu, MapFunction::kGeluTanh};
  return kFunctions[static_cast<int>(activation)];
}

// One side of a product, as a batch of matrices.
struct Factor {
  Factor Transposed() const { return {term, shape, !transposed, offset}; }

  Term term;
  Shape shape;
  bool transposed = false;
  int32_t offset = 0;
};

// All of a batch's rows, as one matrix that is stored without transposition.
Factor Stacked(const Factor& x) {
  const int rank = static_cast<int>(x.shape.size());
  const int64_t cols = x.shape[x.transposed ? rank - 2 : rank - 1];
  const int64_t rows =
      SatProduct(BatchShape(x.shape)) * x.shape[x.transposed ? rank - 1 : rank - 2];
  const Term upright = x.transposed ? SwapAxes(x.term, rank, rank - 2, rank - 1) : x.term;
  return {Reshape(upright, {rows, cols}), {rows, cols}, false, x.offset};
}

// One side of a strided batch: which of the forward call's arrays it is, and how that lies.
struct Strided {
  Strided Transposed() const { return {array, leading, stride, !transposed}; }

  const Tensor& array;
  const std::vector<int64_t>& leading;
  const std::vector<int64_t>& stride;
  bool transposed;
};

// Computes x's gradient, left * right, for each head compactly, and adds it to where x has that
// head.
Term StridedGradient(Backward& backward, const Strided& x, const Strided& left,
                     const Strided& right, StridedBatchMatmulOptions product) {
  product.lda = left.leading;
  product.ldb = right.leading;
  product.ldc = product.n;
  product.stride_a = left.stride;
  product.stride_b = right.stride;
  product.transpose_a = left.transposed;
  product.transpose_b = right.transposed;
  int64_t total = 0;
  for (size_t i = 0; i < product.m.size(); ++i) {
    total =
        SatAdd(total, SatMul(product.head_num,
                             product.stride_c.emplace_back(SatMul(product.m[i], product.n[i]))));
  }
  const int64_t size = SatProduct(x.array.shape());
  std::vector<int64_t> places = backward.NewIndices(total);
  for (int64_t i = 0, next = 0; next < std::ssize(places); ++i) {
    const int64_t start = next;
    const int64_t matrix = product.stride_c[i];
    const int64_t row_stride = x.transposed ? 1 : x.leading[i];
    const int64_t col_stride = x.transposed ? x.leading[i] : 1;
    for (int64_t e = 0; e < product.head_num * matrix; ++e) {
      // A member without results was never read, so it may lie anywhere. Its gradient is 0.
      places[next++] = product.k[i] == 0 ? 0
                                         : start + e / matrix * x.stride[i] +
                                               e % matrix / product.n[i] * row_stride +
                                               e % product.n[i] * col_stride;
    }
  }
  const Term compact =
      backward.Apply(PlanStridedBatchMatmul(left.array, right.array, std::move(product)));
  return Reshape(SegmentSum(compact, DenseTensor::FromVector(std::move(places)), size),
                 x.array.shape());
}

}  // namespace

void DifferentiateGemm(Backward& backward, const Tensor& a, const Tensor& b,
                       const GemmOptions& options) {
  const DType wide = backward.arithmetic();
  const auto forward = [&](GemmOptions linear) {
    linear.activation = Activation::kNone;
    linear.dst_dtype = wide;
    linear.format_out = Layout::kDense;
    return backward.Apply(PlanGemm(a, b, linear));
  };
  const bool activates = options.activation != Activation::kNone;
  Term g = activates ? Chained(FunctionOf(options.activation), 0, forward(options), backward.Grad())
                     : backward.Grad();
  backward.Give("c", [&] { return g * options.beta; });
  backward.Give("bias", [&] { return g; });
  backward.Give("scale", [&] {
    GemmOptions unscaled = options;
    unscaled.c = unscaled.bias = unscaled.scale = std::nullopt;
    return forward(unscaled) * g;
  });
  if (options.scale) g = g * backward.Dense(*options.scale);

  // Half factors stay so if the gradient is exactly what the caller gave in their dtype.
  const DType own = backward.grad().dtype();
  const bool narrow = !activates && !options.scale && a.dtype() == own && b.dtype() == own;
  if (narrow) g = backward.Of(backward.grad());
  const auto factor = [&](const Tensor& x, bool transposed, int32_t offset, int new_axis) {
    const DType dtype =
        narrow || (SizeOf(x.dtype()) == 1 && x.dtype() != DType::kBool) ? x.dtype() : wide;
    const Term dense = backward.Apply(PlanConvert(x, {.layout = Layout::kDense, .dtype = dtype}));
    Shape shape = x.shape();
    if (shape.size() > 1) return Factor{dense, shape, transposed, offset};
    shape.insert(shape.begin() + new_axis, 1);
    return Factor{Reshape(dense, shape), shape, false, offset};
  };
  const Factor left = factor(a, options.trans_a, options.offset_a, 0);
  const Factor right = factor(b, options.trans_b, options.offset_b, 1);
  Shape shape = backward.result().shape();
  if (b.shape().size() == 1) shape.push_back(1);
  if (a.shape().size() == 1) shape.insert(shape.end() - 1, 1);
  const Factor grad = {Reshape(g, shape), shape};

  // x y, or its transpose, for the gradient of `operand`.
  const auto product = [&](const Tensor& operand, Factor x, Factor y, bool transposed) {
    if (transposed) x = std::exchange(y, x.Transposed()).Transposed();
    Term result = backward.Apply(PlanGemm(x.term.tensor, y.term.tensor,
                                          {.alpha = options.alpha,
                                           .trans_a = x.transposed,
                                           .trans_b = y.transposed,
                                           .dst_dtype = wide,
                                           .offset_a = x.offset,
                                           .offset_b = y.offset,
                                           .allow_tf32 = options.allow_tf32}));
    if (operand.shape().size() > 1) return result;
    return Reshape(result,
                   {result.tensor.stored_values().size() / std::max<int64_t>(operand.shape()[0], 1),
                    operand.shape()[0]});
  };
  backward.Give("a", [&] { return product(a, grad, right.Transposed(), left.transposed); });
  backward.Give("b", [&] {
    // One tall product sums over a batch that shares b.
    const bool shared = right.shape.size() == 2;
    return product(b, (shared && left.shape.size() > 2 ? Stacked(left) : left).Transposed(),
                   shared ? Stacked(grad) : grad, right.transposed);
  });
}

void DifferentiateStridedBatchMatmul(Backward& backward, const Tensor& a, const Tensor& b,
                                     const StridedBatchMatmulOptions& options) {
  const StridedBatchMatmulOptions& o = options;
  const Strided left = {a, o.lda, o.stride_a, o.transpose_a};
  const Strided right = {b, o.ldb, o.stride_b, o.transpose_b};
  const Strided g = {backward.grad(), o.ldc, o.stride_c, false};
  if (a.stored_values().size() == 0 || b.stored_values().size() == 0) return;
  backward.Give("a", [&] {
    return StridedGradient(backward, left, g, right.Transposed(),
                           {.m = o.m, .n = o.k, .k = o.n, .head_num = o.head_num});
  });
  backward.Give("b", [&] {
    return StridedGradient(backward, right, left.Transposed(), g,
                           {.m = o.k, .n = o.n, .k = o.m, .head_num = o.head_num});
  });
}

void DifferentiateMaskedMatmul(Backward& backward, const Tensor& x, const Tensor& y,
                               const Tensor& mask, const MaskedMatmulOptions& options) {
  const Widening wide(backward, {{"x", x}, {"y", y}, {"mask", mask}});
  wide.Give(PlanMaskedMatmulGrad(wide(x), wide(y), mask, wide.grad(), options));
}

void DifferentiateSparseMatmul(Backward& backward, const Tensor& a, const Tensor& b,
                               const SparseMatmulOptions& options) {
  const Widening wide(backward, {{"a", a}, {"b", b}, {"c", options.c}});
  // The gradient has the positions that were kept, so they need not be found again.
  SparseMatmulOptions whole = options;
  whole.top_k.reset();
  wide.Give(PlanSparseMatmulGrad(wide(a), wide(b), wide.grad(), whole));
}

void DifferentiateSparseAttention(Backward& backward, const Tensor& q, const Tensor& k,
                                  const Tensor& v, const Tensor& mask,
                                  const SparseAttentionOptions& options) {
  backward.GiveAll({"q", "k", "v"},
                   PlanSparseAttentionGrad(q, k, v, mask, backward.grad(), options));
}

void DifferentiateAttention(Backward& backward, const Tensor& q, const Tensor& k, const Tensor& v,
                            const AttentionOptions& options) {
  const Widening wide(backward, {{"q", q}, {"k", k}, {"v", v}, {"bias", options.bias}});
  wide.Give(PlanAttentionGrad(wide(q), wide(k), wide(v), wide.grad(), options));
}

void DifferentiateGraphAttention(Backward& backward, const Tensor& q, const Tensor& k,
                                 const Tensor& v, const Tensor& edges,
                                 const GraphAttentionOptions& options) {
  const Widening wide(backward, {{"q", q},
                                 {"k", k},
                                 {"v", v},
                                 {"weight", options.weight},
                                 {"bias", options.bias},
                                 {"edge_k", options.edge_k},
                                 {"edge_v", options.edge_v}});
  GraphAttentionOptions widened = options;
  widened.edge_k = wide(options.edge_k);
  widened.edge_v = wide(options.edge_v);
  wide.Give(PlanGraphAttentionGrad(wide(q), wide(k), wide(v), edges, wide.grad(), widened));
}

}  // namespace matlane::graph
