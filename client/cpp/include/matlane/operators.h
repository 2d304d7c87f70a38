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

  // alpha * a b + beta * c, with a sparse and the rest dense.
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

  // GELU, in its erf form, of each element.
  Outcome Gelu(const Tensor& a, const CallOptions& call = {}) const;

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

 protected:
  ~Operators() = default;

 private:
  virtual Outcome Send(internal::Request request) const = 0;
};

}  // namespace matlane

#endif  // MATLANE_OPERATORS_H_
