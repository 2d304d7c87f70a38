#include "server/call/decode_call.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "base/status.h"
#include "proto/codec.h"
#include "server/call/methods.h"

namespace matlane::server {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using graph::Program;
using Preparation = PlannedCall::Preparation;

constexpr size_t kMaxNameBytes = 256;

// What a step costs beyond its tensors: its request, and what it lowers to.
constexpr int64_t kStepBytes = 4 << 10;
constexpr int kMaxProgramOperands = 4 * Program::kMaxSteps;

// Every request has them as its first field.
const v1::CallOptions& OptionsOf(const Message& request) {
  return static_cast<const v1::CallOptions&>(
      request.GetReflection()->GetMessage(request, request.GetDescriptor()->field(0)));
}

absl::StatusOr<std::string> EscapedName(const v1::CallOptions& options) {
  if (options.name().size() <= kMaxNameBytes) return absl::Utf8SafeCHexEscape(options.name());
  return Invalid("options.name has ", options.name().size(), " bytes; the limit is ",
                 kMaxNameBytes);
}

absl::Status ApplyOptions(const v1::CallOptions& options, Call& call) {
  ASSIGN_OR_RETURN(call.work.name, EscapedName(options));
  if (options.priority() < -kMaxPriority || options.priority() > kMaxPriority) {
    return Invalid("options.priority is ", options.priority(), ", but must be from ", -kMaxPriority,
                   " to ", kMaxPriority);
  }
  call.priority = std::min<int>(options.priority(), call.caller.team->max_priority);
  call.work.reproducible = options.reproducible();
  call.delivery = {.keep = options.keep(), .as_numbers = options.numbers()};
  if (options.has_keep_above_bytes()) call.delivery.keep_above_bytes = options.keep_above_bytes();
  return absl::OkStatus();
}

// An inline or resident operand, which it adds to the call's account.
absl::StatusOr<Tensor> Resolve(const std::string& name, v1::Operand& message, const Store& store,
                               PlannedCall& planned) {
  if (!message.sparse().pattern_from().empty()) {
    return Invalid(name, " has pattern_from, which only results may");
  }
  const bool resident = message.has_resident();
  ASSIGN_OR_RETURN(Tensor tensor, resident
                                      ? WithContext(name, FindResident(message.resident(), store))
                                      : Decode(name, message));
  (resident ? planned.resident_bytes : planned.operand_bytes) += tensor.bytes();
  const Buffer& values = tensor.stored_values().buffer();
  if (const auto* residency = kernels::Residency::Of(values);
      residency != nullptr && !residency->housed()) {
    planned.staged[values.data()] = tensor.bytes();
  }
  if (tensor.sparse() != nullptr)
    planned.preparation = std::max(planned.preparation, Preparation::kUnknown);
  return tensor;
}

Preparation PreparationFor(const HostNeeds& needs) {
  return needs.builds_pattern ? Preparation::kHeavy : Preparation::kLight;
}

absl::StatusOr<PlannedCall> DecodeOperator(const Operator& op, Message& request,
                                           const Store& store) {
  const HostNeeds needs = op.needs(request);
  PlannedCall planned = {.preparation = PreparationFor(needs), .operand_bytes = needs.list_bytes};
  const bool omit_patterns = OptionsOf(request).omit_known_pattern();
  const auto resolve = [&](const char* name, v1::Operand& message) {
    absl::StatusOr<Tensor> tensor = Resolve(name, message, store, planned);
    if (tensor.ok() && omit_patterns && message.has_sparse()) {
      planned.known_patterns.emplace_back(name, *tensor->sparse());
    }
    return tensor;
  };
  ASSIGN_OR_RETURN(graph::Plan plan, op.plan(request, resolve));
  planned.result_bytes = plan.result_bytes;
  planned.scratch_bytes = plan.scratch_bytes;
  planned.lower = [plan = std::move(plan)](const Reserve& reserve,
                                           kernels::Work& work) -> absl::StatusOr<graph::Lowered> {
    ASSIGN_OR_RETURN(std::vector<Tensor> results, graph::Prepare(plan, reserve, work));
    return graph::Lowered{std::move(results), plan.batch_key, plan.flops};
  };
  return planned;
}

class ProgramDecoder {
 public:
  explicit ProgramDecoder(const Store& store) : store_(store) {}

  absl::StatusOr<PlannedCall> Decode(v1::RunProgramRequest& request) && {
    if (request.steps_size() > Program::kMaxSteps) {
      return Exhausted("the program has ", request.steps_size(), " steps; the limit is ",
                       Program::kMaxSteps);
    }
    if (std::max(request.inputs_size(), request.outputs_size()) > kMaxProgramOperands) {
      return Exhausted("the program has ", request.inputs_size(), " inputs and ",
                       request.outputs_size(), " outputs; the limit on each is ",
                       kMaxProgramOperands);
    }
    if (request.outputs().empty()) return Invalid("the program has no outputs");
    declared_inputs_ = request.inputs_size();
    for (int i = 0; i < declared_inputs_; ++i) {
      const std::string name = absl::StrCat("inputs[", i, "]");
      ASSIGN_OR_RETURN(inputs_.emplace_back(),
                       Resolve(name, *request.mutable_inputs(i), store_, planned_));
    }
    for (v1::OperatorCall& step : *request.mutable_steps()) RETURN_IF_ERROR(AddStep(step));
    std::vector<Program::Value> outputs;
    for (v1::Operand& output : *request.mutable_outputs()) {
      const std::string name = absl::StrCat("outputs[", outputs.size(), "]");
      if (!output.has_step_result()) return Invalid(name, " must be a step's result");
      ASSIGN_OR_RETURN(outputs.emplace_back(), ValueOf(name, output));
    }
    planned_.operand_bytes +=
        kStepBytes * std::ssize(steps_) + sizeof(Tensor) * (inputs_.size() + 2 * outputs.size());
    const auto program =
        std::make_shared<Program>(std::move(inputs_), std::move(steps_), std::move(outputs));
    planned_.lower = std::bind_front(&Program::LowerNext, program);
    return std::move(planned_);
  }

 private:
  // An inline or resident operand becomes one more input.
  absl::StatusOr<Program::Value> ValueOf(const std::string& name, v1::Operand& operand) {
    if (operand.has_step_result()) {
      const int step = operand.step_result().step();
      if (step < 0 || step >= std::ssize(steps_)) {
        return Invalid(name, " refers to step ", step, ", but ", steps_.size(), " come before it");
      }
      return Program::Value{step, operand.step_result().result()};
    }
    if (operand.has_input()) {
      if (operand.input() < 0 || operand.input() >= declared_inputs_) {
        return Invalid(name, " refers to input ", operand.input(), ", but the program was given ",
                       declared_inputs_);
      }
      return Program::Value{.index = operand.input()};
    }
    ASSIGN_OR_RETURN(inputs_.emplace_back(), Resolve(name, operand, store_, planned_));
    return Program::Value{.index = static_cast<int>(inputs_.size()) - 1};
  }

  absl::Status AddStep(v1::OperatorCall& wrapper) {
    CallRequest taken = TakeRequest(wrapper);
    Program::Step step = {absl::StrCat("step ", steps_.size())};
    if (taken.message == nullptr) return Invalid(step.label, " has no operator that is known here");
    const Operator& op = Operators()[taken.method];
    const std::shared_ptr<Message> request = std::move(taken.message);
    ASSIGN_OR_RETURN(const std::string name,
                     WithContext(step.label, EscapedName(OptionsOf(*request))));
    absl::StrAppend(&step.label, " (", op.name, name.empty() ? "" : " \"" + name + "\"", ")");

    // Each operand is replaced by its place in the step's own list.
    std::vector<const FieldDescriptor*> fields;
    request->GetReflection()->ListFields(*request, &fields);
    for (const FieldDescriptor* field : fields) {
      if (field->message_type() != v1::Operand::descriptor()) continue;
      auto& operand = static_cast<v1::Operand&>(
          *request->GetReflection()->MutableMessage(request.get(), field));
      if (operand.kind_case() == v1::Operand::KIND_NOT_SET) continue;
      ASSIGN_OR_RETURN(step.operands.emplace_back(),
                       WithContext(step.label, ValueOf(std::string(field->name()), operand)));
      operand.set_input(static_cast<int>(step.operands.size()) - 1);
    }
    planned_.preparation = std::max(planned_.preparation, PreparationFor(op.needs(*request)));
    planned_.operand_bytes += static_cast<int64_t>(request->SpaceUsedLong());
    step.plan = [&op, request](std::span<const Tensor> operands) {
      return op.plan(*request, [&](const char* field, v1::Operand& operand) {
        return operand.has_input() ? operands[operand.input()] : matlane::Decode(field, operand);
      });
    };
    steps_.push_back(std::move(step));
    return absl::OkStatus();
  }

  const Store& store_;
  PlannedCall planned_;
  int declared_inputs_ = 0;
  std::vector<Tensor> inputs_;
  std::vector<Program::Step> steps_;
};

}  // namespace

CallRequest NewRequest(int method) {
  if (method == NumberOf(Method::kRunProgram))
    return {method, std::make_unique<v1::RunProgramRequest>()};
  return {method, std::unique_ptr<Message>(Operators()[method].prototype().New())};
}

CallRequest TakeRequest(v1::OperatorCall& wrapper) {
  const int method = wrapper.request_case() - 1;
  if (method < 0) return {NumberOf(Method::kExecute)};
  const FieldDescriptor* field = v1::OperatorCall::descriptor()->field(method);
  return {method, std::unique_ptr<Message>(
                      v1::OperatorCall::GetReflection()->ReleaseMessage(&wrapper, field))};
}

CallRequest TakeRequest(v1::ExecuteCall& wrapper) {
  if (!wrapper.has_program()) return TakeRequest(*wrapper.mutable_call());
  return {NumberOf(Method::kRunProgram), std::unique_ptr<Message>(wrapper.release_program())};
}

int PriorityOf(const CallRequest& request) {
  if (request.message == nullptr) return 0;
  return std::clamp(OptionsOf(*request.message).priority(), -kMaxPriority, kMaxPriority);
}

absl::StatusOr<PlannedCall> DecodeCall(CallRequest request, const Store& store, Call& call) {
  if (request.message == nullptr) return Invalid("the call has no operator that is known here");
  RETURN_IF_ERROR(ApplyOptions(OptionsOf(*request.message), call));
  if (request.method == NumberOf(Method::kRunProgram)) {
    return ProgramDecoder(store).Decode(static_cast<v1::RunProgramRequest&>(*request.message));
  }
  return DecodeOperator(Operators()[request.method], *request.message, store);
}

absl::StatusOr<Tensor> FindResident(const v1::ResidentTensor& id, const Store& store) {
  if (id.has_handle()) return store.Find(id.handle());
  if (id.has_preloaded()) return store.FindPreloaded(id.preloaded(), id.version());
  return Invalid("a resident tensor needs a handle or a preloaded name");
}

}  // namespace matlane::server
