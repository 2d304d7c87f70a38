#include "kernels/ops/checks.h"
#include "kernels/ops/dense_steps.h"
#include "kernels/ops/operators.h"
#include "kernels/ops/sparse_steps.h"
#include "tensor/status.h"

namespace matlane::kernels {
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

  int64_t repeats() const { return form.sparse_rank == 2 ? SatProduct(BatchShape(product)) : 1; }
  double flops() const { return 2.0 * a.values.size() * repeats() * product.back(); }
};

absl::StatusOr<Operands> Check(const Tensor& a, const Tensor& b,
                               const SparseMatmulOptions& options) {
  Operands in = {.b_shape = b.shape(), .options = options};
  ASSIGN_OR_RETURN(in.form, RequireSparseMatrices("a", a));
  in.a = *a.sparse();
  ASSIGN_OR_RETURN(in.b, RequireDense("b", b, 1));
  RETURN_IF_ERROR(RequireFloat("b", b.dtype()));
  RETURN_IF_ERROR(RequireSameDType("a", a.dtype(), "b", b.dtype()));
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
    RETURN_IF_ERROR(RequireSameDType("c", c.dtype(), "b", b.dtype()));
    RETURN_IF_ERROR(RequireBroadcastsTo("c", c.shape(), in.result));
  }
  return in;
}

Results Lower(Lowering& lowering, const Operands& in) {
  const SparseMatmulOptions& o = in.options;
  ASSIGN_OR_RETURN(const SparseTensor a, Canonical("a", in.a, in.form, lowering.reserve()));
  // An empty result needs no pattern, and its declared rows may be far more than the data.
  OrderedPattern pattern;
  if (SatProduct(in.product) > 0) {
    ASSIGN_OR_RETURN(pattern, PatternOf("a", a, in.form, o.trans_a, lowering.reserve()));
  }
  Scaling scaling = {o.alpha};
  if (o.c) {
    Shape shape = o.c->shape();
    if (in.result != in.product) shape.push_back(1);
    scaling.beta = o.beta;
    ASSIGN_OR_RETURN(scaling.c, o.c->dense()->Reshaped(shape));
  }
  ASSIGN_OR_RETURN(DenseTensor y,
                   SparseProduct(lowering, pattern, a.values, in.b, scaling, in.product));
  ASSIGN_OR_RETURN(y, y.Reshaped(in.result));
  return ResultsOf(y);
}

// Sums a gradient over the batch that shared its operand, and gives it the operand's form.
absl::StatusOr<DenseTensor> Finish(Lowering& lowering, const DenseTensor& per_member,
                                   const Shape& summed, DType dtype, const Shape& shape) {
  ASSIGN_OR_RETURN(DenseTensor sum, SummedTo(lowering, per_member, summed));
  ASSIGN_OR_RETURN(sum, Casted(lowering, sum, dtype));
  return sum.Reshaped(shape);
}

Results LowerGrad(Lowering& lowering, const Operands& in, const Tensor& grad) {
  const Reserve& reserve = lowering.reserve();
  const SparseMatmulOptions& o = in.options;
  const DType dtype = in.b.dtype();
  ASSIGN_OR_RETURN(const SparseTensor a, Canonical("a", in.a, in.form, reserve));
  ASSIGN_OR_RETURN(DenseTensor result_grad, Materialize(lowering, "grad", grad));
  ASSIGN_OR_RETURN(result_grad, Widened(lowering, result_grad));
  ASSIGN_OR_RETURN(const DenseTensor g, result_grad.Reshaped(in.product));

  DenseTensor da;
  DenseTensor db;
  if (g.size() == 0) {
    ASSIGN_OR_RETURN(da, Zeros(lowering, dtype, a.values.shape()));
    ASSIGN_OR_RETURN(db, Zeros(lowering, dtype, in.b_shape));
  } else {
    ASSIGN_OR_RETURN(const DenseTensor b, Widened(lowering, in.b));
    ASSIGN_OR_RETURN(const DenseTensor values, Widened(lowering, a.values));
    // da is g b^T on the pattern of the matrix that multiplied b, and db its transpose times g.
    ASSIGN_OR_RETURN(const OrderedPattern used, PatternOf("a", a, in.form, o.trans_a, reserve));
    ASSIGN_OR_RETURN(const OrderedPattern other, PatternOf("a", a, in.form, !o.trans_a, reserve));
    ASSIGN_OR_RETURN(
        da, SampledProduct(lowering, used, g, b, {o.alpha}, {in.repeats(), values.size()}));
    ASSIGN_OR_RETURN(da, Finish(lowering, da, {values.size()}, dtype, values.shape()));
    ASSIGN_OR_RETURN(db, SparseProduct(lowering, other, values, g, {o.alpha},
                                       WithMatrix(BatchShape(in.product), b.dim(-2), b.dim(-1))));
    ASSIGN_OR_RETURN(db, Finish(lowering, db, b.shape(), dtype, in.b_shape));
  }
  if (!o.c) return ResultsOf(WithValues(a, da), db);
  ASSIGN_OR_RETURN(DenseTensor dc, Scaled(lowering, result_grad, o.beta));
  ASSIGN_OR_RETURN(dc, Finish(lowering, dc, o.c->shape(), dtype, o.c->shape()));
  return ResultsOf(WithValues(a, da), db, dc);
}

}  // namespace

absl::StatusOr<Plan> PlanSparseMatmul(const Tensor& a, const Tensor& b,
                                      const SparseMatmulOptions& options) {
  ASSIGN_OR_RETURN(Operands in, Check(a, b, options));
  const int64_t result_bytes = BytesOf(b.dtype(), in.result);
  return Plan{.batch_key = BatchKey<Spmm>(b.dtype()),
              .flops = in.flops(),
              .result_bytes = result_bytes,
              .scratch_bytes = result_bytes == 0 ? 0 : PatternBytes(in.a, in.form),
              .lower = [in](Lowering& lowering) { return Lower(lowering, in); }};
}

absl::StatusOr<Plan> PlanSparseMatmulGrad(const Tensor& a, const Tensor& b, const Tensor& grad,
                                          const SparseMatmulOptions& options) {
  ASSIGN_OR_RETURN(Operands in, Check(a, b, options));
  RETURN_IF_ERROR(CheckGradient(grad, in.result, b.dtype()));
  return Plan{.batch_key = BatchKey<Spmm>(b.dtype()),
              .flops = 2 * in.flops(),
              .result_bytes = a.bytes() + b.bytes() + (options.c ? options.c->bytes() : 0),
              .scratch_bytes = SatAdd(SatMul(in.a.values.buffer().size(), in.repeats()),
                                      BytesOf(b.dtype(), in.result)),
              .lower = [in, grad](Lowering& lowering) { return LowerGrad(lowering, in, grad); }};
}

}  // namespace matlane::kernels
