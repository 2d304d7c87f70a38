#include "server/call/operator_table.h"

#include "base/status.h"
#include "graph/ops/operators.h"
#include "proto/codec.h"

namespace matlane::server {
namespace {

using graph::Plan;

// Decodes a request's fields.
class Fields : public FirstError {
 public:
  explicit Fields(ResolveOperand resolve) : resolve_(resolve) {}

  Tensor Operand(const char* name, v1::Operand* message) { return Check(resolve_(name, *message)); }

  std::optional<Tensor> Optional(const char* name, v1::Operand* message) {
    if (message->kind_case() == v1::Operand::KIND_NOT_SET && message->ByteSizeLong() == 0)
      return {};
    return Operand(name, message);
  }

  template <typename Wire>
  auto Enum(const char* name, Wire value) {
    return Check(FromProto(name, value));
  }

  static std::vector<int64_t> List(const google::protobuf::RepeatedField<int64_t>& list) {
    return {list.begin(), list.end()};
  }

  template <typename Request>
  std::optional<Shape> Size(const Request& request) {
    return request.has_size() ? std::optional(List(request.size().dims())) : std::nullopt;
  }

 private:
  ResolveOperand resolve_;
};

template <typename Request>
double Alpha(const Request& r) {
  return r.has_alpha() ? r.alpha() : 1;
}

template <typename Request>
double Beta(const Request& r) {
  return r.has_beta() ? r.beta() : 1;
}

template <typename Request>
int64_t Axis(const Request& r) {
  return r.has_axis() ? r.axis() : -1;
}

template <typename Request>
MaskedMatmulOptions MaskedOptions(const Request& r) {
  return {r.trans_y(), Alpha(r), r.beta()};
}

template <typename Request>
SparseMatmulOptions MatmulOptions(Fields& f, Request& r) {
  return {f.Optional("c", r.mutable_c()), Alpha(r), Beta(r), r.trans_a()};
}

template <typename Request>
SparseAttentionOptions AttentionOptions(Fields& f, Request& r) {
  return {r.has_heads() ? std::optional(r.heads()) : std::nullopt,
          r.has_scale() ? std::optional(r.scale()) : std::nullopt,
          f.Optional("key_keep", r.mutable_key_keep()),
          f.Optional("attn_keep", r.mutable_attn_keep())};
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::GemmRequest& r) {
  return graph::PlanGemm(
      f.Operand("a", r.mutable_a()), f.Operand("b", r.mutable_b()),
      {.c = f.Optional("c", r.mutable_c()),
       .alpha = Alpha(r),
       .beta = Beta(r),
       .trans_a = r.trans_a(),
       .trans_b = r.trans_b(),
       .bias = f.Optional("bias", r.mutable_bias()),
       .dst_dtype = f.Enum("dst_dtype", r.dst_dtype()),
       .offset_a = r.offset_a(),
       .offset_b = r.offset_b(),
       .scale = f.Optional("scale", r.mutable_scale()),
       .activation = f.Enum("activation", r.activation()).value_or(Activation::kNone),
       .format_out = f.Enum("format_out", r.format_out()).value_or(Layout::kDense),
       .allow_tf32 = r.allow_tf32()});
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::StridedBatchMatmulRequest& r) {
  return graph::PlanStridedBatchMatmul(
      f.Operand("a", r.mutable_a()), f.Operand("b", r.mutable_b()),
      {Fields::List(r.m()), Fields::List(r.n()), Fields::List(r.k()), Fields::List(r.lda()),
       Fields::List(r.ldb()), Fields::List(r.ldc()), Fields::List(r.stride_a()),
       Fields::List(r.stride_b()), Fields::List(r.stride_c()), r.has_head_num() ? r.head_num() : 1,
       r.transpose_a(), r.transpose_b()});
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::MaskedMatmulRequest& r) {
  return graph::PlanMaskedMatmul(f.Operand("x", r.mutable_x()), f.Operand("y", r.mutable_y()),
                                 f.Operand("mask", r.mutable_mask()), MaskedOptions(r));
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::MaskedMatmulGradRequest& r) {
  return graph::PlanMaskedMatmulGrad(f.Operand("x", r.mutable_x()), f.Operand("y", r.mutable_y()),
                                     f.Operand("mask", r.mutable_mask()),
                                     f.Operand("grad", r.mutable_grad()), MaskedOptions(r));
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::SparseSoftmaxRequest& r) {
  return graph::PlanSoftmax(f.Operand("x", r.mutable_x()), Axis(r));
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::SparseSoftmaxGradRequest& r) {
  return graph::PlanSoftmaxGrad(f.Operand("y", r.mutable_y()), f.Operand("grad", r.mutable_grad()),
                                Axis(r));
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::SparseMatmulRequest& r) {
  return graph::PlanSparseMatmul(f.Operand("a", r.mutable_a()), f.Operand("b", r.mutable_b()),
                                 MatmulOptions(f, r));
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::SparseMatmulGradRequest& r) {
  return graph::PlanSparseMatmulGrad(f.Operand("a", r.mutable_a()), f.Operand("b", r.mutable_b()),
                                     f.Operand("grad", r.mutable_grad()), MatmulOptions(f, r));
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::SparseAttentionRequest& r) {
  return graph::PlanSparseAttention(f.Operand("q", r.mutable_q()), f.Operand("k", r.mutable_k()),
                                    f.Operand("v", r.mutable_v()),
                                    f.Operand("mask", r.mutable_mask()), AttentionOptions(f, r));
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::SparseAttentionGradRequest& r) {
  return graph::PlanSparseAttentionGrad(
      f.Operand("q", r.mutable_q()), f.Operand("k", r.mutable_k()), f.Operand("v", r.mutable_v()),
      f.Operand("mask", r.mutable_mask()), f.Operand("grad", r.mutable_grad()),
      AttentionOptions(f, r));
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::SparseCompressedTensorRequest& r) {
  if (r.layout() == v1::LAYOUT_UNSPECIFIED) return Invalid("layout is missing");
  return graph::PlanSparseCompressedTensor(
      f.Operand("compressed_indices", r.mutable_compressed_indices()),
      f.Operand("plain_indices", r.mutable_plain_indices()),
      f.Operand("values", r.mutable_values()),
      {f.Enum("layout", r.layout()).value_or(Layout::kCsr), f.Size(r), f.Enum("dtype", r.dtype()),
       r.strict()});
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::SparseCooTensorRequest& r) {
  return graph::PlanSparseCooTensor(f.Operand("indices", r.mutable_indices()),
                                    f.Operand("values", r.mutable_values()),
                                    {f.Size(r), f.Enum("dtype", r.dtype())});
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::ConvertRequest& r) {
  ConvertOptions options = {.layout = f.Enum("layout", r.layout()),
                            .dense_dim = r.dense_dim(),
                            .dtype = f.Enum("dtype", r.dtype())};
  if (r.blocksize_size() == 2) {
    options.blocksize = {r.blocksize(0), r.blocksize(1)};
  } else if (r.blocksize_size() != 0) {
    return Invalid("blocksize has ", r.blocksize_size(), " entries, but needs rows and columns");
  }
  return graph::PlanConvert(f.Operand("x", r.mutable_x()), options);
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::ElementwiseRequest& r) {
  using Request = v1::ElementwiseRequest;
  const Request::Function function = r.function();
  const bool binary = function == Request::FUNCTION_ADD || function == Request::FUNCTION_MULTIPLY;
  if (!binary && r.has_b()) return Invalid("b is given, but only add and multiply take it");
  const std::optional<DType> dtype = f.Enum("dst_dtype", r.dst_dtype());
  if (!binary && dtype) return Invalid("dst_dtype is given, but only add and multiply take it");
  if (function != Request::FUNCTION_RELU && r.negative_slope() != 0) {
    return Invalid("negative_slope is given, but only ReLU takes it");
  }
  const Tensor a = f.Operand("a", r.mutable_a());
  switch (function) {
    case Request::FUNCTION_ADD:
      return graph::PlanMap(kernels::MapFunction::kAdd, a,
                            {f.Operand("b", r.mutable_b()), 0, dtype});
    case Request::FUNCTION_MULTIPLY:
      return graph::PlanMap(kernels::MapFunction::kMultiply, a,
                            {f.Operand("b", r.mutable_b()), 0, dtype});
    case Request::FUNCTION_RELU:
      return graph::PlanMap(kernels::MapFunction::kRelu, a, {.parameter = r.negative_slope()});
    case Request::FUNCTION_GELU:
      return graph::PlanMap(kernels::MapFunction::kGelu, a);
    default:
      return Invalid("function is missing or unknown here");
  }
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::LayerNormRequest& r) {
  LayerNormOptions options = {f.Optional("weight", r.mutable_weight()),
                              f.Optional("bias", r.mutable_bias())};
  if (r.has_epsilon()) options.epsilon = r.epsilon();
  return graph::PlanLayerNorm(f.Operand("x", r.mutable_x()), options);
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::ReshapeRequest& r) {
  return graph::PlanReshape(f.Operand("x", r.mutable_x()), Fields::List(r.shape()));
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::ValuesRequest& r) {
  return graph::PlanValues(f.Operand("x", r.mutable_x()));
}

absl::StatusOr<Plan> PlanFor(Fields& f, v1::WithValuesRequest& r) {
  return graph::PlanWithValues(f.Operand("x", r.mutable_x()),
                               f.Operand("values", r.mutable_values()));
}

HostNeeds NeedsOf(const google::protobuf::Message& /*request*/) { return {}; }

HostNeeds NeedsOf(const v1::StridedBatchMatmulRequest& r) {
  constexpr int64_t kLists = 9;
  return {.list_bytes = kLists * r.m_size() * int64_t{sizeof(int64_t)}};
}

HostNeeds NeedsOf(const v1::SparseCompressedTensorRequest& /*request*/) {
  return {.builds_pattern = true};
}

HostNeeds NeedsOf(const v1::SparseCooTensorRequest& /*request*/) {
  return {.builds_pattern = true};
}

HostNeeds NeedsOf(const v1::ConvertRequest& r) {
  return {.builds_pattern = r.layout() >= v1::LAYOUT_COO && r.layout() <= v1::LAYOUT_BSC};
}

template <typename Request>
constexpr Operator OperatorFor(const char* name) {
  return {name, []() -> const google::protobuf::Message& { return Request::default_instance(); },
          [](const google::protobuf::Message& request) {
            return NeedsOf(static_cast<const Request&>(request));
          },
          [](google::protobuf::Message& request, ResolveOperand resolve) -> absl::StatusOr<Plan> {
            Fields fields(resolve);
            absl::StatusOr<Plan> plan = PlanFor(fields, static_cast<Request&>(request));
            RETURN_IF_ERROR(fields.status());
            return plan;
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
