#include "absl/strings/str_replace.h"
#include "tensor/io/formats.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzzer.h"

namespace matlane::fuzz {

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const std::string& file : SampleFiles(io::EncodeSafetensors)) {
    seeds.push_back(file);
    seeds.push_back(
        absl::StrReplaceAll(file, {{"matlane.", "another."}, {"F16", "U16"}, {"I32", "U32"}}));
  }
  return seeds;
}

void Try(const std::string& bytes) {
  const auto archive = io::OpenSafetensors(bytes, SmallMemory());
  if (!archive.ok()) return;
  const auto tensor = ReadAll(**archive);
  if (!tensor.ok()) return;
  RequireRoundTrip(*tensor, io::EncodeSafetensors, [](const std::string& file) {
    return io::OpenSafetensors(file, NoLimit).value()->Read("", NoLimit);
  });
  Use(*tensor);
}

}  // namespace matlane::fuzz
