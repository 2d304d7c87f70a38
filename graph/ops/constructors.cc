#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/operators.h"
#include "graph/ops/sparse_steps.h"
#include "tensor/scalar.h"
#include "tensor/sparse_check.h"

namespace matlane::graph {
namespace {

// Casts as PyTorch does: to an integer type, fractions are cut off and wide integers wrap.
absl::StatusOr<DenseTensor> Truncated(const DenseTensor& x, DType dtype) {
  if (IsFloat(dtype) || dtype == DType::kBool) return x.CastTo(dtype);
  ASSIGN_OR_RETURN(DenseTensor y, DenseTensor::Allocate(dtype, x.shape()));
  VisitDType(dtype, [&]<typename To>(To) {
    if constexpr (std::is_integral_v<To>) {
      const std::byte* data = x.buffer().data();
      for (int64_t i = 0; i < x.size(); ++i) {
        y.mutable_elements<To>()[i] = static_cast<To>(
            IsFloat(x.dtype()) ? CastScalar<int64_t>(std::trunc(LoadScalar(data, x.dtype(), i)))
                               : LoadScalar<int64_t>(data, x.dtype(), i));
      }
    }
  });
  return y;
}

// Values may have one dimension more than the limit, so these skip RequireDense's check of rank.
absl::StatusOr<DenseTensor> ArrayOf(const char* name, const Tensor& operand) {
  return operand.dense() != nullptr ? *operand.dense() : RequireDense(name, operand);
}

absl::StatusOr<Plan> PlanConstruction(SparseTensor given, const std::optional<Shape>& size,
                                      std::optional<DType> wanted, bool strict) {
  ASSIGN_OR_RETURN(given.shape, size ? *size : InferSparseShape(given, /*scan=*/false));
  RETURN_IF_ERROR(DescribeSparse("", given).status());
  const DType dtype = wanted.value_or(given.values.dtype());
  const int64_t value_bytes = BytesOf(dtype, given.values.shape());
  return Plan{.results = {std::nullopt},
              .batch_key = BatchKey<Map>(dtype),
              .result_bytes = BytesAs(dtype, given),
              .lower = [=, infer = !size](Lowering& lowering) -> Results {
                SparseTensor tensor = given;
                for (DenseTensor* indices :
                     {&tensor.indices, &tensor.compressed_indices, &tensor.plain_indices}) {
                  ASSIGN_OR_RETURN(*indices, lowering.OnHost(*indices));
                }
                if (infer) {
                  ASSIGN_OR_RETURN(tensor.shape, InferSparseShape(tensor, /*scan=*/true));
                }
                ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("", tensor));
                if (strict) RETURN_IF_ERROR(CheckIndices("", tensor, form, strict).status());
                if (dtype != tensor.values.dtype()) {
                  RETURN_IF_ERROR(lowering.reserve()(value_bytes));
                  ASSIGN_OR_RETURN(tensor.values, lowering.OnHost(tensor.values));
                  ASSIGN_OR_RETURN(tensor.values, Truncated(tensor.values, dtype));
                }
                ASSIGN_OR_RETURN(tensor, Sorted(lowering, "", tensor, form));
                return ResultsOf(tensor);
              }};
}

}  // namespace

absl::StatusOr<Plan> PlanSparseCompressedTensor(const Tensor& compressed_indices,
                                                const Tensor& plain_indices, const Tensor& values,
                                                const SparseCompressedTensorOptions& options) {
  if (!IsSparse(options.layout) || options.layout == Layout::kCoo) {
    return Invalid("layout is ", LayoutName(options.layout), ", but must be csr, csc, bsr or bsc");
  }
  SparseTensor tensor = {.layout = options.layout};
  ASSIGN_OR_RETURN(tensor.compressed_indices, ArrayOf("compressed_indices", compressed_indices));
  ASSIGN_OR_RETURN(tensor.plain_indices, ArrayOf("plain_indices", plain_indices));
  ASSIGN_OR_RETURN(tensor.values, ArrayOf("values", values));
  return PlanConstruction(std::move(tensor), options.size, options.dtype, options.strict);
}

absl::StatusOr<Plan> PlanSparseCooTensor(const Tensor& indices, const Tensor& values,
                                         const SparseCooTensorOptions& options) {
  SparseTensor tensor = {.layout = Layout::kCoo};
  ASSIGN_OR_RETURN(tensor.indices, ArrayOf("indices", indices));
  ASSIGN_OR_RETURN(tensor.values, ArrayOf("values", values));
  return PlanConstruction(std::move(tensor), options.size, options.dtype, /*strict=*/false);
}

}  // namespace matlane::graph
