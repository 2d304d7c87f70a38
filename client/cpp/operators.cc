// From each operator's arguments to its request message.

#include "matlane/operators.h"

#include "client/cpp/request.h"
#include "matlane/program.h"
#include "matlane/reply.h"
#include "proto/codec.h"

namespace matlane {
namespace {

// A request's message, whose operands are set by their field numbers.
template <typename Message>
struct Draft {
  Message* operator->() { return &message; }

  void Set(int field, const Tensor& operand) { operands.push_back({field, operand}); }
  void SetIfAny(int field, const std::optional<Tensor>& operand) {
    if (operand) Set(field, *operand);
  }

  internal::Request With(const CallOptions& call) {
    return {.type = Message::descriptor(),
            .parameters = message.SerializeAsString(),
            .operands = std::move(operands),
            .call = call};
  }

  Message message;
  std::vector<internal::Request::Operand> operands;
};

void Assign(const std::vector<int64_t>& list, google::protobuf::RepeatedField<int64_t>* field) {
  field->Assign(list.begin(), list.end());
}

template <typename Message>
Draft<Message> MaskedMatmulDraft(const Tensor& x, const Tensor& y, const Tensor& mask,
                                 const MaskedMatmulOptions& o) {
  Draft<Message> r;
  r.Set(Message::kXFieldNumber, x);
  r.Set(Message::kYFieldNumber, y);
  r.Set(Message::kMaskFieldNumber, mask);
  r->set_trans_y(o.trans_y);
  r->set_alpha(o.alpha);
  r->set_beta(o.beta);
  return r;
}

// The fields that Gemm and the sparse product share.
template <typename Message, typename Options>
Draft<Message> ProductDraft(const Tensor& a, const Tensor& b, const Options& o) {
  Draft<Message> r;
  r.Set(Message::kAFieldNumber, a);
  r.Set(Message::kBFieldNumber, b);
  r.SetIfAny(Message::kCFieldNumber, o.c);
  r->set_alpha(o.alpha);
  r->set_beta(o.beta);
  r->set_trans_a(o.trans_a);
  return r;
}

template <typename Message>
Draft<Message> AttentionDraft(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& mask,
                              const SparseAttentionOptions& o) {
  Draft<Message> r;
  r.Set(Message::kQFieldNumber, q);
  r.Set(Message::kKFieldNumber, k);
  r.Set(Message::kVFieldNumber, v);
  r.Set(Message::kMaskFieldNumber, mask);
  if (o.heads) r->set_heads(*o.heads);
  if (o.scale) r->set_scale(*o.scale);
  r.SetIfAny(Message::kKeyKeepFieldNumber, o.key_keep);
  r.SetIfAny(Message::kAttnKeepFieldNumber, o.attn_keep);
  return r;
}

template <typename Message, typename Options>
Draft<Message> ConstructorDraft(const Tensor& values, const Options& o) {
  Draft<Message> r;
  r.Set(Message::kValuesFieldNumber, values);
  if (o.size) Assign(*o.size, r->mutable_size()->mutable_dims());
  if (o.dtype) r->set_dtype(ToProto(*o.dtype));
  return r;
}

Draft<v1::ElementwiseRequest> ElementwiseDraft(v1::ElementwiseRequest::Function function,
                                               const Tensor& a, const Tensor* b = nullptr) {
  Draft<v1::ElementwiseRequest> r;
  r->set_function(function);
  r.Set(v1::ElementwiseRequest::kAFieldNumber, a);
  if (b != nullptr) r.Set(v1::ElementwiseRequest::kBFieldNumber, *b);
  return r;
}

}  // namespace

template <typename Outcome>
Outcome Operators<Outcome>::Gemm(const Tensor& a, const Tensor& b, const GemmOptions& options,
                                 const CallOptions& call) const {
  auto r = ProductDraft<v1::GemmRequest>(a, b, options);
  r->set_trans_b(options.trans_b);
  r.SetIfAny(v1::GemmRequest::kBiasFieldNumber, options.bias);
  if (options.dst_dtype) r->set_dst_dtype(ToProto(*options.dst_dtype));
  r->set_offset_a(options.offset_a);
  r->set_offset_b(options.offset_b);
  r.SetIfAny(v1::GemmRequest::kScaleFieldNumber, options.scale);
  r->set_activation(ToProto(options.activation));
  r->set_format_out(ToProto(options.format_out));
  r->set_allow_tf32(options.allow_tf32);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::StridedBatchMatmul(const Tensor& a, const Tensor& b,
                                               const StridedBatchMatmulOptions& options,
                                               const CallOptions& call) const {
  Draft<v1::StridedBatchMatmulRequest> r;
  r.Set(v1::StridedBatchMatmulRequest::kAFieldNumber, a);
  r.Set(v1::StridedBatchMatmulRequest::kBFieldNumber, b);
  Assign(options.m, r->mutable_m());
  Assign(options.n, r->mutable_n());
  Assign(options.k, r->mutable_k());
  Assign(options.lda, r->mutable_lda());
  Assign(options.ldb, r->mutable_ldb());
  Assign(options.ldc, r->mutable_ldc());
  Assign(options.stride_a, r->mutable_stride_a());
  Assign(options.stride_b, r->mutable_stride_b());
  Assign(options.stride_c, r->mutable_stride_c());
  r->set_head_num(options.head_num);
  r->set_transpose_a(options.transpose_a);
  r->set_transpose_b(options.transpose_b);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::MaskedMatmul(const Tensor& x, const Tensor& y, const Tensor& mask,
                                         const MaskedMatmulOptions& options,
                                         const CallOptions& call) const {
  auto r = MaskedMatmulDraft<v1::MaskedMatmulRequest>(x, y, mask, options);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::MaskedMatmulGrad(const Tensor& x, const Tensor& y, const Tensor& mask,
                                             const Tensor& grad, const MaskedMatmulOptions& options,
                                             const CallOptions& call) const {
  auto r = MaskedMatmulDraft<v1::MaskedMatmulGradRequest>(x, y, mask, options);
  r.Set(v1::MaskedMatmulGradRequest::kGradFieldNumber, grad);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Softmax(const Tensor& x, int64_t axis, const CallOptions& call) const {
  Draft<v1::SparseSoftmaxRequest> r;
  r.Set(v1::SparseSoftmaxRequest::kXFieldNumber, x);
  r->set_axis(axis);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SoftmaxGrad(const Tensor& y, const Tensor& grad, int64_t axis,
                                        const CallOptions& call) const {
  Draft<v1::SparseSoftmaxGradRequest> r;
  r.Set(v1::SparseSoftmaxGradRequest::kYFieldNumber, y);
  r.Set(v1::SparseSoftmaxGradRequest::kGradFieldNumber, grad);
  r->set_axis(axis);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseMatmul(const Tensor& a, const Tensor& b,
                                         const SparseMatmulOptions& options,
                                         const CallOptions& call) const {
  auto r = ProductDraft<v1::SparseMatmulRequest>(a, b, options);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseMatmulGrad(const Tensor& a, const Tensor& b, const Tensor& grad,
                                             const SparseMatmulOptions& options,
                                             const CallOptions& call) const {
  auto r = ProductDraft<v1::SparseMatmulGradRequest>(a, b, options);
  r.Set(v1::SparseMatmulGradRequest::kGradFieldNumber, grad);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                            const Tensor& mask,
                                            const SparseAttentionOptions& options,
                                            const CallOptions& call) const {
  auto r = AttentionDraft<v1::SparseAttentionRequest>(q, k, v, mask, options);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v,
                                                const Tensor& mask, const Tensor& grad,
                                                const SparseAttentionOptions& options,
                                                const CallOptions& call) const {
  auto r = AttentionDraft<v1::SparseAttentionGradRequest>(q, k, v, mask, options);
  r.Set(v1::SparseAttentionGradRequest::kGradFieldNumber, grad);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseCompressedTensor(const Tensor& compressed_indices,
                                                   const Tensor& plain_indices,
                                                   const Tensor& values,
                                                   const SparseCompressedTensorOptions& options,
                                                   const CallOptions& call) const {
  auto r = ConstructorDraft<v1::SparseCompressedTensorRequest>(values, options);
  r.Set(v1::SparseCompressedTensorRequest::kCompressedIndicesFieldNumber, compressed_indices);
  r.Set(v1::SparseCompressedTensorRequest::kPlainIndicesFieldNumber, plain_indices);
  r->set_layout(ToProto(options.layout));
  r->set_strict(options.strict);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::SparseCooTensor(const Tensor& indices, const Tensor& values,
                                            const SparseCooTensorOptions& options,
                                            const CallOptions& call) const {
  auto r = ConstructorDraft<v1::SparseCooTensorRequest>(values, options);
  r.Set(v1::SparseCooTensorRequest::kIndicesFieldNumber, indices);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Convert(const Tensor& x, const ConvertOptions& options,
                                    const CallOptions& call) const {
  Draft<v1::ConvertRequest> r;
  r.Set(v1::ConvertRequest::kXFieldNumber, x);
  if (options.layout) r->set_layout(ToProto(*options.layout));
  if (options.blocksize)
    r->mutable_blocksize()->Assign(options.blocksize->begin(), options.blocksize->end());
  r->set_dense_dim(options.dense_dim);
  if (options.dtype) r->set_dtype(ToProto(*options.dtype));
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Add(const Tensor& a, const Tensor& b, const CallOptions& call) const {
  auto r = ElementwiseDraft(v1::ElementwiseRequest::FUNCTION_ADD, a, &b);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Multiply(const Tensor& a, const Tensor& b,
                                     const CallOptions& call) const {
  auto r = ElementwiseDraft(v1::ElementwiseRequest::FUNCTION_MULTIPLY, a, &b);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Relu(const Tensor& a, double negative_slope,
                                 const CallOptions& call) const {
  auto r = ElementwiseDraft(v1::ElementwiseRequest::FUNCTION_RELU, a);
  r->set_negative_slope(negative_slope);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Gelu(const Tensor& a, const CallOptions& call) const {
  auto r = ElementwiseDraft(v1::ElementwiseRequest::FUNCTION_GELU, a);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::LayerNorm(const Tensor& x, const LayerNormOptions& options,
                                      const CallOptions& call) const {
  Draft<v1::LayerNormRequest> r;
  r.Set(v1::LayerNormRequest::kXFieldNumber, x);
  r.SetIfAny(v1::LayerNormRequest::kWeightFieldNumber, options.weight);
  r.SetIfAny(v1::LayerNormRequest::kBiasFieldNumber, options.bias);
  r->set_epsilon(options.epsilon);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Reshape(const Tensor& x, const Shape& shape,
                                    const CallOptions& call) const {
  Draft<v1::ReshapeRequest> r;
  r.Set(v1::ReshapeRequest::kXFieldNumber, x);
  Assign(shape, r->mutable_shape());
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::Values(const Tensor& x, const CallOptions& call) const {
  Draft<v1::ValuesRequest> r;
  r.Set(v1::ValuesRequest::kXFieldNumber, x);
  return Send(r.With(call));
}

template <typename Outcome>
Outcome Operators<Outcome>::WithValues(const Tensor& x, const Tensor& values,
                                       const CallOptions& call) const {
  Draft<v1::WithValuesRequest> r;
  r.Set(v1::WithValuesRequest::kXFieldNumber, x);
  r.Set(v1::WithValuesRequest::kValuesFieldNumber, values);
  return Send(r.With(call));
}

template class Operators<absl::StatusOr<Reply>>;
template class Operators<PendingReply>;
template class Operators<StepResults>;

}  // namespace matlane
