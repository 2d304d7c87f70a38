#include "absl/strings/str_replace.h"
#include "tensor/io/formats.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzzer.h"

namespace matlane::fuzz {

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const std::string& file : SampleFiles(io::EncodeNpy)) {
    seeds.push_back(file);
    seeds.push_back(absl::StrReplaceAll(file, {{"False", "True "}, {"'<", "'>"}}));
    seeds.push_back(absl::StrReplaceAll(file, {{"<i", "<u"}, {"<f2", ">i2"}}));
  }
  seeds.push_back(io::EncodeNpyWord("csr"));
  return seeds;
}

void Try(const std::string& bytes) {
  io::ParseNpyWord(bytes).IgnoreError();
  io::DescribeNpy(bytes).IgnoreError();
  if (const auto array = io::ParseNpy(bytes, SmallMemory()); array.ok()) {
    RequireRoundTrip(*array, io::EncodeNpy,
                     [](const std::string& file) { return io::ParseNpy(file, NoLimit); });
  }
}

}  // namespace matlane::fuzz
