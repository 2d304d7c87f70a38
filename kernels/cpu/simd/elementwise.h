// Maps and sums over arrays. An output may be one of the inputs.

#ifndef MATLANE_KERNELS_CPU_SIMD_ELEMENTWISE_H_
#define MATLANE_KERNELS_CPU_SIMD_ELEMENTWISE_H_

#include <algorithm>
#include <cmath>

#include "kernels/cpu/simd/types.h"
#include "kernels/layer_norm_unit.h"
#include "kernels/primitives.h"

namespace matlane::kernels::cpu {

// The sums of the distances of some elements from a centre, and of their squares.
struct Deviations {
  double sum = 0;
  double squares = 0;
};

// Turns x into (x * unit - centre - offset) * scale. A row's mean is more precise than one T, or
// than a rounded sum can tell, and that matters if the elements lie close together.
template <typename T>
struct Normalization {
  // For a row whose elements add up to about `sum`. deviations(unit, centre) measures it.
  template <typename Measure>
  static Normalization Of(double sum, int64_t width, double epsilon, Measure deviations) {
    const double share = 1.0 / width;
    for (T unit = 1;;) {
      const auto centre = static_cast<T>(sum * share);
      const Deviations measured = deviations(unit, centre);
      const double offset = measured.sum / width;
      const double squared_deviation = std::max(measured.squares * share - offset * offset, 0.0) +
                                       EpsilonIn<double>(unit, epsilon);
      if (unit != 1 || (unit = LayerNormUnit<T>(centre, squared_deviation)) == 1) {
        return {unit, centre, static_cast<T>(offset),
                static_cast<T>(1 / std::sqrt(squared_deviation))};
      }
      sum = deviations(unit, 0).sum;
    }
  }

  T unit = 1;
  T centre = 0;
  T offset = 0;
  T scale = 1;
};

template <typename T>
struct ElementwiseKernels {
  // ApplyMap, for a function of one or two plain arrays. Only a binary function reads b.
  void (*map)(MapFunction function, T parameter, Rows<const T> a, Rows<const T> b, int64_t rows,
              int64_t cols, Rows<T> y);
  // y = alpha * x + beta * c. With beta == 0, c is not read.
  void (*scale_add)(T alpha, const T* x, T beta, const T* c, int64_t count, T* y);
  // y = normalized x * weight + bias. weight and bias may be null.
  void (*normalize)(const T* x, Normalization<T> by, const T* weight, const T* bias, int64_t count,
                    T* y);
  T (*sum)(const T* x, int64_t count);
  T (*dot)(const T* a, const T* b, int64_t count);
  // Of x * unit.
  Deviations (*deviations)(const T* x, T unit, T centre, int64_t count);
  // A whole LayerNorm of contiguous rows, with both weight and bias. y must not be x.
  void (*normalize_rows)(const T* x, int64_t rows, int64_t width, double epsilon, const T* weight,
                         const T* bias, T* y);
};

const PerArithmeticType<ElementwiseKernels>& AllElementwiseKernels();

template <typename T>
const ElementwiseKernels<T>& Elementwise() {
  return std::get<ElementwiseKernels<T>>(AllElementwiseKernels());
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_ELEMENTWISE_H_
