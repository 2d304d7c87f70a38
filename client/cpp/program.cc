#include "matlane/program.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <utility>

#include "base/mutex.h"
#include "base/status.h"
#include "client/cpp/messages.h"
#include "client/cpp/step_list.h"

namespace matlane {
namespace {

using internal::EncodedProgram;
using internal::EncodedSteps;
using Message = v1::RunProgramRequest;

// The constants in a program's steps take at most this, and a quarter of a message, since they
// cannot be uploaded ahead.
constexpr int64_t kMostConstantBytes = 1 << 20;
// Past so many choices of outputs, a program forgets them all, and each is sent whole once more.
constexpr size_t kMostOutputChoices = 256;

std::atomic<uint64_t> ids_made = 0;

absl::Status CheckOwner(uint64_t program, const Tensor& operand) {
  const ProgramValue* value = operand.reference<ProgramValue>();
  if (value == nullptr || value->program == program) return absl::OkStatus();
  return Invalid("the program uses a value of another program");
}

absl::StatusOr<std::string> EncodeOutputs(uint64_t program, const std::vector<Tensor>& outputs) {
  if (outputs.empty()) return Invalid("the program has no outputs");
  WireWriter out;
  for (size_t i = 0; i < outputs.size(); ++i) {
    RETURN_IF_ERROR(CheckOwner(program, outputs[i]));
    const ProgramValue* value = outputs[i].reference<ProgramValue>();
    if (value == nullptr || !value->step)
      return Invalid("outputs[", i, "] must be a step's result");
    out.Message(Message::kOutputsFieldNumber, [&] { internal::EncodeOperand(outputs[i], out); });
  }
  return out.ToString();
}

}  // namespace

struct Program::State {
  struct Encoding {
    std::shared_ptr<const EncodedSteps> steps;
    std::map<std::string, std::shared_ptr<const EncodedProgram>> by_outputs;
  };

  // Works through the steps only the first time since the program last changed.
  absl::StatusOr<std::shared_ptr<const EncodedProgram>> Encoded(
      const std::vector<Tensor>& given_inputs, const std::vector<Tensor>& outputs,
      int64_t most_constant_bytes) {
    for (const Tensor& input : given_inputs) RETURN_IF_ERROR(CheckOwner(id, input));
    ASSIGN_OR_RETURN(const std::string chosen, EncodeOutputs(id, outputs));
    const MutexLock lock(mutex);
    if (std::ssize(given_inputs) != inputs)
      return Invalid("the program takes ", inputs, " inputs, but was given ", given_inputs.size());
    Encoding& encoding = encodings[most_constant_bytes];
    if (encoding.steps == nullptr)
      encoding.steps = std::make_shared<EncodedSteps>(steps.Encode(inputs, most_constant_bytes));
    RETURN_IF_ERROR(encoding.steps->refusal);
    if (const auto found = encoding.by_outputs.find(chosen); found != encoding.by_outputs.end())
      return found->second;
    if (encoding.by_outputs.size() == kMostOutputChoices) encoding.by_outputs.clear();
    return encoding.by_outputs[chosen] =
               std::make_shared<EncodedProgram>(EncodedProgram{++ids_made, encoding.steps, chosen});
  }

  const uint64_t id = ++ids_made;
  Mutex mutex;
  int inputs ABSL_GUARDED_BY(mutex) = 0;
  internal::StepList steps ABSL_GUARDED_BY(mutex);
  // By the room for constants, which differs only for servers with a small message limit.
  std::map<int64_t, Encoding> encodings ABSL_GUARDED_BY(mutex);
};

Program::Program() : state_(std::make_unique<State>()) {}
Program::Program(Program&& other) noexcept = default;
Program& Program::operator=(Program&& other) noexcept = default;
Program::~Program() = default;

Tensor Program::Input() {
  const MutexLock lock(state_->mutex);
  state_->encodings.clear();
  return ProgramValue{.program = state_->id, .index = state_->inputs++};
}

StepResults Program::Send(internal::Request request) const {
  for (const internal::Request::Operand& operand : request.operands)
    request.refusal.Update(CheckOwner(state_->id, operand.tensor));
  const MutexLock lock(state_->mutex);
  state_->encodings.clear();
  return StepResults({state_->id, state_->steps.Add(std::move(request))});
}

internal::Request Program::ToRequest(const std::vector<Tensor>& inputs,
                                     const std::vector<Tensor>& outputs, const CallOptions& call,
                                     int64_t most_message_bytes) const {
  auto program =
      state_->Encoded(inputs, outputs, std::min(kMostConstantBytes, most_message_bytes / 4));
  internal::Request request = {
      .type = Message::descriptor(), .call = call, .refusal = program.status()};
  if (!program.ok()) return request;
  request.program = *std::move(program);
  request.operands.reserve(inputs.size());
  for (const Tensor& input : inputs)
    request.operands.push_back({Message::kInputsFieldNumber, input});
  return request;
}

}  // namespace matlane
