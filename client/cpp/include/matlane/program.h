// Several operators as one call.
//
//   matlane::Program program;
//   matlane::Tensor x = program.Input();
//   matlane::Tensor y = program.Gelu(program.Gemm(x, weights));
//   absl::StatusOr<matlane::Reply> reply = client->Run(program, {features}, {y});

#ifndef MATLANE_PROGRAM_H_
#define MATLANE_PROGRAM_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "matlane/handle.h"
#include "matlane/operators.h"

namespace matlane {

// An input or an intermediate of a Program. Its shape is not known until the program runs.
struct ProgramValue {
  operator Tensor() const { return Tensor(RemoteTensor{.shape = {0}, .reference = *this}); }

  uint64_t program = 0;
  // Absent for an input.
  std::optional<int> step;
  // Which of the step's results, or which input.
  int index = 0;
};

// What a step will give. It stands for its first result.
class StepResults {
 public:
  operator Tensor() const { return first_; }
  // A gradient's results, in order.
  Tensor operator[](int index) const { return ProgramValue{first_.program, first_.step, index}; }

 private:
  friend class Program;
  explicit StepResults(ProgramValue first) : first_(first) {}

  ProgramValue first_;
};

// Each operator method adds a step, and of its CallOptions only `name` and `lend_operands` count.
// A step copies its operands as it is added. Large ones are sent with every run, so pass them as
// handles. A step that is lent its operands reads them at each run instead, until its outcome.
// A program may be run any number of times, on any clients, by many threads at once. The server
// keeps its steps, so a client sends them only once for each choice of outputs.
class Program final : public Operators<StepResults> {
 public:
  Program();
  Program(Program&& other) noexcept;
  Program& operator=(Program&& other) noexcept;
  ~Program();

  // Stands for the next of the inputs that each run is given.
  Tensor Input();

 private:
  friend class Client;
  friend class AsyncClient;
  struct State;

  StepResults Send(internal::Request request) const override;
  internal::Request ToRequest(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                              const CallOptions& call, int64_t most_message_bytes) const;

  std::unique_ptr<State> state_;
};

}  // namespace matlane

#endif  // MATLANE_PROGRAM_H_
