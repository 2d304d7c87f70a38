#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "kernels/attention_band.h"
#include "tensor/scalar.h"

namespace matlane::graph {
namespace {

// A bias that no one stride leads through the batch is copied for each member, unless separate
// steps would each save so many elements of that copy.
constexpr int64_t kBiasElementsPerStep = 1 << 14;
constexpr int64_t kHostBytesPerStep = 4 << 10;

struct Operands {
  Shape batch() const { return BatchShape(q.shape()); }
  Shape result() const {
    return WithMatrix(batch(), step.queries, SatMul(step.heads, step.value_depth));
  }
  // [*, heads, M, N], which the bias broadcasts to.
  Shape scores() const {
    Shape shape = batch();
    shape.push_back(step.heads);
    return WithMatrix(std::move(shape), step.queries, step.keys);
  }
  // The bias's shape, with as many dimensions as the scores'.
  Shape bias_shape() const {
    Shape shape = bias->shape();
    shape.insert(shape.begin(), q.rank() + (has_heads ? 1 : 0) - shape.size(), 1);
    if (!has_heads) shape.insert(shape.end() - 2, 1);
    return shape;
  }
  // As if packed sequences were equally long.
  double flops() const {
    const double sequences = lengths ? std::max<int64_t>(lengths->size(), 1) : 1;
    const double keys = std::min(step.keys / sequences, 2.0 * step.window.value_or(step.keys));
    return 2.0 * step.batch * step.heads * step.queries * (keys + 1) *
           (16.0 + step.depth + step.value_depth);
  }

  DenseTensor q;
  DenseTensor k;
  DenseTensor v;
  std::optional<DenseTensor> lengths;
  std::optional<DenseTensor> bias;
  bool has_heads = false;
  DType dtype = DType::kFloat32;
  // The sizes and the parameters. It points at nothing yet.
  DenseAttention step;
};

absl::Status CheckHeads(const AttentionOptions& options, Operands& in) {
  DenseAttention& step = in.step;
  in.has_heads = options.heads.has_value();
  step.heads = options.heads.value_or(1);
  step.kv_heads = options.kv_heads.value_or(step.heads);
  if (step.heads < 1 || in.q.dim(-1) % step.heads != 0) {
    return Invalid("heads is ", step.heads,
                   ", but must be positive and divide q's last dimension (", in.q.dim(-1), ")");
  }
  if (step.kv_heads < 1 || step.heads % step.kv_heads != 0) {
    return Invalid("kv_heads is ", step.kv_heads, ", but must be positive and divide heads (",
                   step.heads, ")");
  }
  step.depth = in.q.dim(-1) / step.heads;
  step.value_depth = in.v.dim(-1) / step.kv_heads;
  const Shape k_shape = WithMatrix(in.batch(), step.keys, step.kv_heads * step.depth);
  if (in.k.shape() != k_shape) {
    return Invalid(HasShape("k", in.k.shape()), ", but must be ", FormatShape(k_shape), ", since ",
                   HasShape("q", in.q.shape()), ", heads is ", step.heads, " and kv_heads is ",
                   step.kv_heads);
  }
  if (in.v.shape() != WithMatrix(in.batch(), step.keys, in.v.dim(-1))) {
    return Invalid(HasShape("v", in.v.shape()), " and ", HasShape("k", in.k.shape()),
                   ", but they may differ only in their last dimension");
  }
  if (in.v.dim(-1) % step.kv_heads != 0) {
    return Invalid(HasShape("v", in.v.shape()), ", but its last dimension must divide into ",
                   step.kv_heads, " heads");
  }
  return absl::OkStatus();
}

absl::Status CheckLengths(const Tensor& lengths, Operands& in) {
  ASSIGN_OR_RETURN(in.lengths, RequireDense("lengths", lengths));
  if (in.lengths->rank() != 1) {
    return Invalid(HasShape("lengths", lengths.shape()), ", but must have one dimension");
  }
  if ((IsFloat(lengths.dtype()) || lengths.dtype() == DType::kBool) && in.lengths->size() > 0) {
    return Invalid("lengths is ", DTypeName(lengths.dtype()), ", but must hold integers");
  }
  if (in.step.queries != in.step.keys) {
    return Invalid("with lengths, q and k must have the same tokens, but q has ", in.step.queries,
                   " and k has ", in.step.keys);
  }
  return absl::OkStatus();
}

absl::Status CheckBias(const Tensor& bias, Operands& in) {
  if (bias.sparse() != nullptr) {
    return Invalid("bias is ", LayoutName(bias.layout()),
                   ", but must be dense; use sparse_attention's mask, or convert it");
  }
  ASSIGN_OR_RETURN(in.bias, RequireDense("bias", bias));
  // Added to the scores, a tokenizer's mask of 0 and 1 would exclude nothing.
  if (!IsFloat(bias.dtype()) && bias.dtype() != DType::kBool) {
    return Invalid("bias is ", DTypeName(bias.dtype()),
                   ", but must be a float, which is added, or bool, which keeps where it is true");
  }
  Shape scores = in.scores();
  if (!in.has_heads) scores.erase(scores.end() - 3);
  return RequireBroadcastsTo("bias", bias.shape(), scores);
}

absl::StatusOr<Operands> Check(const Tensor& q, const Tensor& k, const Tensor& v,
                               const AttentionOptions& options) {
  Operands in;
  ASSIGN_OR_RETURN(in.q, RequireDense("q", q, 2));
  ASSIGN_OR_RETURN(in.k, RequireDense("k", k, 2));
  ASSIGN_OR_RETURN(in.v, RequireDense("v", v, 2));
  ASSIGN_OR_RETURN(in.dtype, ResultDType({{"q", q}, {"k", k}, {"v", v}}));
  in.step = {.batch = SatProduct(in.batch()),
             .queries = in.q.dim(-2),
             .keys = in.k.dim(-2),
             .causal = options.causal,
             .window = options.window};
  RETURN_IF_ERROR(CheckHeads(options, in));
  in.step.scale = options.scale.value_or(1 / std::sqrt(std::max<int64_t>(in.step.depth, 1)));
  RETURN_IF_ERROR(CheckParameter("scale", in.step.scale, in.dtype));
  if (options.window.value_or(1) < 1) {
    return Invalid("window is ", *options.window, ", but must be positive");
  }
  if (options.lengths) RETURN_IF_ERROR(CheckLengths(*options.lengths, in));
  if (options.bias) RETURN_IF_ERROR(CheckBias(*options.bias, in));
  return in;
}

// Where the sequences that are not empty start, and where the last one ends.
struct SequenceOffsets {
  Buffer offsets;
};

absl::Status MakeResident(Allocator& allocator, SequenceOffsets& sequences) {
  return graph::MakeResident(allocator, sequences.offsets, Readers::kKernelsAndHost);
}

absl::StatusOr<SequenceOffsets> OffsetsOf(Lowering& lowering, const DenseTensor& given,
                                          int64_t tokens) {
  RETURN_IF_ERROR(lowering.reserve()(SatMul(given.size() + 1, sizeof(int64_t))));
  ASSIGN_OR_RETURN(const DenseTensor lengths, lowering.OnHost(given));
  std::vector<int64_t> offsets = {0};
  offsets.reserve(lengths.size() + 1);
  Pacer pacer(lowering.reserve());
  for (int64_t i = 0; i < lengths.size(); ++i) {
    RETURN_IF_ERROR(pacer.Count(1));
    const auto length = LoadScalar<int64_t>(lengths.buffer().data(), lengths.dtype(), i);
    if (length < 0) return Invalid("lengths[", i, "] is ", length, ", but must not be negative");
    if (length > 0) offsets.push_back(SatAdd(offsets.back(), length));
  }
  if (offsets.back() != tokens) {
    return Invalid("lengths add up to ", offsets.back(), ", but q has ", tokens, " tokens");
  }
  return SequenceOffsets{Buffer::Adopt(std::move(offsets))};
}

// Promotes the operands, and checks the lengths.
absl::Status Prepare(Lowering& lowering, Operands& in) {
  if (in.lengths) {
    const DenseTensor& lengths = *in.lengths;
    const int64_t tokens = in.step.queries;
    ASSIGN_OR_RETURN(const SequenceOffsets sequences,
                     lowering.Derived<SequenceOffsets>(
                         ResidentStorage(lengths.buffer()),
                         {"sequence offsets", {tokens, static_cast<int64_t>(lengths.dtype())}},
                         [&] { return OffsetsOf(lowering, lengths, tokens); }));
    if (const int64_t count = std::ssize(sequences.offsets.as<const int64_t>()) - 1; count > 1) {
      in.step.sequences = count;
      in.step.offsets = lowering.RefTo(sequences.offsets);
    }
  }
  ASSIGN_OR_RETURN(in.q, Promoted(lowering, "q", in.q, in.dtype));
  ASSIGN_OR_RETURN(in.k, Promoted(lowering, "k", in.k, in.dtype));
  ASSIGN_OR_RETURN(in.v, Promoted(lowering, "v", in.v, in.dtype));
  if (in.bias && in.bias->dtype() != DType::kBool) {
    ASSIGN_OR_RETURN(in.bias, PromotedNumbers(lowering, "bias", *in.bias, in.dtype));
  }
  return absl::OkStatus();
}

// The batch, in parts of equal size through each of which one stride of the bias leads. It is
// nearly always one part.
class BatchParts {
 public:
  static absl::StatusOr<BatchParts> Of(Lowering& lowering, const Operands& in) {
    BatchParts parts(lowering);
    if (!in.bias) return parts;
    parts.bias_ = *in.bias;
    Shape shape = in.bias_shape();
    const Shape batch = in.batch();
    parts.Divide(batch, shape);
    const int64_t member_size = SatProduct(std::span(shape).last(3));
    if (parts.count() > 1 &&
        SatMul(member_size, in.step.batch / parts.count()) < kBiasElementsPerStep) {
      // The last three dimensions go as one, since all of them may exceed the highest rank.
      Shape from(shape.begin(), shape.end() - 3);
      Shape to = batch;
      from.push_back(member_size);
      to.push_back(member_size);
      ASSIGN_OR_RETURN(const DenseTensor flat, in.bias->Reshaped(std::move(from)));
      ASSIGN_OR_RETURN(parts.bias_, Broadcasted(lowering, flat, to));
      std::copy(batch.begin(), batch.end(), shape.begin());
      parts.Divide(batch, shape);
    }
    if (parts.count() > 1) {
      RETURN_IF_ERROR(lowering.reserve()(SatMul(parts.count(), kHostBytesPerStep)));
    }
    return parts;
  }

  int64_t count() const { return SatProduct(outer_); }

  // Where a part starts in a tensor whose first dimensions are the batch's.
  OutputRef RefTo(const DenseTensor& x, int64_t part) const {
    return lowering_.RefTo(x).Advanced(x.size() / count() * part * SizeOf(x.dtype()));
  }

  DenseAttention Step(const Operands& in, int64_t part) const {
    DenseAttention step = in.step;
    step.batch /= count();
    const auto matrices = [&](const DenseTensor& x) {
      return MatrixView{RefTo(x, part), x.dtype(), x.dim(-1), 1, x.dim(-2) * x.dim(-1)};
    };
    step.q = matrices(in.q);
    step.k = matrices(in.k);
    step.v = matrices(in.v);
    if (!in.bias) return step;
    int64_t first = 0;
    for (int64_t axis = std::ssize(outer_) - 1; axis >= 0; part /= outer_[axis--]) {
      first += part % outer_[axis] * outer_strides_[axis];
    }
    step.bias = {lowering_.RefTo(bias_).Advanced(first * SizeOf(bias_.dtype())), bias_.dtype(),
                 strides_};
    return step;
  }

 private:
  explicit BatchParts(Lowering& lowering) : lowering_(lowering) {}

  void Divide(const Shape& batch, const Shape& bias) {
    const Shape member(bias.end() - 3, bias.end());
    const int64_t member_size = SatProduct(member);
    outer_ = batch;
    outer_strides_ = BroadcastStrides(Shape(bias.begin(), bias.end() - 3), batch.size());
    for (int64_t& stride : outer_strides_) stride *= member_size;
    strides_ = BroadcastStrides(member, 4);
    for (int64_t inner = 1; !outer_.empty(); inner *= outer_.back(), outer_.pop_back()) {
      const int64_t stride = outer_strides_[outer_.size() - 1];
      if (inner == 1) strides_[0] = stride;
      if (outer_.back() > 1 && stride != inner * strides_[0]) break;
    }
  }

  Lowering& lowering_;
  DenseTensor bias_;
  // The dimensions that number the parts, and the bias's strides along them and within a part.
  Shape outer_;
  Extents outer_strides_ = {};
  Extents strides_ = {};
};

Results Lower(Lowering& lowering, Operands in) {
  RETURN_IF_ERROR(Prepare(lowering, in));
  if (SatProduct(in.result()) == 0 || in.step.keys == 0) {
    ASSIGN_OR_RETURN(const DenseTensor zeros, Zeros(lowering, in.dtype, in.result()));
    return ResultsOf(zeros);
  }
  ASSIGN_OR_RETURN(const DenseTensor y, lowering.NewTensor(in.dtype, in.result()));
  ASSIGN_OR_RETURN(const BatchParts parts, BatchParts::Of(lowering, in));
  for (int64_t part = 0; part < parts.count(); ++part) {
    DenseAttention step = parts.Step(in, part);
    step.y = parts.RefTo(y, part);
    lowering.Add(step);
  }
  return ResultsOf(y);
}

// In steps of its own, which a program drops unless it reads the result.
absl::StatusOr<DenseTensor> BiasGradient(Lowering& lowering, const BatchParts& parts, Operands in,
                                         DenseTensor g) {
  // The scores' gradients have q's dtype, and must not be rounded before they are summed.
  for (DenseTensor* x : {&in.q, &in.k, &in.v, &g}) {
    ASSIGN_OR_RETURN(*x, Widened(lowering, *x));
  }
  // Without the dimensions of 1, which may exceed the highest rank.
  Shape scores;
  Shape summed;
  const Shape all_scores = in.scores();
  const Shape bias = in.bias_shape();
  for (size_t axis = 0; axis < bias.size(); ++axis) {
    if (all_scores[axis] == 1) continue;
    scores.push_back(all_scores[axis]);
    summed.push_back(bias[axis]);
  }
  ASSIGN_OR_RETURN(DenseTensor gradient, lowering.NewTensor(g.dtype(), scores));
  for (int64_t part = 0; part < parts.count(); ++part) {
    lowering.Add(DenseAttentionGrad{.forward = parts.Step(in, part),
                                    .g = parts.RefTo(g, part),
                                    .dscores = parts.RefTo(gradient, part)});
  }
  if (summed != scores) {
    ASSIGN_OR_RETURN(gradient, ScaledSum(lowering, gradient, 1, summed));
  }
  ASSIGN_OR_RETURN(gradient, Casted(lowering, gradient, in.dtype));
  return gradient.Reshaped(in.bias->shape());
}

Results LowerGrad(Lowering& lowering, Operands in, const Tensor& grad) {
  RETURN_IF_ERROR(Prepare(lowering, in));
  ASSIGN_OR_RETURN(DenseTensor g, Promoted(lowering, "grad", grad, in.dtype));
  std::vector<Tensor> gradients;
  const bool all_zeros = g.size() == 0 || in.step.keys == 0;
  if (all_zeros) {
    for (const DenseTensor* x : {&in.q, &in.k, &in.v}) {
      ASSIGN_OR_RETURN(gradients.emplace_back(), Zeros(lowering, in.dtype, x->shape()));
    }
    if (in.bias) {
      ASSIGN_OR_RETURN(gradients.emplace_back(), Zeros(lowering, in.dtype, in.bias->shape()));
    }
    return gradients;
  }

  RETURN_IF_ERROR(Unify(lowering, in.dtype, {&in.q, &in.k, &in.v, &g}));
  ASSIGN_OR_RETURN(const DenseTensor dq, lowering.NewTensor(g.dtype(), in.q.shape()));
  ASSIGN_OR_RETURN(const DenseTensor dk, lowering.NewTensor(g.dtype(), in.k.shape()));
  ASSIGN_OR_RETURN(const DenseTensor dv, lowering.NewTensor(g.dtype(), in.v.shape()));
  ASSIGN_OR_RETURN(const DenseTensor statistics,
                   lowering.NewTensor(ArithmeticDType(in.dtype),
                                      {g.size() / in.step.value_depth, kernels::kQueryStatistics}));
  ASSIGN_OR_RETURN(const BatchParts parts, BatchParts::Of(lowering, in));
  for (int64_t part = 0; part < parts.count(); ++part) {
    const DenseAttention forward = parts.Step(in, part);
    lowering.Add(DenseAttentionGrad{.pass = BackwardPass::kQueries,
                                    .forward = forward,
                                    .g = parts.RefTo(g, part),
                                    .statistics_out = parts.RefTo(statistics, part),
                                    .dq = parts.RefTo(dq, part)});
    lowering.Add(DenseAttentionGrad{.pass = BackwardPass::kKeys,
                                    .forward = forward,
                                    .g = parts.RefTo(g, part),
                                    .statistics = parts.RefTo(statistics, part),
                                    .dk = parts.RefTo(dk, part),
                                    .dv = parts.RefTo(dv, part)});
  }
  gradients = {dq, dk, dv};
  if (in.bias) {
    ASSIGN_OR_RETURN(gradients.emplace_back(), in.bias->dtype() == DType::kBool
                                                   ? Zeros(lowering, in.dtype, in.bias->shape())
                                                   : BiasGradient(lowering, parts, in, g));
  }
  return Rounded(lowering, in.dtype, std::move(gradients));
}

}  // namespace

absl::StatusOr<Plan> PlanAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                   const AttentionOptions& options) {
  ASSIGN_OR_RETURN(const Operands in, Check(q, k, v, options));
  return Plan{.results = {TensorType{in.dtype, in.result()}},
              .batch_key = BatchKey<DenseAttention>(in.dtype),
              .flops = in.flops(),
              .result_bytes = BytesOf(in.dtype, in.result()),
              .lower = [in](Lowering& lowering) { return Lower(lowering, in); }};
}

absl::StatusOr<Plan> PlanAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v,
                                       const Tensor& grad, const AttentionOptions& options) {
  ASSIGN_OR_RETURN(const Operands in, Check(q, k, v, options));
  RETURN_IF_ERROR(CheckGradient(grad, in.result(), in.dtype));
  Plan plan = {.batch_key = BatchKey<DenseAttentionGrad>(in.dtype),
               .flops = 3.5 * in.flops(),
               .lower = [in, grad](Lowering& lowering) { return LowerGrad(lowering, in, grad); }};
  for (const DenseTensor* x : {&in.q, &in.k, &in.v, in.bias ? &*in.bias : nullptr}) {
    if (x == nullptr) continue;
    plan.results.emplace_back(TensorType{in.dtype, x->shape()});
    plan.result_bytes = SatAdd(plan.result_bytes, BytesOf(in.dtype, x->shape()));
  }
  return plan;
}

}  // namespace matlane::graph
