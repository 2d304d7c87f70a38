#include "server/call/decode_program.h"

#include <openssl/sha.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/status.h"
#include "proto/codec.h"
#include "server/call/decode_call.h"
#include "server/call/decode_operand.h"
#include "server/call/operator_table.h"

namespace matlane::server {

// A request's steps and outputs, decoded. It holds no resident tensor.
struct PreparedProgram {
  graph::Program program;
  int inputs;
  // Those that steps name themselves, with their labels. They are the inputs after the request's.
  std::vector<std::pair<std::string, v1::ResidentTensor>> residents;
  PlannedCall::Preparation preparation;
  // The host memory that it holds, and that a run takes to plan the largest step.
  int64_t bytes;
  int64_t planning_bytes;
};

namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using graph::Program;
using Preparation = PlannedCall::Preparation;

constexpr int kMaxProgramOperands = 4 * Program::kMaxSteps;

// What a step, or a resident tensor that it names, takes beside its request's bytes.
constexpr int64_t kStepBytes = 512;

// Each run looks these up on the thread that polled it, however small its request.
constexpr size_t kMostPreparedResidents = 1024;

class StepDecoder {
 public:
  StepDecoder(int inputs, const Store& store) : inputs_(inputs), store_(store) {}

  absl::StatusOr<std::shared_ptr<const PreparedProgram>> Decode(v1::RunProgramRequest& request) && {
    if (request.outputs().empty()) return Invalid("the program has no outputs");
    for (v1::OperatorCall& step : *request.mutable_steps()) RETURN_IF_ERROR(AddStep(step));
    std::vector<Program::Value> outputs;
    for (v1::Operand& output : *request.mutable_outputs()) {
      const std::string name = absl::StrCat("outputs[", outputs.size(), "]");
      if (!output.has_step_result()) return Invalid(name, " must be a step's result");
      ASSIGN_OR_RETURN(outputs.emplace_back(), ValueOf("", name, output));
    }
    const int64_t bytes = account_.operand_bytes +
                          kStepBytes * (steps_.size() + residents_.size()) +
                          sizeof(Tensor) * constants_.capacity();
    planning_bytes_ += 2 * sizeof(Tensor) * outputs.size();
    return std::make_shared<const PreparedProgram>(PreparedProgram{
        Program(std::move(constants_), std::move(steps_), std::move(outputs)), inputs_,
        std::move(residents_), account_.preparation, bytes, planning_bytes_});
  }

 private:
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
      if (operand.input() < 0 || operand.input() >= inputs_) {
        return Invalid(name, " refers to input ", operand.input(), ", but the program was given ",
                       inputs_);
      }
      return Program::Value{.index = operand.input()};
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
    for (const FieldDescriptor* field : fields) {
      if (field->message_type() != v1::Operand::descriptor()) continue;
      auto& operand =
          static_cast<v1::Operand&>(*request.GetReflection()->MutableMessage(&request, field));
      if (operand.kind_case() == v1::Operand::KIND_NOT_SET) continue;
      ASSIGN_OR_RETURN(
          step.operands.emplace_back(),
          WithContext(step.label, ValueOf(step.label, std::string(field->name()), operand)));
      operand.set_input(static_cast<int>(step.operands.size()) - 1);
    }
    const HostNeeds needs = op.needs(request);
    if (needs.builds_pattern) account_.preparation = Preparation::kHeavy;
    planning_bytes_ =
        std::max<int64_t>(planning_bytes_, request.SpaceUsedLong() + needs.list_bytes);

    // Planning changes its request, so each run parses one of its own.
    std::string bytes = request.SerializeAsString();
    account_.operand_bytes += std::ssize(bytes) + std::ssize(step.label);
    step.plan = [&op, bytes = std::move(bytes)](
                    std::span<const Tensor> operands) -> absl::StatusOr<graph::Plan> {
      const std::unique_ptr<Message> own(op.prototype().New());
      if (!own->ParseFromString(bytes)) return absl::InternalError("a step cannot be read back");
      return op.plan(*own, [&](const char* field, v1::Operand& operand) {
        return operand.has_input() ? operands[operand.input()] : matlane::Decode(field, operand);
      });
    };
    steps_.push_back(std::move(step));
    return absl::OkStatus();
  }

  const int inputs_;
  const Store& store_;
  // Of the constants and the steps.
  PlannedCall account_;
  int64_t planning_bytes_ = 0;
  std::vector<Tensor> constants_;
  std::vector<std::pair<std::string, v1::ResidentTensor>> residents_;
  std::vector<Program::Step> steps_;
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
  if (!request.prepared_program().empty() && request.steps_size() + request.outputs_size() > 0) {
    return Invalid("the program has steps or outputs, and also a prepared_program in their place");
  }
  return absl::OkStatus();
}

// The SHA-256 of the steps, the outputs and the number of inputs. Empty if they take more than
// `most_bytes`, since it copies them.
std::string DigestOf(v1::RunProgramRequest& request, int64_t most_bytes) {
  v1::RunProgramRequest steps;
  const auto exchange = [&] {
    steps.mutable_steps()->Swap(request.mutable_steps());
    steps.mutable_outputs()->Swap(request.mutable_outputs());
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
  ProgramCache& cache = *call.caller.team->programs;
  ASSIGN_OR_RETURN(const Found found, FindOrDecode(request, store, cache));
  const PreparedProgram& prepared = *found.prepared;
  if (request.inputs_size() != prepared.inputs) {
    return Invalid("the program takes ", prepared.inputs, " inputs, but was given ",
                   request.inputs_size());
  }

  PlannedCall planned = {.preparation = prepared.preparation};
  std::vector<Tensor> inputs;
  inputs.reserve(prepared.inputs + prepared.residents.size());
  for (v1::Operand& input : *request.mutable_inputs()) {
    const std::string name = absl::StrCat("inputs[", inputs.size(), "]");
    ASSIGN_OR_RETURN(inputs.emplace_back(), Resolve(name, input, store, planned));
  }
  for (const auto& [label, id] : prepared.residents) {
    ASSIGN_OR_RETURN(inputs.emplace_back(), Resolve(label, id, store, planned));
  }
  // Like a resident tensor, a cached constant is paid for, but may take long to scan.
  if (!found.digest.empty()) planned.resident_bytes += prepared.bytes;
  // A run's record of each step's results, and of each input with its signature.
  planned.operand_bytes += (found.digest.empty() ? prepared.bytes : 0) + prepared.planning_bytes +
                           kStepBytes * (prepared.program.size() + std::ssize(inputs));
  planned.program = std::make_unique<ProgramCall>(
      std::shared_ptr<const Program>(found.prepared, &prepared.program), found.digest,
      std::move(inputs), cache);
  if (planned.program->FindGraph()) planned.preparation = Preparation::kNone;

  if (request.prepared_program().empty()) call.prepared_program = found.digest;
  std::memcpy(&call.program, found.digest.data(),
              std::min(sizeof(call.program), found.digest.size()));
  return planned;
}

}  // namespace matlane::server
