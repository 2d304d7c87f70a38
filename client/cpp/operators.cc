// Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

// From each operator's arguments to its request message.

#include "matlane/operators.h"

#include "client/cpp/request_builder.h"
#include "matlane/program.h"
#include "matlane/reply.h"
#include "proto/codec.h"

namespace matlane {

template <typename Outcome>
Outcome Operators<Outcome>::Gemm(const Tensor& a, const Tensor& b, const GemmOptions& options,
                                 const CallOptions& call) const {
  using Message = v1::GemmRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  if (options.c) request.Add(Message::kCFieldNumber, *options.c);
  request->set_alpha(options.alpha);
  request->set_beta(options.beta);
  request->set_trans_a(options.trans_a);
  request->set_trans_b(options.trans_b);
  if (options.bias) request.Add(Message::kBiasFieldNumber, *options.bias);
  if (options.dst_dtype) request->set_dst_dtype(ToProto(*options.dst_dtype));
  request->set_offset_a(options.offset_a);
  request->set_offset_b(options.offset_b);
  if (options.scale) request.Add(Message::kScaleFieldNumber, *options.scale);
  request->set_activation(ToProto(options.activation));
  request->set_format_out(ToProto(options.format_out));
  request->set_allow_tf32(options.allow_tf32);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::StridedBatchMatmul(const Tensor& a, const Tensor& b,
                                               const StridedBatchMatmulOptions& options,
                                               const CallOptions& call) const {
  using Message = v1::StridedBatchMatmulRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  internal::Assign(options.m, *request->mutable_m());
  internal::Assign(options.n, *request->mutable_n());
  internal::Assign(options.k, *request->mutable_k());
  internal::Assign(options.lda, *request->mutable_lda());
  internal::Assign(options.ldb, *request->mutable_ldb());
  internal::Assign(options.ldc, *request->mutable_ldc());
  internal::Assign(options.stride_a, *request->mutable_stride_a());
  internal::Assign(options.stride_b, *request->mutable_stride_b());
  internal::Assign(options.stride_c, *request->mutable_stride_c());
  request->set_head_num(options.head_num);
  request->set_transpose_a(options.transpose_a);
  request->set_transpose_b(options.transpose_b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::MaskedMatmul(const Tensor& x, const Tensor& y, const Tensor& mask,
                                         const MaskedMatmulOptions& options,
                                         const CallOptions& call) const {
  using Message = v1::MaskedMatmulRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  request.Add(Message::kYFieldNumber, y);
  request.Add(Message::kMaskFieldNumber, mask);
  request->set_trans_y(options.trans_y);
  request->set_alpha(options.alpha);
  request->set_beta(options.beta);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Softmax(const Tensor& x, int64_t axis, const CallOptions& call) const {
  using Message = v1::SparseSoftmaxRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  request->set_axis(axis);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseMatmul(const Tensor& a, const Tensor& b,
                                         const SparseMatmulOptions& options,
                                         const CallOptions& call) const {
  using Message = v1::SparseMatmulRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  if (options.c) request.Add(Message::kCFieldNumber, *options.c);
  request->set_alpha(options.alpha);
  request->set_beta(options.beta);
  request->set_trans_a(options.trans_a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                            const Tensor& mask,
                                            const SparseAttentionOptions& options,
                                            const CallOptions& call) const {
  using Message = v1::SparseAttentionRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kQFieldNumber, q);
  request.Add(Message::kKFieldNumber, k);
  request.Add(Message::kVFieldNumber, v);
  request.Add(Message::kMaskFieldNumber, mask);
  if (options.heads) request->set_heads(*options.heads);
  if (options.scale) request->set_scale(*options.scale);
  if (options.key_keep) request.Add(Message::kKeyKeepFieldNumber, *options.key_keep);
  if (options.attn_keep) request.Add(Message::kAttnKeepFieldNumber, *options.attn_keep);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::MaskedMatmulGrad(const Tensor& x, const Tensor& y, const Tensor& mask,
                                             const Tensor& grad, const MaskedMatmulOptions& options,
                                             const CallOptions& call) const {
  using Message = v1::MaskedMatmulGradRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  request.Add(Message::kYFieldNumber, y);
  request.Add(Message::kMaskFieldNumber, mask);
  request.Add(Message::kGradFieldNumber, grad);
  request->set_trans_y(options.trans_y);
  request->set_alpha(options.alpha);
  request->set_beta(options.beta);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SoftmaxGrad(const Tensor& y, const Tensor& grad, int64_t axis,
                                        const CallOptions& call) const {
  using Message = v1::SparseSoftmaxGradRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kYFieldNumber, y);
  request.Add(Message::kGradFieldNumber, grad);
  request->set_axis(axis);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseMatmulGrad(const Tensor& a, const Tensor& b, const Tensor& grad,
                                             const SparseMatmulOptions& options,
                                             const CallOptions& call) const {
  using Message = v1::SparseMatmulGradRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  request.Add(Message::kGradFieldNumber, grad);
  if (options.c) request.Add(Message::kCFieldNumber, *options.c);
  request->set_alpha(options.alpha);
  request->set_beta(options.beta);
  request->set_trans_a(options.trans_a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v,
                                                const Tensor& mask, const Tensor& grad,
                                                const SparseAttentionOptions& options,
                                                const CallOptions& call) const {
  using Message = v1::SparseAttentionGradRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kQFieldNumber, q);
  request.Add(Message::kKFieldNumber, k);
  request.Add(Message::kVFieldNumber, v);
  request.Add(Message::kMaskFieldNumber, mask);
  request.Add(Message::kGradFieldNumber, grad);
  if (options.heads) request->set_heads(*options.heads);
  if (options.scale) request->set_scale(*options.scale);
  if (options.key_keep) request.Add(Message::kKeyKeepFieldNumber, *options.key_keep);
  if (options.attn_keep) request.Add(Message::kAttnKeepFieldNumber, *options.attn_keep);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseCompressedTensor(const Tensor& compressed_indices,
                                                   const Tensor& plain_indices,
                                                   const Tensor& values,
                                                   const SparseCompressedTensorOptions& options,
                                                   const CallOptions& call) const {
  using Message = v1::SparseCompressedTensorRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kCompressedIndicesFieldNumber, compressed_indices);
  request.Add(Message::kPlainIndicesFieldNumber, plain_indices);
  request.Add(Message::kValuesFieldNumber, values);
  request->set_layout(ToProto(options.layout));
  if (options.size) internal::Assign(*options.size, *request->mutable_size()->mutable_dims());
  if (options.dtype) request->set_dtype(ToProto(*options.dtype));
  request->set_strict(options.strict);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseCooTensor(const Tensor& indices, const Tensor& values,
                                            const SparseCooTensorOptions& options,
                                            const CallOptions& call) const {
  using Message = v1::SparseCooTensorRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kIndicesFieldNumber, indices);
  request.Add(Message::kValuesFieldNumber, values);
  if (options.size) internal::Assign(*options.size, *request->mutable_size()->mutable_dims());
  if (options.dtype) request->set_dtype(ToProto(*options.dtype));
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Convert(const Tensor& x, const ConvertOptions& options,
                                    const CallOptions& call) const {
  using Message = v1::ConvertRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  if (options.layout) request->set_layout(ToProto(*options.layout));
  if (options.blocksize) internal::Assign(*options.blocksize, *request->mutable_blocksize());
  request->set_dense_dim(options.dense_dim);
  if (options.dtype) request->set_dtype(ToProto(*options.dtype));
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Add(const Tensor& a, const Tensor& b, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_ADD);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Multiply(const Tensor& a, const Tensor& b,
                                     const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_MULTIPLY);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Relu(const Tensor& a, double negative_slope,
                                 const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_RELU);
  request.Add(Message::kAFieldNumber, a);
  request->set_negative_slope(negative_slope);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Gelu(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_GELU);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::LayerNorm(const Tensor& x, const LayerNormOptions& options,
                                      const CallOptions& call) const {
  using Message = v1::LayerNormRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  if (options.weight) request.Add(Message::kWeightFieldNumber, *options.weight);
  if (options.bias) request.Add(Message::kBiasFieldNumber, *options.bias);
  request->set_epsilon(options.epsilon);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Reshape(const Tensor& x, const std::vector<int64_t>& shape,
                                    const CallOptions& call) const {
  using Message = v1::ReshapeRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  internal::Assign(shape, *request->mutable_shape());
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Values(const Tensor& x, const CallOptions& call) const {
  using Message = v1::ValuesRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::WithValues(const Tensor& x, const Tensor& values,
                                       const CallOptions& call) const {
  using Message = v1::WithValuesRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  request.Add(Message::kValuesFieldNumber, values);
  return Send(request.Finish(call));
}

template class Operators<absl::StatusOr<Reply>>;
template class Operators<PendingReply>;
template class Operators<StepResults>;

}  // namespace matlane
