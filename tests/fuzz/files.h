// What the fuzzers of file formats share.

#ifndef MATLANE_TESTS_FUZZ_FILES_H_
#define MATLANE_TESTS_FUZZ_FILES_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "matlane/tensor.h"
#include "tensor/io/archive.h"
#include "tensor/reserve.h"

namespace matlane::fuzz {

using Encoder = absl::StatusOr<std::string> (*)(const Tensor&);
using Parser = std::function<absl::StatusOr<Tensor>(const std::string&)>;

// A file for each dtype and each kind of tensor that the format holds.
std::vector<std::string> SampleFiles(Encoder encode);

// Requires that a tensor which was read can be written, and then reads back the same.
void RequireRoundTrip(const Tensor& tensor, Encoder encode, const Parser& parse);
void RequireMatrixMarketRoundTrip(const Tensor& matrix);

// Grants far less than the fuzzer's limit on an allocation, so one that is not reserved is found.
Reserve SmallMemory();

// Reads every tensor, and requires that each is as it is described. Gives the default one.
absl::StatusOr<Tensor> ReadAll(io::Archive& archive);

// Has a small tensor validated and all its elements touched. It need not be valid.
void Use(const Tensor& tensor);

}  // namespace matlane::fuzz

#endif  // MATLANE_TESTS_FUZZ_FILES_H_
