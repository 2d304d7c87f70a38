// The parts of softmax and its gradient.

#ifndef MATLANE_KERNELS_CPU_SIMD_SOFTMAX_H_
#define MATLANE_KERNELS_CPU_SIMD_SOFTMAX_H_

#include <algorithm>
#include <limits>

#include "kernels/cpu/simd/sparse_rows.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

// What the softmax of some rows has seen of them so far.
template <typename T>
struct OnlineSoftmax {
  // Not -inf, so that a panel of -inf scores weighs 0 and not NaN.
  OnlineSoftmax() { std::fill_n(highest, Panel::kMaxRows, std::numeric_limits<T>::lowest()); }

  T highest[Panel::kMaxRows];
  // Of the weights, which are relative to `highest`.
  T totals[Panel::kMaxRows] = {};
};

template <typename T>
struct SoftmaxKernels {
  // Whole runs that lie end to end: run i starts at offsets[i] - offsets[0]. All arrays are padded
  // and distinct, and `temporary` is as long as x.
  void (*runs)(const int64_t* offsets, int64_t count, const T* x, T* temporary, T* y);
  // The same, and faster for short runs, but the last places of a result may depend on whether any
  // run has a large element.
  void (*sparse_runs)(const int64_t* offsets, int64_t count, const T* x, T* temporary, T* y);
  // Gives the logarithms.
  void (*log_runs)(const int64_t* offsets, int64_t count, const T* x, T* y);
  void (*gradient_runs)(const int64_t* offsets, int64_t count, const T* y, const T* g, T* dx);

  // Turns a panel's dots into weights, with 0 in its gaps. `sums`, of `width` elements a row, holds
  // what earlier panels have weighted, and is rescaled to match.
  void (*panel)(Panel panel, T scale, T* dots, OnlineSoftmax<T>& state, int64_t width,
                Rows<T> sums);

  // For a run that is taken in parts. A NaN in x may or may not reach the maximum.
  T (*max)(const T* x, int64_t count, T max_so_far);
  // y = exp(x - max) * scale, and gives the sum of y. y may be x.
  T (*exp)(const T* x, int64_t count, T max, T scale, T* y);

  // For groups that are columns, taken some rows at a time. The first two kernels update `max` and
  // `sums`, which are padded and have an element for each column.
  void (*column_max)(Rows<const T> x, int64_t rows, int64_t cols, T* max);
  void (*column_sums)(Rows<const T> x, int64_t rows, int64_t cols, const T* max, T* sums);
  void (*column_finish)(Rows<const T> x, int64_t rows, int64_t cols, const T* max, const T* sums,
                        Rows<T> y);
  // y = x - max - logs.
  void (*column_log_finish)(Rows<const T> x, int64_t rows, int64_t cols, const T* max,
                            const T* logs, Rows<T> y);
  void (*column_dots)(Rows<const T> y, Rows<const T> g, int64_t rows, int64_t cols, T* dots);
  void (*column_gradient)(Rows<const T> y, Rows<const T> g, int64_t rows, int64_t cols,
                          const T* dots, Rows<T> dx);
};

const PerArithmeticType<SoftmaxKernels>& AllSoftmaxKernels();

template <typename T>
const SoftmaxKernels<T>& SoftmaxParts() {
  return std::get<SoftmaxKernels<T>>(AllSoftmaxKernels());
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_SOFTMAX_H_
