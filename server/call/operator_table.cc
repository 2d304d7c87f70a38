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
      return plan(kernels::MapFunction::kGelu,
                  {.approximate = fields
                                      .Choice<Approximation>("approximate", request.approximate(),
                                                             v1::Approximation_MAX)
                                      .value_or(Approximation::kNone)});
    case Request::FUNCTION_SUBTRACT:
      return plan(kernels::MapFunction::kSubtract,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_DIVIDE:
      return plan(kernels::MapFunction::kDivide,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_MAXIMUM:
      return plan(kernels::MapFunction::kMaximum,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_MINIMUM:
      return plan(kernels::MapFunction::kMinimum,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_POW:
      return plan(kernels::MapFunction::kPow,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_NEGATIVE:
      return plan(kernels::MapFunction::kNegative, {});
    case Request::FUNCTION_ABS:
      return plan(kernels::MapFunction::kAbs, {});
    case Request::FUNCTION_SQUARE:
      return plan(kernels::MapFunction::kSquare, {});
    case Request::FUNCTION_SQRT:
      return plan(kernels::MapFunction::kSqrt, {});
    case Request::FUNCTION_RSQRT:
      return plan(kernels::MapFunction::kRsqrt, {});
    case Request::FUNCTION_RECIPROCAL:
      return plan(kernels::MapFunction::kReciprocal, {});
    case Request::FUNCTION_EXP:
      return plan(kernels::MapFunction::kExp, {});
    case Request::FUNCTION_EXPM1:
      return plan(kernels::MapFunction::kExpm1, {});
    case Request::FUNCTION_LOG:
      return plan(kernels::MapFunction::kLog, {});
    case Request::FUNCTION_LOG1P:
      return plan(kernels::MapFunction::kLog1p, {});
    case Request::FUNCTION_SIN:
      return plan(kernels::MapFunction::kSin, {});
    case Request::FUNCTION_COS:
      return plan(kernels::MapFunction::kCos, {});
    case Request::FUNCTION_TANH:
      return plan(kernels::MapFunction::kTanh, {});
    case Request::FUNCTION_ERF:
      return plan(kernels::MapFunction::kErf, {});
    case Request::FUNCTION_SIGMOID:
      return plan(kernels::MapFunction::kSigmoid, {});
    case Request::FUNCTION_SILU:
      return plan(kernels::MapFunction::kSilu, {});
    case Request::FUNCTION_ELU:
      return plan(kernels::MapFunction::kElu,
                  {.parameter = request.has_alpha() ? request.alpha() : 1});
    case Request::FUNCTION_CLIP:
      return plan(
          kernels::MapFunction::kClip,
          {.min = request.has_min() ? fields.Optional("min", *request.mutable_min()) : std::nullopt,
           .max =
               request.has_max() ? fields.Optional("max", *request.mutable_max()) : std::nullopt});
    case Request::FUNCTION_WHERE:
      return plan(kernels::MapFunction::kWhere,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype()),
                   .condition = fields.Operand("condition", *request.mutable_condition())});
    case Request::FUNCTION_EQUAL:
      return plan(kernels::MapFunction::kEqual,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_NOT_EQUAL:
      return plan(kernels::MapFunction::kNotEqual,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_LESS:
      return plan(kernels::MapFunction::kLess,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_LESS_EQUAL:
      return plan(kernels::MapFunction::kLessEqual,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_GREATER:
      return plan(kernels::MapFunction::kGreater,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_GREATER_EQUAL:
      return plan(kernels::MapFunction::kGreaterEqual,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_LOGICAL_AND:
      return plan(kernels::MapFunction::kLogicalAnd,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_LOGICAL_OR:
      return plan(kernels::MapFunction::kLogicalOr,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_LOGICAL_XOR:
      return plan(kernels::MapFunction::kLogicalXor,
                  {.b = fields.Operand("b", *request.mutable_b()),
                   .dst_dtype = fields.Enum("dst_dtype", request.dst_dtype())});
    case Request::FUNCTION_LOGICAL_NOT:
      return plan(kernels::MapFunction::kLogicalNot, {});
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
    OperatorFor<v1::PermuteDimsRequest>("PermuteDims"),
    OperatorFor<v1::SliceRequest>("Slice"),
    OperatorFor<v1::ConcatRequest>("Concat"),
    OperatorFor<v1::BroadcastToRequest>("BroadcastTo"),
    OperatorFor<v1::TakeRequest>("Take"),
    OperatorFor<v1::SumRequest>("Sum"),
    OperatorFor<v1::MeanRequest>("Mean"),
    OperatorFor<v1::MaxRequest>("Max"),
    OperatorFor<v1::MinRequest>("Min"),
    OperatorFor<v1::ArgmaxRequest>("Argmax"),
    OperatorFor<v1::TopKRequest>("TopK"),
    OperatorFor<v1::RmsNormRequest>("RmsNorm"),
    OperatorFor<v1::LogSoftmaxRequest>("LogSoftmax"),
    OperatorFor<v1::DropoutRequest>("Dropout"),
    OperatorFor<v1::AttentionRequest>("Attention"),
    OperatorFor<v1::AttentionGradRequest>("AttentionGrad"),
    OperatorFor<v1::GraphAttentionRequest>("GraphAttention"),
    OperatorFor<v1::GraphAttentionGradRequest>("GraphAttentionGrad"),
    OperatorFor<v1::SegmentReduceRequest>("SegmentReduce"),
    OperatorFor<v1::EliminateZerosRequest>("EliminateZeros"),
};

}  // namespace

std::span<const Operator> Operators() { return kOperators; }

}  // namespace matlane::server
