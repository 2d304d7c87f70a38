#include "graph/program.h"

#include <algorithm>
#include <set>

#include "graph/saved_steps.h"

namespace matlane::graph {
namespace {

// Steps share their memory, so its size does not show what passing over it again and again costs.
constexpr double kFlopsPerResultByte = 16;

// The host memory for a primitive step, with its values and what the passes know of them.
constexpr int64_t kBytesPerStep = 1536;

// For a size's value, or its error.
constexpr int64_t kBytesPerSize = 192;

}  // namespace

Program::Program(std::vector<Tensor> constants, std::vector<Step> steps, std::vector<Value> outputs,
                 std::vector<SymbolicSize> sizes, int forward_steps)
    : constants_(std::move(constants)),
      steps_(std::move(steps)),
      outputs_(std::move(outputs)),
      sizes_(std::move(sizes)),
      forward_steps_(forward_steps) {
  for (int step = 0; step <= size(); ++step) {
    for (const Value& value : step < size() ? steps_[step].operands : outputs_) {
      if (value.step >= 0) last_use_[value] = step;
    }
  }
}

absl::StatusOr<Tensor> ProgramRun::Find(const Values& made, Value value) const {
  if (value.step == Value::kInput) return inputs_[value.index];
  if (value.step == Value::kConstant) return program_.constants_[value.index];
  if (value.step == Value::kSize) {
    ASSIGN_OR_RETURN(const int64_t size, sizes_[value.index]);
    ASSIGN_OR_RETURN(DenseTensor scalar, DenseTensor::FromVector<int64_t>({}, {size}));
    return Tensor(std::move(scalar));
  }
  const Values& values = value.step < next_step_ ? carried_ : made;
  if (const auto found = values.find(value); found != values.end()) return found->second;
  return Invalid(program_.steps_[value.step].label, " has no result ", value.index);
}

absl::StatusOr<Plan> ProgramRun::PlanStep(int step, const Values& made) const {
  std::vector<Tensor> operands;
  for (const Value& value : program_.steps_[step].operands) {
    ASSIGN_OR_RETURN(operands.emplace_back(), Find(made, value));
  }
  return program_.steps_[step].plan(operands);
}

void ProgramRun::ForgetOperands(int step, Values& values) const {
  for (const Value& value : program_.steps_[step].operands) {
    if (value.step >= 0 && program_.last_use_.at(value) == step) values.erase(value);
  }
}

absl::Status ProgramRun::CheckFrom(int first_step, Values made, const Reserve& reserve) const {
  // The steps that cannot be planned yet, and the results that have no type.
  std::set<int> unplanned;
  std::set<Value> untyped;
  const auto unknown = [&](const Value& value) {
    return unplanned.contains(value.step) || untyped.contains(value);
  };
  Lowering values_only(reserve);
  const auto check = [&](int step) -> absl::Status {
    ASSIGN_OR_RETURN(const Plan plan, PlanStep(step, made));
    for (int i = 0; i < std::ssize(plan.results); ++i) {
      if (const ResultType& type = plan.results[i]) {
        ASSIGN_OR_RETURN(made[Value({step, i})], values_only.NewTensor(type->dtype, type->shape));
      } else {
        untyped.insert({step, i});
      }
    }
    return absl::OkStatus();
  };
  for (int step = first_step; step < program_.size(); ++step) {
    RETURN_IF_ERROR(reserve(0));
    if (std::ranges::any_of(program_.steps_[step].operands, unknown)) {
      unplanned.insert(step);
    } else {
      RETURN_IF_ERROR(WithContext(program_.steps_[step].label, check(step)));
    }
    ForgetOperands(step, made);
  }
  for (const Value& output : program_.outputs_) {
    if (!unknown(output)) RETURN_IF_ERROR(WithContext("outputs", Find(made, output).status()));
  }
  return absl::OkStatus();
}

void ProgramRun::NoteForwardReads(int step, const Values& made, const Lowering& lowering) {
  for (const Value& value : program_.steps_[step].operands) {
    if (value.step < 0 || value.step >= program_.forward_steps_) continue;
    if (lowering.NamedSinceLastOrigin(Find(made, value)->stored_values().buffer())) {
      forward_uses_[value.step].read = true;
    }
  }
}

absl::StatusOr<Graph> ProgramRun::LowerNext(Lowering& lowering) {
  const Reserve& reserve = lowering.reserve();
  RETURN_IF_ERROR(reserve(kBytesPerSize * std::ssize(program_.sizes_)));
  if (sizes_.empty()) sizes_ = EvaluateSizes(program_.sizes_, inputs_);
  forward_uses_.resize(program_.forward_steps_);
  Values made;
  std::vector<Tensor> awaited;
  part_then_ = nullptr;
  double flops = 0;
  double costliest = -1;
  uint32_t batch_key = 0;
  const auto lower = [&](int step) -> absl::Status {
    ASSIGN_OR_RETURN(const Plan plan,
                     step == next_step_ && unfinished_ ? *unfinished_ : PlanStep(step, made));
    ASSIGN_OR_RETURN(std::vector<Tensor> results, plan.lower(lowering));
    if ((part_then_ = lowering.TakeContinuation())) {
      awaited = std::exchange(results, {});
      part_plan_ = plan;
      part_plan_->lower = nullptr;
    }
    for (int i = 0; i < std::ssize(results); ++i) {
      if (program_.last_use_.contains(Value{step, i})) made[{step, i}] = std::move(results[i]);
    }
    const double step_flops = std::max(plan.flops, kFlopsPerResultByte * plan.result_bytes);
    flops += step_flops;
    if (step < program_.forward_steps_) {
      forward_uses_[step] = {step_flops, plan.result_bytes, CanBeSaved(plan)};
    } else if (program_.forward_steps_ > 0) {
      NoteForwardReads(step, made, lowering);
    }
    if (plan.flops > costliest) {
      costliest = plan.flops;
      batch_key = plan.batch_key;
    }
    return absl::OkStatus();
  };
  int step = next_step_;
  for (; step < program_.size(); ++step) {
    const absl::Status status = lower(step);
    // A part's first step has nothing to wait for.
    if (lowering.blocked() && step > next_step_) break;
    RETURN_IF_ERROR(WithContext(program_.steps_[step].label, status));
    RETURN_IF_ERROR(
        reserve(lowering.CloseOrigin(step, program_.steps_[step].label) * kBytesPerStep));
    if (part_then_) break;
    ForgetOperands(step, made);
  }

  const bool last = step == program_.size();
  std::vector<Tensor> results;
  part_end_ = step;
  part_results_.clear();
  if (last) {
    for (const Value& output : program_.outputs_) {
      ASSIGN_OR_RETURN(results.emplace_back(), WithContext("outputs", Find(made, output)));
    }
  } else {
    if (in_first_part()) RETURN_IF_ERROR(CheckFrom(step, made, reserve));
    for (auto& [value, tensor] : made) {
      part_results_.push_back(value);
      results.push_back(std::move(tensor));
    }
    results.insert(results.end(), awaited.begin(), awaited.end());
  }
  Graph graph = lowering.Finish(std::move(results));
  graph.batch_key = batch_key;
  graph.flops = flops;
  graph.last = last;
  if (last) graph.steps_worth_saving = StepsWorthSaving(program_.steps_, forward_uses_);
  return graph;
}

void ProgramRun::Advance(std::vector<Tensor> results) {
  for (; next_step_ < part_end_; ++next_step_) {
    for (const Value& value : program_.steps_[next_step_].operands) {
      const auto found = carried_.find(value);
      if (found == carried_.end() || program_.last_use_.at(value) != next_step_) continue;
      carried_bytes_ -= CarriedBytes({&found->second, 1});
      carried_.erase(found);
    }
  }
  for (size_t i = 0; i < part_results_.size(); ++i) {
    carried_bytes_ += CarriedBytes({&results[i], 1});
    carried_[part_results_[i]] = std::move(results[i]);
  }
  results.erase(results.begin(), results.begin() + std::ssize(part_results_));
  unfinished_bytes_ = 0;
  unfinished_.reset();
  if (!part_then_) return;
  std::vector<Tensor> operands;
  for (const Value& value : program_.steps_[next_step_].operands) {
    operands.push_back(*Find({}, value));
  }
  unfinished_bytes_ = CarriedBytes(results, operands);
  Graph part = {.results = std::move(results), .then = std::move(part_then_)};
  graph::Advance(unfinished_.emplace(*std::move(part_plan_)), part);
}

}  // namespace matlane::graph
