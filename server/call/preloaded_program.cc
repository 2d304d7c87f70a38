#include "server/call/preloaded_program.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "proto/signature.h"
#include "server/call/decode_operand.h"
#include "server/call/decode_program.h"

namespace matlane::server {
namespace {

using Specs = google::protobuf::RepeatedPtrField<v1::TensorSpec>;

// A size that is a weight's becomes a constant, and an argument's is renumbered.
absl::Status BindSizes(v1::RunProgramRequest& program, std::span<const BoundInput> inputs) {
  for (v1::SymbolicSize& size : *program.mutable_sizes()) {
    if (size.kind() != v1::SymbolicSize::KIND_DIMENSION) continue;
    if (const int* argument = std::get_if<int>(&inputs[size.a()])) {
      size.set_a(*argument);
      continue;
    }
    const Shape& shape = std::get<Tensor>(inputs[size.a()]).shape();
    const int64_t rank = std::ssize(shape);
    if (size.b() < -rank || size.b() >= rank) {
      return Invalid("a size is that of axis ", size.b(), " of a weight of rank ", rank);
    }
    size.set_kind(v1::SymbolicSize::KIND_CONSTANT);
    size.set_a(shape[(size.b() + rank) % rank]);
    size.clear_b();
  }
  return absl::OkStatus();
}

// `side` is "input" or "output".
absl::StatusOr<int> IndexOf(const std::string& name, const Specs& specs, const char* side) {
  const auto found = std::ranges::find(specs, name, &v1::TensorSpec::name);
  if (found != specs.end()) return static_cast<int>(found - specs.begin());
  constexpr int kMostListed = 16;
  std::vector<std::string> names;
  for (int i = 0; i < std::min(specs.size(), kMostListed); ++i) names.push_back(specs[i].name());
  if (specs.size() > kMostListed) names.emplace_back("...");
  return Invalid("no ", side, " is named ", QuotedName(name), "; the program has ",
                 names.empty() ? "none" : absl::StrJoin(names, ", "));
}

absl::Status ApplyKeep(const v1::PreloadedRun& run, const Specs& outputs, Delivery& delivery) {
  if (run.keep().empty()) return absl::OkStatus();
  if (delivery.keep) return Invalid("keep names outputs, but the options already say what to keep");
  if (run.keep_size() > outputs.size()) {
    return Invalid("keep has ", run.keep_size(), " names, but there are ", outputs.size(),
                   " outputs");
  }
  for (const std::string& name : run.keep()) {
    ASSIGN_OR_RETURN(delivery.keep_only.emplace_back(),
                     WithContext("keep", IndexOf(name, outputs, "output")));
  }
  std::ranges::sort(delivery.keep_only);
  delivery.keep = true;
  return absl::OkStatus();
}

// In the signature's order.
absl::StatusOr<std::vector<Tensor>> ResolveInputs(v1::RunProgramRequest& request,
                                                  const Specs& specs, const Store& store,
                                                  PlannedCall& planned, Call& call) {
  const auto& names = request.preloaded().input_names();
  if (names.size() != request.inputs_size()) {
    return Invalid("there are ", request.inputs_size(), " inputs, but ", names.size(), " names");
  }
  std::vector<v1::Operand*> operands(specs.size());
  for (int i = 0; i < names.size(); ++i) {
    ASSIGN_OR_RETURN(const int place, IndexOf(names[i], specs, "input"));
    if (std::exchange(operands[place], request.mutable_inputs(i)) != nullptr) {
      return Invalid("the input ", names[i], " is given twice");
    }
  }
  std::vector<Tensor> inputs;
  inputs.reserve(specs.size());
  const SharedReader shared = TakeSharedOperands(call);
  for (int i = 0; i < specs.size(); ++i) {
    if (operands[i] == nullptr) return Invalid("the input ", specs[i].name(), " is missing");
    ASSIGN_OR_RETURN(inputs.emplace_back(),
                     Resolve(specs[i].name(), *operands[i], store, planned, shared));
  }
  return inputs;
}

absl::StatusOr<PlannedCall> Plan(const PreloadedProgram& program, v1::RunProgramRequest& request,
                                 const Store& store, Call& call) {
  RETURN_IF_ERROR(ApplyKeep(request.preloaded(), program.signature.outputs(), call.delivery));
  PlannedCall planned;
  ASSIGN_OR_RETURN(std::vector<Tensor> inputs,
                   ResolveInputs(request, program.signature.inputs(), store, planned, call));
  RETURN_IF_ERROR(CheckInputs(program.signature, inputs));
  PlanRun(program.prepared, program.version, std::move(inputs), planned, call);
  return planned;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const PreloadedProgram>> NewPreloadedProgram(
    std::string name, std::string version, v1::SavedProgram& saved,
    std::span<const PreloadedTensor> weights, const Store& store, MemoryBudget& budget) {
  auto program = std::make_shared<PreloadedProgram>(PreloadedProgram{
      .name = std::move(name),
      .version = std::move(version),
      .signature = saved.signature(),
      .charge = std::make_unique<MemoryBudget::Reservation>(budget, MemoryBudget::Term::kLasting)});
  for (const PreloadedTensor& weight : weights) program->weights.emplace(weight.version, weight);
  for (const v1::SavedProgram::Weight& weight : saved.weights()) {
    for (const auto& array : weight.arrays()) program->checksums.insert(array.crc32());
  }
  std::vector<BoundInput> inputs;
  for (const v1::SavedProgram::Input& input : saved.inputs()) {
    inputs.push_back(
        input.has_weight()
            ? BoundInput(program->weights.at(weights[input.weight()].version).resident.tensor)
            : BoundInput(input.argument()));
  }
  RETURN_IF_ERROR(BindSizes(*saved.mutable_program(), inputs));
  ASSIGN_OR_RETURN(program->prepared, PrepareBound(*saved.mutable_program(), inputs,
                                                   program->signature.inputs_size(), store));
  RETURN_IF_ERROR(program->charge->Resize(
      BytesOf(*program->prepared) + static_cast<int64_t>(program->signature.SpaceUsedLong())));
  return program;
}

absl::StatusOr<PlannedCall> DecodePreloadedRun(v1::RunProgramRequest& request, const Store& store,
                                               Call& call) {
  if (request.steps_size() + request.outputs_size() + request.sizes_size() +
              request.size_uses_size() >
          0 ||
      request.has_backward() || !request.prepared_program().empty()) {
    return Invalid("the request has a program of its own, and also names a preloaded one");
  }
  ASSIGN_OR_RETURN(call.preloaded_program, store.programs().Find(request.preloaded().name()));
  return WithContext(call.preloaded_program->name,
                     Plan(*call.preloaded_program, request, store, call));
}

absl::Status WithInputs(const PreloadedProgram& program, std::span<const Tensor> inputs,
                        const absl::Status& error) {
  if (!absl::IsInvalidArgument(error)) return error;
  constexpr int kMostListed = 8;
  std::string context = program.name;
  for (int i = 0; i < std::min(program.signature.inputs_size(), kMostListed); ++i) {
    absl::StrAppend(&context, i == 0 ? ", given " : " and ", program.signature.inputs(i).name(),
                    " of ", FormatType(inputs[i]));
  }
  return WithContext(context, error);
}

}  // namespace matlane::server
