// Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

// Every operator, as a function from its operands to a plan. docs/operators.md gives their meaning.
// An error is INVALID_ARGUMENT and names the operand.

#ifndef MATLANE_GRAPH_OPS_OPERATORS_H_
#define MATLANE_GRAPH_OPS_OPERATORS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/ops/map.h"
#include "graph/plan.h"
#include "matlane/options.h"

namespace matlane::graph {

// activation(alpha * scale * (a - offset_a)(b - offset_b) + beta * c + bias).
absl::StatusOr<Plan> PlanGemm(const Tensor& a, const Tensor& b, const GemmOptions& options);

// Products of differently sized matrices that lie inside two flat arrays.
absl::StatusOr<Plan> PlanStridedBatchMatmul(const Tensor& a, const Tensor& b,
                                            StridedBatchMatmulOptions options);

// alpha * x y + beta * mask, at the sparse mask's positions only.
absl::StatusOr<Plan> PlanMaskedMatmul(const Tensor& x, const Tensor& y, const Tensor& mask,
                                      const MaskedMatmulOptions& options);

// Softmax over the stored entries along an axis.
absl::StatusOr<Plan> PlanSoftmax(const Tensor& x, int64_t axis);

// alpha * a b + beta * c, with a sparse and the rest dense.
absl::StatusOr<Plan> PlanSparseMatmul(const Tensor& a, const Tensor& b,
                                      const SparseMatmulOptions& options);

// softmax(scale * q k^T where the mask is not zero) v.
absl::StatusOr<Plan> PlanSparseAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                         const Tensor& mask, const SparseAttentionOptions& options);

// Gives dx = alpha * G y^T, dy = alpha * x^T G and dmask = beta * G.
absl::StatusOr<Plan> PlanMaskedMatmulGrad(const Tensor& x, const Tensor& y, const Tensor& mask,
                                          const Tensor& grad, const MaskedMatmulOptions& options);

// Gives dx = y * (G - sum(G * y)) in each group, with y's layout and pattern.
absl::StatusOr<Plan> PlanSoftmaxGrad(const Tensor& y, const Tensor& grad, int64_t axis);

// Gives da, db and, if there is a c, dc.
absl::StatusOr<Plan> PlanSparseMatmulGrad(const Tensor& a, const Tensor& b, const Tensor& grad,
                                          const SparseMatmulOptions& options);

// Gives dq, dk and dv.
absl::StatusOr<Plan> PlanSparseAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v,
                                             const Tensor& mask, const Tensor& grad,
                                             const SparseAttentionOptions& options);

// Builds a CSR, CSC, BSR or BSC tensor.
absl::StatusOr<Plan> PlanSparseCompressedTensor(const Tensor& compressed_indices,
                                                const Tensor& plain_indices, const Tensor& values,
                                                const SparseCompressedTensorOptions& options);

// Builds a COO tensor.
absl::StatusOr<Plan> PlanSparseCooTensor(const Tensor& indices, const Tensor& values,
                                         const SparseCooTensorOptions& options);

// Changes the layout, the dtype or both.
absl::StatusOr<Plan> PlanConvert(const Tensor& x, const ConvertOptions& options);

// (x - mean) / sqrt(variance + epsilon) * weight + bias along the last axis.
absl::StatusOr<Plan> PlanLayerNorm(const Tensor& x, const LayerNormOptions& options);

// A dense tensor's elements under another shape.
absl::StatusOr<Plan> PlanReshape(const Tensor& x, std::vector<int64_t> shape);

// A sparse tensor's values.
absl::StatusOr<Plan> PlanValues(const Tensor& x);

// A sparse tensor's pattern with new values.
absl::StatusOr<Plan> PlanWithValues(const Tensor& x, const Tensor& values);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_OPERATORS_H_
