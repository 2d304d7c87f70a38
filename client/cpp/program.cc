#include "matlane/program.h"

#include <atomic>

#include "base/status.h"
#include "client/cpp/request.h"
#include "matlane/v1/operators.pb.h"

namespace matlane {
namespace {

std::atomic<uint64_t> programs_made = 0;

}  // namespace

struct Program::State {
  const uint64_t id = ++programs_made;
  int inputs = 0;
  std::vector<internal::Request> steps;
};

Program::Program() : state_(std::make_unique<State>()) {}
Program::Program(Program&& other) noexcept = default;
Program& Program::operator=(Program&& other) noexcept = default;
Program::~Program() = default;

Tensor Program::Input() { return ProgramValue{.program = state_->id, .index = state_->inputs++}; }

StepResults Program::Send(internal::Request request) const {
  CopyOperandsUnlessLent(request);
  request.call = {.name = std::move(request.call.name)};
  state_->steps.push_back(std::move(request));
  return StepResults({state_->id, static_cast<int>(state_->steps.size()) - 1});
}

internal::Request Program::ToRequest(const std::vector<Tensor>& inputs,
                                     const std::vector<Tensor>& outputs,
                                     const CallOptions& call) const {
  using Message = v1::RunProgramRequest;
  internal::Request request = {.type = Message::descriptor(), .steps = state_->steps, .call = call};
  for (const Tensor& input : inputs)
    request.operands.push_back({Message::kInputsFieldNumber, input});
  for (const Tensor& output : outputs)
    request.operands.push_back({Message::kOutputsFieldNumber, output});
  for (const internal::Request& step : request.steps) request.refusal.Update(step.refusal);
  if (std::ssize(inputs) != state_->inputs) {
    request.refusal =
        Invalid("the program takes ", state_->inputs, " inputs, but was given ", inputs.size());
  }
  ForEachOperand(request, [&](const Tensor& operand) {
    const ProgramValue* value = operand.reference<ProgramValue>();
    if (value != nullptr && value->program != state_->id) {
      request.refusal = Invalid("the program uses a value of another program");
    }
  });
  return request;
}

}  // namespace matlane
