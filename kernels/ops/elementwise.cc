#include "kernels/ops/checks.h"
#include "kernels/ops/dense_steps.h"
#include "kernels/ops/operators.h"
#include "kernels/ops/sparse_steps.h"
#include "tensor/status.h"

namespace matlane::kernels {
namespace {

using Function = Map::Function;

struct Operand {
  const char* name;
  Tensor tensor;
  // Set if it is sparse.
  std::optional<SparseForm> form;
};

absl::StatusOr<Operand> Check(const char* name, const Tensor& x) {
  ASSIGN_OR_RETURN(std::optional<SparseForm> form, RequireFloatTensor(name, x));
  return Operand{name, x, std::move(form)};
}

absl::StatusOr<SparseTensor> SortedOperand(Lowering& lowering, const Operand& x) {
  return Sorted(lowering, x.name, *x.tensor.sparse(), *x.form);
}

Plan MapPlan(DType dtype, int64_t result_bytes, std::function<Results(Lowering&)> lower) {
  return {
      .batch_key = BatchKey<Map>(dtype), .result_bytes = result_bytes, .lower = std::move(lower)};
}

absl::StatusOr<Plan> PlanUnary(Function function, const Tensor& a, double parameter) {
  ASSIGN_OR_RETURN(const Operand x, Check("a", a));
  return MapPlan(a.dtype(), a.bytes(), [=](Lowering& lowering) -> Results {
    if (const DenseTensor* dense = x.tensor.dense()) {
      ASSIGN_OR_RETURN(const DenseTensor y,
                       Mapped(lowering, function, dense->shape(), *dense, {}, parameter));
      return ResultsOf(y);
    }
    ASSIGN_OR_RETURN(SparseTensor y, SortedOperand(lowering, x));
    ASSIGN_OR_RETURN(y.values,
                     Mapped(lowering, function, y.values.shape(), y.values, {}, parameter));
    return ResultsOf(y);
  });
}

// `sparse` is combined with a scalar, or with a sparse tensor of its own pattern. A larger dense
// operand is refused: it could be meant for the positions or for the values.
absl::StatusOr<Plan> PlanOnValues(Function function, const Operand& sparse, const Operand& other) {
  if (!other.form && other.tensor.dense()->size() != 1) {
    return Invalid(HasShape(other.name, other.tensor.shape()), ", but with a sparse ", sparse.name,
                   " it must be a scalar or have the same pattern; to work on the values as an "
                   "array, use Values and WithValues");
  }
  const Tensor& x = sparse.tensor;
  return MapPlan(x.dtype(), x.bytes(), [=](Lowering& lowering) -> Results {
    ASSIGN_OR_RETURN(SparseTensor y, SortedOperand(lowering, sparse));
    DenseTensor operand;
    if (const DenseTensor* scalar = other.tensor.dense()) {
      ASSIGN_OR_RETURN(operand, scalar->Reshaped({}));
    } else {
      ASSIGN_OR_RETURN(const SparseTensor twin, SortedOperand(lowering, other));
      if (!SameIndices(y, twin)) {
        return Invalid("a and b are both sparse, so they need the same layout, shape and indices");
      }
      ASSIGN_OR_RETURN(operand, twin.values.Reshaped(y.values.shape()));
    }
    ASSIGN_OR_RETURN(y.values, Mapped(lowering, function, y.values.shape(), y.values, operand));
    return ResultsOf(y);
  });
}

// `function` is commutative.
absl::StatusOr<Plan> PlanBinary(Function function, const Tensor& a, const Tensor& b) {
  ASSIGN_OR_RETURN(const Operand left, Check("a", a));
  ASSIGN_OR_RETURN(const Operand right, Check("b", b));
  RETURN_IF_ERROR(RequireSameDType("b", b.dtype(), "a", a.dtype()));
  if (left.form) return PlanOnValues(function, left, right);
  if (right.form) return PlanOnValues(function, right, left);
  const std::optional<Shape> shape = Broadcast(a.shape(), b.shape());
  if (!shape) {
    return Invalid(HasShape("a", a.shape()), " and ", HasShape("b", b.shape()),
                   ", which do not broadcast");
  }
  return MapPlan(a.dtype(), BytesOf(a.dtype(), *shape), [=](Lowering& lowering) -> Results {
    ASSIGN_OR_RETURN(const DenseTensor y,
                     Mapped(lowering, function, *shape, *a.dense(), *b.dense()));
    return ResultsOf(y);
  });
}

}  // namespace

absl::StatusOr<Plan> PlanAdd(const Tensor& a, const Tensor& b) {
  return PlanBinary(Function::kAdd, a, b);
}

absl::StatusOr<Plan> PlanMultiply(const Tensor& a, const Tensor& b) {
  return PlanBinary(Function::kMultiply, a, b);
}

absl::StatusOr<Plan> PlanRelu(const Tensor& a, double negative_slope) {
  return PlanUnary(Function::kRelu, a, negative_slope);
}

absl::StatusOr<Plan> PlanGelu(const Tensor& a) { return PlanUnary(Function::kGelu, a, 0); }

}  // namespace matlane::kernels
