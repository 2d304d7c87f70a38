// From each operator's arguments to its request message.

#include "matlane/operators.h"

#include "client/cpp/request.h"
#include "matlane/reply.h"
#include "proto/codec.h"

namespace matlane {
namespace {

template <typename Message>
internal::Request RequestFor(const char* method, Message& message, const CallOptions& call) {
  v1::CallOptions& options = *message.mutable_options();
  options.set_name(call.name);
  options.set_priority(call.priority);
  options.set_reproducible(call.reproducible);
  return {method, message, call};
}

void Assign(const std::vector<int64_t>& list, google::protobuf::RepeatedField<int64_t>* field) {
  field->Assign(list.begin(), list.end());
}

template <typename Message>
Message MaskedMatmulMessage(const Tensor& x, const Tensor& y, const Tensor& mask,
                            const MaskedMatmulOptions& o) {
  Message r;
  Encode(x, *r.mutable_x());
  Encode(y, *r.mutable_y());
  Encode(mask, *r.mutable_mask());
  r.set_trans_y(o.trans_y);
  r.set_alpha(o.alpha);
  r.set_beta(o.beta);
  return r;
}

// The fields that Gemm and the sparse product share.
template <typename Message, typename Options>
Message ProductMessage(const Tensor& a, const Tensor& b, const Options& o) {
  Message r;
  Encode(a, *r.mutable_a());
  Encode(b, *r.mutable_b());
  if (o.c) Encode(*o.c, *r.mutable_c());
  r.set_alpha(o.alpha);
  r.set_beta(o.beta);
  r.set_trans_a(o.trans_a);
  return r;
}

template <typename Message>
Message AttentionMessage(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                         const SparseAttentionOptions& o) {
  Message r;
  Encode(q, *r.mutable_q());
  Encode(k, *r.mutable_k());
  Encode(v, *r.mutable_v());
  Encode(mask, *r.mutable_mask());
  if (o.heads) r.set_heads(*o.heads);
  if (o.scale) r.set_scale(*o.scale);
  if (o.key_keep) Encode(*o.key_keep, *r.mutable_key_keep());
  if (o.attn_keep) Encode(*o.attn_keep, *r.mutable_attn_keep());
  return r;
}

template <typename Message, typename Options>
Message ConstructorMessage(const Tensor& values, const Options& o) {
  Message r;
  Encode(values, *r.mutable_values());
  if (o.size) Assign(*o.size, r.mutable_size()->mutable_dims());
  if (o.dtype) r.set_dtype(ToProto(*o.dtype));
  return r;
}

v1::ElementwiseRequest ElementwiseMessage(v1::ElementwiseRequest::Function function,
                                          const Tensor& a, const Tensor* b = nullptr) {
  v1::ElementwiseRequest r;
  r.set_function(function);
  Encode(a, *r.mutable_a());
  if (b != nullptr) Encode(*b, *r.mutable_b());
  return r;
}

}  // namespace

template <typename Outcome>
Outcome Operators<Outcome>::Gemm(const Tensor& a, const Tensor& b, const GemmOptions& options,
                                 const CallOptions& call) const {
  auto r = ProductMessage<v1::GemmRequest>(a, b, options);
  r.set_trans_b(options.trans_b);
  if (options.bias) Encode(*options.bias, *r.mutable_bias());
  if (options.dst_dtype) r.set_dst_dtype(ToProto(*options.dst_dtype));
  r.set_offset_a(options.offset_a);
  r.set_offset_b(options.offset_b);
  if (options.scale) Encode(*options.scale, *r.mutable_scale());
  r.set_activation(ToProto(options.activation));
  r.set_format_out(ToProto(options.format_out));
  r.set_allow_tf32(options.allow_tf32);
  return Send(RequestFor("Gemm", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::StridedBatchMatmul(const Tensor& a, const Tensor& b,
                                               const StridedBatchMatmulOptions& options,
                                               const CallOptions& call) const {
  v1::StridedBatchMatmulRequest r;
  Encode(a, *r.mutable_a());
  Encode(b, *r.mutable_b());
  Assign(options.m, r.mutable_m());
  Assign(options.n, r.mutable_n());
  Assign(options.k, r.mutable_k());
  Assign(options.lda, r.mutable_lda());
  Assign(options.ldb, r.mutable_ldb());
  Assign(options.ldc, r.mutable_ldc());
  Assign(options.stride_a, r.mutable_stride_a());
  Assign(options.stride_b, r.mutable_stride_b());
  Assign(options.stride_c, r.mutable_stride_c());
  r.set_head_num(options.head_num);
  r.set_transpose_a(options.transpose_a);
  r.set_transpose_b(options.transpose_b);
  return Send(RequestFor("StridedBatchMatmul", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::MaskedMatmul(const Tensor& x, const Tensor& y, const Tensor& mask,
                                         const MaskedMatmulOptions& options,
                                         const CallOptions& call) const {
  auto r = MaskedMatmulMessage<v1::MaskedMatmulRequest>(x, y, mask, options);
  return Send(RequestFor("MaskedMatmul", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::MaskedMatmulGrad(const Tensor& x, const Tensor& y, const Tensor& mask,
                                             const Tensor& grad, const MaskedMatmulOptions& options,
                                             const CallOptions& call) const {
  auto r = MaskedMatmulMessage<v1::MaskedMatmulGradRequest>(x, y, mask, options);
  Encode(grad, *r.mutable_grad());
  return Send(RequestFor("MaskedMatmulGrad", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Softmax(const Tensor& x, int64_t axis, const CallOptions& call) const {
  v1::SparseSoftmaxRequest r;
  Encode(x, *r.mutable_x());
  r.set_axis(axis);
  return Send(RequestFor("SparseSoftmax", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SoftmaxGrad(const Tensor& y, const Tensor& grad, int64_t axis,
                                        const CallOptions& call) const {
  v1::SparseSoftmaxGradRequest r;
  Encode(y, *r.mutable_y());
  Encode(grad, *r.mutable_grad());
  r.set_axis(axis);
  return Send(RequestFor("SparseSoftmaxGrad", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseMatmul(const Tensor& a, const Tensor& b,
                                         const SparseMatmulOptions& options,
                                         const CallOptions& call) const {
  auto r = ProductMessage<v1::SparseMatmulRequest>(a, b, options);
  return Send(RequestFor("SparseMatmul", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseMatmulGrad(const Tensor& a, const Tensor& b, const Tensor& grad,
                                             const SparseMatmulOptions& options,
                                             const CallOptions& call) const {
  auto r = ProductMessage<v1::SparseMatmulGradRequest>(a, b, options);
  Encode(grad, *r.mutable_grad());
  return Send(RequestFor("SparseMatmulGrad", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                            const Tensor& mask,
                                            const SparseAttentionOptions& options,
                                            const CallOptions& call) const {
  auto r = AttentionMessage<v1::SparseAttentionRequest>(q, k, v, mask, options);
  return Send(RequestFor("SparseAttention", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v,
                                                const Tensor& mask, const Tensor& grad,
                                                const SparseAttentionOptions& options,
                                                const CallOptions& call) const {
  auto r = AttentionMessage<v1::SparseAttentionGradRequest>(q, k, v, mask, options);
  Encode(grad, *r.mutable_grad());
  return Send(RequestFor("SparseAttentionGrad", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseCompressedTensor(const Tensor& compressed_indices,
                                                   const Tensor& plain_indices,
                                                   const Tensor& values,
                                                   const SparseCompressedTensorOptions& options,
                                                   const CallOptions& call) const {
  auto r = ConstructorMessage<v1::SparseCompressedTensorRequest>(values, options);
  Encode(compressed_indices, *r.mutable_compressed_indices());
  Encode(plain_indices, *r.mutable_plain_indices());
  r.set_layout(ToProto(options.layout));
  r.set_strict(options.strict);
  return Send(RequestFor("SparseCompressedTensor", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseCooTensor(const Tensor& indices, const Tensor& values,
                                            const SparseCooTensorOptions& options,
                                            const CallOptions& call) const {
  auto r = ConstructorMessage<v1::SparseCooTensorRequest>(values, options);
  Encode(indices, *r.mutable_indices());
  return Send(RequestFor("SparseCooTensor", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Convert(const Tensor& x, const ConvertOptions& options,
                                    const CallOptions& call) const {
  v1::ConvertRequest r;
  Encode(x, *r.mutable_x());
  if (options.layout) r.set_layout(ToProto(*options.layout));
  if (options.blocksize)
    r.mutable_blocksize()->Assign(options.blocksize->begin(), options.blocksize->end());
  r.set_dense_dim(options.dense_dim);
  if (options.dtype) r.set_dtype(ToProto(*options.dtype));
  return Send(RequestFor("Convert", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Add(const Tensor& a, const Tensor& b, const CallOptions& call) const {
  auto r = ElementwiseMessage(v1::ElementwiseRequest::FUNCTION_ADD, a, &b);
  return Send(RequestFor("Elementwise", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Multiply(const Tensor& a, const Tensor& b,
                                     const CallOptions& call) const {
  auto r = ElementwiseMessage(v1::ElementwiseRequest::FUNCTION_MULTIPLY, a, &b);
  return Send(RequestFor("Elementwise", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Relu(const Tensor& a, double negative_slope,
                                 const CallOptions& call) const {
  auto r = ElementwiseMessage(v1::ElementwiseRequest::FUNCTION_RELU, a);
  r.set_negative_slope(negative_slope);
  return Send(RequestFor("Elementwise", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Gelu(const Tensor& a, const CallOptions& call) const {
  auto r = ElementwiseMessage(v1::ElementwiseRequest::FUNCTION_GELU, a);
  return Send(RequestFor("Elementwise", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::LayerNorm(const Tensor& x, const LayerNormOptions& options,
                                      const CallOptions& call) const {
  v1::LayerNormRequest r;
  Encode(x, *r.mutable_x());
  if (options.weight) Encode(*options.weight, *r.mutable_weight());
  if (options.bias) Encode(*options.bias, *r.mutable_bias());
  r.set_epsilon(options.epsilon);
  return Send(RequestFor("LayerNorm", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Reshape(const Tensor& x, const Shape& shape,
                                    const CallOptions& call) const {
  v1::ReshapeRequest r;
  Encode(x, *r.mutable_x());
  Assign(shape, r.mutable_shape());
  return Send(RequestFor("Reshape", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Values(const Tensor& x, const CallOptions& call) const {
  v1::ValuesRequest r;
  Encode(x, *r.mutable_x());
  return Send(RequestFor("Values", r, call));
}

template <typename Outcome>
Outcome Operators<Outcome>::WithValues(const Tensor& x, const Tensor& values,
                                       const CallOptions& call) const {
  v1::WithValuesRequest r;
  Encode(x, *r.mutable_x());
  Encode(values, *r.mutable_values());
  return Send(RequestFor("WithValues", r, call));
}

template class Operators<absl::StatusOr<Reply>>;
template class Operators<PendingReply>;

}  // namespace matlane
