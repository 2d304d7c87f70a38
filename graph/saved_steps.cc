#include "graph/saved_steps.h"

#include <utility>

#include "graph/ops/checks.h"

namespace matlane::graph {
namespace {

// What saving costs, as the arithmetic that takes as long: for memory that is not reused at once,
// for a handle, and for the call that releases a run's handles.
constexpr double kFlopsPerSavedByte = 64;
constexpr double kFlopsPerHandle = 4e6;
constexpr double kFlopsPerRelease = 50e6;

absl::StatusOr<Plan> PlanSaved(Plan plan, const Tensor& saved) {
  if (!CanBeSaved(plan)) return Invalid("it is saved, but does not have just one dense result");
  const auto& [dtype, shape] = *plan.results.front();
  if (saved.dense() == nullptr || saved.dtype() != dtype || saved.shape() != shape) {
    return Invalid("its saved result is ", LayoutName(saved.layout()), " ",
                   DTypeName(saved.dtype()), " ", FormatShape(saved.shape()),
                   ", but must be dense ", DTypeName(dtype), " ", FormatShape(shape));
  }
  plan.lower = [saved](Lowering&) { return ResultsOf(saved); };
  return plan;
}

}  // namespace

std::vector<int32_t> StepsWorthSaving(std::span<const Program::Step> steps,
                                      std::vector<ForwardUse> uses) {
  const int count = static_cast<int>(uses.size());
  // A result that cannot be saved is computed again, from its operands.
  for (int step = count - 1; step >= 0; --step) {
    if (!uses[step].read || uses[step].can_be_saved) continue;
    for (const Program::Value& operand : steps[step].operands) {
      if (operand.step >= 0) uses[operand.step].read = true;
    }
  }
  std::vector<int32_t> saved;
  double gain = 0;
  for (int step = 0; step < count; ++step) {
    // Its flops come to include those of all that leads to it from what is saved.
    ForwardUse& use = uses[step];
    for (const Program::Value& operand : steps[step].operands) {
      if (operand.step >= 0) use.flops += uses[operand.step].flops;
    }
    const double price = kFlopsPerHandle + kFlopsPerSavedByte * static_cast<double>(use.bytes);
    if (!use.read || !use.can_be_saved || use.flops <= price) continue;
    saved.push_back(step);
    gain += std::exchange(use.flops, 0) - price;
  }
  if (gain <= kFlopsPerRelease) saved.clear();
  return saved;
}

absl::Status UseSavedSteps(std::span<Program::Step> forward_steps, std::span<const int> saved,
                           int inputs) {
  if (std::ssize(saved) > inputs) {
    return Invalid("backward.saved_steps has ", saved.size(), " entries, but there are ", inputs,
                   " inputs");
  }
  std::vector<bool> seen(forward_steps.size());
  int input = inputs - static_cast<int>(saved.size());
  for (const int number : saved) {
    if (number < 0 || number >= std::ssize(forward_steps)) {
      return Invalid("backward.saved_steps has ", number, ", but there are ", forward_steps.size(),
                     " steps");
    }
    if (seen[number]) return Invalid("backward.saved_steps has ", number, " twice");
    seen[number] = true;
    Program::Step& step = forward_steps[number];
    step.operands.push_back({.index = input++});
    step.plan = [own = std::move(step.plan)](std::span<const Tensor> all) -> absl::StatusOr<Plan> {
      ASSIGN_OR_RETURN(Plan plan, own(all.first(all.size() - 1)));
      return PlanSaved(std::move(plan), all.back());
    };
  }
  return absl::OkStatus();
}

}  // namespace matlane::graph
