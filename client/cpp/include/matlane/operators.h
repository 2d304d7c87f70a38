#ifndef MATLANE_OPERATORS_H_
#define MATLANE_OPERATORS_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "matlane/options.h"
#include "matlane/tensor.h"

namespace matlane {

namespace internal {
struct Request;
}

// How far a tensor that travels in chunks has come.
struct Progress {
  bool uploading = false;
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;
};

// What any call may ask for.
struct CallOptions {
  std::optional<std::chrono::nanoseconds> timeout;
  // From -10 to 10.
  int priority = 0;
  // Return the same bits on the same server, whatever the call is batched with.
  bool reproducible = false;
  // Labels the call in logs, errors and profiler ranges.
  std::string name;
  // Leave the results on the server, and return a Handle for each.
  bool keep = false;
  // An asynchronous call copies its operands before it returns, unless the caller promises with
  // this to leave them alive and unchanged until the outcome is known, which may then come late, if
  // they are being sent. A blocking call never copies a large operand.
  bool lend_operands = false;
  // A W3C trace context header, whose trace id the server logs with the call.
  std::string traceparent;
  // Called after each chunk of an upload or a download.
  std::function<void(const Progress&)> on_progress;
};

// The operators, which docs/operators.md defines. `Outcome` is absl::StatusOr<Reply> for Client,
// PendingReply for AsyncClient and StepResults for Program. Any operand may be a Handle. Operands
// and results may have any size, and an operand may be changed once the method has returned.
template <typename Outcome>
class Operators {
 public:
  Outcome Gemm(const Tensor& a, const Tensor& b, const GemmOptions& options = {},
               const CallOptions& call = {}) const;
  Outcome StridedBatchMatmul(const Tensor& a, const Tensor& b,
                             const StridedBatchMatmulOptions& options,
                             const CallOptions& call = {}) const;
  Outcome MaskedMatmul(const Tensor& x, const Tensor& y, const Tensor& mask,
                       const MaskedMatmulOptions& options = {}, const CallOptions& call = {}) const;
  Outcome Softmax(const Tensor& x, int64_t axis = -1, const CallOptions& call = {}) const;
  Outcome SparseMatmul(const Tensor& a, const Tensor& b, const SparseMatmulOptions& options = {},
                       const CallOptions& call = {}) const;
  Outcome SparseAttention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                          const SparseAttentionOptions& options = {},
                          const CallOptions& call = {}) const;

  // Gives dx, dy and dmask.
  Outcome MaskedMatmulGrad(const Tensor& x, const Tensor& y, const Tensor& mask, const Tensor& grad,
                           const MaskedMatmulOptions& options = {},
                           const CallOptions& call = {}) const;
  // `y` is the softmax's result.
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

  Outcome SparseCompressedTensor(const Tensor& compressed_indices, const Tensor& plain_indices,
                                 const Tensor& values, const SparseCompressedTensorOptions& options,
                                 const CallOptions& call = {}) const;
  Outcome SparseCooTensor(const Tensor& indices, const Tensor& values,
                          const SparseCooTensorOptions& options = {},
                          const CallOptions& call = {}) const;
  Outcome Convert(const Tensor& x, const ConvertOptions& options,
                  const CallOptions& call = {}) const;

  Outcome Add(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;
  Outcome Multiply(const Tensor& a, const Tensor& b, const CallOptions& call = {}) const;
  Outcome Relu(const Tensor& a, double negative_slope = 0, const CallOptions& call = {}) const;
  Outcome Gelu(const Tensor& a, const CallOptions& call = {}) const;
  Outcome LayerNorm(const Tensor& x, const LayerNormOptions& options = {},
                    const CallOptions& call = {}) const;
  Outcome Reshape(const Tensor& x, const Shape& shape, const CallOptions& call = {}) const;
  Outcome Values(const Tensor& x, const CallOptions& call = {}) const;
  Outcome WithValues(const Tensor& x, const Tensor& values, const CallOptions& call = {}) const;

 protected:
  ~Operators() = default;

 private:
  virtual Outcome Send(internal::Request request) const = 0;
};

}  // namespace matlane

#endif  // MATLANE_OPERATORS_H_
