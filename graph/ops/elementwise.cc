#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "graph/ops/sparse_steps.h"
#include "tensor/scalar.h"

namespace matlane::graph {
namespace {

struct Operand {
  const char* name;
  Tensor tensor;
  // Set if it is sparse.
  std::optional<SparseForm> form;
};

absl::StatusOr<Operand> Check(const char* name, const Tensor& x) {
  ASSIGN_OR_RETURN(std::optional<SparseForm> form, RequireDenseOrSparse(name, x));
  return Operand{name, x, std::move(form)};
}

Plan MapPlan(ResultType type, DType dtype, int64_t result_bytes,
             std::function<Results(Lowering&)> lower) {
  return {.results = {std::move(type)},
          .batch_key = BatchKey<Map>(dtype),
          .result_bytes = result_bytes,
          .lower = std::move(lower)};
}

absl::StatusOr<Plan> PlanUnary(MapFunction function, const Tensor& a, double parameter) {
  ASSIGN_OR_RETURN(const Operand x, Check("a", a));
  ASSIGN_OR_RETURN(const DType dtype, ResultDType({{"a", a}}));
  RETURN_IF_ERROR(CheckParameter(InfoOf(function).parameter, parameter, dtype));
  return MapPlan(TypeLike(a, dtype), dtype, BytesAs(dtype, a), [=](Lowering& lowering) -> Results {
    if (const DenseTensor* dense = x.tensor.dense()) {
      ASSIGN_OR_RETURN(const DenseTensor y,
                       Mapped(lowering, function, dense->shape(), *dense, {}, parameter));
      return ResultsOf(y);
    }
    ASSIGN_OR_RETURN(SparseTensor y, Promoted(lowering, "a", *x.tensor.sparse(), *x.form, dtype));
    ASSIGN_OR_RETURN(y.values,
                     Mapped(lowering, function, y.values.shape(), y.values, {}, parameter));
    return Rounded(lowering, dtype, {y});
  });
}

bool IsPlainNumber(const Tensor& x) { return x.shape().empty() && x.dtype() == DType::kFloat64; }

// A function of two operands. A sparse one is held as the first, and a plain number as the second.
struct Binary {
  MapFunction function;
  Operand first;
  Operand second;
  DType dtype;
  // The caller chose the dtype, so both operands count as plain numbers.
  bool dtype_given;
  double parameter;
  // The function takes `second` first.
  bool swapped;

  absl::StatusOr<DenseTensor> Dense(Lowering& lowering, const Operand& x) const {
    if (dtype_given) return PromotedNumbers(lowering, x.name, x.tensor, dtype);
    return Promoted(lowering, x.name, x.tensor, dtype);
  }

  absl::StatusOr<SparseTensor> Sparse(Lowering& lowering, const Operand& x) const {
    return Promoted(lowering, x.name, *x.tensor.sparse(), *x.form, dtype);
  }

  // a and b are the promoted elements of the two operands.
  absl::StatusOr<DenseTensor> Apply(Lowering& lowering, const Shape& shape, DenseTensor a,
                                    DenseTensor b) const {
    // Maps compute in float32 anyway, so most numbers need no wider copy of a half operand.
    if (IsHalf(a.dtype()) && IsPlainNumber(second.tensor)) {
      ASSIGN_OR_RETURN(b, lowering.OnHost(b));
      const double number = b.elements<float>()[0];
      if (function == MapFunction::kMultiply) {
        return Mapped(lowering, MapFunction::kScale, shape, a, {}, number);
      }
      ASSIGN_OR_RETURN(const DenseTensor narrow, b.CastTo(dtype));
      if (LoadScalar(narrow.buffer().data(), dtype, 0) == number) b = narrow;
    }
    RETURN_IF_ERROR(Unify(lowering, dtype, {&a, &b}));
    if (swapped) std::swap(a, b);
    ASSIGN_OR_RETURN(const DenseTensor y, Mapped(lowering, function, shape, a, b, parameter));
    return Casted(lowering, y, dtype);
  }
};

// A sparse operand is combined with a scalar, or with a sparse tensor of its own pattern. A larger
// dense operand is refused: it could be meant for the positions or for the values.
absl::StatusOr<Plan> PlanOnValues(const Binary& op) {
  const Operand& other = op.second;
  if (!other.form && other.tensor.dense()->size() != 1) {
    return Invalid(HasShape(other.name, other.tensor.shape()), ", but with a sparse ",
                   op.first.name,
                   " it must be a scalar or have the same pattern; to work on the values as an "
                   "array, use Values and WithValues");
  }
  return MapPlan(
      std::nullopt, op.dtype, BytesAs(op.dtype, op.first.tensor),
      [op](Lowering& lowering) -> Results {
        ASSIGN_OR_RETURN(SparseTensor y, op.Sparse(lowering, op.first));
        DenseTensor operand;
        if (!op.second.form) {
          ASSIGN_OR_RETURN(operand, op.Dense(lowering, op.second));
          ASSIGN_OR_RETURN(operand, operand.Reshaped({}));
        } else {
          ASSIGN_OR_RETURN(const SparseTensor second, op.Sparse(lowering, op.second));
          if (!SameIndices(y, second)) {
            return Invalid(
                "a and b are both sparse, so they need the same layout, shape and indices");
          }
          ASSIGN_OR_RETURN(operand, second.values.Reshaped(y.values.shape()));
        }
        ASSIGN_OR_RETURN(y.values, op.Apply(lowering, y.values.shape(), y.values, operand));
        return ResultsOf(y);
      });
}

absl::StatusOr<Plan> PlanBinary(MapFunction function, const Tensor& a, const Tensor& b,
                                double parameter, std::optional<DType> dst_dtype) {
  ASSIGN_OR_RETURN(Operand first, Check("a", a));
  ASSIGN_OR_RETURN(Operand second, Check("b", b));
  ASSIGN_OR_RETURN(const DType dtype, dst_dtype ? *dst_dtype : ResultDType({{"a", a}, {"b", b}}));
  RETURN_IF_ERROR(RequireFloat("dst_dtype", dtype));
  RETURN_IF_ERROR(CheckParameter(InfoOf(function).parameter, parameter, dtype));
  const bool swapped = !first.form && (second.form || IsPlainNumber(a));
  if (swapped) std::swap(first, second);
  const Binary op = {function,  std::move(first), std::move(second), dtype, dst_dtype.has_value(),
                     parameter, swapped};
  if (op.first.form) return PlanOnValues(op);
  const std::optional<Shape> shape = Broadcast(a.shape(), b.shape());
  if (!shape) {
    return Invalid(HasShape("a", a.shape()), " and ", HasShape("b", b.shape()),
                   ", which do not broadcast");
  }
  return MapPlan(TensorType{dtype, *shape}, dtype, BytesOf(dtype, *shape),
                 [op, shape](Lowering& lowering) -> Results {
                   ASSIGN_OR_RETURN(const DenseTensor left, op.Dense(lowering, op.first));
                   ASSIGN_OR_RETURN(const DenseTensor right, op.Dense(lowering, op.second));
                   ASSIGN_OR_RETURN(const DenseTensor y, op.Apply(lowering, *shape, left, right));
                   return ResultsOf(y);
                 });
}

}  // namespace

absl::StatusOr<Plan> PlanMap(MapFunction function, const Tensor& a, const MapOptions& options) {
  if (!options.b) return PlanUnary(function, a, options.parameter);
  return PlanBinary(function, a, *options.b, options.parameter, options.dst_dtype);
}

}  // namespace matlane::graph
