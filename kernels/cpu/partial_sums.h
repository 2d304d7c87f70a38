// Lets threads share one long sum whose result is small.

#ifndef MATLANE_KERNELS_CPU_PARTIAL_SUMS_H_
#define MATLANE_KERNELS_CPU_PARTIAL_SUMS_H_

#include <atomic>
#include <memory>
#include <mutex>

#include "kernels/cpu/simd/elementwise.h"

namespace matlane::kernels::cpu {

// Each unit of a job sums its own slice of the terms into an array, and whichever ends last adds
// the arrays up. It does so in order, so the bits do not depend on which thread did what.
template <typename T>
class PartialSums {
 public:
  // The most elements in all the arrays together.
  static constexpr int64_t kCapacity = 1 << 17;

  PartialSums(int64_t slices, int64_t size) : slices_(slices), size_(size), unfinished_(slices) {}

  int64_t slices() const { return slices_; }

  // Uninitialised.
  T* ArrayFor(int64_t slice) {
    // No sooner, so that a batch holds this memory only for the jobs that are running.
    std::call_once(allocated_,
                   [this] { arrays_ = std::make_unique_for_overwrite<T[]>(slices_ * size_); });
    return &arrays_[slice * size_];
  }

  // Says that one more array is filled. Gives the total after the last, and null before.
  std::unique_ptr<T[]> Filled() {
    if (--unfinished_ > 0) return nullptr;
    const Rows<T> arrays = {arrays_.get(), size_};
    const Rows<T> total = {arrays.data, 0};
    Elementwise<T>().map(MapFunction::kAdd, 0, total, arrays.From(1), slices_ - 1, size_, total);
    return std::move(arrays_);
  }

 private:
  const int64_t slices_;
  const int64_t size_;
  std::atomic<int64_t> unfinished_;
  std::once_flag allocated_;
  std::unique_ptr<T[]> arrays_;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_PARTIAL_SUMS_H_
