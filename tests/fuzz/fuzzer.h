// What each fuzz target defines.

#ifndef MATLANE_TESTS_FUZZ_FUZZER_H_
#define MATLANE_TESTS_FUZZ_FUZZER_H_

#include <string>
#include <vector>

namespace matlane::fuzz {

// Valid inputs to start from.
std::vector<std::string> Seeds();

// Tries one input. A crash, a sanitizer's report or a failed Require is a finding.
void Try(const std::string& bytes);

// Aborts with `claim` unless it holds.
void Require(bool holds, const char* claim);

}  // namespace matlane::fuzz

#endif  // MATLANE_TESTS_FUZZ_FUZZER_H_
