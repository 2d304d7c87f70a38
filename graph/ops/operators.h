// Every operator, as a function from its operands to a plan. docs/operators.md gives their meaning.
// An error is INVALID_ARGUMENT and names the operand.

#ifndef MATLANE_GRAPH_OPS_OPERATORS_H_
#define MATLANE_GRAPH_OPS_OPERATORS_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "graph/plan.h"
#include "matlane/options.h"

namespace matlane::graph {

absl::StatusOr<Plan> PlanGemm(const Tensor& a, const Tensor& b, const GemmOptions& options);
absl::StatusOr<Plan> PlanStridedBatchMatmul(const Tensor& a, const Tensor& b,
                                            StridedBatchMatmulOptions options);

absl::StatusOr<Plan> PlanMaskedMatmul(const Tensor& x, const Tensor& y, const Tensor& mask,
                                      const MaskedMatmulOptions& options);
// Gives dx, dy and dmask.
absl::StatusOr<Plan> PlanMaskedMatmulGrad(const Tensor& x, const Tensor& y, const Tensor& mask,
                                          const Tensor& grad, const MaskedMatmulOptions& options);

absl::StatusOr<Plan> PlanSoftmax(const Tensor& x, int64_t axis);
// `y` is the softmax's result.
absl::StatusOr<Plan> PlanSoftmaxGrad(const Tensor& y, const Tensor& grad, int64_t axis);

absl::StatusOr<Plan> PlanSparseMatmul(const Tensor& a, const Tensor& b,
                                      const SparseMatmulOptions& options);
// Gives da, db and, if there is a c, dc.
absl::StatusOr<Plan> PlanSparseMatmulGrad(const Tensor& a, const Tensor& b, const Tensor& grad,
                                          const SparseMatmulOptions& options);

absl::StatusOr<Plan> PlanSparseAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                         const Tensor& mask, const SparseAttentionOptions& options);
// Gives dq, dk and dv.
absl::StatusOr<Plan> PlanSparseAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v,
                                             const Tensor& mask, const Tensor& grad,
                                             const SparseAttentionOptions& options);

absl::StatusOr<Plan> PlanSparseCompressedTensor(const Tensor& compressed_indices,
                                                const Tensor& plain_indices, const Tensor& values,
                                                const SparseCompressedTensorOptions& options);
absl::StatusOr<Plan> PlanSparseCooTensor(const Tensor& indices, const Tensor& values,
                                         const SparseCooTensorOptions& options);
absl::StatusOr<Plan> PlanConvert(const Tensor& x, const ConvertOptions& options);

struct MapOptions {
  // For a function of two operands.
  std::optional<Tensor> b;
  // For a function that has one, such as ReLU's slope.
  double parameter = 0;
  // For a function of two operands, which then both count as plain numbers.
  std::optional<DType> dst_dtype;
};
absl::StatusOr<Plan> PlanMap(MapFunction function, const Tensor& a, const MapOptions& options = {});
absl::StatusOr<Plan> PlanLayerNorm(const Tensor& x, const LayerNormOptions& options);

absl::StatusOr<Plan> PlanReshape(const Tensor& x, Shape shape);
absl::StatusOr<Plan> PlanValues(const Tensor& x);
absl::StatusOr<Plan> PlanWithValues(const Tensor& x, const Tensor& values);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_OPERATORS_H_
