// The one rule by which operands of different dtypes meet. docs/operators.md states it.
//
// A plan asks for the result's dtype. Its lowering promotes each operand, calls Unify, computes,
// and casts the result to that dtype. A cast here that would turn a finite, non-zero value into
// infinity or zero is refused.

#ifndef MATLANE_GRAPH_OPS_PROMOTION_H_
#define MATLANE_GRAPH_OPS_PROMOTION_H_

#include <initializer_list>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "graph/lowering.h"
#include "matlane/tensor.h"
#include "tensor/sparse_form.h"

namespace matlane::graph {

struct NamedOperand {
  const char* name;
  const Tensor& tensor;
};

// The float dtype of the dense operands, or else of the sparse ones, or else of the scalars.
absl::StatusOr<DType> ResultDType(absl::Span<const NamedOperand> operands);

// The narrowest dtype that holds two which are integers or bool.
constexpr DType IntegerDTypeOfBoth(DType a, DType b) {
  if (a == b || b == DType::kBool) return a;
  if (a == DType::kBool) return b;
  return SizeOf(a) > SizeOf(b) ? a : SizeOf(b) > SizeOf(a) ? b : DType::kInt32;
}

// For integers and bools alone, as in PyTorch: a scalar counts only if no other operand is an
// integer.
DType IntegerDType(absl::Span<const NamedOperand> operands);

// What any operands are compared in: int64, float32 or float64.
DType ComparedDType(absl::Span<const NamedOperand> operands);

// What the arithmetic for a result of `dtype` is done in.
constexpr DType ArithmeticDType(DType dtype) { return IsHalf(dtype) ? DType::kFloat32 : dtype; }

// For a parameter, which kernels cast to the arithmetic's dtype.
absl::Status CheckParameter(const char* name, double value, DType result);

// x as `dtype`, which is a float, or int32 if that holds x exactly. A resident x keeps the copy.
absl::StatusOr<DenseTensor> ImplicitlyCasted(Lowering& lowering, const char* name,
                                             const DenseTensor& x, DType dtype);

// These give a checked operand in the result's dtype or in its arithmetic's. Steps may do the cast,
// so the host must not read the elements.

// For what never decides the result's dtype, such as c or a bias, in any layout.
absl::StatusOr<DenseTensor> PromotedNumbers(Lowering& lowering, const char* name, const Tensor& x,
                                            DType result);
// For any other operand, in any layout, as a dense one.
absl::StatusOr<DenseTensor> Promoted(Lowering& lowering, const char* name, const Tensor& x,
                                     DType result);
// For one that stays sparse, in canonical form.
absl::StatusOr<SparseTensor> Promoted(Lowering& lowering, const char* name, const SparseTensor& x,
                                      const SparseForm& form, DType result);
// A gradient in any layout, arranged like the values of the canonical tensor `positions`.
absl::StatusOr<DenseTensor> PromotedGradientAt(Lowering& lowering, const Tensor& grad,
                                               const SparseTensor& positions, DType result);

// Gives promoted operands one dtype: the result's if all that have elements have it, and otherwise
// its arithmetic's.
absl::Status Unify(Lowering& lowering, DType result, std::initializer_list<DenseTensor*> operands);

// The results of a computation on unified operands, dense or sparse, in the result's dtype.
absl::StatusOr<std::vector<Tensor>> Rounded(Lowering& lowering, DType result,
                                            std::vector<Tensor> tensors);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_PROMOTION_H_
