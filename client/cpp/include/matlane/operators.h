// Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

#ifndef MATLANE_OPERATORS_H_
#define MATLANE_OPERATORS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "matlane/call_options.h"
#include "matlane/options.h"
#include "matlane/tensor.h"

namespace matlane {

namespace internal {
struct Request;
}

// The operators, which docs/operators.md defines. `Outcome` is absl::StatusOr<Reply> for Client,
// PendingReply for AsyncClient and StepResults for Program. Any operand may be a Handle. Operands
// and results may have any size, and an operand may be changed once the method has returned.
template <typename Outcome>
class Operators {
 public:
  // activation(alpha * scale * (a - offset_a)(b - offset_b) + beta * c + bias).
  Outcome Gemm(const Tensor& a, const Tensor& b, const GemmOptions& options = {},
               const CallOptions& call = {}) const;

  // Products of differently sized matrices that lie inside two flat arrays.
  Outcome StridedBatchMatmul(const Tensor& a, const Tensor& b,
                             const StridedBatchMatmulOptions& options,
                             const CallOptions& call = {}) const;

  // alpha * x y + beta * mask, at the sparse mask's positions only.
  Outcome MaskedMatmul(const Tensor& x, const Tensor& y, const Tensor& mask,
                       const MaskedMatmulOptions& options = {}, const CallOptions& call = {}) const;

  // Softmax over the stored entries along an axis.
  Outcome Softmax(const Tensor& x, int64_t axis = -1, const CallOptions& call = {}) const;

  // alpha * a b + beta * c, where a, b or both are sparse.
  Outcome SparseMatmul(const Tensor& a, const Tensor& b, const SparseMatmulOptions& options = {},
                       const CallOptions& call = {}) const;

  // softmax(scale * q k^T where the mask is not zero) v.
  Outcome SparseAttention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                          const SparseAttentionOptions& options = {},
                          const CallOptions& call = {}) const;

  // Gives dx = alpha * G y^T, dy = alpha * x^T G and dmask = beta * G.
  Outcome MaskedMatmulGrad(const Tensor& x, const Tensor& y, const Tensor& mask, const Tensor& grad,
                           const MaskedMatmulOptions& options = {},
                           const CallOptions& call = {}) const;

  // Gives dx = y * (G - sum(G * y)) in each group, with y's layout and pattern.
  Outcome SoftmaxGrad(const Tensor& y, const Tensor& grad, int64_t axis = -1,
                      const CallOptions& call = {}) const;

  // Gives da, db and, if there is a c, dc.
  Outcome SparseMatmulGrad(const Tensor& a, const Tensor& b, const Tensor& grad,
                           const SparseMatmulOptions& options = {},
                           const CallOptions& call = {}) const;

  // Gives dq, dk and dv.
  Outcome SparseAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                              const Tensor& grad, const SparseAttentionOptions& options = {},
                              const CallOptions& call = {}) const;

  // Builds a CSR, CSC, BSR or BSC tensor.
  Outcome SparseCompressedTensor(const Tensor& compressed_indices, const Tensor& plain_indices,
                                 const Tensor& values, const SparseCompressedTensorOptions& options,
                                 const CallOptions& call = {}) const;

  // Builds a COO tensor.
  Outcome SparseCooTensor(const Tensor& indices, const Tensor& values,
                          const SparseCooTensorOptions& options = {},
                          const CallOptions& call = {}) const;

  // Changes the layout, the dtype or both.
  Outcome Convert(const Tensor& x, const ConvertOptions& options = {},
                  const CallOptions& call = {}) const;

  // a + b, element by element.
  Outcome Add(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // a * b, element by element.
  Outcome Multiply(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // ReLU of each element.
  Outcome Relu(const Tensor& a, double negative_slope = 0, const CallOptions& call = {}) const;

  // GELU of each element.
  Outcome Gelu(const Tensor& a, Approximation approximate = Approximation::kNone,
               const CallOptions& call = {}) const;
  Outcome Gelu(const Tensor& a, const CallOptions& call) const {
    return Gelu(a, Approximation::kNone, call);
  }

  // a - b, element by element.
  Outcome Subtract(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // a / b, element by element.
  Outcome Divide(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // The larger of a and b, element by element. NaN in either gives NaN.
  Outcome Maximum(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // The smaller of a and b, element by element. NaN in either gives NaN.
  Outcome Minimum(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // a to the power of b, element by element.
  Outcome Pow(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // The negative of each element.
  Outcome Negative(const Tensor& a, const CallOptions& call = {}) const;

  // The absolute value of each element.
  Outcome Abs(const Tensor& a, const CallOptions& call = {}) const;

  // The square of each element.
  Outcome Square(const Tensor& a, const CallOptions& call = {}) const;

  // The square root of each element.
  Outcome Sqrt(const Tensor& a, const CallOptions& call = {}) const;

  // One over the square root of each element.
  Outcome Rsqrt(const Tensor& a, const CallOptions& call = {}) const;

  // One over each element.
  Outcome Reciprocal(const Tensor& a, const CallOptions& call = {}) const;

  // e to the power of each element.
  Outcome Exp(const Tensor& a, const CallOptions& call = {}) const;

  // exp(x) - 1 of each element, accurate near 0.
  Outcome Expm1(const Tensor& a, const CallOptions& call = {}) const;

  // The natural logarithm of each element.
  Outcome Log(const Tensor& a, const CallOptions& call = {}) const;

  // log(1 + x) of each element, accurate near 0.
  Outcome Log1p(const Tensor& a, const CallOptions& call = {}) const;

  // The sine of each element, in radians.
  Outcome Sin(const Tensor& a, const CallOptions& call = {}) const;

  // The cosine of each element, in radians.
  Outcome Cos(const Tensor& a, const CallOptions& call = {}) const;

  // The hyperbolic tangent of each element.
  Outcome Tanh(const Tensor& a, const CallOptions& call = {}) const;

  // The error function of each element.
  Outcome Erf(const Tensor& a, const CallOptions& call = {}) const;

  // 1 / (1 + exp(-x)) of each element.
  Outcome Sigmoid(const Tensor& a, const CallOptions& call = {}) const;

  // x * sigmoid(x) of each element.
  Outcome Silu(const Tensor& a, const CallOptions& call = {}) const;

  // Each element if it is positive, and otherwise alpha * (exp(x) - 1).
  Outcome Elu(const Tensor& a, double alpha = 1, const CallOptions& call = {}) const;

  // Each element, raised to min and then lowered to max.
  Outcome Clip(const Tensor& a, const ClipOptions& options = {},
               const CallOptions& call = {}) const;

  // a where the condition is true, and b elsewhere.
  Outcome Where(const Tensor& condition, const Tensor& a, const Tensor& b,
                const CallOptions& call = {}) const;

  // a == b, element by element.
  Outcome Equal(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // a != b, element by element.
  Outcome NotEqual(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // a < b, element by element.
  Outcome Less(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // a <= b, element by element.
  Outcome LessEqual(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // a > b, element by element.
  Outcome Greater(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // a >= b, element by element.
  Outcome GreaterEqual(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // Whether both a and b are non-zero, element by element.
  Outcome LogicalAnd(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // Whether a or b is non-zero, element by element.
  Outcome LogicalOr(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // Whether exactly one of a and b is non-zero, element by element.
  Outcome LogicalXor(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;

  // Whether each element is zero.
  Outcome LogicalNot(const Tensor& a, const CallOptions& call = {}) const;

  // (x - mean) / sqrt(variance + epsilon) * weight + bias along the last axis.
  Outcome LayerNorm(const Tensor& x, const LayerNormOptions& options = {},
                    const CallOptions& call = {}) const;

  // A dense tensor's elements under another shape.
  Outcome Reshape(const Tensor& x, const std::vector<int64_t>& shape,
                  const CallOptions& call = {}) const;

  // A sparse tensor's values.
  Outcome Values(const Tensor& x, const CallOptions& call = {}) const;

  // A sparse tensor's pattern with new values.
  Outcome WithValues(const Tensor& x, const Tensor& values, const CallOptions& call = {}) const;

  // A tensor with its axes in another order.
  Outcome PermuteDims(const Tensor& x, const std::vector<int64_t>& axes,
                      const CallOptions& call = {}) const;

  // Part of a tensor along one axis, as Python's start:stop:step.
  Outcome Slice(const Tensor& x, const SliceOptions& options = {},
                const CallOptions& call = {}) const;

  // Tensors joined along an axis.
  Outcome Concat(const std::vector<Tensor>& tensors, int64_t axis = 0,
                 const CallOptions& call = {}) const;

  // A tensor repeated to fill a shape, by NumPy's rule.
  Outcome BroadcastTo(const Tensor& x, const std::vector<int64_t>& shape,
                      const CallOptions& call = {}) const;

  // The slices along an axis that indices name, as in an embedding lookup.
  Outcome Take(const Tensor& x, const Tensor& indices, int64_t axis = 0,
               const CallOptions& call = {}) const;

  // The sum along axes. Integers and bools give int64.
  Outcome Sum(const Tensor& x, const SumOptions& options = {}, const CallOptions& call = {}) const;

  // The mean along axes. That of no elements is NaN.
  Outcome Mean(const Tensor& x, const MeanOptions& options = {},
               const CallOptions& call = {}) const;

  // The largest element along axes, which must not be empty. NaN counts as the largest.
  Outcome Max(const Tensor& x, const MaxOptions& options = {}, const CallOptions& call = {}) const;

  // The smallest element along axes, which must not be empty. NaN counts as the smallest.
  Outcome Min(const Tensor& x, const MinOptions& options = {}, const CallOptions& call = {}) const;

  // The index of the largest element along an axis, and of equals the lowest. NaN counts as
  // largest.
  Outcome Argmax(const Tensor& x, const ArgmaxOptions& options = {},
                 const CallOptions& call = {}) const;

  // The k largest elements along an axis, and their indices.
  Outcome TopK(const Tensor& x, const TopKOptions& options, const CallOptions& call = {}) const;

  // x / sqrt(mean(x^2) + epsilon) * weight along the last axis.
  Outcome RmsNorm(const Tensor& x, const RmsNormOptions& options = {},
                  const CallOptions& call = {}) const;

  // The logarithm of the softmax along an axis, without forming the softmax.
  Outcome LogSoftmax(const Tensor& x, int64_t axis = -1, const CallOptions& call = {}) const;

  // Sets each element to 0 with probability p, and divides the others by 1 - p.
  Outcome Dropout(const Tensor& x, const DropoutOptions& options = {},
                  const CallOptions& call = {}) const;

  // softmax(scale * q k^T + bias) v.
  Outcome Attention(const Tensor& q, const Tensor& k, const Tensor& v,
                    const AttentionOptions& options = {}, const CallOptions& call = {}) const;

  // Gives dq, dk and dv, and the gradient of the bias if there is one.
  Outcome AttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& grad,
                        const AttentionOptions& options = {}, const CallOptions& call = {}) const;

  // Attention along a graph's edges, as in PyG's TransformerConv, GATConv and GATv2Conv.
  Outcome GraphAttention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& edges,
                         const GraphAttentionOptions& options = {},
                         const CallOptions& call = {}) const;

  // Gives dq, dk and dv, and then the gradients of those of weight, bias, edge_k and edge_v that
  // are given.
  Outcome GraphAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& edges,
                             const Tensor& grad, const GraphAttentionOptions& options = {},
                             const CallOptions& call = {}) const;

  // Combines the rows of x that have the same index. A group with no rows gives 0.
  Outcome SegmentReduce(const Tensor& x, const Tensor& index, const SegmentReduceOptions& options,
                        const CallOptions& call = {}) const;

  // A sparse tensor without the entries that are zero. A block stays unless all of it is zero.
  Outcome EliminateZeros(const Tensor& x, const CallOptions& call = {}) const;

  // The int64 numbers of Python's range(start, stop, step).
  Outcome Arange(const ArangeOptions& options, const CallOptions& call = {}) const;

  // A tensor as it is, through which no gradient flows.
  Outcome StopGradient(const Tensor& x, const CallOptions& call = {}) const;

 protected:
  ~Operators() = default;

 private:
  virtual Outcome Send(internal::Request request) const = 0;
};

}  // namespace matlane

#endif  // MATLANE_OPERATORS_H_
