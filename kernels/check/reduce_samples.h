// Seeded trials of Reduce, and of a Gather that checks its indices.

#ifndef MATLANE_KERNELS_CHECK_REDUCE_SAMPLES_H_
#define MATLANE_KERNELS_CHECK_REDUCE_SAMPLES_H_

#include <cstdint>
#include <vector>

#include "kernels/check/trial.h"

namespace matlane::kernels {

// The largest or the smallest.
struct ExtremeSample {
  // A trial has one output.
  enum class Output { kValuesAlone, kValuesBesideIndices, kIndices };
  enum class Fill {
    kRandom,
    // A few values, so that most have equals. They include both zeros, or the dtype's limits.
    kTies,
    // The same, with NaN of either sign and both infinities.
    kSpecials,
    kRising,
    // Every element is the one that ranks last.
    kWorst,
  };
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  int64_t k = 1;
  DType dtype = DType::kFloat32;
  Reduce::Kind kind = Reduce::Kind::kLargest;
  Output output = Output::kIndices;
  Fill fill = Fill::kRandom;
  // Misaligns x by so many elements.
  int64_t skip = 0;
};

struct TakeSample {
  int64_t outer = 1;
  int64_t rows = 1;
  int64_t count = 1;
  int64_t width = 1;
  DType dtype = DType::kFloat32;
  // The positions of the indices that are out of range.
  std::vector<int64_t> faults;
  // Whether the output is the fault, or else y.
  bool shows_fault = false;
};

Trial ExtremeTrial(const ExtremeSample& sample, uint64_t seed);
Trial TakeTrial(const TakeSample& sample, uint64_t seed);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_CHECK_REDUCE_SAMPLES_H_
