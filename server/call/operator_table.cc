// Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

#include "server/call/operator_table.h"

#include <utility>

#include "base/status.h"
#include "graph/gradients/rules.h"
#include "graph/ops/operators.h"
#include "server/call/request_fields.h"

namespace matlane::server {
namespace {

using google::protobuf::Message;
using graph::Backward, graph::Plan;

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
      .trans_a = request.trans_a(),
      .reduce = fields.Choice<Reduction>("reduce", request.reduce(), v1::Reduction_MAX)
                    .value_or(Reduction::kSum),
      .top_k = request.has_top_k() ? std::optional(request.top_k()) : std::nullopt};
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
      .trans_a = request.trans_a(),
      .reduce = fields.Choice<Reduction>("reduce", request.reduce(), v1::Reduction_MAX)
                    .value_or(Reduction::kSum),
      .top_k = request.has_top_k() ? std::optional(request.top_k()) : std::nullopt};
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
      function != Request::FUNCTION_MULTIPLY && function != Request::FUNCTION_SUBTRACT &&
      function != Request::FUNCTION_DIVIDE && function != Request::FUNCTION_MAXIMUM &&
      function != Request::FUNCTION_MINIMUM && function != Request::FUNCTION_POW &&
      function != Request::FUNCTION_WHERE && function != Request::FUNCTION_EQUAL &&
      function != Request::FUNCTION_NOT_EQUAL && function != Request::FUNCTION_LESS &&
      function != Request::FUNCTION_LESS_EQUAL && function != Request::FUNCTION_GREATER &&
      function != Request::FUNCTION_GREATER_EQUAL && function != Request::FUNCTION_LOGICAL_AND &&
      function != Request::FUNCTION_LOGICAL_OR && function != Request::FUNCTION_LOGICAL_XOR) {
    return Invalid("b is given, but only functions of two operands take it");
  }
  if (request.negative_slope() != 0 && function != Request::FUNCTION_RELU) {
    return Invalid("negative_slope is given, but only ReLU takes it");
  }
  if (request.dst_dtype() != 0 && function != Request::FUNCTION_ADD &&
      function != Request::FUNCTION_MULTIPLY && function != Request::FUNCTION_SUBTRACT &&
      function != Request::FUNCTION_DIVIDE && function != Request::FUNCTION_MAXIMUM &&
      function != Request::FUNCTION_MINIMUM && function != Request::FUNCTION_POW &&
      function != Request::FUNCTION_WHERE && function != Request::FUNCTION_EQUAL &&
      function != Request::FUNCTION_NOT_EQUAL && function != Request::FUNCTION_LESS &&
      function != Request::FUNCTION_LESS_EQUAL && function != Request::FUNCTION_GREATER &&
      function != Request::FUNCTION_GREATER_EQUAL && function != Request::FUNCTION_LOGICAL_AND &&
      function != Request::FUNCTION_LOGICAL_OR && function != Request::FUNCTION_LOGICAL_XOR) {
    return Invalid("dst_dtype is given, but only functions of two operands take it");
  }
  if (request.has_condition() && function != Request::FUNCTION_WHERE) {
    return Invalid("condition is given, but only where takes it");
  }
  if (request.has_min() && function != Request::FUNCTION_CLIP) {
    return Invalid("min is given, but only clip takes it");
  }
  if (request.has_max() && function != Request::FUNCTION_CLIP) {
    return Invalid("max is given, but only clip takes it");
  }
  if (request.has_alpha() && function != Request::FUNCTION_ELU) {
    return Invalid("alpha is given, but only ELU takes it");
  }
  if (request.approximate() != 0 && function != Request::FUNCTION_GELU) {
    return Invalid("approximate is given, but only GELU takes it");
  }
  const Tensor a = fields.Operand("a", *request.mutable_a());
  const auto use = [&](kernels::MapFunction map, const graph::MapOptions& options) {
    return fields.status().ok() ? graph::PlanMap(map, a, options) : fields.status();
  };
  switch (request.function()) {
    case v1::ElementwiseRequest::FUNCTION_ADD:
      return use(kernels::MapFunction::kAdd,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_MULTIPLY:
      return use(kernels::MapFunction::kMultiply,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_RELU:
      return use(kernels::MapFunction::kRelu, {.parameter = request.negative_slope()});
    case v1::ElementwiseRequest::FUNCTION_GELU:
      return use(kernels::MapFunction::kGelu,
                 {.approximate = fields
                                     .Choice<Approximation>("approximate", request.approximate(),
                                                            v1::Approximation_MAX)
                                     .value_or(Approximation::kNone)});
    case v1::ElementwiseRequest::FUNCTION_SUBTRACT:
      return use(kernels::MapFunction::kSubtract,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_DIVIDE:
      return use(kernels::MapFunction::kDivide,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_MAXIMUM:
      return use(kernels::MapFunction::kMaximum,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_MINIMUM:
      return use(kernels::MapFunction::kMinimum,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_POW:
      return use(kernels::MapFunction::kPow,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_NEGATIVE:
      return use(kernels::MapFunction::kNegative, {});
    case v1::ElementwiseRequest::FUNCTION_ABS:
      return use(kernels::MapFunction::kAbs, {});
    case v1::ElementwiseRequest::FUNCTION_SQUARE:
      return use(kernels::MapFunction::kSquare, {});
    case v1::ElementwiseRequest::FUNCTION_SQRT:
      return use(kernels::MapFunction::kSqrt, {});
    case v1::ElementwiseRequest::FUNCTION_RSQRT:
      return use(kernels::MapFunction::kRsqrt, {});
    case v1::ElementwiseRequest::FUNCTION_RECIPROCAL:
      return use(kernels::MapFunction::kReciprocal, {});
    case v1::ElementwiseRequest::FUNCTION_EXP:
      return use(kernels::MapFunction::kExp, {});
    case v1::ElementwiseRequest::FUNCTION_EXPM1:
      return use(kernels::MapFunction::kExpm1, {});
    case v1::ElementwiseRequest::FUNCTION_LOG:
      return use(kernels::MapFunction::kLog, {});
    case v1::ElementwiseRequest::FUNCTION_LOG1P:
      return use(kernels::MapFunction::kLog1p, {});
    case v1::ElementwiseRequest::FUNCTION_SIN:
      return use(kernels::MapFunction::kSin, {});
    case v1::ElementwiseRequest::FUNCTION_COS:
      return use(kernels::MapFunction::kCos, {});
    case v1::ElementwiseRequest::FUNCTION_TANH:
      return use(kernels::MapFunction::kTanh, {});
    case v1::ElementwiseRequest::FUNCTION_ERF:
      return use(kernels::MapFunction::kErf, {});
    case v1::ElementwiseRequest::FUNCTION_SIGMOID:
      return use(kernels::MapFunction::kSigmoid, {});
    case v1::ElementwiseRequest::FUNCTION_SILU:
      return use(kernels::MapFunction::kSilu, {});
    case v1::ElementwiseRequest::FUNCTION_ELU:
      return use(kernels::MapFunction::kElu,
                 {.parameter = request.has_alpha() ? request.alpha() : 1});
    case v1::ElementwiseRequest::FUNCTION_CLIP:
      return use(
          kernels::MapFunction::kClip,
          {.min = request.has_min() ? fields.Optional("min", *request.mutable_min()) : std::nullopt,
           .max =
               request.has_max() ? fields.Optional("max", *request.mutable_max()) : std::nullopt});
    case v1::ElementwiseRequest::FUNCTION_WHERE:
      return use(kernels::MapFunction::kWhere,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype()),
                  .condition = fields.Operand("condition", *request.mutable_condition())});
    case v1::ElementwiseRequest::FUNCTION_EQUAL:
      return use(kernels::MapFunction::kEqual,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_NOT_EQUAL:
      return use(kernels::MapFunction::kNotEqual,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_LESS:
      return use(kernels::MapFunction::kLess,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_LESS_EQUAL:
      return use(kernels::MapFunction::kLessEqual,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_GREATER:
      return use(kernels::MapFunction::kGreater,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_GREATER_EQUAL:
      return use(kernels::MapFunction::kGreaterEqual,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_LOGICAL_AND:
      return use(kernels::MapFunction::kLogicalAnd,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_LOGICAL_OR:
      return use(kernels::MapFunction::kLogicalOr,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_LOGICAL_XOR:
      return use(kernels::MapFunction::kLogicalXor,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_LOGICAL_NOT:
      return use(kernels::MapFunction::kLogicalNot, {});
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

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::PermuteDimsRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  std::vector<int64_t> axes = ListOf(request.axes());
  RETURN_IF_ERROR(fields.status());
  return graph::PlanPermuteDims(x, std::move(axes));
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::SliceRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const SliceOptions options = {
      .axis = request.axis(),
      .start = request.has_start() ? std::optional(request.start()) : std::nullopt,
      .stop = request.has_stop() ? std::optional(request.stop()) : std::nullopt,
      .step = request.has_step() ? request.step() : 1};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanSlice(x, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::ConcatRequest& request) {
  const std::vector<Tensor> tensors = fields.Operands("tensors", *request.mutable_tensors());
  const int64_t axis = request.axis();
  RETURN_IF_ERROR(fields.status());
  return graph::PlanConcat(tensors, axis);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::BroadcastToRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  std::vector<int64_t> shape = ListOf(request.shape());
  RETURN_IF_ERROR(fields.status());
  return graph::PlanBroadcastTo(x, std::move(shape));
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::TakeRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const Tensor indices = fields.Operand("indices", *request.mutable_indices());
  const int64_t axis = request.axis();
  RETURN_IF_ERROR(fields.status());
  return graph::PlanTake(x, indices, axis);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::SumRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const SumOptions options = {
      .axis = request.has_axis() ? std::optional(ListOf(request.axis().dims())) : std::nullopt,
      .keepdims = request.keepdims()};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanSum(x, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::MeanRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const MeanOptions options = {
      .axis = request.has_axis() ? std::optional(ListOf(request.axis().dims())) : std::nullopt,
      .keepdims = request.keepdims()};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanMean(x, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::MaxRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const MaxOptions options = {
      .axis = request.has_axis() ? std::optional(ListOf(request.axis().dims())) : std::nullopt,
      .keepdims = request.keepdims()};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanMax(x, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::MinRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const MinOptions options = {
      .axis = request.has_axis() ? std::optional(ListOf(request.axis().dims())) : std::nullopt,
      .keepdims = request.keepdims()};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanMin(x, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::ArgmaxRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const ArgmaxOptions options = {
      .axis = request.has_axis() ? std::optional(request.axis()) : std::nullopt,
      .keepdims = request.keepdims()};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanArgmax(x, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::TopKRequest& request) {
  if (!request.has_k()) return Invalid("k is missing");
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const TopKOptions options = {.k = request.k(), .axis = request.has_axis() ? request.axis() : -1};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanTopK(x, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::RmsNormRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const RmsNormOptions options = {
      .weight = request.has_weight() ? fields.Optional("weight", *request.mutable_weight())
                                     : std::nullopt,
      .epsilon = request.has_epsilon() ? std::optional(request.epsilon()) : std::nullopt};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanRmsNorm(x, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::LogSoftmaxRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const int64_t axis = request.has_axis() ? request.axis() : -1;
  RETURN_IF_ERROR(fields.status());
  return graph::PlanLogSoftmax(x, axis);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::DropoutRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const DropoutOptions options = {
      .p = request.has_p() ? request.p() : 0.5,
      .seed = request.has_seed() ? fields.Optional("seed", *request.mutable_seed()) : std::nullopt};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanDropout(x, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::AttentionRequest& request) {
  const Tensor q = fields.Operand("q", *request.mutable_q());
  const Tensor k = fields.Operand("k", *request.mutable_k());
  const Tensor v = fields.Operand("v", *request.mutable_v());
  const AttentionOptions options = {
      .heads = request.has_heads() ? std::optional(request.heads()) : std::nullopt,
      .kv_heads = request.has_kv_heads() ? std::optional(request.kv_heads()) : std::nullopt,
      .scale = request.has_scale() ? std::optional(request.scale()) : std::nullopt,
      .causal = request.causal(),
      .window = request.has_window() ? std::optional(request.window()) : std::nullopt,
      .lengths = request.has_lengths() ? fields.Optional("lengths", *request.mutable_lengths())
                                       : std::nullopt,
      .bias = request.has_bias() ? fields.Optional("bias", *request.mutable_bias()) : std::nullopt};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanAttention(q, k, v, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::AttentionGradRequest& request) {
  const Tensor q = fields.Operand("q", *request.mutable_q());
  const Tensor k = fields.Operand("k", *request.mutable_k());
  const Tensor v = fields.Operand("v", *request.mutable_v());
  const Tensor grad = fields.Operand("grad", *request.mutable_grad());
  const AttentionOptions options = {
      .heads = request.has_heads() ? std::optional(request.heads()) : std::nullopt,
      .kv_heads = request.has_kv_heads() ? std::optional(request.kv_heads()) : std::nullopt,
      .scale = request.has_scale() ? std::optional(request.scale()) : std::nullopt,
      .causal = request.causal(),
      .window = request.has_window() ? std::optional(request.window()) : std::nullopt,
      .lengths = request.has_lengths() ? fields.Optional("lengths", *request.mutable_lengths())
                                       : std::nullopt,
      .bias = request.has_bias() ? fields.Optional("bias", *request.mutable_bias()) : std::nullopt};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanAttentionGrad(q, k, v, grad, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::GraphAttentionRequest& request) {
  const Tensor q = fields.Operand("q", *request.mutable_q());
  const Tensor k = fields.Operand("k", *request.mutable_k());
  const Tensor v = fields.Operand("v", *request.mutable_v());
  const Tensor edges = fields.Operand("edges", *request.mutable_edges());
  const GraphAttentionOptions options = {
      .heads = request.has_heads() ? request.heads() : 1,
      .score = fields.Choice<Score>("score", request.score(), v1::Score_MAX).value_or(Score::kDot),
      .scale = request.has_scale() ? std::optional(request.scale()) : std::nullopt,
      .negative_slope = request.has_negative_slope() ? request.negative_slope() : 0.2,
      .weight = request.has_weight() ? fields.Optional("weight", *request.mutable_weight())
                                     : std::nullopt,
      .bias = request.has_bias() ? fields.Optional("bias", *request.mutable_bias()) : std::nullopt,
      .edge_k = request.has_edge_k() ? fields.Optional("edge_k", *request.mutable_edge_k())
                                     : std::nullopt,
      .edge_v = request.has_edge_v() ? fields.Optional("edge_v", *request.mutable_edge_v())
                                     : std::nullopt,
      .dropout = request.dropout(),
      .seed = request.has_seed() ? fields.Optional("seed", *request.mutable_seed()) : std::nullopt};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanGraphAttention(q, k, v, edges, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::GraphAttentionGradRequest& request) {
  const Tensor q = fields.Operand("q", *request.mutable_q());
  const Tensor k = fields.Operand("k", *request.mutable_k());
  const Tensor v = fields.Operand("v", *request.mutable_v());
  const Tensor edges = fields.Operand("edges", *request.mutable_edges());
  const Tensor grad = fields.Operand("grad", *request.mutable_grad());
  const GraphAttentionOptions options = {
      .heads = request.has_heads() ? request.heads() : 1,
      .score = fields.Choice<Score>("score", request.score(), v1::Score_MAX).value_or(Score::kDot),
      .scale = request.has_scale() ? std::optional(request.scale()) : std::nullopt,
      .negative_slope = request.has_negative_slope() ? request.negative_slope() : 0.2,
      .weight = request.has_weight() ? fields.Optional("weight", *request.mutable_weight())
                                     : std::nullopt,
      .bias = request.has_bias() ? fields.Optional("bias", *request.mutable_bias()) : std::nullopt,
      .edge_k = request.has_edge_k() ? fields.Optional("edge_k", *request.mutable_edge_k())
                                     : std::nullopt,
      .edge_v = request.has_edge_v() ? fields.Optional("edge_v", *request.mutable_edge_v())
                                     : std::nullopt,
      .dropout = request.dropout(),
      .seed = request.has_seed() ? fields.Optional("seed", *request.mutable_seed()) : std::nullopt};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanGraphAttentionGrad(q, k, v, edges, grad, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::SegmentReduceRequest& request) {
  if (!request.has_size()) return Invalid("size is missing");
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const Tensor index = fields.Operand("index", *request.mutable_index());
  const SegmentReduceOptions options = {
      .size = request.size(),
      .reduce = fields.Choice<Reduction>("reduce", request.reduce(), v1::Reduction_MAX)
                    .value_or(Reduction::kSum)};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanSegmentReduce(x, index, options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::EliminateZerosRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  RETURN_IF_ERROR(fields.status());
  return graph::PlanEliminateZeros(x);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::ArangeRequest& request) {
  if (!request.has_start()) return Invalid("start is missing");
  if (!request.has_stop()) return Invalid("stop is missing");
  const ArangeOptions options = {.start = request.start(),
                                 .stop = request.stop(),
                                 .step = request.has_step() ? request.step() : 1};
  RETURN_IF_ERROR(fields.status());
  return graph::PlanArange(options);
}

absl::StatusOr<Plan> PlanFor(RequestFields& fields, v1::StopGradientRequest& request) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  RETURN_IF_ERROR(fields.status());
  return graph::PlanStopGradient(x);
}

void Differentiate(RequestFields& fields, v1::GemmRequest& request, Backward& backward) {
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
  graph::DifferentiateGemm(backward, a, b, options);
}

void Differentiate(RequestFields& fields, v1::StridedBatchMatmulRequest& request,
                   Backward& backward) {
  const Tensor a = fields.Operand("a", *request.mutable_a());
  const Tensor b = fields.Operand("b", *request.mutable_b());
  const StridedBatchMatmulOptions options = {
      .m = ListOf(request.m()),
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
  graph::DifferentiateStridedBatchMatmul(backward, a, b, options);
}

void Differentiate(RequestFields& fields, v1::MaskedMatmulRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const Tensor y = fields.Operand("y", *request.mutable_y());
  const Tensor mask = fields.Operand("mask", *request.mutable_mask());
  const MaskedMatmulOptions options = {.trans_y = request.trans_y(),
                                       .alpha = request.has_alpha() ? request.alpha() : 1,
                                       .beta = request.beta()};
  graph::DifferentiateMaskedMatmul(backward, x, y, mask, options);
}

void Differentiate(RequestFields& fields, v1::SparseSoftmaxRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const int64_t axis = request.has_axis() ? request.axis() : -1;
  graph::DifferentiateSoftmax(backward, x, axis);
}

void Differentiate(RequestFields& fields, v1::SparseMatmulRequest& request, Backward& backward) {
  const Tensor a = fields.Operand("a", *request.mutable_a());
  const Tensor b = fields.Operand("b", *request.mutable_b());
  const SparseMatmulOptions options = {
      .c = request.has_c() ? fields.Optional("c", *request.mutable_c()) : std::nullopt,
      .alpha = request.has_alpha() ? request.alpha() : 1,
      .beta = request.has_beta() ? request.beta() : 1,
      .trans_a = request.trans_a(),
      .reduce = fields.Choice<Reduction>("reduce", request.reduce(), v1::Reduction_MAX)
                    .value_or(Reduction::kSum),
      .top_k = request.has_top_k() ? std::optional(request.top_k()) : std::nullopt};
  graph::DifferentiateSparseMatmul(backward, a, b, options);
}

void Differentiate(RequestFields& fields, v1::SparseAttentionRequest& request, Backward& backward) {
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
  graph::DifferentiateSparseAttention(backward, q, k, v, mask, options);
}

void Differentiate(RequestFields& fields, v1::SparseCompressedTensorRequest& request,
                   Backward& backward) {
  const Tensor compressed_indices =
      fields.Operand("compressed_indices", *request.mutable_compressed_indices());
  const Tensor plain_indices = fields.Operand("plain_indices", *request.mutable_plain_indices());
  const Tensor values = fields.Operand("values", *request.mutable_values());
  const SparseCompressedTensorOptions options = {
      .layout = fields.Enum("layout", request.layout()).value_or(Layout()),
      .size = request.has_size() ? std::optional(ListOf(request.size().dims())) : std::nullopt,
      .dtype = fields.Enum("dtype", request.dtype()),
      .strict = request.strict()};
  graph::DifferentiateSparseCompressedTensor(backward, compressed_indices, plain_indices, values,
                                             options);
}

void Differentiate(RequestFields& fields, v1::SparseCooTensorRequest& request, Backward& backward) {
  const Tensor indices = fields.Operand("indices", *request.mutable_indices());
  const Tensor values = fields.Operand("values", *request.mutable_values());
  const SparseCooTensorOptions options = {
      .size = request.has_size() ? std::optional(ListOf(request.size().dims())) : std::nullopt,
      .dtype = fields.Enum("dtype", request.dtype())};
  graph::DifferentiateSparseCooTensor(backward, indices, values, options);
}

void Differentiate(RequestFields& fields, v1::ConvertRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const ConvertOptions options = {
      .layout = fields.Enum("layout", request.layout()),
      .blocksize = fields.Entries<2>("blocksize", request.blocksize(), "rows and columns"),
      .dense_dim = request.dense_dim(),
      .dtype = fields.Enum("dtype", request.dtype())};
  graph::DifferentiateConvert(backward, x, options);
}

void Differentiate(RequestFields& fields, v1::ElementwiseRequest& request, Backward& backward) {
  const Tensor a = fields.Operand("a", *request.mutable_a());
  const auto use = [&](kernels::MapFunction map, const graph::MapOptions& options) {
    graph::DifferentiateMap(backward, map, a, options);
  };
  switch (request.function()) {
    case v1::ElementwiseRequest::FUNCTION_ADD:
      return use(kernels::MapFunction::kAdd,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_MULTIPLY:
      return use(kernels::MapFunction::kMultiply,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_RELU:
      return use(kernels::MapFunction::kRelu, {.parameter = request.negative_slope()});
    case v1::ElementwiseRequest::FUNCTION_GELU:
      return use(kernels::MapFunction::kGelu,
                 {.approximate = fields
                                     .Choice<Approximation>("approximate", request.approximate(),
                                                            v1::Approximation_MAX)
                                     .value_or(Approximation::kNone)});
    case v1::ElementwiseRequest::FUNCTION_SUBTRACT:
      return use(kernels::MapFunction::kSubtract,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_DIVIDE:
      return use(kernels::MapFunction::kDivide,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_MAXIMUM:
      return use(kernels::MapFunction::kMaximum,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_MINIMUM:
      return use(kernels::MapFunction::kMinimum,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_POW:
      return use(kernels::MapFunction::kPow,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_NEGATIVE:
      return use(kernels::MapFunction::kNegative, {});
    case v1::ElementwiseRequest::FUNCTION_ABS:
      return use(kernels::MapFunction::kAbs, {});
    case v1::ElementwiseRequest::FUNCTION_SQUARE:
      return use(kernels::MapFunction::kSquare, {});
    case v1::ElementwiseRequest::FUNCTION_SQRT:
      return use(kernels::MapFunction::kSqrt, {});
    case v1::ElementwiseRequest::FUNCTION_RSQRT:
      return use(kernels::MapFunction::kRsqrt, {});
    case v1::ElementwiseRequest::FUNCTION_RECIPROCAL:
      return use(kernels::MapFunction::kReciprocal, {});
    case v1::ElementwiseRequest::FUNCTION_EXP:
      return use(kernels::MapFunction::kExp, {});
    case v1::ElementwiseRequest::FUNCTION_EXPM1:
      return use(kernels::MapFunction::kExpm1, {});
    case v1::ElementwiseRequest::FUNCTION_LOG:
      return use(kernels::MapFunction::kLog, {});
    case v1::ElementwiseRequest::FUNCTION_LOG1P:
      return use(kernels::MapFunction::kLog1p, {});
    case v1::ElementwiseRequest::FUNCTION_SIN:
      return use(kernels::MapFunction::kSin, {});
    case v1::ElementwiseRequest::FUNCTION_COS:
      return use(kernels::MapFunction::kCos, {});
    case v1::ElementwiseRequest::FUNCTION_TANH:
      return use(kernels::MapFunction::kTanh, {});
    case v1::ElementwiseRequest::FUNCTION_ERF:
      return use(kernels::MapFunction::kErf, {});
    case v1::ElementwiseRequest::FUNCTION_SIGMOID:
      return use(kernels::MapFunction::kSigmoid, {});
    case v1::ElementwiseRequest::FUNCTION_SILU:
      return use(kernels::MapFunction::kSilu, {});
    case v1::ElementwiseRequest::FUNCTION_ELU:
      return use(kernels::MapFunction::kElu,
                 {.parameter = request.has_alpha() ? request.alpha() : 1});
    case v1::ElementwiseRequest::FUNCTION_CLIP:
      return use(
          kernels::MapFunction::kClip,
          {.min = request.has_min() ? fields.Optional("min", *request.mutable_min()) : std::nullopt,
           .max =
               request.has_max() ? fields.Optional("max", *request.mutable_max()) : std::nullopt});
    case v1::ElementwiseRequest::FUNCTION_WHERE:
      return use(kernels::MapFunction::kWhere,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype()),
                  .condition = fields.Operand("condition", *request.mutable_condition())});
    case v1::ElementwiseRequest::FUNCTION_EQUAL:
      return use(kernels::MapFunction::kEqual,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_NOT_EQUAL:
      return use(kernels::MapFunction::kNotEqual,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_LESS:
      return use(kernels::MapFunction::kLess,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_LESS_EQUAL:
      return use(kernels::MapFunction::kLessEqual,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_GREATER:
      return use(kernels::MapFunction::kGreater,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_GREATER_EQUAL:
      return use(kernels::MapFunction::kGreaterEqual,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_LOGICAL_AND:
      return use(kernels::MapFunction::kLogicalAnd,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_LOGICAL_OR:
      return use(kernels::MapFunction::kLogicalOr,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_LOGICAL_XOR:
      return use(kernels::MapFunction::kLogicalXor,
                 {.b = fields.Operand("b", *request.mutable_b()),
                  .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case v1::ElementwiseRequest::FUNCTION_LOGICAL_NOT:
      return use(kernels::MapFunction::kLogicalNot, {});
    default:
      return;
  }
}

void Differentiate(RequestFields& fields, v1::LayerNormRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const LayerNormOptions options = {
      .weight = request.has_weight() ? fields.Optional("weight", *request.mutable_weight())
                                     : std::nullopt,
      .bias = request.has_bias() ? fields.Optional("bias", *request.mutable_bias()) : std::nullopt,
      .epsilon = request.has_epsilon() ? request.epsilon() : 1e-5};
  graph::DifferentiateLayerNorm(backward, x, options);
}

void Differentiate(RequestFields& fields, v1::ReshapeRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const std::vector<int64_t> shape = ListOf(request.shape());
  graph::DifferentiateReshape(backward, x, shape);
}

void Differentiate(RequestFields& fields, v1::ValuesRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  graph::DifferentiateValues(backward, x);
}

void Differentiate(RequestFields& fields, v1::WithValuesRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const Tensor values = fields.Operand("values", *request.mutable_values());
  graph::DifferentiateWithValues(backward, x, values);
}

void Differentiate(RequestFields& fields, v1::PermuteDimsRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const std::vector<int64_t> axes = ListOf(request.axes());
  graph::DifferentiatePermuteDims(backward, x, axes);
}

void Differentiate(RequestFields& fields, v1::SliceRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const SliceOptions options = {
      .axis = request.axis(),
      .start = request.has_start() ? std::optional(request.start()) : std::nullopt,
      .stop = request.has_stop() ? std::optional(request.stop()) : std::nullopt,
      .step = request.has_step() ? request.step() : 1};
  graph::DifferentiateSlice(backward, x, options);
}

void Differentiate(RequestFields& fields, v1::ConcatRequest& request, Backward& backward) {
  const std::vector<Tensor> tensors = fields.Operands("tensors", *request.mutable_tensors());
  const int64_t axis = request.axis();
  graph::DifferentiateConcat(backward, tensors, axis);
}

void Differentiate(RequestFields& fields, v1::BroadcastToRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const std::vector<int64_t> shape = ListOf(request.shape());
  graph::DifferentiateBroadcastTo(backward, x, shape);
}

void Differentiate(RequestFields& fields, v1::TakeRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const Tensor indices = fields.Operand("indices", *request.mutable_indices());
  const int64_t axis = request.axis();
  graph::DifferentiateTake(backward, x, indices, axis);
}

void Differentiate(RequestFields& fields, v1::SumRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const SumOptions options = {
      .axis = request.has_axis() ? std::optional(ListOf(request.axis().dims())) : std::nullopt,
      .keepdims = request.keepdims()};
  graph::DifferentiateSum(backward, x, options);
}

void Differentiate(RequestFields& fields, v1::MeanRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const MeanOptions options = {
      .axis = request.has_axis() ? std::optional(ListOf(request.axis().dims())) : std::nullopt,
      .keepdims = request.keepdims()};
  graph::DifferentiateMean(backward, x, options);
}

void Differentiate(RequestFields& fields, v1::MaxRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const MaxOptions options = {
      .axis = request.has_axis() ? std::optional(ListOf(request.axis().dims())) : std::nullopt,
      .keepdims = request.keepdims()};
  graph::DifferentiateMax(backward, x, options);
}

void Differentiate(RequestFields& fields, v1::MinRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const MinOptions options = {
      .axis = request.has_axis() ? std::optional(ListOf(request.axis().dims())) : std::nullopt,
      .keepdims = request.keepdims()};
  graph::DifferentiateMin(backward, x, options);
}

void Differentiate(RequestFields& fields, v1::TopKRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const TopKOptions options = {.k = request.k(), .axis = request.has_axis() ? request.axis() : -1};
  graph::DifferentiateTopK(backward, x, options);
}

void Differentiate(RequestFields& fields, v1::RmsNormRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const RmsNormOptions options = {
      .weight = request.has_weight() ? fields.Optional("weight", *request.mutable_weight())
                                     : std::nullopt,
      .epsilon = request.has_epsilon() ? std::optional(request.epsilon()) : std::nullopt};
  graph::DifferentiateRmsNorm(backward, x, options);
}

void Differentiate(RequestFields& fields, v1::LogSoftmaxRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const int64_t axis = request.has_axis() ? request.axis() : -1;
  graph::DifferentiateLogSoftmax(backward, x, axis);
}

void Differentiate(RequestFields& fields, v1::DropoutRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const DropoutOptions options = {
      .p = request.has_p() ? request.p() : 0.5,
      .seed = request.has_seed() ? fields.Optional("seed", *request.mutable_seed()) : std::nullopt};
  graph::DifferentiateDropout(backward, x, options);
}

void Differentiate(RequestFields& fields, v1::AttentionRequest& request, Backward& backward) {
  const Tensor q = fields.Operand("q", *request.mutable_q());
  const Tensor k = fields.Operand("k", *request.mutable_k());
  const Tensor v = fields.Operand("v", *request.mutable_v());
  const AttentionOptions options = {
      .heads = request.has_heads() ? std::optional(request.heads()) : std::nullopt,
      .kv_heads = request.has_kv_heads() ? std::optional(request.kv_heads()) : std::nullopt,
      .scale = request.has_scale() ? std::optional(request.scale()) : std::nullopt,
      .causal = request.causal(),
      .window = request.has_window() ? std::optional(request.window()) : std::nullopt,
      .lengths = request.has_lengths() ? fields.Optional("lengths", *request.mutable_lengths())
                                       : std::nullopt,
      .bias = request.has_bias() ? fields.Optional("bias", *request.mutable_bias()) : std::nullopt};
  graph::DifferentiateAttention(backward, q, k, v, options);
}

void Differentiate(RequestFields& fields, v1::GraphAttentionRequest& request, Backward& backward) {
  const Tensor q = fields.Operand("q", *request.mutable_q());
  const Tensor k = fields.Operand("k", *request.mutable_k());
  const Tensor v = fields.Operand("v", *request.mutable_v());
  const Tensor edges = fields.Operand("edges", *request.mutable_edges());
  const GraphAttentionOptions options = {
      .heads = request.has_heads() ? request.heads() : 1,
      .score = fields.Choice<Score>("score", request.score(), v1::Score_MAX).value_or(Score::kDot),
      .scale = request.has_scale() ? std::optional(request.scale()) : std::nullopt,
      .negative_slope = request.has_negative_slope() ? request.negative_slope() : 0.2,
      .weight = request.has_weight() ? fields.Optional("weight", *request.mutable_weight())
                                     : std::nullopt,
      .bias = request.has_bias() ? fields.Optional("bias", *request.mutable_bias()) : std::nullopt,
      .edge_k = request.has_edge_k() ? fields.Optional("edge_k", *request.mutable_edge_k())
                                     : std::nullopt,
      .edge_v = request.has_edge_v() ? fields.Optional("edge_v", *request.mutable_edge_v())
                                     : std::nullopt,
      .dropout = request.dropout(),
      .seed = request.has_seed() ? fields.Optional("seed", *request.mutable_seed()) : std::nullopt};
  graph::DifferentiateGraphAttention(backward, q, k, v, edges, options);
}

void Differentiate(RequestFields& fields, v1::SegmentReduceRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  const Tensor index = fields.Operand("index", *request.mutable_index());
  const SegmentReduceOptions options = {
      .size = request.size(),
      .reduce = fields.Choice<Reduction>("reduce", request.reduce(), v1::Reduction_MAX)
                    .value_or(Reduction::kSum)};
  graph::DifferentiateSegmentReduce(backward, x, index, options);
}

void Differentiate(RequestFields& fields, v1::EliminateZerosRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  graph::DifferentiateEliminateZeros(backward, x);
}

void Differentiate(RequestFields& fields, v1::StopGradientRequest& request, Backward& backward) {
  const Tensor x = fields.Operand("x", *request.mutable_x());
  graph::DifferentiateStopGradient(backward, x);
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

HostNeeds NeedsOf(const v1::PermuteDimsRequest& request) {
  return {.list_bytes = BytesOf(request.axes())};
}

HostNeeds NeedsOf(const v1::BroadcastToRequest& request) {
  return {.list_bytes = BytesOf(request.shape())};
}

HostNeeds NeedsOf(const v1::EliminateZerosRequest& /*request*/) { return {.builds_pattern = true}; }

template <typename Request>
constexpr Operator OperatorFor(const char* name, int results) {
  Operator op = {
      name, results, []() -> const Message& { return Request::default_instance(); },
      [](const Message& request) { return NeedsOf(static_cast<const Request&>(request)); },
      [](Message& request, ResolveOperand resolve) {
        RequestFields fields(resolve);
        return PlanFor(fields, static_cast<Request&>(request));
      }};
  if constexpr (requires(RequestFields f, Request r, Backward b) { Differentiate(f, r, b); }) {
    op.differentiate = [](Message& request, ResolveOperand resolve, Backward& backward) {
      RequestFields fields(resolve);
      Differentiate(fields, static_cast<Request&>(request), backward);
    };
  }
  return op;
}

constexpr Operator kOperators[] = {
    OperatorFor<v1::GemmRequest>("Gemm", 1),
    OperatorFor<v1::StridedBatchMatmulRequest>("StridedBatchMatmul", 1),
    OperatorFor<v1::MaskedMatmulRequest>("MaskedMatmul", 1),
    OperatorFor<v1::SparseSoftmaxRequest>("SparseSoftmax", 1),
    OperatorFor<v1::SparseMatmulRequest>("SparseMatmul", 1),
    OperatorFor<v1::SparseAttentionRequest>("SparseAttention", 1),
    OperatorFor<v1::MaskedMatmulGradRequest>("MaskedMatmulGrad", 3),
    OperatorFor<v1::SparseSoftmaxGradRequest>("SparseSoftmaxGrad", 1),
    OperatorFor<v1::SparseMatmulGradRequest>("SparseMatmulGrad", 3),
    OperatorFor<v1::SparseAttentionGradRequest>("SparseAttentionGrad", 3),
    OperatorFor<v1::SparseCompressedTensorRequest>("SparseCompressedTensor", 1),
    OperatorFor<v1::SparseCooTensorRequest>("SparseCooTensor", 1),
    OperatorFor<v1::ConvertRequest>("Convert", 1),
    OperatorFor<v1::ElementwiseRequest>("Elementwise", 1),
    OperatorFor<v1::LayerNormRequest>("LayerNorm", 1),
    OperatorFor<v1::ReshapeRequest>("Reshape", 1),
    OperatorFor<v1::ValuesRequest>("Values", 1),
    OperatorFor<v1::WithValuesRequest>("WithValues", 1),
    OperatorFor<v1::PermuteDimsRequest>("PermuteDims", 1),
    OperatorFor<v1::SliceRequest>("Slice", 1),
    OperatorFor<v1::ConcatRequest>("Concat", 1),
    OperatorFor<v1::BroadcastToRequest>("BroadcastTo", 1),
    OperatorFor<v1::TakeRequest>("Take", 1),
    OperatorFor<v1::SumRequest>("Sum", 1),
    OperatorFor<v1::MeanRequest>("Mean", 1),
    OperatorFor<v1::MaxRequest>("Max", 1),
    OperatorFor<v1::MinRequest>("Min", 1),
    OperatorFor<v1::ArgmaxRequest>("Argmax", 1),
    OperatorFor<v1::TopKRequest>("TopK", 2),
    OperatorFor<v1::RmsNormRequest>("RmsNorm", 1),
    OperatorFor<v1::LogSoftmaxRequest>("LogSoftmax", 1),
    OperatorFor<v1::DropoutRequest>("Dropout", 1),
    OperatorFor<v1::AttentionRequest>("Attention", 1),
    OperatorFor<v1::AttentionGradRequest>("AttentionGrad", 4),
    OperatorFor<v1::GraphAttentionRequest>("GraphAttention", 1),
    OperatorFor<v1::GraphAttentionGradRequest>("GraphAttentionGrad", 7),
    OperatorFor<v1::SegmentReduceRequest>("SegmentReduce", 1),
    OperatorFor<v1::EliminateZerosRequest>("EliminateZeros", 1),
    OperatorFor<v1::ArangeRequest>("Arange", 1),
    OperatorFor<v1::StopGradientRequest>("StopGradient", 1),
};

}  // namespace

std::span<const Operator> Operators() { return kOperators; }

}  // namespace matlane::server
