#ifndef MATLANE_GRAPH_PROGRAM_H_
#define MATLANE_GRAPH_PROGRAM_H_

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/plan.h"

namespace matlane::graph {

// What lowering a call gives. Its work must run before the tensors can be read.
struct Lowered {
  // The call's results; or, if this is not its last part, the tensors that later parts need.
  std::vector<Tensor> results;
  uint32_t batch_key = 0;
  double flops = 0;
  bool last = true;
};

// Operators that feed one another, lowered into one Work in which intermediates share memory.
//
// A few operators need the host to read an operand's elements: changes of sparse structure, keep
// masks, attention's mask, a cast that must be checked, and Gemm's scalar scale. Where an earlier
// step computes those, the program is cut into parts, and what is live at the cut passes through
// the host.
class Program {
 public:
  static constexpr int kMaxSteps = 1024;

  struct Value {
    static constexpr int kInput = -1;

    int step = kInput;
    // Which of the step's results, or which input.
    int index = 0;

    auto operator<=>(const Value&) const = default;
  };

  struct Step {
    // Starts its errors.
    std::string label;
    // Inputs that exist, and results of earlier steps.
    std::vector<Value> operands;
    // May be called more than once.
    std::function<absl::StatusOr<Plan>(std::span<const Tensor> operands)> plan;
  };

  Program(std::vector<Tensor> inputs, std::vector<Step> steps, std::vector<Value> outputs);

  // Lowers the next part into an empty `work`. The first call checks every step, except those that
  // depend on a sparse pattern made from computed elements. A failure changes nothing here.
  absl::StatusOr<Lowered> LowerNext(const Reserve& reserve, Work& work);

 private:
  using Values = std::map<Value, Tensor>;
  struct Pass;

  absl::Status LowerSteps(int end, Pass& pass) const;
  absl::Status LowerStep(int step, Pass& pass) const;
  absl::StatusOr<Tensor> Find(const Values& values, Value value) const;

  const std::vector<Tensor> inputs_;
  const std::vector<Step> steps_;
  const std::vector<Value> outputs_;
  // For each step's result that is read: the last step to do so, or the count of steps for outputs.
  std::map<Value, int> last_use_;
  int next_step_ = 0;
  // What earlier parts computed for later ones.
  Values carried_;
};

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_PROGRAM_H_
