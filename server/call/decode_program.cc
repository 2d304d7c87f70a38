#include "server/call/decode_program.h"

#include <openssl/sha.h>

#include <algorithm>
#include <cassert>
#include <cstring>
#include <utility>

#include "base/status.h"
#include "graph/gradients/backward_pass.h"
#include "graph/saved_steps.h"
#include "proto/codec.h"
#include "server/call/decode_call.h"
#include "server/call/decode_operand.h"
#include "server/call/decode_sizes.h"
#include "server/call/operator_table.h"

namespace matlane::server {

// A request's steps and outputs, decoded. Only a saved program's holds resident tensors.
struct PreparedProgram {
  graph::Program program;
  int inputs;
  // Those that steps name themselves, with their labels. They are the inputs after the request's.
  std::vector<std::pair<std::string, v1::ResidentTensor>> residents;
  PlannedCall::Preparation preparation;
  // The host memory that it holds, and that a run takes to plan the largest step.
  int64_t bytes;
  int64_t planning_bytes;
  // The size of the resident tensors among its constants.
  int64_t weight_bytes;
};

namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using graph::Program;
using Preparation = PlannedCall::Preparation;

constexpr int kMaxProgramOperands = 4 * Program::kMaxSteps;

// What a step, or a resident tensor that it names, takes beside its request's bytes.
constexpr int64_t kStepBytes = 512;

// What an operand in a list takes in a step, with its name.
constexpr int64_t kListedOperandBytes = 64;

// Each run looks these up on the thread that polled it, however small its request.
constexpr size_t kMostPreparedResidents = 1024;

// A step's request, whose operands are places in the step's own list. Its sizes end that list.
struct StoredRequest {
  // Planning changes its request, so each run parses one of its own.
  std::unique_ptr<Message> Parse(std::span<const Tensor> operands) const {
    std::unique_ptr<Message> request(op.prototype().New());
    [[maybe_unused]] const bool parsed = request->ParseFromString(bytes);
    assert(parsed);
    const std::span<const Tensor> sizes = operands.last(size_slots.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      size_slots[i].Fill(*request, sizes[i].dense()->elements<int64_t>().front());
    }
    return request;
  }

  const Operator& op;
  std::string bytes;
  std::vector<SizeSlot> size_slots;
};

auto Resolver(std::span<const Tensor> operands) {
  return [operands](const char* field, v1::Operand& operand) {
    return operand.has_input() ? operands[operand.input()] : matlane::Decode(field, operand);
  };
}

class StepDecoder {
 public:
  StepDecoder(int inputs, const Store& store) : inputs_(inputs), store_(store) {}

  // Says what the steps' inputs stand for, in place of the run's own.
  void Bind(std::span<const BoundInput> inputs) {
    for (const BoundInput& input : inputs) {
      if (const int* argument = std::get_if<int>(&input)) {
        bound_.push_back({.index = *argument});
        continue;
      }
      bound_.push_back({Program::Value::kConstant, static_cast<int>(constants_.size())});
      const Tensor& weight = constants_.emplace_back(std::get<Tensor>(input));
      account_.resident_bytes += weight.bytes();
      if (weight.sparse() != nullptr) account_.preparation = Preparation::kUnknown;
    }
  }

  absl::StatusOr<std::shared_ptr<const PreparedProgram>> Decode(v1::RunProgramRequest& request) && {
    if (request.outputs().empty()) return Invalid("the program has no outputs");
    differentiates_ = request.has_backward();
    ASSIGN_OR_RETURN(sizes_, DecodeSizes(request, inputs_));
    for (v1::OperatorCall& step : *request.mutable_steps()) RETURN_IF_ERROR(AddStep(step));
    std::vector<Program::Value> outputs;
    for (v1::Operand& output : *request.mutable_outputs()) {
      const std::string name = absl::StrCat("outputs[", outputs.size(), "]");
      if (!output.has_step_result()) return Invalid(name, " must be a step's result");
      ASSIGN_OR_RETURN(outputs.emplace_back(), ValueOf("", name, output));
    }
    if (differentiates_) {
      ASSIGN_OR_RETURN(outputs, AddBackwardPass(request.backward(), outputs));
    }
    const int64_t bytes = account_.operand_bytes +
                          kStepBytes * (steps_.size() + residents_.size()) +
                          sizeof(Tensor) * constants_.capacity() +
                          sizeof(graph::SymbolicSize) * sizes_.sizes.capacity();
    planning_bytes_ += 2 * sizeof(Tensor) * outputs.size();
    return std::make_shared<const PreparedProgram>(
        PreparedProgram{Program(std::move(constants_), std::move(steps_), std::move(outputs),
                                std::move(sizes_.sizes), static_cast<int>(rules_.size())),
                        inputs_, std::move(residents_), account_.preparation, bytes,
                        planning_bytes_, account_.resident_bytes});
  }

 private:
  absl::StatusOr<std::vector<Program::Value>> AddBackwardPass(
      const v1::Backward& backward, const std::vector<Program::Value>& outputs) {
    const auto list = [](const auto& field) {
      return std::span<const int>(field.data(), field.size());
    };
    const size_t forward_steps = steps_.size();
    ASSIGN_OR_RETURN(std::vector<Program::Value> gradients,
                     graph::AppendBackwardPass(steps_, rules_, inputs_, outputs,
                                               list(backward.output_gradients()),
                                               list(backward.with_respect_to())));
    for (const Program::Step& step : std::span(steps_).subspan(forward_steps)) {
      account_.operand_bytes +=
          std::ssize(step.label) + sizeof(Program::Value) * step.operands.size();
    }
    RETURN_IF_ERROR(graph::UseSavedSteps(std::span(steps_).first(forward_steps),
                                         list(backward.saved_steps()), inputs_));
    return gradients;
  }

  absl::StatusOr<Program::Value> ValueOf(const std::string& label, const std::string& name,
                                         v1::Operand& operand) {
    if (operand.has_step_result()) {
      const int step = operand.step_result().step();
      if (step < 0 || step >= std::ssize(steps_)) {
        return Invalid(name, " refers to step ", step, ", but ", steps_.size(), " come before it");
      }
      return Program::Value{step, operand.step_result().result()};
    }
    if (operand.has_input()) {
      const int count = bound_.empty() ? inputs_ : static_cast<int>(bound_.size());
      if (operand.input() < 0 || operand.input() >= count) {
        return Invalid(name, " refers to input ", operand.input(), ", but the program was given ",
                       count);
      }
      return bound_.empty() ? Program::Value{.index = operand.input()} : bound_[operand.input()];
    }
    if (operand.has_resident()) {
      account_.operand_bytes +=
          static_cast<int64_t>(operand.resident().SpaceUsedLong() + label.size());
      residents_.emplace_back(absl::StrCat(label, ": ", name), operand.resident());
      return Program::Value{.index = inputs_ + static_cast<int>(residents_.size()) - 1};
    }
    ASSIGN_OR_RETURN(constants_.emplace_back(), Resolve(name, operand, store_, account_));
    return Program::Value{Program::Value::kConstant, static_cast<int>(constants_.size()) - 1};
  }

  // For so many operands of one step, beyond the few that any may have.
  void CountList(int64_t count) {
    account_.operand_bytes += count * kListedOperandBytes;
    planning_bytes_ = std::max(planning_bytes_, count * kStepBytes * 4);
  }

  absl::Status AddStep(v1::OperatorCall& wrapper) {
    const CallRequest taken = TakeRequest(wrapper);
    Program::Step step = {absl::StrCat("step ", steps_.size())};
    if (taken.message == nullptr) return Invalid(step.label, " has no operator that is known here");
    const Operator& op = Operators()[taken.method];
    Message& request = *taken.message;
    ASSIGN_OR_RETURN(const std::string name,
                     WithContext(step.label, EscapedName(OptionsOf(request))));
    absl::StrAppend(&step.label, " (", op.name, name.empty() ? "" : " \"" + name + "\"", ")");

    // Each operand is replaced by its place in the step's own list.
    std::vector<const FieldDescriptor*> fields;
    request.GetReflection()->ListFields(request, &fields);
    std::vector<std::string> names;
    const auto add = [&](std::string operand_name, Message* message) -> absl::Status {
      auto& operand = static_cast<v1::Operand&>(*message);
      if (operand.kind_case() == v1::Operand::KIND_NOT_SET) return absl::OkStatus();
      ASSIGN_OR_RETURN(step.operands.emplace_back(),
                       WithContext(step.label, ValueOf(step.label, operand_name, operand)));
      operand.set_input(static_cast<int>(step.operands.size()) - 1);
      names.push_back(std::move(operand_name));
      return absl::OkStatus();
    };
    const google::protobuf::Reflection& reflection = *request.GetReflection();
    for (const FieldDescriptor* field : fields) {
      if (field->message_type() != v1::Operand::descriptor()) continue;
      if (!field->is_repeated()) {
        RETURN_IF_ERROR(
            add(std::string(field->name()), reflection.MutableMessage(&request, field)));
        continue;
      }
      // Planning refuses a longer list.
      const int count = std::min(reflection.FieldSize(request, field), kMostOperandsInAList);
      for (int i = 0; i < count; ++i) {
        RETURN_IF_ERROR(add(absl::StrCat(field->name(), "[", i, "]"),
                            reflection.MutableRepeatedMessage(&request, field, i)));
      }
      CountList(count);
    }
    std::vector<SizeSlot> size_slots;
    for (const v1::SizeUse* use : sizes_.uses[steps_.size()]) {
      ASSIGN_OR_RETURN(const SizeSlot slot, WithContext(step.label, SizeSlot::Of(*use, request)));
      size_slots.push_back(slot);
      step.operands.push_back({Program::Value::kSize, use->size()});
      names.emplace_back();
    }
    CountList(std::ssize(size_slots));
    const HostNeeds needs = op.needs(request);
    if (needs.builds_pattern) account_.preparation = Preparation::kHeavy;
    planning_bytes_ =
        std::max<int64_t>(planning_bytes_, request.SpaceUsedLong() + needs.list_bytes);

    const auto stored = std::make_shared<const StoredRequest>(
        StoredRequest{op, request.SerializeAsString(), std::move(size_slots)});
    account_.operand_bytes += std::ssize(stored->bytes) + std::ssize(step.label);
    step.plan = [stored](std::span<const Tensor> operands) {
      return stored->op.plan(*stored->Parse(operands), Resolver(operands));
    };
    if (differentiates_) {
      graph::GradientRule& rule =
          rules_.emplace_back(graph::GradientRule{std::move(names), op.results});
      if (op.differentiate != nullptr) {
        rule.apply = [stored](std::span<const Tensor> operands, graph::Backward& backward) {
          stored->op.differentiate(*stored->Parse(operands), Resolver(operands), backward);
        };
      }
    }
    steps_.push_back(std::move(step));
    return absl::OkStatus();
  }

  const int inputs_;
  const Store& store_;
  // Of the constants and the steps.
  PlannedCall account_;
  int64_t planning_bytes_ = 0;
  std::vector<Tensor> constants_;
  std::vector<Program::Value> bound_;
  DecodedSizes sizes_;
  std::vector<std::pair<std::string, v1::ResidentTensor>> residents_;
  std::vector<Program::Step> steps_;
  bool differentiates_ = false;
  // For each step, if so.
  std::vector<graph::GradientRule> rules_;
};

absl::Status CheckCounts(const v1::RunProgramRequest& request) {
  if (request.steps_size() > Program::kMaxSteps) {
    return Exhausted("the program has ", request.steps_size(), " steps; the limit is ",
                     Program::kMaxSteps);
  }
  if (std::max(request.inputs_size(), request.outputs_size()) > kMaxProgramOperands) {
    return Exhausted("the program has ", request.inputs_size(), " inputs and ",
                     request.outputs_size(), " outputs; the limit on each is ",
                     kMaxProgramOperands);
  }
  const v1::Backward& backward = request.backward();
  if (std::max({backward.output_gradients_size(), backward.with_respect_to_size(),
                backward.saved_steps_size()}) > kMaxProgramOperands) {
    return Exhausted("backward lists more than ", kMaxProgramOperands, " inputs");
  }
  const bool has_steps = request.steps_size() + request.outputs_size() > 0 ||
                         request.has_backward() ||
                         request.sizes_size() + request.size_uses_size() > 0;
  if (!request.prepared_program().empty() && has_steps) {
    return Invalid("the program has steps or outputs, and also a prepared_program in their place");
  }
  return absl::OkStatus();
}

// The SHA-256 of the steps, the outputs, the sizes, any backward and the number of inputs. Empty if
// they take more than `most_bytes`, since it copies them.
std::string DigestOf(v1::RunProgramRequest& request, int64_t most_bytes) {
  v1::RunProgramRequest steps;
  if (request.has_backward()) *steps.mutable_backward() = request.backward();
  const auto exchange = [&] {
    steps.mutable_steps()->Swap(request.mutable_steps());
    steps.mutable_outputs()->Swap(request.mutable_outputs());
    steps.mutable_sizes()->Swap(request.mutable_sizes());
    steps.mutable_size_uses()->Swap(request.mutable_size_uses());
  };
  exchange();
  std::string digest;
  if (std::cmp_less_equal(steps.ByteSizeLong(), most_bytes)) {
    std::string bytes = absl::StrCat(request.inputs_size(), ":");
    steps.AppendToString(&bytes);
    digest.resize(SHA256_DIGEST_LENGTH);
    SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
           reinterpret_cast<unsigned char*>(digest.data()));
  }
  exchange();
  return digest;
}

struct Found {
  std::shared_ptr<const PreparedProgram> prepared;
  // Empty unless it is in the cache, which then pays for it.
  std::string digest;
};

absl::StatusOr<Found> FindOrDecode(v1::RunProgramRequest& request, const Store& store,
                                   ProgramCache& cache) {
  const bool by_name = !request.prepared_program().empty();
  Found found = {.digest = by_name ? request.prepared_program()
                                   : DigestOf(request, cache.capacity() / 4)};
  found.prepared = cache.FindProgram(found.digest);
  if (found.prepared != nullptr) return found;
  if (by_name)
    return absl::FailedPreconditionError("the prepared program is not known here; send its steps");

  ASSIGN_OR_RETURN(found.prepared, StepDecoder(request.inputs_size(), store).Decode(request));
  if (!found.digest.empty() && found.prepared->residents.size() <= kMostPreparedResidents) {
    if (auto cached = cache.AddProgram(found.digest, found.prepared, found.prepared->bytes)) {
      return Found{std::move(cached), std::move(found.digest)};
    }
  }
  found.digest.clear();
  return found;
}

}  // namespace

absl::StatusOr<PlannedCall> DecodeProgram(v1::RunProgramRequest& request, const Store& store,
                                          Call& call) {
  RETURN_IF_ERROR(CheckCounts(request));
  ASSIGN_OR_RETURN(const Found found, FindOrDecode(request, store, *call.caller.team->programs));
  const PreparedProgram& prepared = *found.prepared;
  if (request.inputs_size() != prepared.inputs) {
    return Invalid("the program takes ", prepared.inputs, " inputs, but was given ",
                   request.inputs_size());
  }

  PlannedCall planned;
  std::vector<Tensor> inputs;
  inputs.reserve(prepared.inputs + prepared.residents.size());
  const SharedReader shared = TakeSharedOperands(call);
  for (v1::Operand& input : *request.mutable_inputs()) {
    const std::string name = absl::StrCat("inputs[", inputs.size(), "]");
    ASSIGN_OR_RETURN(inputs.emplace_back(), Resolve(name, input, store, planned, shared));
  }
  for (const auto& [label, id] : prepared.residents) {
    ASSIGN_OR_RETURN(inputs.emplace_back(), Resolve(label, id, store, planned));
  }
  PlanRun(found.prepared, found.digest, std::move(inputs), planned, call);
  if (request.prepared_program().empty()) call.prepared_program = found.digest;
  return planned;
}

absl::StatusOr<std::shared_ptr<const PreparedProgram>> PrepareBound(
    v1::RunProgramRequest& steps, std::span<const BoundInput> inputs, int arguments,
    const Store& store) {
  // No amount of waiting makes such a program fit.
  if (const absl::Status status = CheckCounts(steps); !status.ok())
    return Invalid(status.message());
  StepDecoder decoder(arguments, store);
  decoder.Bind(inputs);
  return std::move(decoder).Decode(steps);
}

int64_t BytesOf(const PreparedProgram& program) { return program.bytes; }

void PlanRun(const std::shared_ptr<const PreparedProgram>& program, const std::string& digest,
             std::vector<Tensor> inputs, PlannedCall& planned, Call& call) {
  planned.preparation = std::max(planned.preparation, program->preparation);
  // Like a resident tensor, a cached constant is paid for, but may take long to scan.
  planned.resident_bytes += program->weight_bytes + (digest.empty() ? 0 : program->bytes);
  // A run's record of each step's results, and of each input with its signature.
  planned.operand_bytes += (digest.empty() ? program->bytes : 0) + program->planning_bytes +
                           kStepBytes * (program->program.size() + std::ssize(inputs));
  planned.program =
      std::make_unique<ProgramCall>(std::shared_ptr<const Program>(program, &program->program),
                                    digest, std::move(inputs), *call.caller.team->programs);
  if (planned.program->FindGraph()) planned.preparation = Preparation::kNone;
  std::memcpy(&call.program, digest.data(), std::min(sizeof(call.program), digest.size()));
}

}  // namespace matlane::server
