// The results that a forward run leaves on the server, so that its backward pass need not compute
// them again.

#ifndef MATLANE_GRAPH_SAVED_STEPS_H_
#define MATLANE_GRAPH_SAVED_STEPS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "graph/program.h"

namespace matlane::graph {

inline bool CanBeSaved(const Plan& plan) {
  return plan.results.size() == 1 && plan.results.front().has_value();
}

// There is a use for each forward step, and those are the first of `steps`.
std::vector<int32_t> StepsWorthSaving(std::span<const Program::Step> steps,
                                      std::vector<ForwardUse> uses);

// Makes each of the steps `saved` give one of the last of a program's `inputs` inputs, once it has
// checked its type. The passes then drop what only led to those steps.
absl::Status UseSavedSteps(std::span<Program::Step> forward_steps, std::span<const int> saved,
                           int inputs);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_SAVED_STEPS_H_
