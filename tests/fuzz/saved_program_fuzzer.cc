// A saved program's reader. Checksums would stop nearly every change to a file, so the bytes are
// also tried as the message of a file whose checksums are right.

#include <google/protobuf/text_format.h>
#include <zlib.h>

#include <map>

#include "absl/strings/str_cat.h"
#include "proto/saved_program_reader.h"
#include "proto/signature.h"
#include "tensor/io/formats.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzzer.h"

namespace matlane::fuzz {
namespace {

struct Array {
  const char* dtype;
  int64_t element_bytes;
  std::string bytes;
};

template <typename T>
std::string Bytes(const std::vector<T>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(T)};
}

uint32_t Checksum(const std::string& bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::map<std::string, Array> Weights() {
  return {{"v", {"F32", 4, Bytes<float>({1.5, -2})}},
          {"o", {"I32", 4, Bytes<int32_t>({0, 1, 2})}},
          {"p", {"I32", 4, Bytes<int32_t>({1, 0})}}};
}

std::string FileWith(const std::string& message) {
  std::map<std::string, Array> arrays = Weights();
  arrays["matlane.program"] = {"U8", 1, message};
  arrays["matlane.program.version"] = {"I64", 8, Bytes<int64_t>({1})};
  arrays["matlane.program.crc32"] = {"I64", 8, Bytes<int64_t>({Checksum(message)})};
  std::string header, data;
  for (const auto& [key, array] : arrays) {
    absl::StrAppend(&header, header.empty() ? "{\"" : ",\"", key, R"(":{"dtype":")", array.dtype,
                    R"(","shape":[)", array.bytes.size() / array.element_bytes,
                    R"(],"data_offsets":[)", data.size(), ",", data.size() + array.bytes.size(),
                    "]}");
    data += array.bytes;
  }
  header += "}";
  return Bytes<int64_t>({std::ssize(header)}) + header + data;
}

// Whether it is a whole saved program.
bool TryAsFile(const std::string& bytes) {
  const auto file = io::OpenSafetensors(bytes, SmallMemory());
  if (!file.ok() || !IsSavedProgram(**file)) return false;
  const auto is_refusal = [](const absl::Status& status) {
    Require(status.ok() || absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status),
            "a file is read, or refused as damaged or too large");
    return !status.ok();
  };
  auto reader = SavedProgramReader::Open(**file, SmallMemory());
  if (is_refusal(reader.status())) return false;
  const v1::SavedProgram& saved = reader->message();
  std::vector<Tensor> weights;
  for (int i = 0; i < saved.weights_size(); ++i) {
    const auto weight = reader->ReadWeight(i, SmallMemory());
    if (is_refusal(weight.status())) return false;
    Use(weights.emplace_back(*weight));
  }
  for (const v1::SavedProgram::Input& input : saved.inputs()) {
    const int count = input.has_weight() ? saved.weights_size() : saved.signature().inputs_size();
    const int index = input.has_weight() ? input.weight() : input.argument();
    Require(index >= 0 && index < count, "every input has a source");
  }
  for (const v1::TensorSpec& spec : saved.signature().outputs()) FormatSpec(spec);
  // The weights stand for a run's inputs.
  weights.resize(saved.signature().inputs_size());
  is_refusal(CheckInputs(saved.signature(), weights));
  return true;
}

}  // namespace

std::vector<std::string> Seeds() {
  const auto array = [](const char* key) {
    return absl::StrCat(" arrays {key: '", key, "' crc32: ", Checksum(Weights()[key].bytes), "}");
  };
  const std::string text = absl::StrCat(
      R"(signature {
           inputs {name: 'x' dtype: 2 layout: 1 shape {size: -1 name: 'n' min: 1 max: 9}}
           inputs {name: 'g' dtype: 2 layout: 3 shape {size: -1 name: 'n'} shape {size: 2}}
           outputs {name: 'y' dtype: 2 any_rank: true}}
         program {
           steps {sparse_matmul {a {input: 2} b {input: 0} c {input: 1}}}
           steps {elementwise {function: 1 a {step_result {}} b {dense {dtype: 2 numbers: 1}}}}
           steps {reshape {x {step_result {step: 1}} shape: [1, 1]}}
           sizes {kind: 2 a: 0} size_uses {step: 2 field: 'shape'}
           outputs {step_result {step: 2}}}
         inputs {argument: 0} inputs {weight: 0} inputs {weight: 1}
         weights {outline {dense {dtype: 2 shape: 2}})",
      array("v"),
      R"(} weights {outline {sparse {layout: 3 shape: [2, 2] compressed_indices {dtype: 7 shape: 3}
                                     plain_indices {dtype: 7 shape: 2} values {dtype: 2 shape: 2}}})",
      array("o"), array("p"), array("v"), "}");
  v1::SavedProgram saved;
  Require(google::protobuf::TextFormat::ParseFromString(text, &saved), "the seed parses");
  const std::string message = saved.SerializeAsString();
  Require(TryAsFile(FileWith(message)), "the seed is a saved program");
  return {message, FileWith(message)};
}

void Try(const std::string& bytes) {
  TryAsFile(bytes);
  TryAsFile(FileWith(bytes));
}

}  // namespace matlane::fuzz
