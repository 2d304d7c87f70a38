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

// alpha * a b + beta * c, where a, b or both are sparse.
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

// A tensor with its axes in another order.
absl::StatusOr<Plan> PlanPermuteDims(const Tensor& x, std::vector<int64_t> axes);

// Part of a tensor along one axis, as Python's start:stop:step.
absl::StatusOr<Plan> PlanSlice(const Tensor& x, const SliceOptions& options);

// Tensors joined along an axis.
absl::StatusOr<Plan> PlanConcat(const std::vector<Tensor>& tensors, int64_t axis);

// A tensor repeated to fill a shape, by NumPy's rule.
absl::StatusOr<Plan> PlanBroadcastTo(const Tensor& x, std::vector<int64_t> shape);

// The slices along an axis that indices name, as in an embedding lookup.
absl::StatusOr<Plan> PlanTake(const Tensor& x, const Tensor& indices, int64_t axis);

// The sum along axes. Integers and bools give int64.
absl::StatusOr<Plan> PlanSum(const Tensor& x, const SumOptions& options);

// The mean along axes. That of no elements is NaN.
absl::StatusOr<Plan> PlanMean(const Tensor& x, const MeanOptions& options);

// The largest element along axes, which must not be empty. NaN counts as the largest.
absl::StatusOr<Plan> PlanMax(const Tensor& x, const MaxOptions& options);

// The smallest element along axes, which must not be empty. NaN counts as the smallest.
absl::StatusOr<Plan> PlanMin(const Tensor& x, const MinOptions& options);

// The index of the largest element along an axis, and of equals the lowest. NaN counts as largest.
absl::StatusOr<Plan> PlanArgmax(const Tensor& x, const ArgmaxOptions& options);

// The k largest elements along an axis, and their indices.
absl::StatusOr<Plan> PlanTopK(const Tensor& x, const TopKOptions& options);

// x / sqrt(mean(x^2) + epsilon) * weight along the last axis.
absl::StatusOr<Plan> PlanRmsNorm(const Tensor& x, const RmsNormOptions& options);

// The logarithm of the softmax along an axis, without forming the softmax.
absl::StatusOr<Plan> PlanLogSoftmax(const Tensor& x, int64_t axis);

// Sets each element to 0 with probability p, and divides the others by 1 - p.
absl::StatusOr<Plan> PlanDropout(const Tensor& x, const DropoutOptions& options);

// softmax(scale * q k^T + bias) v.
absl::StatusOr<Plan> PlanAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                   const AttentionOptions& options);

// Gives dq, dk and dv, and the gradient of the bias if there is one.
absl::StatusOr<Plan> PlanAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v,
                                       const Tensor& grad, const AttentionOptions& options);

// Attention along a graph's edges, as in PyG's TransformerConv, GATConv and GATv2Conv.
absl::StatusOr<Plan> PlanGraphAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                        const Tensor& edges, const GraphAttentionOptions& options);

// Gives dq, dk and dv, and then the gradients of those of weight, bias, edge_k and edge_v that are
// given.
absl::StatusOr<Plan> PlanGraphAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v,
                                            const Tensor& edges, const Tensor& grad,
                                            const GraphAttentionOptions& options);

// Combines the rows of x that have the same index. A group with no rows gives 0.
absl::StatusOr<Plan> PlanSegmentReduce(const Tensor& x, const Tensor& index,
                                       const SegmentReduceOptions& options);

// A sparse tensor without the entries that are zero. A block stays unless all of it is zero.
absl::StatusOr<Plan> PlanEliminateZeros(const Tensor& x);

// The int64 numbers of Python's range(start, stop, step).
absl::StatusOr<Plan> PlanArange(const ArangeOptions& options);

// A tensor as it is, through which no gradient flows.
absl::StatusOr<Plan> PlanStopGradient(const Tensor& x);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_OPERATORS_H_
