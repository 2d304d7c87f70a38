// Reverse-mode differentiation of a program: more steps for the same program.

#ifndef MATLANE_GRAPH_GRADIENTS_BACKWARD_PASS_H_
#define MATLANE_GRAPH_GRADIENTS_BACKWARD_PASS_H_

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/gradients/backward.h"
#include "graph/program.h"

namespace matlane::graph {

// How to differentiate one step.
struct GradientRule {
  // The names by which `apply` knows the step's operands.
  std::vector<std::string> operands;
  int results = 1;
  // Null if the operator has no gradient. Any thread may call it, any number of times.
  std::function<void(std::span<const Tensor> operands, Backward&)> apply;
};

// Appends the steps that compute the gradients of the inputs `with_respect_to`, and gives those.
// There is a rule for each step. See v1::Backward for the two lists, which index `inputs` inputs.
// Passes later drop whatever the gradients do not need of the forward steps.
absl::StatusOr<std::vector<Program::Value>> AppendBackwardPass(
    std::vector<Program::Step>& steps, std::span<const GradientRule> rules, int inputs,
    std::span<const Program::Value> outputs, std::span<const int> output_gradients,
    std::span<const int> with_respect_to);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_GRADIENTS_BACKWARD_PASS_H_
