// Runs a fuzz target without libFuzzer or sanitizers: on its seeds, and on COUNT seeded mutations.

#include <random>
#include <string>

#include "tests/fuzz/fuzzer.h"

int main(int argc, char** argv) {
  matlane::fuzz::Require(argc == 2, "the one argument is COUNT");
  const std::vector<std::string> seeds = matlane::fuzz::Seeds();
  for (const std::string& seed : seeds) matlane::fuzz::Try(seed);
  std::mt19937 random(1);
  for (int left = std::stoi(argv[1]); left > 0; --left) {
    std::string bytes = seeds[random() % seeds.size()];
    // Small changes most often leave a message that still parses.
    for (int changes = 1 + random() % 2; changes > 0; --changes) {
      bytes[random() % bytes.size()] ^= static_cast<char>(1 << random() % 8);
    }
    matlane::fuzz::Try(bytes);
  }
  return 0;
}
