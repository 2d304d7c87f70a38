#include <cmath>

#include "base/status.h"
#include "graph/ops/attention_mask.h"
#include "graph/ops/attention_steps.h"
#include "graph/ops/checks.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "graph/ops/sparse_steps.h"
#include "tensor/scalar.h"

namespace matlane::graph {
namespace {

struct Operands {
  DenseTensor q;
  DenseTensor k;
  DenseTensor v;
  SparseTensor mask;
  SparseForm form;
  std::optional<DenseTensor> key_keep;
  std::optional<DenseTensor> attn_keep;
  // The sizes, the dtype and the scale. It points at nothing yet.
  Attention step;

  int64_t keys() const { return k.dim(-2); }
  Shape result() const { return WithMatrix(BatchShape(q.shape()), q.dim(-2), v.dim(-1)); }
  // Over all heads.
  int64_t scores() const {
    const int64_t members = form.members();
    return members == 0 ? 0 : SatMul(mask.values.size(), SatMul(step.batch, step.heads) / members);
  }
  double flops() const { return 2.0 * scores() * (16.0 + step.depth + step.value_depth); }
};

absl::Status CheckMasks(const SparseAttentionOptions& options, Operands& in) {
  const Shape batch = BatchShape(in.q.shape());
  const Shape matrix = {in.q.dim(-2), in.keys()};
  const Shape per_head = WithMatrix({SatMul(in.step.batch, in.step.heads)}, matrix[0], matrix[1]);
  const Shape& shape = in.mask.shape;
  if (shape != matrix && shape != per_head && shape != WithMatrix(batch, matrix[0], matrix[1])) {
    return Invalid(HasShape("mask", shape), ", but must be ", FormatShape(matrix),
                   ", that after q's batch dimensions, or ", FormatShape(per_head));
  }
  if (options.attn_keep) {
    ASSIGN_OR_RETURN(in.attn_keep, RequireDense("attn_keep", *options.attn_keep));
    if (options.attn_keep->shape() != matrix) {
      return Invalid(HasShape("attn_keep", options.attn_keep->shape()), ", but must be ",
                     FormatShape(matrix));
    }
  }
  if (options.key_keep) {
    ASSIGN_OR_RETURN(in.key_keep, RequireDense("key_keep", *options.key_keep));
    const Shape wanted = {batch.empty() ? 1 : batch[0], in.keys()};
    if (options.key_keep->shape() != wanted) {
      return Invalid(HasShape("key_keep", options.key_keep->shape()), ", but must be ",
                     FormatShape(wanted));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Operands> Check(const Tensor& q, const Tensor& k, const Tensor& v,
                               const Tensor& mask, const SparseAttentionOptions& options) {
  Operands in;
  ASSIGN_OR_RETURN(in.q, RequireDense("q", q, 2));
  ASSIGN_OR_RETURN(in.k, RequireDense("k", k, 2));
  ASSIGN_OR_RETURN(in.v, RequireDense("v", v, 2));
  if (mask.dense() != nullptr) {
    return Invalid("mask is dense, but must be sparse; use attention's bias, or convert it");
  }
  ASSIGN_OR_RETURN(in.form, RequireSparseMatrices("mask", mask));
  in.mask = *mask.sparse();
  ASSIGN_OR_RETURN(const DType dtype, ResultDType({{"q", q}, {"k", k}, {"v", v}}));

  const int64_t heads = options.heads.value_or(1);
  RETURN_IF_ERROR(CheckAttentionFactors(in.q, in.k, in.v, heads));
  const int64_t depth = in.q.dim(-1) / heads;
  in.step = {.batch = SatProduct(BatchShape(q.shape())),
             .heads = heads,
             .depth = depth,
             .value_depth = in.v.dim(-1) / heads,
             .dtype = dtype,
             .scale = options.scale.value_or(1 / std::sqrt(std::max<int64_t>(depth, 1)))};
  RETURN_IF_ERROR(CheckParameter("scale", in.step.scale, dtype));
  RETURN_IF_ERROR(CheckMasks(options, in));
  return in;
}

absl::Status PromoteFactors(Lowering& lowering, Operands& in) {
  ASSIGN_OR_RETURN(in.q, Promoted(lowering, "q", in.q, in.step.dtype));
  ASSIGN_OR_RETURN(in.k, Promoted(lowering, "k", in.k, in.step.dtype));
  ASSIGN_OR_RETURN(in.v, Promoted(lowering, "v", in.v, in.step.dtype));
  return absl::OkStatus();
}

// A keep mask as bytes, with each row `copies` times over. Empty if there is no mask.
absl::StatusOr<std::vector<uint8_t>> KeepFlags(Lowering& lowering, const char* name,
                                               const std::optional<DenseTensor>& keep,
                                               int64_t copies) {
  std::vector<uint8_t> flags;
  if (!keep) return flags;
  RETURN_IF_ERROR(lowering.reserve()(SatMul(keep->size(), copies)));
  ASSIGN_OR_RETURN(const DenseTensor on_host, lowering.OnHost(*keep));
  flags.resize(keep->size() * copies);
  const int64_t width = keep->dim(1);
  for (int64_t i = 0; i < keep->size(); ++i) {
    const double value = LoadScalar(on_host.buffer().data(), keep->dtype(), i);
    if (value != 0 && value != 1) {
      return Invalid(name, "[", i / width, ", ", i % width, "] is ", value,
                     ", but must be 1 to keep or 0 to exclude");
    }
    for (int64_t copy = 0; copy < copies; ++copy) {
      flags[(i / width * copies + copy) * width + i % width] = value == 1 ? 1 : 0;
    }
  }
  return flags;
}

// The step for promoted operands, without y. Its pattern is null if the result is empty, and
// transposed if the mask compresses columns.
absl::StatusOr<Attention> StepAsStored(Lowering& lowering, const Operands& in) {
  const bool empty = SatProduct(in.result()) == 0;
  const int64_t copies = empty || !in.key_keep ? 0 : in.step.batch / in.key_keep->dim(0);
  ASSIGN_OR_RETURN(std::vector<uint8_t> key_keep,
                   KeepFlags(lowering, "key_keep", in.key_keep, copies));
  ASSIGN_OR_RETURN(const std::vector<uint8_t> attn_keep,
                   KeepFlags(lowering, "attn_keep", in.attn_keep, 1));
  ASSIGN_OR_RETURN(const SparseTensor mask,
                   Sorted(lowering, "mask", in.mask, in.form, DType::kFloat64));
  Attention step = in.step;
  if (empty) return step;
  ASSIGN_OR_RETURN(step.pattern, AttendedPattern(lowering, mask, in.form));
  if (!attn_keep.empty()) {
    const bool transposed = CompressesColumns(in.form.layout);
    const auto keep = [&](const PatternElement& e) {
      return attn_keep[transposed ? e.col * in.keys() + e.row : e.row * in.keys() + e.col] != 0;
    };
    ASSIGN_OR_RETURN(step.pattern, Filtered(*step.pattern, keep, lowering.reserve()));
  }
  step.dtype = in.q.dtype();
  step.q = lowering.RefTo(in.q);
  step.k = lowering.RefTo(in.k);
  step.v = lowering.RefTo(in.v);
  step.key_keep = lowering.RefTo(Buffer::Adopt(std::move(key_keep)));
  return step;
}

Results Lower(Lowering& lowering, Operands in) {
  RETURN_IF_ERROR(PromoteFactors(lowering, in));
  ASSIGN_OR_RETURN(Attention step, StepAsStored(lowering, in));
  ASSIGN_OR_RETURN(const DenseTensor y, lowering.NewTensor(in.q.dtype(), in.result()));
  if (y.size() == 0) return ResultsOf(y);
  if (CompressesColumns(in.form.layout)) {
    ASSIGN_OR_RETURN(step.pattern, TransposedPositions(lowering, *step.pattern));
  }
  step.y = lowering.RefTo(y);
  lowering.Add(std::move(step));
  return ResultsOf(y);
}

Results LowerGrad(Lowering& lowering, Operands in, const Tensor& grad) {
  const DType dtype = in.step.dtype;
  RETURN_IF_ERROR(PromoteFactors(lowering, in));
  ASSIGN_OR_RETURN(DenseTensor g, Promoted(lowering, "grad", grad, dtype));
  RETURN_IF_ERROR(Unify(lowering, dtype, {&in.q, &in.k, &in.v, &g}));
  ASSIGN_OR_RETURN(Attention step, StepAsStored(lowering, in));
  const std::vector<Shape> shapes = {in.q.shape(), in.k.shape(), in.v.shape()};
  if (g.size() == 0) return ZeroGradients(lowering, dtype, shapes);
  GroupedEdges by_keys;
  ASSIGN_OR_RETURN(by_keys.pattern, TransposedPositions(lowering, *step.pattern));
  if (CompressesColumns(in.form.layout)) std::swap(step.pattern, by_keys.pattern);
  ASSIGN_OR_RETURN(
      std::vector<Tensor> gradients,
      AddBackwardPasses(lowering, {.forward = step, .g = lowering.RefTo(g)}, by_keys, shapes));
  return Rounded(lowering, dtype, std::move(gradients));
}

}  // namespace

absl::StatusOr<Plan> PlanSparseAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                         const Tensor& mask,
                                         const SparseAttentionOptions& options) {
  ASSIGN_OR_RETURN(Operands in, Check(q, k, v, mask, options));
  const int64_t result_bytes = BytesOf(in.step.dtype, in.result());
  return Plan{.results = {TensorType{in.step.dtype, in.result()}},
              .batch_key = BatchKey<Attention>(in.step.dtype),
              .flops = in.flops(),
              .result_bytes = result_bytes,
              .host_bytes = result_bytes == 0 ? 0 : PatternBytes(in.mask, in.form),
              .lower = [in](Lowering& lowering) { return Lower(lowering, in); }};
}

absl::StatusOr<Plan> PlanSparseAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v,
                                             const Tensor& mask, const Tensor& grad,
                                             const SparseAttentionOptions& options) {
  ASSIGN_OR_RETURN(Operands in, Check(q, k, v, mask, options));
  const DType dtype = in.step.dtype;
  RETURN_IF_ERROR(CheckGradient(grad, in.result(), dtype));
  return Plan{.results = {TypeLike(q, dtype), TypeLike(k, dtype), TypeLike(v, dtype)},
              .batch_key = BatchKey<AttentionGrad>(dtype),
              .flops = 2.5 * in.flops(),
              .result_bytes = BytesAs(dtype, q) + BytesAs(dtype, k) + BytesAs(dtype, v),
              .host_bytes = SatProduct(in.result()) == 0 ? 0 : PatternBytes(in.mask, in.form),
              .lower = [in, grad](Lowering& lowering) { return LowerGrad(lowering, in, grad); }};
}

}  // namespace matlane::graph
