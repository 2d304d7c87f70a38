#include <utility>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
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
  ASSIGN_OR_RETURN(in.form, RequireSparseMatrices("a", a));
  in.a = *a.sparse();
  ASSIGN_OR_RETURN(in.b, RequireDense("b", b, 1));
  ASSIGN_OR_RETURN(in.dtype, ResultDType({{"b", b}, {"a", a}}));
  RETURN_IF_ERROR(CheckParameter("alpha", options.alpha, in.dtype));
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
  Scaling scaling = {o.alpha};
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

// g b^T on `used`, the pattern of the matrix that multiplied b. If the batch shares that, longer
// dot products do the sum over the batch.
absl::StatusOr<DenseTensor> GradientOfA(Lowering& lowering, const Operands& in,
                                        const OrderedPattern& used, DenseTensor g,
                                        const Shape& shape) {
  DenseTensor b = in.b;
  if (in.repeats() > 1) {
    ASSIGN_OR_RETURN(g, SideBySide(lowering, g));
    ASSIGN_OR_RETURN(b, SideBySide(lowering, b));
  }
  return SampledProduct(lowering, used, g, b, {in.options.alpha}, shape);
}

// The transpose of that matrix times g. If the batch shares b, stacking the members into one tall
// matrix does the sum over the batch.
absl::StatusOr<DenseTensor> GradientOfB(Lowering& lowering, const Operands& in, OrderedPattern used,
                                        const DenseTensor& values, DenseTensor g) {
  if (in.b.rank() == 2) {
    Pattern tall = *used.pattern;
    tall.rows *= std::exchange(tall.members, 1);
    used.pattern = std::make_shared<Pattern>(std::move(tall));
    ASSIGN_OR_RETURN(g, g.Reshaped({g.size() / g.dim(-1), g.dim(-1)}));
  }
  ASSIGN_OR_RETURN(const OrderedPattern transposed, Transposed(lowering, "a", used));
  ASSIGN_OR_RETURN(const DenseTensor db, SparseProduct(lowering, transposed, values, g,
                                                       {in.options.alpha}, in.b.shape()));
  return db.Reshaped(in.b_shape);
}

Results LowerGrad(Lowering& lowering, Operands in, const Tensor& grad) {
  const SparseMatmulOptions& o = in.options;
  const DType dtype = in.dtype;
  RETURN_IF_ERROR(PromoteFactors(lowering, in));
  SparseTensor& a = in.a;
  ASSIGN_OR_RETURN(DenseTensor result_grad, Promoted(lowering, "grad", grad, dtype));
  RETURN_IF_ERROR(Unify(lowering, dtype, {&a.values, &in.b, &result_grad}));

  DenseTensor da;
  DenseTensor db;
  if (result_grad.size() == 0) {
    ASSIGN_OR_RETURN(da, Zeros(lowering, dtype, a.values.shape()));
    ASSIGN_OR_RETURN(db, Zeros(lowering, dtype, in.b_shape));
  } else {
    ASSIGN_OR_RETURN(const DenseTensor g, result_grad.Reshaped(in.product));
    ASSIGN_OR_RETURN(OrderedPattern used, PatternOf(lowering, "a", a, in.form, o.trans_a));
    ASSIGN_OR_RETURN(da, GradientOfA(lowering, in, used, g, a.values.shape()));
    ASSIGN_OR_RETURN(db, GradientOfB(lowering, in, std::move(used), a.values, g));
  }
  if (!o.c) return Rounded(lowering, dtype, {WithValues(a, da), db});
  ASSIGN_OR_RETURN(const DenseTensor dc, ScaledSum(lowering, result_grad, o.beta, o.c->shape()));
  return Rounded(lowering, dtype, {WithValues(a, da), db, dc});
}

}  // namespace

absl::StatusOr<Plan> PlanSparseMatmul(const Tensor& a, const Tensor& b,
                                      const SparseMatmulOptions& options) {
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
  ASSIGN_OR_RETURN(Operands in, Check(a, b, options));
  RETURN_IF_ERROR(CheckGradient(grad, in.result, in.dtype));
  Plan plan = {.results = {std::nullopt, TypeLike(b, in.dtype)},
               .batch_key = BatchKey<Spmm>(in.dtype),
               .flops = 2 * in.flops(),
               .result_bytes = BytesAs(in.dtype, a) + BytesAs(in.dtype, b) +
                               (options.c ? BytesAs(in.dtype, *options.c) : 0),
               .lower = [in, grad](Lowering& lowering) { return LowerGrad(lowering, in, grad); }};
  if (options.c) plan.results.push_back(TypeLike(*options.c, in.dtype));
  return plan;
}

}  // namespace matlane::graph
