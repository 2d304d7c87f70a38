#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "graph/ops/sparse_steps.h"

namespace matlane::graph {
namespace {

struct Operands {
  DenseTensor x;
  DenseTensor y;
  SparseTensor mask;
  SparseForm form;
  MaskedMatmulOptions options;
  // The result's.
  DType dtype;

  Shape batch() const { return BatchShape(x.shape()); }
  bool shares_mask() const { return form.sparse_rank < x.rank(); }
  int64_t repeats() const { return shares_mask() ? SatProduct(batch()) : 1; }
  int64_t result_values() const { return SatMul(mask.values.size(), repeats()); }
};

absl::StatusOr<Operands> Check(const Tensor& x, const Tensor& y, const Tensor& mask,
                               const MaskedMatmulOptions& options) {
  Operands in = {.options = options};
  ASSIGN_OR_RETURN(in.x, RequireDense("x", x, 2));
  ASSIGN_OR_RETURN(in.y, RequireDense("y", y, 2));
  ASSIGN_OR_RETURN(in.form, RequireSparseMatrices("mask", mask));
  in.mask = *mask.sparse();
  ASSIGN_OR_RETURN(in.dtype, options.beta != 0 ? ResultDType({{"x", x}, {"y", y}, {"mask", mask}})
                                               : ResultDType({{"x", x}, {"y", y}}));
  RETURN_IF_ERROR(CheckParameter("alpha", options.alpha, in.dtype));
  RETURN_IF_ERROR(CheckParameter("beta", options.beta, in.dtype));

  const int64_t k = in.x.dim(-1);
  const int64_t n = in.y.dim(options.trans_y ? -2 : -1);
  const Shape fitting_y =
      options.trans_y ? WithMatrix(in.batch(), n, k) : WithMatrix(in.batch(), k, n);
  if (y.shape() != fitting_y) {
    return Invalid(HasShape("y", y.shape()), ", but ", HasShape("x", x.shape()), ", which needs ",
                   FormatShape(fitting_y), options.trans_y ? " with" : " without", " trans_y");
  }
  const Shape product = WithMatrix(in.batch(), in.x.dim(-2), n);
  if (mask.shape() != product && mask.shape() != Shape{in.x.dim(-2), n}) {
    return Invalid(HasShape("mask", mask.shape()), ", but ", HasShape("the product", product));
  }
  return in;
}

// The result's indices, and the shape of its values.
absl::StatusOr<std::pair<SparseTensor, Shape>> ResultStructure(Lowering& lowering,
                                                               const Operands& in,
                                                               const SparseTensor& mask) {
  if (!in.shares_mask()) return std::pair(mask, mask.values.shape());
  ASSIGN_OR_RETURN(SparseTensor result, Repeated(mask, in.batch(), lowering.reserve()));
  if (mask.layout == Layout::kCoo) return std::pair(result, Shape{result.nnz()});
  Shape shape = in.batch();
  shape.insert(shape.end(), mask.values.shape().begin(), mask.values.shape().end());
  return std::pair(std::move(result), std::move(shape));
}

// With an empty inner dimension the declared shape can be far larger than the data, so this
// builds no pattern: each member's values are one row of a Gemm with k = 0.
absl::StatusOr<DenseTensor> EmptySums(Lowering& lowering, const Operands& in,
                                      const DenseTensor& mask_values, Shape shape) {
  ASSIGN_OR_RETURN(DenseTensor values, lowering.NewTensor(in.x.dtype(), std::move(shape)));
  if (values.size() == 0) return values;
  const DType dtype = values.dtype();
  const int64_t n = mask_values.size();
  lowering.Add(Gemm{{{.m = values.size() / n,
                      .n = n,
                      .a = {nullptr, dtype},
                      .b = {nullptr, dtype},
                      .c = {in.options.beta != 0 ? lowering.RefTo(mask_values) : nullptr, dtype},
                      .y = {lowering.RefTo(values), dtype, n},
                      .alpha = in.options.alpha,
                      .beta = in.options.beta}}});
  return values;
}

// y as [*, N, K].
absl::StatusOr<DenseTensor> RowsOfY(Lowering& lowering, const Operands& in) {
  return in.options.trans_y ? in.y : Swapped(lowering, in.y);
}

absl::Status PromoteFactors(Lowering& lowering, Operands& in) {
  ASSIGN_OR_RETURN(in.x, Promoted(lowering, "x", in.x, in.dtype));
  ASSIGN_OR_RETURN(in.y, Promoted(lowering, "y", in.y, in.dtype));
  return absl::OkStatus();
}

// For when only the positions count, so that no sum of duplicates is refused.
absl::StatusOr<SparseTensor> SortedPositions(Lowering& lowering, const Operands& in) {
  return Sorted(lowering, "mask", in.mask, in.form, DType::kFloat64);
}

Results Lower(Lowering& lowering, Operands in) {
  const bool adds_mask = in.options.beta != 0;
  ASSIGN_OR_RETURN(const SparseTensor mask,
                   adds_mask ? Promoted(lowering, "mask", in.mask, in.form, in.dtype)
                             : SortedPositions(lowering, in));
  DenseTensor addend = adds_mask ? mask.values : DenseTensor();
  RETURN_IF_ERROR(PromoteFactors(lowering, in));
  RETURN_IF_ERROR(Unify(lowering, in.dtype, {&in.x, &in.y, &addend}));
  ASSIGN_OR_RETURN(auto structure, ResultStructure(lowering, in, mask));
  auto& [result, shape] = structure;
  if (in.x.size() == 0 || mask.nnz() == 0) {
    ASSIGN_OR_RETURN(result.values,
                     EmptySums(lowering, in, adds_mask ? addend : mask.values, shape));
    return Rounded(lowering, in.dtype, {result});
  }
  // A mask stored by columns is the transposed product's, stored by rows.
  const bool transposed = CompressesColumns(mask.layout);
  ASSIGN_OR_RETURN(const OrderedPattern pattern,
                   PatternOf(lowering, "mask", mask, in.form, transposed));
  ASSIGN_OR_RETURN(const DenseTensor y, RowsOfY(lowering, in));
  ASSIGN_OR_RETURN(result.values,
                   SampledProduct(lowering, pattern, transposed ? y : in.x, transposed ? in.x : y,
                                  {in.options.alpha, in.options.beta, addend}, shape));
  return Rounded(lowering, in.dtype, {result});
}

Results LowerGrad(Lowering& lowering, Operands in, const Tensor& grad) {
  ASSIGN_OR_RETURN(const SparseTensor mask, SortedPositions(lowering, in));
  ASSIGN_OR_RETURN(auto structure, ResultStructure(lowering, in, mask));
  auto& [result, shape] = structure;
  // Only the shape of these values is used.
  ASSIGN_OR_RETURN(result.values, lowering.NewTensor(in.dtype, shape));
  ASSIGN_OR_RETURN(DenseTensor g, PromotedGradientAt(lowering, grad, result, in.dtype));
  RETURN_IF_ERROR(PromoteFactors(lowering, in));
  RETURN_IF_ERROR(Unify(lowering, in.dtype, {&in.x, &in.y, &g}));

  ASSIGN_OR_RETURN(DenseTensor dmask, g.Reshaped({in.repeats(), mask.values.size()}));
  ASSIGN_OR_RETURN(dmask, ScaledSum(lowering, dmask, in.options.beta, {mask.values.size()}));
  ASSIGN_OR_RETURN(dmask, dmask.Reshaped(mask.values.shape()));
  if (in.x.size() == 0 && in.y.size() == 0) {
    return Rounded(lowering, in.dtype, {in.x, in.y, WithValues(mask, dmask)});
  }

  const Scaling scaling = {in.options.alpha};
  ASSIGN_OR_RETURN(const OrderedPattern by_rows, PatternOf(lowering, "mask", mask, in.form, false));
  ASSIGN_OR_RETURN(const OrderedPattern by_cols, PatternOf(lowering, "mask", mask, in.form, true));
  ASSIGN_OR_RETURN(const DenseTensor y, RowsOfY(lowering, in));
  ASSIGN_OR_RETURN(const DenseTensor dx,
                   SparseProduct(lowering, by_rows, g, y, scaling, in.x.shape()));
  ASSIGN_OR_RETURN(DenseTensor dy, SparseProduct(lowering, by_cols, g, in.x, scaling, y.shape()));
  if (!in.options.trans_y) {
    ASSIGN_OR_RETURN(dy, Swapped(lowering, dy));
  }
  return Rounded(lowering, in.dtype, {dx, dy, WithValues(mask, dmask)});
}

int64_t IndexBytes(const SparseTensor& tensor) {
  return Tensor(tensor).bytes() - tensor.values.buffer().size();
}

}  // namespace

absl::StatusOr<Plan> PlanMaskedMatmul(const Tensor& x, const Tensor& y, const Tensor& mask,
                                      const MaskedMatmulOptions& options) {
  ASSIGN_OR_RETURN(Operands in, Check(x, y, mask, options));
  const int64_t pattern_bytes = in.x.size() == 0 ? 0 : PatternBytes(in.mask, in.form);
  return Plan{.results = {std::nullopt},
              .batch_key = BatchKey<Sddmm>(in.dtype),
              .flops = 2.0 * in.result_values() * in.x.dim(-1),
              .result_bytes = SatAdd(SatMul(in.result_values(), SizeOf(in.dtype)),
                                     SatMul(IndexBytes(in.mask), in.repeats())),
              .host_bytes = pattern_bytes,
              .lower = [in](Lowering& lowering) { return Lower(lowering, in); }};
}

absl::StatusOr<Plan> PlanMaskedMatmulGrad(const Tensor& x, const Tensor& y, const Tensor& mask,
                                          const Tensor& grad, const MaskedMatmulOptions& options) {
  ASSIGN_OR_RETURN(Operands in, Check(x, y, mask, options));
  RETURN_IF_ERROR(
      CheckGradient(grad, WithMatrix(in.batch(), in.form.rows(), in.form.cols()), in.dtype));
  return Plan{.results = {TypeLike(x, in.dtype), TypeLike(y, in.dtype), std::nullopt},
              .batch_key = BatchKey<Spmm>(in.dtype),
              .flops = 4.0 * in.result_values() * in.x.dim(-1),
              .result_bytes = BytesAs(in.dtype, x) + BytesAs(in.dtype, y) + BytesAs(in.dtype, mask),
              .lower = [in, grad](Lowering& lowering) { return LowerGrad(lowering, in, grad); }};
}

}  // namespace matlane::graph
