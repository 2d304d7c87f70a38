#include "tests/fuzz/fuzzer.h"

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>

namespace matlane::fuzz {

void Require(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "not so: %s\n", claim);
  std::abort();
}

}  // namespace matlane::fuzz

// Writes the seeds to the folder MATLANE_FUZZ_SEEDS, before libFuzzer reads its corpus.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* folder = std::getenv("MATLANE_FUZZ_SEEDS");
  if (folder == nullptr) return 0;
  int number = 0;
  for (const std::string& seed : matlane::fuzz::Seeds()) {
    std::ofstream file(folder + ("/seed-" + std::to_string(number++)), std::ios::binary);
    matlane::fuzz::Require(!(file << seed).flush().fail(), "a seed can be written");
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  matlane::fuzz::Try(std::string(data, data + size));
  return 0;
}
