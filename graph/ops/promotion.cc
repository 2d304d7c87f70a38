#include "graph/ops/promotion.h"

#include <algorithm>
#include <cmath>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/sparse_steps.h"
#include "graph/ops/values_at.h"
#include "tensor/scalar.h"

namespace matlane::graph {
namespace {

using enum DType;

// How strongly an operand's dtype counts, from the least. A plain number is a float64 scalar.
enum class Precedence { kNotFloat, kPlainNumber, kScalar, kSparse, kDense };

Precedence PrecedenceOf(const Tensor& x) {
  if (!IsFloat(x.dtype())) return Precedence::kNotFloat;
  if (x.sparse() != nullptr) return Precedence::kSparse;
  if (!x.shape().empty()) return Precedence::kDense;
  return x.dtype() == kFloat64 ? Precedence::kPlainNumber : Precedence::kScalar;
}

// Whether some value of `from` would not survive. Floats are cast only to float32 and float64.
constexpr bool CanDestroy(DType from, DType to) {
  if (to == kInt32) return IsFloat(from) || from == kInt64;
  return to == kFloat16 ? from == kInt32 || from == kInt64 : to == kFloat32 && from == kFloat64;
}

template <typename To>
bool Survives(double value, To cast) {
  const auto result = CastScalar<double>(cast);
  if (std::is_integral_v<To>) return result == value;
  return (result == 0) == (value == 0) && std::isinf(result) == std::isinf(value);
}

absl::Status Destroyed(absl::string_view what, double value, DType dtype, const char* name) {
  const char* remedy = dtype == kInt32     ? "choose a float dst_dtype"
                       : dtype == kFloat16 ? "cast the float operands to float32"
                                           : "cast the other operands to float64";
  return Invalid(what, " is ", value, ", which ", DTypeName(dtype), " cannot hold; ", remedy,
                 ", or cast ", name, " to ", DTypeName(dtype), " to accept the loss");
}

Shape PositionIn(std::span<const int64_t> shape, int64_t index) {
  Shape position(shape.size());
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; index /= shape[axis--]) {
    position[axis] = index % shape[axis];
  }
  return position;
}

// Where in its operand an element of an array lies.
using Locate = absl::FunctionRef<absl::StatusOr<Shape>(int64_t index)>;

absl::StatusOr<Buffer> CastOnHost(Lowering& lowering, const char* name, const DenseTensor& given,
                                  DType dtype, Locate locate) {
  RETURN_IF_ERROR(lowering.reserve()(BytesOf(dtype, given.shape())));
  ASSIGN_OR_RETURN(const DenseTensor x, lowering.OnHost(given));
  ASSIGN_OR_RETURN(DenseTensor y, DenseTensor::Allocate(dtype, x.shape()));
  // The first element that does not survive.
  int64_t index = x.size();
  RETURN_IF_ERROR(VisitDType(x.dtype(), [&]<typename From>(From) {
    return VisitDType(dtype, [&]<typename To>(To) {
      const auto from = x.elements<From>();
      const auto to = y.mutable_elements<To>();
      return Pacer(lowering.reserve()).For(x.size(), [&](int64_t i) {
        to[i] = CastScalar<To>(from[i]);
        if (CanDestroy(kDTypeOf<From>, kDTypeOf<To>) &&
            !Survives(CastScalar<double>(from[i]), to[i])) {
          index = std::min(index, i);
        }
      });
    });
  }));
  if (index == x.size()) return y.buffer();
  ASSIGN_OR_RETURN(const Shape position, locate(index));
  return Destroyed(absl::StrCat(name, position.empty() ? "" : FormatShape(position)),
                   LoadScalar(x.buffer().data(), x.dtype(), index), dtype, name);
}

absl::StatusOr<DenseTensor> Cast(Lowering& lowering, const char* name, const DenseTensor& x,
                                 DType dtype, Locate locate) {
  Storage* keeper = ResidentStorage(x.buffer());
  if (x.dtype() == dtype || (keeper == nullptr && !CanDestroy(x.dtype(), dtype))) {
    return Casted(lowering, x, dtype);
  }
  ASSIGN_OR_RETURN(Buffer cast,
                   lowering.Derived<Buffer>(keeper, {"cast", {static_cast<int64_t>(dtype)}}, [&] {
                     return CastOnHost(lowering, name, x, dtype, locate);
                   }));
  return DenseTensor::CreateUnfilled(dtype, x.shape(), std::move(cast));
}

// The host cannot read what this call's own steps make, so whatever it must check it also unpacks.
absl::StatusOr<DenseTensor> DenseAs(Lowering& lowering, const char* name, Tensor x, DType dtype) {
  if (const SparseTensor* sparse = x.sparse()) {
    ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse(name, *sparse));
    ASSIGN_OR_RETURN(x, Sorted(lowering, name, *sparse, form, dtype));
  } else if (x.dense() == nullptr && CanDestroy(x.dtype(), dtype)) {
    ASSIGN_OR_RETURN(x, UnpackedOnHost(lowering, x));
  }
  ASSIGN_OR_RETURN(const DenseTensor dense, Materialize(lowering, name, x));
  return ImplicitlyCasted(lowering, name, dense, dtype);
}

}  // namespace

absl::StatusOr<DType> ResultDType(absl::Span<const NamedOperand> operands) {
  const NamedOperand& lead = *std::max_element(
      operands.begin(), operands.end(), [](const NamedOperand& a, const NamedOperand& b) {
        return PrecedenceOf(a.tensor) < PrecedenceOf(b.tensor);
      });
  const DType dtype = lead.tensor.dtype();
  for (const NamedOperand& x : operands) {
    if (!IsFloat(dtype) && x.tensor.sparse() != nullptr) return kFloat64;
    if (IsFloat(dtype) && PrecedenceOf(x.tensor) == PrecedenceOf(lead.tensor)) {
      RETURN_IF_ERROR(RequireSameDType(x.name, x.tensor.dtype(), lead.name, dtype));
    }
  }
  RETURN_IF_ERROR(RequireFloat(lead.name, dtype));
  return dtype;
}

DType IntegerDType(absl::Span<const NamedOperand> operands) {
  DType of_arrays = kBool;
  DType of_scalars = kBool;
  for (const NamedOperand& x : operands) {
    DType& dtype = x.tensor.shape().empty() ? of_scalars : of_arrays;
    dtype = IntegerDTypeOfBoth(dtype, x.tensor.dtype());
  }
  return of_arrays != kBool ? of_arrays : of_scalars;
}

DType ComparedDType(absl::Span<const NamedOperand> operands) {
  std::pair<Precedence, int64_t> lead = {Precedence::kNotFloat, 0};
  for (const NamedOperand& x : operands) {
    lead = std::max(lead, {PrecedenceOf(x.tensor), SizeOf(x.tensor.dtype())});
  }
  if (lead.first == Precedence::kNotFloat) return kInt64;
  return lead.second == SizeOf(kFloat64) ? kFloat64 : kFloat32;
}

absl::Status CheckParameter(const char* name, double value, DType result) {
  if (result == kFloat64 || Survives(value, CastScalar<float>(value))) return absl::OkStatus();
  return Invalid(name, " is ", value, ", which float32 cannot hold; cast the operands to float64");
}

absl::StatusOr<DenseTensor> ImplicitlyCasted(Lowering& lowering, const char* name,
                                             const DenseTensor& x, DType dtype) {
  return Cast(lowering, name, x, dtype, [&](int64_t i) { return PositionIn(x.shape(), i); });
}

absl::StatusOr<DenseTensor> PromotedNumbers(Lowering& lowering, const char* name, const Tensor& x,
                                            DType result) {
  return DenseAs(lowering, name, x, x.dtype() == result ? result : ArithmeticDType(result));
}

absl::StatusOr<DenseTensor> Promoted(Lowering& lowering, const char* name, const Tensor& x,
                                     DType result) {
  if (x.sparse() != nullptr || x.shape().empty()) return PromotedNumbers(lowering, name, x, result);
  return DenseAs(lowering, name, x, result);
}

absl::StatusOr<SparseTensor> Promoted(Lowering& lowering, const char* name, const SparseTensor& x,
                                      const SparseForm& form, DType result) {
  const DType arithmetic = ArithmeticDType(result);
  ASSIGN_OR_RETURN(SparseTensor sorted, Sorted(lowering, name, x, form, arithmetic));
  if (sorted.values.dtype() == result) return sorted;
  const auto locate = [&](int64_t index) -> absl::StatusOr<Shape> {
    ASSIGN_OR_RETURN(const SparseForm sorted_form, DescribeSparse(name, sorted));
    RETURN_IF_ERROR(lowering.reserve()(SatMul(sorted.values.size(), form.sparse_rank + 1, 8)));
    Shape position;
    for (const auto& axis : CoordinatesOf(sorted, sorted_form)) {
      position.push_back(axis[index / form.dense_size()]);
    }
    for (int64_t i : PositionIn(form.dense_shape(), index)) position.push_back(i);
    return position;
  };
  ASSIGN_OR_RETURN(sorted.values, Cast(lowering, name, sorted.values, arithmetic, locate));
  return sorted;
}

absl::StatusOr<DenseTensor> PromotedGradientAt(Lowering& lowering, const Tensor& grad,
                                               const SparseTensor& positions, DType result) {
  Tensor promoted;
  if (const SparseTensor* sparse = grad.sparse()) {
    ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("grad", *sparse));
    ASSIGN_OR_RETURN(promoted, Promoted(lowering, "grad", *sparse, form, result));
  } else {
    ASSIGN_OR_RETURN(promoted, Promoted(lowering, "grad", grad, result));
  }
  return ValuesAt(lowering, promoted, positions);
}

absl::Status Unify(Lowering& lowering, DType result, std::initializer_list<DenseTensor*> operands) {
  const bool widen = std::any_of(operands.begin(), operands.end(), [&](const DenseTensor* x) {
    return x->size() > 0 && x->dtype() != result;
  });
  for (DenseTensor* x : operands) {
    ASSIGN_OR_RETURN(*x, Casted(lowering, *x, widen ? ArithmeticDType(result) : result));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Tensor>> Rounded(Lowering& lowering, DType result,
                                            std::vector<Tensor> tensors) {
  for (Tensor& tensor : tensors) {
    if (tensor.dtype() == result) continue;
    ASSIGN_OR_RETURN(const DenseTensor values, Casted(lowering, tensor.stored_values(), result));
    tensor = tensor.sparse() != nullptr ? Tensor(WithValues(*tensor.sparse(), values)) : values;
  }
  return tensors;
}

}  // namespace matlane::graph
