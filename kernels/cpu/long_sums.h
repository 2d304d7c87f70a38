// Keeps the error of a sum from growing with its length.

#ifndef MATLANE_KERNELS_CPU_LONG_SUMS_H_
#define MATLANE_KERNELS_CPU_LONG_SUMS_H_

#include <algorithm>
#include <cstdint>

#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

// A matrix of sums that a kernel adds to. Before they have taken too many additions, they are
// carried over into float64 totals and start again from 0. Short sums never touch the totals.
template <typename T>
class LongSums {
 public:
  // `totals` has room for rows x cols elements.
  LongSums(Rows<T> sums, int64_t rows, int64_t cols, double* totals)
      : sums_(sums), rows_(rows), cols_(cols), totals_{totals, cols} {}

  // To be called before each sum takes so many more additions.
  void MakeRoomFor(int64_t additions) {
    if (additions_ > 0 && additions_ + additions > kLongestChain) Carry();
    additions_ += additions;
  }

  void Carry() {
    if (!carried_) std::fill_n(totals_.data, rows_ * cols_, 0);
    for (int64_t i = 0; i < rows_; ++i) {
      for (int64_t j = 0; j < cols_; ++j) totals_[i][j] += sums_[i][j];
      std::fill_n(sums_[i], cols_, 0);
    }
    carried_ = true;
    additions_ = 0;
  }

  // Multiplies what a row has carried over.
  void ScaleCarried(int64_t row, double factor) {
    for (int64_t j = 0; carried_ && j < cols_; ++j) totals_[row][j] *= factor;
  }

  // Makes the sums whole. To be called once, after the last addition.
  void Finish() {
    for (int64_t i = 0; carried_ && i < rows_; ++i) {
      for (int64_t j = 0; j < cols_; ++j) sums_[i][j] = static_cast<T>(totals_[i][j] + sums_[i][j]);
    }
  }

 private:
  const Rows<T> sums_;
  const int64_t rows_;
  const int64_t cols_;
  const Rows<double> totals_;
  int64_t additions_ = 0;
  bool carried_ = false;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_LONG_SUMS_H_
