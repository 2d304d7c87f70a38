// Holds a backend to the reference. The server's self-check and the tests share this.

#ifndef MATLANE_KERNELS_CHECK_TRIAL_H_
#define MATLANE_KERNELS_CHECK_TRIAL_H_

#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend.h"

namespace matlane::kernels {

// How far an output may stray, from the inputs' size. With u the unit roundoff of the arithmetic,
// an element may be off by
//   u * (8 + 2 * sqrt(terms)) * (magnitude + relative * |expected|)
// before it is rounded to its dtype, which may add one unit in the last place. All zeros ask for
// equal values, as does an integer output. NaN and infinity must always match.
struct Tolerance {
  // The length of the longest sum.
  int64_t terms = 0;
  // A bound on the sum of its terms' absolute values.
  double magnitude = 0;
  double relative = 0;
};

// Work on seeded random inputs, with one output.
class Trial {
 public:
  Trial(std::string name, uint64_t seed) : name_(std::move(name)), random_(seed) {}

  // `count` elements, after `skip` unused ones that misalign them. Floats are uniform in
  // [-range, range]; integers span their type.
  OutputRef Input(DType dtype, int64_t count, int64_t skip = 0, double range = 1);
  OutputRef Input(Buffer contents);
  OutputRef Scratch(DType dtype, int64_t count);
  OutputRef Output(DType dtype, int64_t count, Tolerance tolerance);

  const std::string& name() const { return name_; }
  std::mt19937_64& random() { return random_; }
  Work& work() { return work_; }

  // Fills the output with a pattern that no kernel gives, so that a skipped element shows.
  void Poison();

  // An error that names the first element where the output strays from the reference's. The output
  // is left as it was.
  absl::Status CompareWithReference();

 private:
  std::string name_;
  std::mt19937_64 random_;
  Work work_;
  DType output_dtype_ = DType::kFloat32;
  Tolerance tolerance_;
};

// A stream on which small work takes the routes of large work.
class AsIfLarge final : public Stream {
 public:
  explicit AsIfLarge(Stream& stream) : stream_(stream) {}

  void Run(std::span<Work* const> batch, absl::FunctionRef<void()> /*pause*/) override {
    stream_.RunAsIfLarge(batch);
  }

 private:
  Stream& stream_;
};

// Runs them as one batch, and checks nothing.
void RunBatch(Stream& stream, std::span<Trial> trials);

// Runs the trials as one batch and compares each with the reference.
absl::Status RunTrials(Stream& stream, std::span<Trial> trials);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_CHECK_TRIAL_H_
