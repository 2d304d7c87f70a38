#include "graph/ops/sparse_b_products.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "graph/ops/sparse_factors.h"
#include "graph/ops/sparse_steps.h"
#include "graph/ops/spgemm.h"

namespace matlane::graph {
namespace {

// All that is known of a call but its operands a and b, which a later part must not capture.
struct Product {
  SparseMatmulOptions options;
  DType dtype;
  // A vector a counts as one row in `matrices`, but not in `result`.
  Shape matrices;
  Shape result;
};

absl::Status CheckOptions(const Tensor& a, const Product& p) {
  const SparseMatmulOptions& o = p.options;
  RETURN_IF_ERROR(CheckParameter("alpha", o.alpha, p.dtype));
  if (o.reduce != Reduction::kSum) return Invalid("reduce must be sum, since b is sparse");
  if (o.top_k && a.sparse() == nullptr) {
    return Invalid("top_k is given, but a is dense, and so is the product; call top_k on that");
  }
  if (o.top_k.value_or(0) < 0) return Invalid("top_k is ", *o.top_k, ", but cannot be negative");
  if (!o.c) return absl::OkStatus();
  if (a.sparse() != nullptr) {
    return Invalid("c is given, but a and b are both sparse; add it to their product instead");
  }
  ASSIGN_OR_RETURN(const DenseTensor c, RequireDense("c", *o.c));
  RETURN_IF_ERROR(CheckParameter("beta", o.beta, p.dtype));
  return RequireBroadcastsTo("c", c.shape(), p.result);
}

// A pattern's columns are int32, and either dimension may become them.
absl::Status CheckDimensions(const char* name, const Tensor& x) {
  constexpr int64_t kLongest = std::numeric_limits<int32_t>::max();
  if (std::max(x.shape().end()[-2], x.shape().back()) <= kLongest) return absl::OkStatus();
  return Exhausted(HasShape(name, x.shape()), ", but a sparse factor may have at most ", kLongest,
                   " rows or columns");
}

absl::StatusOr<Product> Check(const Tensor& a, const Tensor& b,
                              const SparseMatmulOptions& options) {
  RETURN_IF_ERROR(a.sparse() != nullptr ? RequireSparseMatrices("a", a).status()
                                        : RequireDense("a", a, options.trans_a ? 2 : 1).status());
  ASSIGN_OR_RETURN(const SparseForm b_form, RequireSparseMatrices("b", b));
  Product p = {options};
  ASSIGN_OR_RETURN(p.dtype, ResultDType({{"a", a}, {"b", b}}));

  const auto refuse = [&](const auto&... reason) {
    return Invalid(HasShape("a", a.shape()), " and ", HasShape("b", b.shape()), ": ", reason...);
  };
  const bool vector = a.shape().size() == 1;
  int64_t rows = vector ? 1 : a.shape().end()[-2];
  int64_t inner = a.shape().back();
  if (options.trans_a) std::swap(rows, inner);
  if (inner != b_form.rows()) {
    return refuse("the inner dimensions, ", inner, " and ", b_form.rows(), ", differ");
  }
  const Shape a_batch = BatchShape(a.shape());
  const Shape b_batch = b_form.batch_shape();
  if (!a_batch.empty() && !b_batch.empty() && a_batch != b_batch) {
    return refuse("the batch dimensions differ");
  }
  p.result = p.matrices = WithMatrix(a_batch.empty() ? b_batch : a_batch, rows, b_form.cols());
  if (vector) p.result.erase(p.result.end() - 2);
  RETURN_IF_ERROR(CheckOptions(a, p));
  RETURN_IF_ERROR(CheckDimensions("b", b));
  if (a.sparse() != nullptr) RETURN_IF_ERROR(CheckDimensions("a", a));
  return p;
}

absl::StatusOr<SparseTensor> PromotedSparse(Lowering& lowering, const char* name, const Tensor& x,
                                            DType dtype) {
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse(name, *x.sparse()));
  return Promoted(lowering, name, *x.sparse(), form, dtype);
}

// Sparse times sparse.

DType IndexDTypeOf(const Tensor& a, const Tensor& b) {
  const auto is_wide = [](const SparseTensor& x) {
    return (x.layout == Layout::kCoo ? x.indices : x.plain_indices).dtype() == DType::kInt64;
  };
  return is_wide(*a.sparse()) || is_wide(*b.sparse()) ? DType::kInt64 : DType::kInt32;
}

// Of promoted operands. See MultiplySparse for `carried` and `then`.
Results Multiply(Lowering& lowering, const Product& p, const SparseTensor& a, const SparseTensor& b,
                 std::vector<Tensor> carried, Continuation then) {
  const SparseMatmulOptions& o = p.options;
  const SparseProductSpec spec = {p.result, p.dtype, IndexDTypeOf(a, b), o.alpha, o.top_k};
  Factors factors;
  if (SatProduct(p.result) > 0) {
    ASSIGN_OR_RETURN(factors, FactorsOf(lowering, a, b, o.trans_a));
    RETURN_IF_ERROR(Unify(lowering, p.dtype, {&factors.a.values, &factors.b.values}));
  }
  return MultiplySparse(lowering, spec, factors, std::move(carried), std::move(then));
}

Results LowerSparse(Lowering& lowering, const Product& p, const Tensor& a, const Tensor& b) {
  ASSIGN_OR_RETURN(const SparseTensor x, PromotedSparse(lowering, "a", a, p.dtype));
  ASSIGN_OR_RETURN(const SparseTensor y, PromotedSparse(lowering, "b", b, p.dtype));
  return Multiply(lowering, p, x, y, {}, nullptr);
}

// The members' rows as those of one matrix.
OrderedPattern Stacked(OrderedPattern batch) {
  if (batch.pattern->members == 1) return batch;
  Pattern tall = *batch.pattern;
  tall.rows *= std::exchange(tall.members, 1);
  batch.pattern = std::make_shared<Pattern>(std::move(tall));
  return batch;
}

// All three are promoted. Only g's elements at the positions of the whole product are read.
Results SparseGradients(Lowering& lowering, const Product& p, const SparseTensor& a,
                        const SparseTensor& b, const Tensor& g) {
  if (a.values.size() == 0 || b.values.size() == 0 || g.stored_values().size() == 0) {
    ASSIGN_OR_RETURN(const DenseTensor da, Zeros(lowering, p.dtype, a.values.shape()));
    ASSIGN_OR_RETURN(const DenseTensor db, Zeros(lowering, p.dtype, b.values.shape()));
    return ResultsOf(WithValues(a, da), WithValues(b, db));
  }
  const double alpha = p.options.alpha;
  ASSIGN_OR_RETURN(Factors factors, FactorsOf(lowering, a, b, p.options.trans_a));
  ASSIGN_OR_RETURN(Factor flow, FactorOf(lowering, "grad", g));
  const int64_t members = flow.ordered.pattern->members;
  const bool shares_a = factors.a.ordered.pattern->members < members;
  const bool shares_b = factors.b.ordered.pattern->members < members;
  // The members' parts of da are added up before they are rounded.
  DenseTensor a_values = a.values;
  RETURN_IF_ERROR(Unify(lowering, shares_a ? ArithmeticDType(p.dtype) : p.dtype,
                        {&a_values, &factors.b.values, &flow.values}));
  ASSIGN_OR_RETURN(const int64_t terms, TermsOf(lowering, factors));

  ASSIGN_OR_RETURN(DenseTensor da,
                   SampledSparseProduct(lowering, Spgemm::Mode::kSampleDots, {flow, factors.b},
                                        alpha, terms, factors.a.ordered, a.values.shape()));
  // If the batch shares b, stacking the members does the sum over them.
  if (shares_b) flow.ordered = Stacked(flow.ordered);
  Factor transposed;
  ASSIGN_OR_RETURN(
      transposed.ordered,
      Transposed(lowering, "a", shares_b ? Stacked(factors.a.ordered) : factors.a.ordered));
  ASSIGN_OR_RETURN(transposed.values, Reordered(lowering, a_values, transposed.ordered.order));
  ASSIGN_OR_RETURN(DenseTensor db,
                   SampledSparseProduct(lowering, Spgemm::Mode::kSample, {transposed, flow}, alpha,
                                        terms, factors.b.ordered, b.values.shape()));
  return Rounded(lowering, p.dtype, {WithValues(a, da), WithValues(b, db)});
}

Results LowerSparseGrad(Lowering& lowering, const Product& p, const Tensor& a, const Tensor& b,
                        const Tensor& grad) {
  ASSIGN_OR_RETURN(const SparseTensor x, PromotedSparse(lowering, "a", a, p.dtype));
  ASSIGN_OR_RETURN(const SparseTensor y, PromotedSparse(lowering, "b", b, p.dtype));
  Tensor g;
  if (grad.sparse() != nullptr) {
    RETURN_IF_ERROR(RequireSparseMatrices("grad", grad).status());
    ASSIGN_OR_RETURN(g, PromotedSparse(lowering, "grad", grad, p.dtype));
  } else {
    ASSIGN_OR_RETURN(g, Promoted(lowering, "grad", grad, p.dtype));
  }
  if (p.options.top_k.value_or(kTooLarge) >= p.result.back()) {
    return SparseGradients(lowering, p, x, y, g);
  }
  // Only computing the product again shows which of its entries were kept.
  return Multiply(
      lowering, p, x, y, {x, y, g}, [p](Lowering& later, std::vector<Tensor> carried) -> Results {
        SparseTensor kept = *carried[3].sparse();
        ASSIGN_OR_RETURN(kept.values, PromotedGradientAt(later, carried[2], kept, p.dtype));
        return SparseGradients(later, p, *carried[0].sparse(), *carried[1].sparse(), kept);
      });
}

// Dense times sparse, as the transpose of b^T a^T.

// The transposes of a promoted a's matrices, as they enter the product.
absl::StatusOr<DenseTensor> ColumnsOf(Lowering& lowering, const Product& p, const DenseTensor& a) {
  if (a.rank() == 1) return a.Reshaped({a.size(), 1});
  return p.options.trans_a ? a : Swapped(lowering, a);
}

// Of a tensor that broadcasts to the result.
absl::StatusOr<DenseTensor> TransposeOf(Lowering& lowering, const Product& p,
                                        const DenseTensor& x) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), p.result.size() - shape.size(), 1);
  if (p.result != p.matrices) shape.insert(shape.end() - 1, 1);
  ASSIGN_OR_RETURN(const DenseTensor matrices, x.Reshaped(std::move(shape)));
  return Swapped(lowering, matrices);
}

Results LowerDense(Lowering& lowering, const Product& p, const Tensor& a, const Tensor& b) {
  const SparseMatmulOptions& o = p.options;
  ASSIGN_OR_RETURN(DenseTensor x, Promoted(lowering, "a", a, p.dtype));
  ASSIGN_OR_RETURN(x, ColumnsOf(lowering, p, x));
  ASSIGN_OR_RETURN(const SparseTensor sparse, PromotedSparse(lowering, "b", b, p.dtype));
  Factor transposed;
  // An empty result needs no pattern, and b's declared columns may be far more than its data.
  if (SatProduct(p.result) > 0) {
    ASSIGN_OR_RETURN(transposed, TransposedFactorOf(lowering, "b", sparse));
  }
  Scaling scaling = {o.alpha};
  if (o.c && o.beta != 0) {
    scaling.beta = o.beta;
    ASSIGN_OR_RETURN(scaling.c, PromotedNumbers(lowering, "c", *o.c, p.dtype));
    ASSIGN_OR_RETURN(scaling.c, TransposeOf(lowering, p, scaling.c));
  }
  RETURN_IF_ERROR(Unify(lowering, p.dtype, {&transposed.values, &x, &scaling.c}));
  Shape shape = p.matrices;
  std::swap(shape.end()[-2], shape.back());
  ASSIGN_OR_RETURN(DenseTensor y, SparseProduct(lowering, {transposed.ordered.pattern},
                                                transposed.values, x, scaling, shape));
  ASSIGN_OR_RETURN(y, Swapped(lowering, y));
  ASSIGN_OR_RETURN(y, y.Reshaped(p.result));
  return Rounded(lowering, p.dtype, {y});
}

Results LowerDenseGrad(Lowering& lowering, const Product& p, const Tensor& a, const Tensor& b,
                       const Tensor& grad) {
  const SparseMatmulOptions& o = p.options;
  // Whatever is wrong with an operand shows here, before a and b exchange their names.
  ASSIGN_OR_RETURN(DenseTensor x, Promoted(lowering, "a", a, p.dtype));
  ASSIGN_OR_RETURN(SparseTensor sparse, PromotedSparse(lowering, "b", b, p.dtype));
  ASSIGN_OR_RETURN(DenseTensor g, Promoted(lowering, "grad", grad, p.dtype));
  RETURN_IF_ERROR(Unify(lowering, p.dtype, {&x, &sparse.values, &g}));

  ASSIGN_OR_RETURN(x, ColumnsOf(lowering, p, x));
  ASSIGN_OR_RETURN(const DenseTensor g_columns, TransposeOf(lowering, p, g));
  ASSIGN_OR_RETURN(const Plan exchanged,
                   PlanSparseMatmulGrad(sparse, x, g_columns, {.alpha = o.alpha, .trans_a = true}));
  ASSIGN_OR_RETURN(const std::vector<Tensor> parts, exchanged.lower(lowering));
  DenseTensor da = *parts[1].dense();
  if (!o.trans_a) {
    ASSIGN_OR_RETURN(da, Swapped(lowering, da));
  }
  ASSIGN_OR_RETURN(da, da.Reshaped(a.shape()));
  if (!o.c) return Rounded(lowering, p.dtype, {da, parts[0]});
  ASSIGN_OR_RETURN(const DenseTensor dc, ScaledSum(lowering, g, o.beta, o.c->shape()));
  return Rounded(lowering, p.dtype, {da, parts[0], dc});
}

double DenseFlops(const Product& p, const Tensor& b) {
  const int64_t repeats = b.shape().size() == 2 ? SatProduct(BatchShape(p.matrices)) : 1;
  return 2.0 * b.stored_values().size() * repeats * p.matrices.end()[-2];
}

}  // namespace

absl::StatusOr<Plan> PlanTimesSparse(const Tensor& a, const Tensor& b,
                                     const SparseMatmulOptions& options) {
  ASSIGN_OR_RETURN(const Product p, Check(a, b, options));
  if (a.sparse() == nullptr) {
    return Plan{.results = {TensorType{p.dtype, p.result}},
                .batch_key = BatchKey<Spmm>(p.dtype),
                .flops = DenseFlops(p, b),
                .result_bytes = BytesOf(p.dtype, p.result),
                .lower = [=](Lowering& lowering) { return LowerDense(lowering, p, a, b); }};
  }
  return Plan{.results = {std::nullopt},
              .batch_key = BatchKey<Spgemm>(p.dtype),
              .result_bytes = SparseProductSpec{p.result, p.dtype, IndexDTypeOf(a, b)}.Bytes(0),
              .lower = [=](Lowering& lowering) { return LowerSparse(lowering, p, a, b); }};
}

absl::StatusOr<Plan> PlanTimesSparseGrad(const Tensor& a, const Tensor& b, const Tensor& grad,
                                         const SparseMatmulOptions& options) {
  ASSIGN_OR_RETURN(const Product p, Check(a, b, options));
  RETURN_IF_ERROR(CheckGradient(grad, p.result, p.dtype));
  const bool dense = a.sparse() == nullptr;
  const auto lower = dense ? LowerDenseGrad : LowerSparseGrad;
  Plan plan = {.results = {TypeLike(a, p.dtype), std::nullopt},
               .batch_key = dense ? BatchKey<Spmm>(p.dtype) : BatchKey<Spgemm>(p.dtype),
               .flops = dense ? 2 * DenseFlops(p, b) : 0,
               .result_bytes = SatAdd(BytesAs(p.dtype, a), BytesAs(p.dtype, b),
                                      options.c ? BytesAs(p.dtype, *options.c) : 0),
               .lower = [=](Lowering& lowering) { return lower(lowering, p, a, b, grad); }};
  if (options.c) plan.results.push_back(TypeLike(*options.c, p.dtype));
  return plan;
}

}  // namespace matlane::graph
