// Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

#include "server/call/operator_table.h"

#include <utility>

#include "base/status.h"
#include "graph/ops/operators.h"
#include "server/call/request_fields.h"

namespace matlane::server {
namespace {

using google::protobuf::Message;
using graph::Plan;

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::GemmRequest& request) {
  const Tensor a = fields.Operand("a", *request.mutable_a());
  const Tensor b = fields.Operand("b", *request.mutable_b());
  const GemmOptions options = {
      .c = request.has_c() ? fields.Optional("c", *request.mutable_c()) : std::nullopt,
      .alpha = request.has_alpha() ? request.alpha() : 1,
      .beta = request.has_beta() ? request.beta() : 1,
      .trans_a = request.trans_a(),
      .trans_b = request.trans_b(),
      .bias = request.has_bias() ? fields.Optional("bias", *request.mutable_bias()) : std::nullopt,
      .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype()),
      .offset_a = request.offset_a(),
      .offset_b = request.offset_b(),
      .scale =
          request.has_scale() ? fields.Optional("scale", *request.mutable_scale()) : std::nullopt,
      .activation = fields.Enum("activation", request.activation()).value_or(Activation::kNone),
      .format_out = fields.Enum("format_out", request.format_out()).value_or(Layout::kDense),
      .allow_tf32 = request.allow_tf32()};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanGemm(a, b, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::StridedBatchMatmulRequest& request) {
  const Tensor a = fields.Operand("a", *request.mutable_a());
  const Tensor b = fields.Operand("b", *request.mutable_b());
  StridedBatchMatmulOptions options = {.m = ListOf(request.m()),
                                       .n = ListOf(request.n()),
                                       .k = ListOf(request.k()),
                                       .lda = ListOf(request.lda()),
                                       .ldb = ListOf(request.ldb()),
                                       .ldc = ListOf(request.ldc()),
                                       .stride_a = ListOf(request.stride_a()),
                                       .stride_b = ListOf(request.stride_b()),
                                       .stride_c = ListOf(request.stride_c()),
                                       .head_num = request.has_head_num() ? request.head_num() : 1,
                                       .transpose_a = request.transpose_a(),
                                       .transpose_b = request.transpose_b()};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanStridedBatchMatmul(a, b, std::move(options));
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::MaskedMatmulRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const Tensor y = fields.Operand("y", *request.mutable_y());
  const Tensor mask = fields.Operand("mask", *request.mutable_mask());
  const MaskedMatmulOptions options = {.trans_y = request.trans_y(),
                                       .alpha = request.has_alpha() ? request.alpha() : 1,
                                       .beta = request.beta()};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanMaskedMatmul(x, y, mask, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::SparseSoftmaxRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const int64_t axis = request.has_axis() ? request.axis() : -1;
  RETURN_IF_ERROR(fields.status());
  return graph::PlanSoftmax(x, axis);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::SparseMatmulRequest& request) {
  const Tensor a = fields.Operand("a", *request.mutable_a());
  const Tensor b = fields.Operand("b", *request.mutable_b());
  const SparseMatmulOptions options = {
      .c = request.has_c() ? fields.Optional("c", *request.mutable_c()) : std::nullopt,
      .alpha = request.has_alpha() ? request.alpha() : 1,
      .beta = request.has_beta() ? request.beta() : 1,
      .trans_a = request.trans_a()};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanSparseMatmul(a, b, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::SparseAttentionRequest& request) {
  const Tensor q = fields.Operand("q", *request.mutable_q());
  const Tensor k = fields.Operand("k", *request.mutable_k());
  const Tensor v = fields.Operand("v", *request.mutable_v());
  const Tensor mask = fields.Operand("mask", *request.mutable_mask());
  const SparseAttentionOptions options = {
      .heads = request.has_heads() ? std::optional(request.heads()) : std::nullopt,
      .scale = request.has_scale() ? std::optional(request.scale()) : std::nullopt,
      .key_keep = request.has_key_keep() ? fields.Optional("key_keep", *request.mutable_key_keep())
                                         : std::nullopt,
      .attn_keep = request.has_attn_keep()
                       ? fields.Optional("attn_keep", *request.mutable_attn_keep())
                       : std::nullopt};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanSparseAttention(q, k, v, mask, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::MaskedMatmulGradRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const Tensor y = fields.Operand("y", *request.mutable_y());
  const Tensor mask = fields.Operand("mask", *request.mutable_mask());
  const Tensor grad = fields.Operand("grad", *request.mutable_grad());
  const MaskedMatmulOptions options = {.trans_y = request.trans_y(),
                                       .alpha = request.has_alpha() ? request.alpha() : 1,
                                       .beta = request.beta()};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanMaskedMatmulGrad(x, y, mask, grad, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::SparseSoftmaxGradRequest& request) {
  const Tensor y = fields.Operand("y", *request.mutable_y());
  const Tensor grad = fields.Operand("grad", *request.mutable_grad());
  const int64_t axis = request.has_axis() ? request.axis() : -1;
  RETURN_IF_ERROR(fields.status());
  return graph::PlanSoftmaxGrad(y, grad, axis);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::SparseMatmulGradRequest& request) {
  const Tensor a = fields.Operand("a", *request.mutable_a());
  const Tensor b = fields.Operand("b", *request.mutable_b());
  const Tensor grad = fields.Operand("grad", *request.mutable_grad());
  const SparseMatmulOptions options = {
      .c = request.has_c() ? fields.Optional("c", *request.mutable_c()) : std::nullopt,
      .alpha = request.has_alpha() ? request.alpha() : 1,
      .beta = request.has_beta() ? request.beta() : 1,
      .trans_a = request.trans_a()};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanSparseMatmulGrad(a, b, grad, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::SparseAttentionGradRequest& request) {
  const Tensor q = fields.Operand("q", *request.mutable_q());
  const Tensor k = fields.Operand("k", *request.mutable_k());
  const Tensor v = fields.Operand("v", *request.mutable_v());
  const Tensor mask = fields.Operand("mask", *request.mutable_mask());
  const Tensor grad = fields.Operand("grad", *request.mutable_grad());
  const SparseAttentionOptions options = {
      .heads = request.has_heads() ? std::optional(request.heads()) : std::nullopt,
      .scale = request.has_scale() ? std::optional(request.scale()) : std::nullopt,
      .key_keep = request.has_key_keep() ? fields.Optional("key_keep", *request.mutable_key_keep())
                                         : std::nullopt,
      .attn_keep = request.has_attn_keep()
                       ? fields.Optional("attn_keep", *request.mutable_attn_keep())
                       : std::nullopt};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanSparseAttentionGrad(q, k, v, mask, grad, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::SparseCompressedTensorRequest& request) {
  if (request.layout() == 0) return Invalid("layout is missing");
  const Tensor compressed_indices =
      fields.Operand("compressed_indices", *request.mutable_compressed_indices());
  const Tensor plain_indices = fields.Operand("plain_indices", *request.mutable_plain_indices());
  const Tensor values = fields.Operand("values", *request.mutable_values());
  const SparseCompressedTensorOptions options = {
      .layout = fields.Enum("layout", request.layout()).value_or(Layout()),
      .size = request.has_size() ? std::optional(ListOf(request.size().dims())) : std::nullopt,
      .dtype = fields.Enum("dtype", request.dtype()),
      .strict = request.strict()};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanSparseCompressedTensor(compressed_indices, plain_indices, values, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::SparseCooTensorRequest& request) {
  const Tensor indices = fields.Operand("indices", *request.mutable_indices());
  const Tensor values = fields.Operand("values", *request.mutable_values());
  const SparseCooTensorOptions options = {
      .size = request.has_size() ? std::optional(ListOf(request.size().dims())) : std::nullopt,
      .dtype = fields.Enum("dtype", request.dtype())};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanSparseCooTensor(indices, values, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::ConvertRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const ConvertOptions options = {
      .layout = fields.Enum("layout", request.layout()),
      .blocksize = fields.Entries<2>("blocksize", request.blocksize(), "rows and columns"),
      .dense_dim = request.dense_dim(),
      .dtype = fields.Enum("dtype", request.dtype())};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanConvert(x, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::ElementwiseRequest& request) {
  using Request = v1::ElementwiseRequest;
  const Request::Function function = request.function();
  if (request.has_b() && function != Request::FUNCTION_ADD &&
      function != Request::FUNCTION_MULTIPLY) {
    return Invalid("b is given, but only add and multiply take it");
  }
  if (request.negative_slope() != 0 && function != Request::FUNCTION_RELU) {
    return Invalid("negative_slope is given, but only ReLU takes it");
  }
  if (request.dst_dtype() != 0 && function != Request::FUNCTION_ADD &&
      function != Request::FUNCTION_MULTIPLY) {
    return Invalid("dst_dtype is given, but only add and multiply take it");
  }
  const Tensor a = fields.Operand("a", *request.mutable_a());
  const auto plan = [&](kernels::MapFunction map, const graph::MapOptions& options) {
    return fields.status().ok() ? graph::PlanMap(map, a, options) : fields.status();
  };
  switch (function) {
    case Request::FUNCTION_ADD:
      return plan(kernels::MapFunction::kAdd,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_MULTIPLY:
      return plan(kernels::MapFunction::kMultiply,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_RELU:
      return plan(kernels::MapFunction::kRelu, {.parameter = request.negative_slope()});
    case Request::FUNCTION_GELU:
      return plan(kernels::MapFunction::kGelu, {});
    default:
      return Invalid("function is missing or unknown here");
  }
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::LayerNormRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const LayerNormOptions options = {
      .weight = request.has_weight() ? fields.Optional("weight", *request.mutable_weight())
                                     : std::nullopt,
      .bias = request.has_bias() ? fields.Optional("bias", *request.mutable_bias()) : std::nullopt,
      .epsilon = request.has_epsilon() ? request.epsilon() : 1e-5};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanLayerNorm(x, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::ReshapeRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  std::vector<int64_t> shape = ListOf(request.shape());
  RETURN_IF_ERROR(fields.status());
  return graph::PlanReshape(x, std::move(shape));
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::ValuesRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  RETURN_IF_ERROR(fields.status());
  return graph::PlanValues(x);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::WithValuesRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const Tensor values = fields.Operand("values", *request.mutable_values());
  RETURN_IF_ERROR(fields.status());
  return graph::PlanWithValues(x, values);
}

HostNeeds NeedsOf(const Message& /*request*/) { return {}; }

HostNeeds NeedsOf(const v1::StridedBatchMatmulRequest& request) {
  return {.list_bytes = BytesOf(request.m()) + BytesOf(request.n()) + BytesOf(request.k()) +
                        BytesOf(request.lda()) + BytesOf(request.ldb()) + BytesOf(request.ldc()) +
                        BytesOf(request.stride_a()) + BytesOf(request.stride_b()) +
                        BytesOf(request.stride_c())};
}

HostNeeds NeedsOf(const v1::SparseCompressedTensorRequest& /*request*/) {
  return {.builds_pattern = true};
}

HostNeeds NeedsOf(const v1::SparseCooTensorRequest& /*request*/) {
  return {.builds_pattern = true};
}

HostNeeds NeedsOf(const v1::ConvertRequest& request) {
  return {.builds_pattern = IsSparse(request.layout())};
}

HostNeeds NeedsOf(const v1::ReshapeRequest& request) {
  return {.list_bytes = BytesOf(request.shape())};
}

template <typename Request>
constexpr Operator OperatorFor(const char* name) {
  return {name, []() -> const Message& { return Request::default_instance(); },
          [](const Message& request) { return NeedsOf(static_cast<const Request&>(request)); },
          [](Message& request, ResolveOperand resolve) {
            RequestFields fields(resolve);
            return PlanFor(fields, static_cast<Request&>(request));
          }};
}

constexpr Operator kOperators[] = {
    OperatorFor<v1::GemmRequest>("Gemm"),
    OperatorFor<v1::StridedBatchMatmulRequest>("StridedBatchMatmul"),
    OperatorFor<v1::MaskedMatmulRequest>("MaskedMatmul"),
    OperatorFor<v1::SparseSoftmaxRequest>("SparseSoftmax"),
    OperatorFor<v1::SparseMatmulRequest>("SparseMatmul"),
    OperatorFor<v1::SparseAttentionRequest>("SparseAttention"),
    OperatorFor<v1::MaskedMatmulGradRequest>("MaskedMatmulGrad"),
    OperatorFor<v1::SparseSoftmaxGradRequest>("SparseSoftmaxGrad"),
    OperatorFor<v1::SparseMatmulGradRequest>("SparseMatmulGrad"),
    OperatorFor<v1::SparseAttentionGradRequest>("SparseAttentionGrad"),
    OperatorFor<v1::SparseCompressedTensorRequest>("SparseCompressedTensor"),
    OperatorFor<v1::SparseCooTensorRequest>("SparseCooTensor"),
    OperatorFor<v1::ConvertRequest>("Convert"),
    OperatorFor<v1::ElementwiseRequest>("Elementwise"),
    OperatorFor<v1::LayerNormRequest>("LayerNorm"),
    OperatorFor<v1::ReshapeRequest>("Reshape"),
    OperatorFor<v1::ValuesRequest>("Values"),
    OperatorFor<v1::WithValuesRequest>("WithValues"),
};

}  // namespace

std::span<const Operator> Operators() { return kOperators; }

}  // namespace matlane::server
