#include "absl/strings/str_replace.h"
#include "tensor/io/formats.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzzer.h"

namespace matlane::fuzz {

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const std::string& file : SampleFiles(io::EncodeSafetensors)) {
    seeds.push_back(file);
    seeds.push_back(absl::StrReplaceAll(file, {{"matlane.", "another."}}));
  }
  return seeds;
}

void Try(const std::string& bytes) {
  const auto archive = io::OpenSafetensors(bytes);
  if (!archive.ok()) return;
  (*archive)->All("file").IgnoreError();
  const auto tensor = (*archive)->Pick("");
  if (!tensor.ok()) return;
  RequireRoundTrip(*tensor, io::EncodeSafetensors, [](const std::string& file) {
    return io::OpenSafetensors(file).value()->Pick("");
  });
  Use(*tensor);
}

}  // namespace matlane::fuzz
