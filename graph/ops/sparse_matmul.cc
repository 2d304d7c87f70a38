#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "graph/ops/sparse_b_products.h"
#include "graph/ops/sparse_steps.h"

namespace matlane::graph {
namespace {

struct Operands {
  SparseTensor a;
  SparseForm form;
  // A vector b counts as one column here and in `product`, but not in b_shape and result.
  DenseTensor b;
  Shape b_shape;
  Shape product;
  Shape result;
  SparseMatmulOptions options;
  // The result's.
  DType dtype;

  int64_t repeats() const { return form.sparse_rank == 2 ? SatProduct(BatchShape(product)) : 1; }
  double flops() const { return 2.0 * a.values.size() * repeats() * product.back(); }
};

absl::StatusOr<Operands> Check(const Tensor& a, const Tensor& b,
                               const SparseMatmulOptions& options) {
  Operands in = {.b_shape = b.shape(), .options = options};
  if (a.dense() != nullptr) {
    return Invalid("a is dense, but must be sparse; use gemm, or convert it");
  }
  ASSIGN_OR_RETURN(in.form, RequireSparseMatrices("a", a));
  in.a = *a.sparse();
  ASSIGN_OR_RETURN(in.b, RequireDense("b", b, 1));
  ASSIGN_OR_RETURN(in.dtype, ResultDType({{"b", b}, {"a", a}}));
  RETURN_IF_ERROR(CheckParameter("alpha", options.alpha, in.dtype));
  if (options.top_k) {
    return Invalid("top_k is given, but b is dense, and so is the product; call top_k on that");
  }
  if (in.b.rank() == 1) {
    ASSIGN_OR_RETURN(in.b, in.b.Reshaped({in.b.size(), 1}));
  }

  const auto refuse = [&](const auto&... reason) {
    return Invalid(HasShape("a", a.shape()), " and ", HasShape("b", b.shape()), ": ", reason...);
  };
  const int64_t k = options.trans_a ? in.form.rows() : in.form.cols();
  if (k != in.b.dim(-2))
    return refuse("the inner dimensions, ", k, " and ", in.b.dim(-2), ", differ");
  const Shape a_batch = in.form.batch_shape();
  const Shape b_batch = BatchShape(in.b.shape());
  if (!a_batch.empty() && !b_batch.empty() && a_batch != b_batch) {
    return refuse("the batch dimensions differ");
  }
  in.result = in.product =
      WithMatrix(a_batch.empty() ? b_batch : a_batch,
                 options.trans_a ? in.form.cols() : in.form.rows(), in.b.dim(-1));
  if (b.shape().size() == 1) in.result.pop_back();

  if (options.c) {
    ASSIGN_OR_RETURN(const DenseTensor c, RequireDense("c", *options.c));
    RETURN_IF_ERROR(CheckParameter("beta", options.beta, in.dtype));
    RETURN_IF_ERROR(RequireBroadcastsTo("c", c.shape(), in.result));
  }
  return in;
}

absl::Status PromoteFactors(Lowering& lowering, Operands& in) {
  ASSIGN_OR_RETURN(in.a, Promoted(lowering, "a", in.a, in.form, in.dtype));
  // A refusal names the position in b as the caller shaped it.
  ASSIGN_OR_RETURN(DenseTensor b, in.b.Reshaped(in.b_shape));
  ASSIGN_OR_RETURN(b, Promoted(lowering, "b", b, in.dtype));
  ASSIGN_OR_RETURN(in.b, b.Reshaped(in.b.shape()));
  return absl::OkStatus();
}

Results Lower(Lowering& lowering, Operands in) {
  const SparseMatmulOptions& o = in.options;
  RETURN_IF_ERROR(PromoteFactors(lowering, in));
  SparseTensor& a = in.a;
  // An empty result needs no pattern, and its declared rows may be far more than the data.
  OrderedPattern pattern;
  if (SatProduct(in.product) > 0) {
    ASSIGN_OR_RETURN(pattern, PatternOf(lowering, "a", a, in.form, o.trans_a));
  }
  Scaling scaling = {.alpha = o.alpha, .reduce = o.reduce};
  if (o.c && o.beta != 0) {
    Shape shape = o.c->shape();
    if (in.result != in.product) shape.push_back(1);
    scaling.beta = o.beta;
    ASSIGN_OR_RETURN(scaling.c, PromotedNumbers(lowering, "c", *o.c, in.dtype));
    ASSIGN_OR_RETURN(scaling.c, scaling.c.Reshaped(shape));
  }
  RETURN_IF_ERROR(Unify(lowering, in.dtype, {&a.values, &in.b, &scaling.c}));
  ASSIGN_OR_RETURN(DenseTensor y,
                   SparseProduct(lowering, pattern, a.values, in.b, scaling, in.product));
  ASSIGN_OR_RETURN(y, y.Reshaped(in.result));
  return Rounded(lowering, in.dtype, {y});
}

// [*, rows, width] as [rows, members * width].
absl::StatusOr<DenseTensor> SideBySide(Lowering& lowering, const DenseTensor& x) {
  const int64_t members = SatProduct(BatchShape(x.shape()));
  ASSIGN_OR_RETURN(DenseTensor joined, x.Reshaped({members, x.dim(-2), x.dim(-1)}));
  ASSIGN_OR_RETURN(joined, Swapped(lowering, joined, 0));
  return joined.Reshaped({x.dim(-2), members * x.dim(-1)});
}

// What flows back to each term of A b, the product before alpha and c.
struct Flow {
  DenseTensor g;
  double alpha = 1;
  // For max and min: A b. Only the terms that tie with it get anything.
  std::optional<DenseTensor> extremes;
};

// How many terms each row has, or 1 for none, as a column that broadcasts to the product.
absl::StatusOr<DenseTensor> RowLengths(Lowering& lowering, const Operands& in,
                                       const Pattern& pattern) {
  const int64_t rows = in.product.end()[-2];
  const Shape shape = WithMatrix(in.form.batch_shape(), rows, 1);
  RETURN_IF_ERROR(lowering.reserve()(BytesOf(DType::kInt64, shape)));
  std::vector<int64_t> lengths(pattern.members * rows);
  const auto offsets = pattern.offsets();
  RETURN_IF_ERROR(Pacer(lowering.reserve()).For(std::ssize(lengths), [&](int64_t row) {
    const int64_t line = row / pattern.block_rows;
    lengths[row] = std::max<int64_t>((offsets[line + 1] - offsets[line]) * pattern.block_cols, 1);
  }));
  return DenseTensor::FromVector(shape, std::move(lengths));
}

// A mean shares g evenly among a row's terms, and max and min among those that tie.
absl::StatusOr<Flow> FlowOf(Lowering& lowering, const Operands& in, const OrderedPattern& used,
                            const DenseTensor& g) {
  const SparseMatmulOptions& o = in.options;
  Flow flow = {g, o.alpha};
  if (o.reduce == Reduction::kSum) return flow;
  DenseTensor sharers;
  if (o.reduce == Reduction::kMean) {
    ASSIGN_OR_RETURN(sharers, RowLengths(lowering, in, *used.pattern));
    ASSIGN_OR_RETURN(sharers, Casted(lowering, sharers, g.dtype()));
  } else {
    ASSIGN_OR_RETURN(const DenseTensor values, Reordered(lowering, in.a.values, used.order));
    const auto product = [&](const Scaling& scaling) {
      return SparseProduct(lowering, {used.pattern}, values, in.b, scaling, in.product);
    };
    ASSIGN_OR_RETURN(flow.extremes, product({.reduce = o.reduce}));
    ASSIGN_OR_RETURN(sharers,
                     product({.ties = {Ties::Use::kCount, MatricesOf(lowering, *flow.extremes)}}));
  }
  ASSIGN_OR_RETURN(flow.g, Mapped(lowering, MapFunction::kDivide, in.product, g, sharers));
  if (flow.extremes && o.alpha != 1) {
    ASSIGN_OR_RETURN(flow.g, Mapped(lowering, MapFunction::kScale, in.product, flow.g, {},
                                    std::exchange(flow.alpha, 1)));
  }
  return flow;
}

// g b^T on `used`, the pattern of the matrix that multiplied b. If the batch shares that, longer
// dot products do the sum over the batch.
absl::StatusOr<DenseTensor> GradientOfA(Lowering& lowering, const Operands& in,
                                        const OrderedPattern& used, Flow flow) {
  DenseTensor b = in.b;
  if (in.repeats() > 1) {
    ASSIGN_OR_RETURN(flow.g, SideBySide(lowering, flow.g));
    ASSIGN_OR_RETURN(b, SideBySide(lowering, b));
    if (flow.extremes) {
      ASSIGN_OR_RETURN(flow.extremes, SideBySide(lowering, *flow.extremes));
    }
  }
  Scaling scaling = {flow.alpha};
  if (flow.extremes) {
    scaling.c = in.a.values;
    scaling.ties = {Ties::Use::kSelect, MatricesOf(lowering, *flow.extremes)};
  }
  return SampledProduct(lowering, used, flow.g, b, scaling, in.a.values.shape());
}

// The transpose of that matrix times g. If the batch shares b, stacking the members into one tall
// matrix does the sum over the batch.
absl::StatusOr<DenseTensor> GradientOfB(Lowering& lowering, const Operands& in, OrderedPattern used,
                                        Flow flow) {
  DenseTensor& g = flow.g;
  if (in.b.rank() == 2) {
    Pattern tall = *used.pattern;
    tall.rows *= std::exchange(tall.members, 1);
    used.pattern = std::make_shared<Pattern>(std::move(tall));
    ASSIGN_OR_RETURN(g, g.Reshaped({g.size() / g.dim(-1), g.dim(-1)}));
  }
  Scaling scaling = {flow.alpha};
  if (flow.extremes) {
    ASSIGN_OR_RETURN(const DenseTensor extremes, flow.extremes->Reshaped(g.shape()));
    scaling.ties = {Ties::Use::kSelect, MatricesOf(lowering, extremes), MatricesOf(lowering, in.b)};
  }
  ASSIGN_OR_RETURN(const OrderedPattern transposed, Transposed(lowering, "a", used));
  ASSIGN_OR_RETURN(const DenseTensor db,
                   SparseProduct(lowering, transposed, in.a.values, g, scaling, in.b.shape()));
  return db.Reshaped(in.b_shape);
}

Results LowerGrad(Lowering& lowering, Operands in, const Tensor& grad) {
  const SparseMatmulOptions& o = in.options;
  const DType dtype = in.dtype;
  RETURN_IF_ERROR(PromoteFactors(lowering, in));
  SparseTensor& a = in.a;
  ASSIGN_OR_RETURN(DenseTensor result_grad, Promoted(lowering, "grad", grad, dtype));
  // A share of the gradient must not be rounded to a half type, nor a term that may tie.
  const DType unified = o.reduce == Reduction::kSum ? dtype : ArithmeticDType(dtype);
  RETURN_IF_ERROR(Unify(lowering, unified, {&a.values, &in.b, &result_grad}));

  DenseTensor da;
  DenseTensor db;
  if (result_grad.size() == 0) {
    ASSIGN_OR_RETURN(da, Zeros(lowering, dtype, a.values.shape()));
    ASSIGN_OR_RETURN(db, Zeros(lowering, dtype, in.b_shape));
  } else {
    ASSIGN_OR_RETURN(const DenseTensor g, result_grad.Reshaped(in.product));
    ASSIGN_OR_RETURN(OrderedPattern used, PatternOf(lowering, "a", a, in.form, o.trans_a));
    ASSIGN_OR_RETURN(const Flow flow, FlowOf(lowering, in, used, g));
    ASSIGN_OR_RETURN(da, GradientOfA(lowering, in, used, flow));
    ASSIGN_OR_RETURN(db, GradientOfB(lowering, in, std::move(used), flow));
  }
  if (!o.c) return Rounded(lowering, dtype, {WithValues(a, da), db});
  ASSIGN_OR_RETURN(const DenseTensor dc, ScaledSum(lowering, result_grad, o.beta, o.c->shape()));
  return Rounded(lowering, dtype, {WithValues(a, da), db, dc});
}

}  // namespace

absl::StatusOr<Plan> PlanSparseMatmul(const Tensor& a, const Tensor& b,
                                      const SparseMatmulOptions& options) {
  if (b.sparse() != nullptr) return PlanTimesSparse(a, b, options);
  ASSIGN_OR_RETURN(Operands in, Check(a, b, options));
  const int64_t result_bytes = BytesOf(in.dtype, in.result);
  return Plan{.results = {TensorType{in.dtype, in.result}},
              .batch_key = BatchKey<Spmm>(in.dtype),
              .flops = in.flops(),
              .result_bytes = result_bytes,
              .host_bytes = result_bytes == 0 ? 0 : PatternBytes(in.a, in.form),
              .lower = [in](Lowering& lowering) { return Lower(lowering, in); }};
}

absl::StatusOr<Plan> PlanSparseMatmulGrad(const Tensor& a, const Tensor& b, const Tensor& grad,
                                          const SparseMatmulOptions& options) {
  if (b.sparse() != nullptr) return PlanTimesSparseGrad(a, b, grad, options);
  ASSIGN_OR_RETURN(Operands in, Check(a, b, options));
  RETURN_IF_ERROR(CheckGradient(grad, in.result, in.dtype));
  Plan plan = {
      .results = {std::nullopt, TypeLike(b, in.dtype)},
      .batch_key = BatchKey<Spmm>(in.dtype),
      .flops = (options.reduce == Reduction::kMax || options.reduce == Reduction::kMin ? 4 : 2) *
               in.flops(),
      .result_bytes = BytesAs(in.dtype, a) + BytesAs(in.dtype, b) +
                      (options.c ? BytesAs(in.dtype, *options.c) : 0),
      .lower = [in, grad](Lowering& lowering) { return LowerGrad(lowering, in, grad); }};
  if (options.c) plan.results.push_back(TypeLike(*options.c, in.dtype));
  return plan;
}

}  // namespace matlane::graph
