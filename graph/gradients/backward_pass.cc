// Between steps, a value's gradient is dense, with the value's dtype and shape, or with the shape
// of a sparse value's values. An empty tensor stands for zeros, as for a value that holds no
// floats.

#include "graph/gradients/backward_pass.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/sparse_steps.h"
#include "graph/ops/values_at.h"

namespace matlane::graph {
namespace {

using Value = Program::Value;
using Operands = std::span<const Tensor>;

// A rule, and a sum for each of a few operands, for every step that a program may have.
constexpr size_t kMostStepsWithGradients = size_t{8} * Program::kMaxSteps;

bool IsZeros(const Tensor& gradient) { return gradient.stored_values().size() == 0; }

const Shape& GradientShape(const Tensor& x) {
  return x.sparse() != nullptr ? x.sparse()->values.shape() : x.shape();
}

Plan GradientPlan(size_t results, int64_t bytes, std::function<Results(Lowering&)> lower) {
  return {.results = absl::InlinedVector<ResultType, 1>(results),
          .batch_key = BatchKey<Map>(DType::kFloat32),
          .result_bytes = bytes,
          .lower = std::move(lower)};
}

// The axes along which a tensor of `shape` was broadcast to `full`.
Shape BroadcastAxes(const Shape& shape, const Shape& full) {
  Shape axes;
  const int64_t missing = std::ssize(full) - std::ssize(shape);
  for (int64_t axis = 0; axis < std::ssize(full); ++axis) {
    if (full[axis] != (axis < missing ? 1 : shape[axis - missing])) axes.push_back(axis);
  }
  return axes;
}

absl::StatusOr<DenseTensor> DenseResult(Lowering& lowering, const absl::StatusOr<Plan>& plan) {
  RETURN_IF_ERROR(plan.status());
  ASSIGN_OR_RETURN(const std::vector<Tensor> results, plan->lower(lowering));
  return *results.front().dense();
}

// From what a rule gave for x, to x's own positions or shape.
absl::StatusOr<DenseTensor> Conformed(Lowering& lowering, const Tensor& x, const Tensor& given) {
  if (x.sparse() != nullptr) return ValuesAtUnsorted(lowering, given, *x.sparse());
  if (SatProduct(given.shape()) == SatProduct(x.shape())) {
    return given.sparse() != nullptr ? Densified(lowering, *given.sparse())
                                     : Materialize(lowering, "the gradient", given);
  }
  if (given.sparse() != nullptr && SatProduct(x.shape()) == 1) {
    const DenseTensor& values = given.stored_values();
    ASSIGN_OR_RETURN(const DenseTensor flat, values.Reshaped({values.size()}));
    return DenseResult(lowering, PlanSum(flat, {}));
  }
  return DenseResult(lowering, PlanSum(given, {BroadcastAxes(x.shape(), given.shape())}));
}

// Takes a value, what a rule gave for it, and perhaps its gradient so far.
absl::StatusOr<Plan> PlanAccumulate(Operands operands) {
  const Tensor& x = operands[0];
  const Tensor& given = operands[1];
  const Tensor so_far = operands.size() > 2 ? operands[2] : Tensor();
  const int64_t count = SatProduct(GradientShape(x));
  return GradientPlan(1, BytesOf(x.dtype(), {count}), [=](Lowering& lowering) -> Results {
    if (IsZeros(given) || !IsFloat(x.dtype()) || count == 0) return ResultsOf(so_far);
    ASSIGN_OR_RETURN(DenseTensor sum, Conformed(lowering, x, given));
    ASSIGN_OR_RETURN(sum, Casted(lowering, sum, x.dtype()));
    ASSIGN_OR_RETURN(sum, sum.Reshaped(GradientShape(x)));
    if (!IsZeros(so_far)) {
      ASSIGN_OR_RETURN(sum, Mapped(lowering, MapFunction::kAdd, sum.shape(), sum, *so_far.dense()));
    }
    return ResultsOf(sum);
  });
}

// Takes an output and the caller's gradient for it, and gives that as a rule would.
absl::StatusOr<Plan> PlanSeed(Operands operands) {
  const Tensor& y = operands[0];
  const Tensor& given = operands[1];
  if (given.dense() == nullptr || given.shape() != GradientShape(y)) {
    return Invalid("it is ", LayoutName(given.layout()), " with shape ", FormatShape(given.shape()),
                   ", but must be dense with shape ", FormatShape(GradientShape(y)));
  }
  const Tensor seed =
      y.sparse() != nullptr ? Tensor(WithValues(*y.sparse(), *given.dense())) : given;
  return GradientPlan(1, 0, [seed](Lowering&) { return ResultsOf(seed); });
}

// Takes an input and perhaps its gradient, and spells out zeros.
absl::StatusOr<Plan> PlanDelivery(Operands operands) {
  const Tensor& x = operands[0];
  RETURN_IF_ERROR(CheckOperand("it", x));
  RETURN_IF_ERROR(RequireFloat("its dtype", x.dtype()));
  const Tensor gradient = operands.size() > 1 ? operands[1] : Tensor();
  return GradientPlan(1, 0, [=](Lowering& lowering) -> Results {
    if (!IsZeros(gradient)) return ResultsOf(gradient);
    ASSIGN_OR_RETURN(const DenseTensor zeros, Zeros(lowering, x.dtype(), GradientShape(x)));
    return ResultsOf(zeros);
  });
}

// Takes a step's operands, then its results, and last the first result's gradient.
struct RuleStep {
  absl::StatusOr<Plan> operator()(Operands all) const {
    const size_t count = rule.operands.size();
    ASSIGN_OR_RETURN(const Plan forward, plan_forward(all.first(count)));
    Plan plan = GradientPlan(
        wanted.size(), forward.result_bytes,
        [this, count, all = std::vector(all.begin(), all.end())](Lowering& lowering) -> Results {
          const Tensor& g = all.back();
          if (IsZeros(g)) return std::vector<Tensor>(wanted.size());
          if (rule.apply == nullptr)
            return absl::UnimplementedError("the operator has no gradient");
          const Tensor& y = all[count];
          const Tensor grad =
              y.sparse() != nullptr ? Tensor(WithValues(*y.sparse(), *g.dense())) : g;
          Backward backward(lowering, wanted, Operands(all).subspan(count, rule.results), grad);
          rule.apply(Operands(all).first(count), backward);
          return std::move(backward).Finish();
        });
    plan.batch_key = forward.batch_key;
    plan.flops = forward.flops * static_cast<double>(std::min<size_t>(wanted.size(), 2));
    return plan;
  }

  GradientRule rule;
  std::vector<std::string> wanted;
  std::function<absl::StatusOr<Plan>(Operands)> plan_forward;
};

class Builder {
 public:
  Builder(std::vector<Program::Step>& steps, std::span<const int> with_respect_to)
      : steps_(steps), inputs_(with_respect_to.begin(), with_respect_to.end()) {
    for (const Program::Step& step : steps) {
      varies_.push_back(std::ranges::any_of(step.operands, [&](Value x) { return Varies(x); }));
    }
  }

  void Seed(size_t index, Value output, int input) {
    const std::string label = absl::StrCat("the gradient of outputs[", index, "]");
    Accumulate(label, output, Add({label, {output, {.index = input}}, PlanSeed}));
  }

  void Differentiate(int step, const GradientRule& rule) {
    // A gradient operator has no gradient, whichever of its results is asked. Others have one only
    // for their first.
    const int candidates = rule.apply == nullptr ? rule.results : 1;
    for (int result = 0; result < candidates; ++result) {
      const auto gradient = gradients_.find(Value{step, result});
      if (gradient != gradients_.end()) AddRule(step, rule, gradient->second);
    }
  }

  Value Deliver(int input) {
    const Value x = {.index = input};
    Program::Step step = {absl::StrCat("the gradient of inputs[", input, "]"), {x}, PlanDelivery};
    if (const auto found = gradients_.find(x); found != gradients_.end()) {
      step.operands.push_back(found->second);
    }
    return Add(std::move(step));
  }

 private:
  // Whether it depends on an input whose gradient is wanted.
  bool Varies(Value x) const {
    return x.step >= 0 ? varies_[x.step] : x.step == Value::kInput && inputs_.contains(x.index);
  }

  Value Add(Program::Step step) {
    steps_.push_back(std::move(step));
    return {static_cast<int>(steps_.size()) - 1, 0};
  }

  void Accumulate(const std::string& label, Value x, Value given) {
    if (!Varies(x)) return;
    Program::Step step = {label, {x, given}, PlanAccumulate};
    const auto [gradient, is_first] = gradients_.try_emplace(x);
    if (!is_first) step.operands.push_back(gradient->second);
    gradient->second = Add(std::move(step));
  }

  void AddRule(int number, const GradientRule& rule, Value gradient) {
    Program::Step step = steps_[number];
    const std::string label = step.label = "the gradient of " + step.label;
    RuleStep rule_step = {rule, {}, std::move(step.plan)};
    if (rule.apply == nullptr) rule_step.rule.results = 0;
    std::vector<Value> wanted;
    for (size_t i = 0; i < step.operands.size(); ++i) {
      if (!Varies(step.operands[i])) continue;
      wanted.push_back(step.operands[i]);
      rule_step.wanted.push_back(rule.operands[i]);
    }
    for (int i = 0; i < rule_step.rule.results; ++i) step.operands.push_back({number, i});
    step.operands.push_back(gradient);
    step.plan = std::move(rule_step);
    const int given = Add(std::move(step)).step;
    for (int i = 0; i < std::ssize(wanted); ++i) Accumulate(label, wanted[i], {given, i});
  }

  std::vector<Program::Step>& steps_;
  const absl::flat_hash_set<int> inputs_;
  // For each forward step.
  std::vector<bool> varies_;
  absl::flat_hash_map<Value, Value> gradients_;
};

absl::Status CheckInputs(const char* name, std::span<const int> list, int least, int inputs) {
  for (const int input : list) {
    if (input >= least && input < inputs) continue;
    return Invalid("backward.", name, " has ", input, ", but there are ", inputs, " inputs");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<Value>> AppendBackwardPass(std::vector<Program::Step>& steps,
                                                      std::span<const GradientRule> rules,
                                                      int inputs, std::span<const Value> outputs,
                                                      std::span<const int> output_gradients,
                                                      std::span<const int> with_respect_to) {
  if (output_gradients.size() != outputs.size()) {
    return Invalid("backward.output_gradients has ", output_gradients.size(),
                   " entries, but there are ", outputs.size(), " outputs");
  }
  if (with_respect_to.empty()) return Invalid("backward.with_respect_to is empty");
  RETURN_IF_ERROR(CheckInputs("output_gradients", output_gradients, -1, inputs));
  RETURN_IF_ERROR(CheckInputs("with_respect_to", with_respect_to, 0, inputs));

  Builder builder(steps, with_respect_to);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (output_gradients[i] >= 0) builder.Seed(i, outputs[i], output_gradients[i]);
  }
  for (int step = static_cast<int>(rules.size()) - 1; step >= 0; --step) {
    if (steps.size() > kMostStepsWithGradients) {
      return Exhausted("the backward pass would have more than ", kMostStepsWithGradients,
                       " steps");
    }
    builder.Differentiate(step, rules[step]);
  }
  std::vector<Value> gradients;
  for (const int input : with_respect_to) gradients.push_back(builder.Deliver(input));
  return gradients;
}

}  // namespace matlane::graph
