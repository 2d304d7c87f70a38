#include "client/cli/saved_programs.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "client/cli/files.h"
#include "proto/saved_program_reader.h"
#include "proto/signature.h"
#include "tensor/io/formats.h"
#include "tensor/sizes.h"
#include "tensor/sparse_check.h"

namespace matlane::cli {
namespace {

// Such as "12 gemm, 6 attention", the most frequent first.
std::string CountsOfOperators(const v1::RunProgramRequest& program) {
  std::map<std::string, int> counts;
  for (const v1::OperatorCall& step : program.steps()) {
    const auto* field = v1::OperatorCall::descriptor()->FindFieldByNumber(step.request_case());
    ++counts[field != nullptr ? std::string(field->name()) : "empty"];
  }
  std::vector<std::pair<std::string, int>> ordered(counts.begin(), counts.end());
  std::ranges::stable_sort(ordered, [](auto& a, auto& b) { return a.second > b.second; });
  return absl::StrJoin(ordered, ", ", [](std::string* out, const auto& count) {
    absl::StrAppend(out, count.second, " ", count.first);
  });
}

// A number has no dtype of its own, so it takes its input's.
absl::StatusOr<Tensor> AsInput(const PreloadedProgram& program, const std::string& name,
                               const DenseTensor& number) {
  const auto spec = std::ranges::find(program.inputs, name, &TensorSpec::name);
  if (spec == program.inputs.end()) return number;
  ASSIGN_OR_RETURN(DenseTensor cast, WithContext(name, number.CastTo(spec->dtype)));
  ASSIGN_OR_RETURN(const DenseTensor back, cast.CastTo(number.dtype()));
  if (IsFloat(spec->dtype) || io::BytesOf(back) == io::BytesOf(number)) return cast;
  return Invalid("the input ", name, " is a number that ", DTypeName(spec->dtype), " cannot hold");
}

}  // namespace

absl::Status ShowSavedProgram(io::Archive& file, const Reserve& reserve, std::ostream& out) {
  ASSIGN_OR_RETURN(SavedProgramReader reader, SavedProgramReader::Open(file, reserve));
  const v1::SavedProgram& saved = reader.message();
  int64_t bytes = 0;
  int sparse = 0;
  for (int i = 0; i < saved.weights_size(); ++i) {
    // Each is dropped before the next is read.
    ASSIGN_OR_RETURN(const Tensor weight, reader.ReadWeight(i, MachineMemory()));
    bytes += weight.bytes();
    if (weight.sparse() == nullptr) continue;
    ++sparse;
    const std::string name = absl::StrCat("weight ", i);
    ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse(name, *weight.sparse()));
    RETURN_IF_ERROR(CheckIndices(name, *weight.sparse(), form).status());
  }
  out << "saved program, format version " << reader.format_version() << "\n";
  for (const v1::TensorSpec& input : saved.signature().inputs()) {
    out << "input    " << input.name() << ": " << FormatSpec(input) << "\n";
  }
  for (const v1::TensorSpec& output : saved.signature().outputs()) {
    out << "output   " << output.name() << ": " << FormatSpec(output) << "\n";
  }
  out << absl::StrFormat("steps    %d: %s\n", saved.program().steps_size(),
                         CountsOfOperators(saved.program()));
  out << absl::StrFormat("weights  %d, of which %d sparse; %s\n", saved.weights_size(), sparse,
                         FormatBytes(bytes));
  return absl::OkStatus();
}

Command RunCommand() {
  return {"run",
          "Runs a saved program that the server has preloaded",
          {{"program", "Its name, which info lists"},
           {"inputs", "Each as NAME=FILE or NAME=NUMBER", /*required=*/false, /*repeated=*/true}}};
}

absl::StatusOr<Reply> RunSavedProgram(Arguments& arguments, Session& session) {
  ASSIGN_OR_RETURN(const Client* client, session.client());
  ASSIGN_OR_RETURN(const PreloadedProgram program,
                   client->DescribeProgram(arguments.Text("program"), session.call));
  NamedTensors inputs;
  for (size_t i = 0; arguments.Has(absl::StrCat("inputs[", i, "]")); ++i) {
    const std::string text = arguments.Text(absl::StrCat("inputs[", i, "]"));
    const size_t equals = text.find('=');
    if (equals == std::string::npos) return Invalid("\"", text, "\" must be NAME=FILE");
    const std::string name = text.substr(0, equals);
    const std::string argument = "the input " + name;
    if (inputs.contains(name)) return Invalid(argument, " is given twice");
    arguments.Add(argument, text.substr(equals + 1));
    Tensor tensor = arguments.File(argument);
    RETURN_IF_ERROR(arguments.status());
    if (arguments.IsNumber(argument)) {
      ASSIGN_OR_RETURN(tensor, AsInput(program, name, *tensor.dense()));
    }
    inputs.emplace(name, std::move(tensor));
  }
  return client->Run(program, inputs, session.call);
}

}  // namespace matlane::cli
