#ifndef MATLANE_GRAPH_PROGRAM_H_
#define MATLANE_GRAPH_PROGRAM_H_

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "graph/plan.h"
#include "graph/symbolic_sizes.h"

namespace matlane::graph {

// Operators that feed one another. It does not depend on its inputs' shapes, and never changes, so
// any number of runs may share it.
class Program {
 public:
  static constexpr int kMaxSteps = 16'384;

  struct Value {
    static constexpr int kInput = -1;
    static constexpr int kConstant = -2;
    // A symbolic size, which a step gets as an int64 scalar on the host.
    static constexpr int kSize = -3;

    // A step, or one of the three above.
    int step = kInput;
    // Which of the step's results, or which input, constant or size.
    int index = 0;

    auto operator<=>(const Value&) const = default;
    template <typename Hash>
    friend Hash AbslHashValue(Hash hash, const Value& value) {
      return Hash::combine(std::move(hash), value.step, value.index);
    }
  };

  struct Step {
    // Starts its errors.
    std::string label;
    // Inputs, constants and sizes that exist, and results of earlier steps.
    std::vector<Value> operands;
    // Any thread may call it, any number of times.
    std::function<absl::StatusOr<Plan>(std::span<const Tensor> operands)> plan;
  };

  // `sizes` have been checked. If it is a backward pass, its first `forward_steps` steps are the
  // program that it differentiates.
  Program(std::vector<Tensor> constants, std::vector<Step> steps, std::vector<Value> outputs,
          std::vector<SymbolicSize> sizes = {}, int forward_steps = 0);

  int size() const { return static_cast<int>(steps_.size()); }

 private:
  friend class ProgramRun;

  std::vector<Tensor> constants_;
  std::vector<Step> steps_;
  std::vector<Value> outputs_;
  std::vector<SymbolicSize> sizes_;
  int forward_steps_;
  // For each step's result that is read: the last step to do so, or size() for outputs.
  absl::flat_hash_map<Value, int> last_use_;
};

// What a run of a backward pass has seen of one of its forward steps.
struct ForwardUse {
  double flops = 0;
  int64_t bytes = 0;
  bool can_be_saved = false;
  // By a gradient's step.
  bool read = false;
};

// A program on given inputs, lowered to one graph or several.
//
// A few operators need the host to read an operand's elements: changes of sparse structure, keep
// masks, attention's mask, a cast that must be checked, and Gemm's scalar scale. Where an earlier
// step computes those, the run is cut into parts before that operator. It is also cut inside an
// operator that continues.
class ProgramRun {
 public:
  // The program must outlive it.
  ProgramRun(const Program& program, std::vector<Tensor> inputs)
      : program_(program), inputs_(std::move(inputs)) {}

  // Lowers the next part with a new Lowering. It may be repeated. For the first part, it also
  // checks the shapes and dtypes of all later steps, except those that follow from a sparse or
  // tiled result of theirs.
  absl::StatusOr<Graph> LowerNext(Lowering& lowering);

  // Goes on to the part after the last one lowered, given that one's bound results.
  void Advance(std::vector<Tensor> results);

  const std::vector<Tensor>& inputs() const { return inputs_; }
  bool in_first_part() const { return next_step_ == 0 && !unfinished_; }
  // The host memory of what earlier parts computed for later ones.
  int64_t carried_bytes() const { return carried_bytes_ + unfinished_bytes_; }

 private:
  using Value = Program::Value;
  // Ordered, so that a part's results are.
  using Values = std::map<Value, Tensor>;

  // `made` has the results of this part's steps.
  absl::StatusOr<Tensor> Find(const Values& made, Value value) const;
  absl::StatusOr<Plan> PlanStep(int step, const Values& made) const;
  // Lets go of the operands that no later step reads.
  void ForgetOperands(int step, Values& values) const;
  absl::Status CheckFrom(int first_step, Values made, const Reserve& reserve) const;
  // For a gradient's step that has just been lowered.
  void NoteForwardReads(int step, const Values& made, const Lowering& lowering);

  const Program& program_;
  const std::vector<Tensor> inputs_;
  // These two are empty until the first part is lowered.
  std::vector<absl::StatusOr<int64_t>> sizes_;
  std::vector<ForwardUse> forward_uses_;
  int next_step_ = 0;
  Values carried_;
  int64_t carried_bytes_ = 0;
  // If the next step has begun in an earlier part: its rest.
  std::optional<Plan> unfinished_;
  int64_t unfinished_bytes_ = 0;
  // Of the last part that was lowered.
  int part_end_ = 0;
  std::vector<Value> part_results_;
  // If it ends inside a step: that step's rest, which takes the results after part_results_.
  std::optional<Plan> part_plan_;
  Continuation part_then_;
};

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_PROGRAM_H_
