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
  request->set_reduce(internal::ToWire<v1::Reduction>(options.reduce));
  if (options.top_k) request->set_top_k(*options.top_k);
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
  request->set_reduce(internal::ToWire<v1::Reduction>(options.reduce));
  if (options.top_k) request->set_top_k(*options.top_k);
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
Outcome Operators<Outcome>::Gelu(const Tensor& a, Approximation approximate,
                                 const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_GELU);
  request.Add(Message::kAFieldNumber, a);
  request->set_approximate(internal::ToWire<v1::Approximation>(approximate));
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Subtract(const Tensor& a, const Tensor& b,
                                     const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_SUBTRACT);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Divide(const Tensor& a, const Tensor& b,
                                   const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_DIVIDE);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Maximum(const Tensor& a, const Tensor& b,
                                    const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_MAXIMUM);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Minimum(const Tensor& a, const Tensor& b,
                                    const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_MINIMUM);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Pow(const Tensor& a, const Tensor& b, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_POW);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Negative(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_NEGATIVE);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Abs(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_ABS);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Square(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_SQUARE);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Sqrt(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_SQRT);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Rsqrt(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_RSQRT);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Reciprocal(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_RECIPROCAL);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Exp(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_EXP);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Expm1(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_EXPM1);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Log(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_LOG);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Log1p(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_LOG1P);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Sin(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_SIN);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Cos(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_COS);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Tanh(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_TANH);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Erf(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_ERF);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Sigmoid(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_SIGMOID);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Silu(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_SILU);
  request.Add(Message::kAFieldNumber, a);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Elu(const Tensor& a, double alpha, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_ELU);
  request.Add(Message::kAFieldNumber, a);
  request->set_alpha(alpha);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Clip(const Tensor& a, const ClipOptions& options,
                                 const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_CLIP);
  request.Add(Message::kAFieldNumber, a);
  if (options.min) request.Add(Message::kMinFieldNumber, *options.min);
  if (options.max) request.Add(Message::kMaxFieldNumber, *options.max);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Where(const Tensor& condition, const Tensor& a, const Tensor& b,
                                  const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_WHERE);
  request.Add(Message::kConditionFieldNumber, condition);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Equal(const Tensor& a, const Tensor& b, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_EQUAL);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::NotEqual(const Tensor& a, const Tensor& b,
                                     const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_NOT_EQUAL);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Less(const Tensor& a, const Tensor& b, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_LESS);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::LessEqual(const Tensor& a, const Tensor& b,
                                      const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_LESS_EQUAL);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Greater(const Tensor& a, const Tensor& b,
                                    const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_GREATER);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::GreaterEqual(const Tensor& a, const Tensor& b,
                                         const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_GREATER_EQUAL);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::LogicalAnd(const Tensor& a, const Tensor& b,
                                       const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_LOGICAL_AND);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::LogicalOr(const Tensor& a, const Tensor& b,
                                      const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_LOGICAL_OR);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::LogicalXor(const Tensor& a, const Tensor& b,
                                       const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_LOGICAL_XOR);
  request.Add(Message::kAFieldNumber, a);
  request.Add(Message::kBFieldNumber, b);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::LogicalNot(const Tensor& a, const CallOptions& call) const {
  using Message = v1::ElementwiseRequest;
  internal::RequestBuilder<Message> request;
  request->set_function(Message::FUNCTION_LOGICAL_NOT);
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

template <typename Outcome>
Outcome Operators<Outcome>::PermuteDims(const Tensor& x, const std::vector<int64_t>& axes,
                                        const CallOptions& call) const {
  using Message = v1::PermuteDimsRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  internal::Assign(axes, *request->mutable_axes());
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Slice(const Tensor& x, const SliceOptions& options,
                                  const CallOptions& call) const {
  using Message = v1::SliceRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  request->set_axis(options.axis);
  if (options.start) request->set_start(*options.start);
  if (options.stop) request->set_stop(*options.stop);
  request->set_step(options.step);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Concat(const std::vector<Tensor>& tensors, int64_t axis,
                                   const CallOptions& call) const {
  using Message = v1::ConcatRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kTensorsFieldNumber, tensors);
  request->set_axis(axis);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::BroadcastTo(const Tensor& x, const std::vector<int64_t>& shape,
                                        const CallOptions& call) const {
  using Message = v1::BroadcastToRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  internal::Assign(shape, *request->mutable_shape());
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Take(const Tensor& x, const Tensor& indices, int64_t axis,
                                 const CallOptions& call) const {
  using Message = v1::TakeRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  request.Add(Message::kIndicesFieldNumber, indices);
  request->set_axis(axis);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Sum(const Tensor& x, const SumOptions& options,
                                const CallOptions& call) const {
  using Message = v1::SumRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  if (options.axis) internal::Assign(*options.axis, *request->mutable_axis()->mutable_dims());
  request->set_keepdims(options.keepdims);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Mean(const Tensor& x, const MeanOptions& options,
                                 const CallOptions& call) const {
  using Message = v1::MeanRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  if (options.axis) internal::Assign(*options.axis, *request->mutable_axis()->mutable_dims());
  request->set_keepdims(options.keepdims);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Max(const Tensor& x, const MaxOptions& options,
                                const CallOptions& call) const {
  using Message = v1::MaxRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  if (options.axis) internal::Assign(*options.axis, *request->mutable_axis()->mutable_dims());
  request->set_keepdims(options.keepdims);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Min(const Tensor& x, const MinOptions& options,
                                const CallOptions& call) const {
  using Message = v1::MinRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  if (options.axis) internal::Assign(*options.axis, *request->mutable_axis()->mutable_dims());
  request->set_keepdims(options.keepdims);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Argmax(const Tensor& x, const ArgmaxOptions& options,
                                   const CallOptions& call) const {
  using Message = v1::ArgmaxRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  if (options.axis) request->set_axis(*options.axis);
  request->set_keepdims(options.keepdims);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::TopK(const Tensor& x, const TopKOptions& options,
                                 const CallOptions& call) const {
  using Message = v1::TopKRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  request->set_k(options.k);
  request->set_axis(options.axis);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::RmsNorm(const Tensor& x, const RmsNormOptions& options,
                                    const CallOptions& call) const {
  using Message = v1::RmsNormRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  if (options.weight) request.Add(Message::kWeightFieldNumber, *options.weight);
  if (options.epsilon) request->set_epsilon(*options.epsilon);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::LogSoftmax(const Tensor& x, int64_t axis,
                                       const CallOptions& call) const {
  using Message = v1::LogSoftmaxRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  request->set_axis(axis);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Dropout(const Tensor& x, const DropoutOptions& options,
                                    const CallOptions& call) const {
  using Message = v1::DropoutRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  request->set_p(options.p);
  if (options.seed) request.Add(Message::kSeedFieldNumber, *options.seed);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Attention(const Tensor& q, const Tensor& k, const Tensor& v,
                                      const AttentionOptions& options,
                                      const CallOptions& call) const {
  using Message = v1::AttentionRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kQFieldNumber, q);
  request.Add(Message::kKFieldNumber, k);
  request.Add(Message::kVFieldNumber, v);
  if (options.heads) request->set_heads(*options.heads);
  if (options.kv_heads) request->set_kv_heads(*options.kv_heads);
  if (options.scale) request->set_scale(*options.scale);
  request->set_causal(options.causal);
  if (options.window) request->set_window(*options.window);
  if (options.lengths) request.Add(Message::kLengthsFieldNumber, *options.lengths);
  if (options.bias) request.Add(Message::kBiasFieldNumber, *options.bias);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::AttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v,
                                          const Tensor& grad, const AttentionOptions& options,
                                          const CallOptions& call) const {
  using Message = v1::AttentionGradRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kQFieldNumber, q);
  request.Add(Message::kKFieldNumber, k);
  request.Add(Message::kVFieldNumber, v);
  request.Add(Message::kGradFieldNumber, grad);
  if (options.heads) request->set_heads(*options.heads);
  if (options.kv_heads) request->set_kv_heads(*options.kv_heads);
  if (options.scale) request->set_scale(*options.scale);
  request->set_causal(options.causal);
  if (options.window) request->set_window(*options.window);
  if (options.lengths) request.Add(Message::kLengthsFieldNumber, *options.lengths);
  if (options.bias) request.Add(Message::kBiasFieldNumber, *options.bias);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::GraphAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                           const Tensor& edges,
                                           const GraphAttentionOptions& options,
                                           const CallOptions& call) const {
  using Message = v1::GraphAttentionRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kQFieldNumber, q);
  request.Add(Message::kKFieldNumber, k);
  request.Add(Message::kVFieldNumber, v);
  request.Add(Message::kEdgesFieldNumber, edges);
  request->set_heads(options.heads);
  request->set_score(internal::ToWire<v1::Score>(options.score));
  if (options.scale) request->set_scale(*options.scale);
  request->set_negative_slope(options.negative_slope);
  if (options.weight) request.Add(Message::kWeightFieldNumber, *options.weight);
  if (options.bias) request.Add(Message::kBiasFieldNumber, *options.bias);
  if (options.edge_k) request.Add(Message::kEdgeKFieldNumber, *options.edge_k);
  if (options.edge_v) request.Add(Message::kEdgeVFieldNumber, *options.edge_v);
  request->set_dropout(options.dropout);
  if (options.seed) request.Add(Message::kSeedFieldNumber, *options.seed);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::GraphAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v,
                                               const Tensor& edges, const Tensor& grad,
                                               const GraphAttentionOptions& options,
                                               const CallOptions& call) const {
  using Message = v1::GraphAttentionGradRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kQFieldNumber, q);
  request.Add(Message::kKFieldNumber, k);
  request.Add(Message::kVFieldNumber, v);
  request.Add(Message::kEdgesFieldNumber, edges);
  request.Add(Message::kGradFieldNumber, grad);
  request->set_heads(options.heads);
  request->set_score(internal::ToWire<v1::Score>(options.score));
  if (options.scale) request->set_scale(*options.scale);
  request->set_negative_slope(options.negative_slope);
  if (options.weight) request.Add(Message::kWeightFieldNumber, *options.weight);
  if (options.bias) request.Add(Message::kBiasFieldNumber, *options.bias);
  if (options.edge_k) request.Add(Message::kEdgeKFieldNumber, *options.edge_k);
  if (options.edge_v) request.Add(Message::kEdgeVFieldNumber, *options.edge_v);
  request->set_dropout(options.dropout);
  if (options.seed) request.Add(Message::kSeedFieldNumber, *options.seed);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SegmentReduce(const Tensor& x, const Tensor& index,
                                          const SegmentReduceOptions& options,
                                          const CallOptions& call) const {
  using Message = v1::SegmentReduceRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  request.Add(Message::kIndexFieldNumber, index);
  request->set_size(options.size);
  request->set_reduce(internal::ToWire<v1::Reduction>(options.reduce));
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::EliminateZeros(const Tensor& x, const CallOptions& call) const {
  using Message = v1::EliminateZerosRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Arange(const ArangeOptions& options, const CallOptions& call) const {
  using Message = v1::ArangeRequest;
  internal::RequestBuilder<Message> request;
  request->set_start(options.start);
  request->set_stop(options.stop);
  request->set_step(options.step);
  return Send(request.Finish(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::StopGradient(const Tensor& x, const CallOptions& call) const {
  using Message = v1::StopGradientRequest;
  internal::RequestBuilder<Message> request;
  request.Add(Message::kXFieldNumber, x);
  return Send(request.Finish(call));
}

template class Operators<absl::StatusOr<Reply>>;
template class Operators<PendingReply>;
template class Operators<StepResults>;

}  // namespace matlane
