#include <algorithm>
#include <array>
#include <cmath>

#include "base/status.h"
#include "graph/ops/attention_steps.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/edges.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "graph/ops/seed.h"

namespace matlane::graph {
namespace {

using OptionalTensor = std::optional<DenseTensor>;

struct Operands {
  DenseTensor q;
  DenseTensor k;
  DenseTensor v;
  OptionalTensor weight;
  OptionalTensor bias;
  OptionalTensor edge_k;
  OptionalTensor edge_v;
  std::optional<Tensor> seed;
  Edges edges;
  // The sizes, the dtype and the parameters. It points at nothing yet.
  Attention step;

  Shape result() const { return {q.dim(0), v.dim(1)}; }
  double flops() const {
    return 2.0 * (1.0 * edges.count() + q.dim(0)) * (16.0 * step.heads + q.dim(1) + v.dim(1));
  }
  // The first operand that has a row for each edge, or null.
  const char* in_edge_order() const {
    return bias ? "bias" : edge_k ? "edge_k" : edge_v ? "edge_v" : nullptr;
  }
  bool needs_edge_ids() const { return in_edge_order() != nullptr || step.dropout > 0; }
  std::vector<Shape> GradientShapes() const {
    std::vector<Shape> shapes = {q.shape(), k.shape(), v.shape()};
    for (const OptionalTensor* x : {&weight, &bias, &edge_k, &edge_v}) {
      if (*x) shapes.push_back((*x)->shape());
    }
    return shapes;
  }
};

absl::StatusOr<DenseTensor> RequireNodeRows(const char* name, const Tensor& x) {
  ASSIGN_OR_RETURN(DenseTensor dense, RequireDense(name, x));
  if (dense.rank() == 2) return dense;
  return Invalid(HasShape(name, x.shape()),
                 ", but must have two dimensions: the nodes, and their heads side by side");
}

absl::Status CheckNodes(const Tensor& q, const Tensor& k, const Tensor& v, int64_t heads,
                        Operands& in) {
  ASSIGN_OR_RETURN(in.q, RequireNodeRows("q", q));
  ASSIGN_OR_RETURN(in.k, RequireNodeRows("k", k));
  ASSIGN_OR_RETURN(in.v, RequireNodeRows("v", v));
  RETURN_IF_ERROR(CheckAttentionFactors(in.q, in.k, in.v, heads));
  in.step = {.heads = heads,
             .depth = in.q.dim(1) / heads,
             .value_depth = in.v.dim(1) / heads,
             .graph = true};
  return absl::OkStatus();
}

absl::Status CheckScore(const GraphAttentionOptions& options, Operands& in) {
  Attention& step = in.step;
  step.additive = options.score != Score::kDot;
  if (options.weight.has_value() != (options.score == Score::kGatv2)) {
    return Invalid(options.weight ? "weight is only for the score gatv2"
                                  : "the score gatv2 needs weight");
  }
  if (!step.additive) {
    step.scale = options.scale.value_or(1 / std::sqrt(std::max<int64_t>(step.depth, 1)));
    return CheckParameter("scale", step.scale, step.dtype);
  }
  if (options.scale) return Invalid("scale is only for the score dot");
  if (options.score == Score::kGat && step.depth != 1) {
    return Invalid(HasShape("q", in.q.shape()),
                   ", but the score gat takes one column for each of the ", step.heads, " heads");
  }
  if (options.weight) {
    ASSIGN_OR_RETURN(in.weight, RequireDense("weight", *options.weight));
    if (in.weight->size() != in.q.dim(1)) {
      return Invalid(HasShape("weight", in.weight->shape()), ", but must have ", in.q.dim(1),
                     " elements, one for each column of q");
    }
  }
  step.negative_slope = options.negative_slope;
  return CheckParameter("negative_slope", step.negative_slope, step.dtype);
}

absl::Status CheckEdgeOperands(const GraphAttentionOptions& options, Operands& in) {
  const int64_t count = in.edges.count();
  const auto check = [&](const char* name, const std::optional<Tensor>& given, int64_t width,
                         bool may_be_vector) -> absl::StatusOr<OptionalTensor> {
    if (!given) return OptionalTensor();
    ASSIGN_OR_RETURN(DenseTensor x, RequireDense(name, *given));
    const Shape wanted = {count, width};
    if (x.shape() == wanted || (may_be_vector && x.shape() == Shape{count})) return x;
    return Invalid(HasShape(name, x.shape()), ", but must be ", FormatShape(wanted),
                   may_be_vector ? " or " + FormatShape(Shape{count}) : "",
                   ", with a row for each edge");
  };
  ASSIGN_OR_RETURN(in.bias, check("bias", options.bias, in.step.heads, true));
  if (in.bias && !IsFloat(in.bias->dtype())) {
    return Invalid("bias is ", DTypeName(in.bias->dtype()),
                   ", but must hold floats, which are added: to mask an edge, give it -inf");
  }
  ASSIGN_OR_RETURN(in.edge_k, check("edge_k", options.edge_k, in.k.dim(1), false));
  ASSIGN_OR_RETURN(in.edge_v, check("edge_v", options.edge_v, in.v.dim(1), false));
  in.step.shared_bias = in.bias && in.bias->rank() == 1;
  return absl::OkStatus();
}

absl::StatusOr<Operands> Check(const Tensor& q, const Tensor& k, const Tensor& v,
                               const Tensor& edges, const GraphAttentionOptions& options) {
  Operands in;
  RETURN_IF_ERROR(CheckNodes(q, k, v, options.heads, in));
  ASSIGN_OR_RETURN(in.edges, Edges::Check(edges, in.q.dim(0), in.k.dim(0)));
  RETURN_IF_ERROR(CheckEdgeOperands(options, in));
  ASSIGN_OR_RETURN(in.step.dtype, ResultDType({{"q", q},
                                               {"k", k},
                                               {"v", v},
                                               {"edge_k", options.edge_k.value_or(q)},
                                               {"edge_v", options.edge_v.value_or(q)}}));
  RETURN_IF_ERROR(CheckScore(options, in));
  RETURN_IF_ERROR(CheckDropout("dropout", options.dropout, options.seed));
  in.step.dropout = options.dropout;
  in.seed = options.seed;
  return in;
}

// The step without y, and without a pattern if the result is empty. `g` is promoted, or empty.
absl::StatusOr<Attention> StepFor(Lowering& lowering, Operands& in, DenseTensor& g) {
  RETURN_IF_ERROR(in.edges.CheckIndices(lowering, in.in_edge_order()));
  Attention step = in.step;
  const auto promote = [&](const char* name, const OptionalTensor& x) {
    return x ? Promoted(lowering, name, *x, step.dtype) : DenseTensor();
  };
  ASSIGN_OR_RETURN(DenseTensor q, promote("q", in.q));
  ASSIGN_OR_RETURN(DenseTensor k, promote("k", in.k));
  ASSIGN_OR_RETURN(DenseTensor v, promote("v", in.v));
  ASSIGN_OR_RETURN(DenseTensor edge_k, promote("edge_k", in.edge_k));
  ASSIGN_OR_RETURN(DenseTensor edge_v, promote("edge_v", in.edge_v));
  RETURN_IF_ERROR(Unify(lowering, step.dtype, {&q, &k, &v, &edge_k, &edge_v, &g}));
  step.dtype = v.dtype();
  step.q = lowering.RefTo(q);
  step.k = lowering.RefTo(k);
  step.v = lowering.RefTo(v);
  step.edge_k = lowering.RefTo(edge_k);
  step.edge_v = lowering.RefTo(edge_v);

  const auto numbers = [&](const char* name, const OptionalTensor& x) -> absl::StatusOr<InputRef> {
    if (!x) return InputRef();
    ASSIGN_OR_RETURN(const DenseTensor wide,
                     ImplicitlyCasted(lowering, name, *x, ArithmeticDType(step.dtype)));
    return InputRef(lowering.RefTo(wide));
  };
  ASSIGN_OR_RETURN(step.weight, numbers("weight", in.weight));
  ASSIGN_OR_RETURN(step.bias, numbers("bias", in.bias));
  if (step.dropout > 0) {
    ASSIGN_OR_RETURN(step.seed, SeedRef(lowering, *in.seed));
  }
  if (SatProduct(in.result()) == 0) return step;
  ASSIGN_OR_RETURN(const GroupedEdges by_target,
                   in.edges.GroupBy(lowering, Edges::End::kTarget, in.needs_edge_ids()));
  step.pattern = by_target.pattern;
  step.edge_ids = lowering.RefTo(by_target.ids);
  return step;
}

Results Lower(Lowering& lowering, Operands in) {
  DenseTensor no_gradient;
  ASSIGN_OR_RETURN(Attention step, StepFor(lowering, in, no_gradient));
  ASSIGN_OR_RETURN(const DenseTensor y, lowering.NewTensor(step.dtype, in.result()));
  step.y = lowering.RefTo(y);
  if (y.size() > 0) lowering.Add(std::move(step));
  return ResultsOf(y);
}

// Enough that the parts of weight's gradient take a byte or two for each edge and head.
int64_t QueriesPerPart(const Attention& step) {
  const Pattern& pattern = *step.pattern;
  const int64_t edges_per_part = std::max<int64_t>(128, SatMul(step.depth, 4));
  return std::min(pattern.rows,
                  CeilDiv(SatMul(pattern.rows, edges_per_part), pattern.entries() + pattern.rows));
}

Results LowerGrad(Lowering& lowering, Operands in, const Tensor& grad) {
  const DType dtype = in.step.dtype;
  ASSIGN_OR_RETURN(DenseTensor g, Promoted(lowering, "grad", grad, dtype));
  AttentionGrad step;
  ASSIGN_OR_RETURN(step.forward, StepFor(lowering, in, g));
  if (g.size() == 0) return ZeroGradients(lowering, dtype, in.GradientShapes());
  step.g = lowering.RefTo(g);
  step.queries_per_part = QueriesPerPart(step.forward);

  // What the step writes for an optional operand, and the shape to which that is then summed.
  struct Written {
    const OptionalTensor& operand;
    OutputRef& ref;
    DType dtype;
    Shape shape;
    Shape summed;
    DenseTensor tensor;
  };
  const DType arithmetic = ArithmeticDType(dtype);
  const int64_t count = in.edges.count();
  const int64_t heads = in.step.heads;
  const int64_t parts = CeilDiv(in.q.dim(0), step.queries_per_part);
  const Shape keys = {count, in.k.dim(1)};
  const Shape values = {count, in.v.dim(1)};
  std::array<Written, 4> others = {{
      {in.weight, step.dweight_parts, arithmetic, {parts, in.q.dim(1)}, {1, in.q.dim(1)}},
      {in.bias, step.dbias, arithmetic, {count, heads}, {count, in.step.shared_bias ? 1 : heads}},
      {in.edge_k, step.dedge_k, g.dtype(), keys, keys},
      {in.edge_v, step.dedge_v, g.dtype(), values, values},
  }};
  for (Written& each : others) {
    if (!each.operand) continue;
    ASSIGN_OR_RETURN(each.tensor, lowering.NewTensor(each.dtype, each.shape));
    each.ref = lowering.RefTo(each.tensor);
  }
  ASSIGN_OR_RETURN(const GroupedEdges by_source,
                   in.edges.GroupBy(lowering, Edges::End::kSource, in.needs_edge_ids()));
  ASSIGN_OR_RETURN(
      std::vector<Tensor> gradients,
      AddBackwardPasses(lowering, step, by_source, {in.q.shape(), in.k.shape(), in.v.shape()}));
  for (Written& each : others) {
    if (!each.operand) continue;
    if (each.shape != each.summed) {
      ASSIGN_OR_RETURN(each.tensor, ScaledSum(lowering, each.tensor, 1, each.summed));
    }
    ASSIGN_OR_RETURN(gradients.emplace_back(), each.tensor.Reshaped(each.operand->shape()));
  }
  return Rounded(lowering, dtype, std::move(gradients));
}

}  // namespace

absl::StatusOr<Plan> PlanGraphAttention(const Tensor& q, const Tensor& k, const Tensor& v,
                                        const Tensor& edges, const GraphAttentionOptions& options) {
  ASSIGN_OR_RETURN(Operands in, Check(q, k, v, edges, options));
  const int64_t result_bytes = BytesOf(in.step.dtype, in.result());
  return Plan{.results = {TensorType{in.step.dtype, in.result()}},
              .batch_key = BatchKey<Attention>(in.step.dtype),
              .flops = in.flops(),
              .result_bytes = result_bytes,
              .host_bytes = result_bytes == 0 ? 0 : in.edges.BytesToGroup(),
              .lower = [in](Lowering& lowering) { return Lower(lowering, in); }};
}

absl::StatusOr<Plan> PlanGraphAttentionGrad(const Tensor& q, const Tensor& k, const Tensor& v,
                                            const Tensor& edges, const Tensor& grad,
                                            const GraphAttentionOptions& options) {
  ASSIGN_OR_RETURN(Operands in, Check(q, k, v, edges, options));
  const DType dtype = in.step.dtype;
  RETURN_IF_ERROR(CheckGradient(grad, in.result(), dtype));
  Plan plan = {.batch_key = BatchKey<AttentionGrad>(dtype),
               .flops = 2.5 * in.flops(),
               .host_bytes = SatProduct(in.result()) == 0 ? 0 : in.edges.BytesToGroup(),
               .lower = [in, grad](Lowering& lowering) { return LowerGrad(lowering, in, grad); }};
  for (const Shape& shape : in.GradientShapes()) {
    plan.results.emplace_back(TensorType{dtype, shape});
    plan.result_bytes = SatAdd(plan.result_bytes, BytesOf(dtype, shape));
  }
  return plan;
}

}  // namespace matlane::graph
