#include "graph/program.h"

#include <algorithm>
#include <optional>
#include <set>

#include "base/status.h"

namespace matlane::graph {
namespace {

// Steps share their memory, so its size does not show what passing over it again and again costs.
constexpr double kFlopsPerResultByte = 16;

}  // namespace

// One walk over the steps.
struct Program::Pass {
  Lowering lowering;
  Values values;
  Lowered lowered;
  double costliest_step = -1;
  // The first step that needed elements which do not exist yet.
  std::optional<int> cut;
  // The steps that used stand-ins, or the results of such steps.
  std::set<int> made_up;
  // The steps whose results cannot be described until an earlier part has run.
  std::set<int> unknown;
};

Program::Program(std::vector<Tensor> inputs, std::vector<Step> steps, std::vector<Value> outputs)
    : inputs_(std::move(inputs)), steps_(std::move(steps)), outputs_(std::move(outputs)) {
  const int count = static_cast<int>(steps_.size());
  for (int step = 0; step <= count; ++step) {
    for (const Value& value : step < count ? steps_[step].operands : outputs_) {
      last_use_[value] = step;
    }
  }
}

absl::StatusOr<Tensor> Program::Find(const Values& values, Value value) const {
  if (value.step == Value::kInput) return inputs_[value.index];
  const auto found = values.find(value);
  if (found != values.end()) return found->second;
  return Invalid(steps_[value.step].label, " has no result ", value.index);
}

absl::Status Program::LowerStep(int step, Pass& pass) const {
  std::vector<Tensor> operands;
  for (const Value& value : steps_[step].operands) {
    if (pass.made_up.contains(value.step)) pass.made_up.insert(step);
    if (pass.unknown.contains(value.step)) {
      pass.unknown.insert(step);
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(operands.emplace_back(), Find(pass.values, value));
  }
  ASSIGN_OR_RETURN(const Plan plan, steps_[step].plan(operands));
  const int stand_ins = pass.lowering.stand_ins();
  Results results = plan.lower(pass.lowering);
  if (pass.lowering.stand_ins() > stand_ins) {
    pass.cut = pass.cut.value_or(step);
    pass.made_up.insert(step);
  }
  if (pass.made_up.contains(step)) {
    // Zeros tell neither whether real indices are valid, nor what pattern real elements have.
    const auto sparse = [](const Tensor& tensor) { return tensor.sparse() != nullptr; };
    if (absl::IsInvalidArgument(results.status()) ||
        (results.ok() && sparse(results->front()) &&
         std::none_of(operands.begin(), operands.end(), sparse))) {
      pass.unknown.insert(step);
      return absl::OkStatus();
    }
  }
  RETURN_IF_ERROR(results.status());
  for (int i = 0; i < std::ssize(*results); ++i) {
    if (last_use_.contains({step, i})) pass.values[{step, i}] = std::move((*results)[i]);
  }
  pass.lowered.flops += std::max(plan.flops, kFlopsPerResultByte * plan.result_bytes);
  if (plan.flops > pass.costliest_step) {
    pass.costliest_step = plan.flops;
    pass.lowered.batch_key = plan.batch_key;
  }
  return absl::OkStatus();
}

absl::Status Program::LowerSteps(int end, Pass& pass) const {
  // Only the first part goes on past a cut, to check what follows.
  for (int step = next_step_; step < end && (next_step_ == 0 || !pass.cut); ++step) {
    // A step that reuses memory would not ask by itself.
    RETURN_IF_ERROR(pass.lowering.reserve()(0));
    RETURN_IF_ERROR(WithContext(steps_[step].label, LowerStep(step, pass)));
    std::erase_if(pass.values,
                  [&](const auto& value) { return last_use_.at(value.first) <= step; });
    std::vector<const Tensor*> live;
    live.reserve(pass.values.size());
    for (const auto& value : pass.values) live.push_back(&value.second);
    pass.lowering.Recycle(live);
  }
  return absl::OkStatus();
}

absl::StatusOr<Lowered> Program::LowerNext(const Reserve& reserve, Work& work) {
  // A second pass uses the memory that the first reserved.
  int64_t reserved = 0;
  int64_t used = 0;
  const Reserve reserve_once = [&](int64_t bytes) {
    used = SatAdd(used, bytes);
    RETURN_IF_ERROR(reserve(used == kTooLarge ? used : std::max<int64_t>(used - reserved, 0)));
    reserved = std::max(reserved, used);
    return absl::OkStatus();
  };
  int end = static_cast<int>(steps_.size());
  std::optional<Pass> pass(Pass{Lowering(work, reserve_once), carried_});
  RETURN_IF_ERROR(LowerSteps(end, *pass));
  for (const Value& output : outputs_) {
    if ((pass->cut && next_step_ > 0) || pass->unknown.contains(output.step)) continue;
    RETURN_IF_ERROR(WithContext("outputs", Find(pass->values, output).status()));
  }
  if (pass->cut) {
    end = *pass->cut;
    work = {.name = std::move(work.name), .reproducible = work.reproducible};
    used = 0;
    pass.emplace(Pass{Lowering(work, reserve_once), carried_});
    RETURN_IF_ERROR(LowerSteps(end, *pass));
  }

  Lowered lowered = std::move(pass->lowered);
  lowered.last = end == std::ssize(steps_);
  for (auto& value : pass->values) {
    ASSIGN_OR_RETURN(value.second, pass->lowering.AsOutput(value.second));
    if (!lowered.last) lowered.results.push_back(value.second);
  }
  for (size_t i = 0; lowered.last && i < outputs_.size(); ++i) {
    ASSIGN_OR_RETURN(lowered.results.emplace_back(), Find(pass->values, outputs_[i]));
  }
  // The last part stays repeatable, so that a caller may still start it over.
  if (!lowered.last) {
    next_step_ = end;
    carried_ = std::move(pass->values);
  }
  return lowered;
}

}  // namespace matlane::graph
