// A seeded trial of Spgemm, from a short description.

#ifndef MATLANE_KERNELS_CHECK_SPGEMM_SAMPLES_H_
#define MATLANE_KERNELS_CHECK_SPGEMM_SAMPLES_H_

#include <cstdint>

#include "kernels/check/trial.h"

namespace matlane::kernels {

struct SpgemmSample {
  enum Output { kValues, kColumns, kCounts };
  enum class Values {
    kUniform,
    // Small integers, so that many sums are equal or zero.
    kIntegers,
    // With NaN and both infinities among b's.
    kSpecials,
  };

  Spgemm::Mode mode = Spgemm::Mode::kFill;
  // The one that is compared.
  Output output = kValues;
  // The product is rows x cols.
  int64_t rows = 2;
  int64_t inner = 6;
  int64_t cols = 40;
  // How many entries are drawn for the first row of each pattern. The others draw from 0 to that.
  int64_t a_length = 4;
  int64_t b_length = 8;
  int64_t sampled_length = 8;
  // If not 0, nine in ten of b's entries lie in so many columns in the middle.
  int64_t cluster = 0;
  int64_t a_members = 1;
  int64_t b_members = 1;
  bool shared_sampled = false;
  // Each row's room, for kTopK.
  int64_t k = 3;
  DType dtype = DType::kFloat32;
  double alpha = 1;
  Values values = Values::kUniform;
};

Trial SpgemmTrial(const SpgemmSample& sample, uint64_t seed);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_CHECK_SPGEMM_SAMPLES_H_
