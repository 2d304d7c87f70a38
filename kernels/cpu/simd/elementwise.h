// Maps and sums over arrays. An output may be one of the inputs.

#ifndef MATLANE_KERNELS_CPU_SIMD_ELEMENTWISE_H_
#define MATLANE_KERNELS_CPU_SIMD_ELEMENTWISE_H_

#include "kernels/cpu/simd/types.h"
#include "kernels/primitives.h"

namespace matlane::kernels::cpu {

template <typename T>
struct ElementwiseKernels {
  // Any function but kCopy. Only the binary ones read b.
  void (*map)(Map::Function function, T parameter, Rows<const T> a, Rows<const T> b, int64_t rows,
              int64_t cols, Rows<T> y);
  // y = alpha * x + beta * c. With beta == 0, c is not read.
  void (*scale_add)(T alpha, const T* x, T beta, const T* c, int64_t count, T* y);
  // y = (x - mean) * scale * weight + bias. weight and bias may be null.
  void (*normalize)(const T* x, T mean, T scale, const T* weight, const T* bias, int64_t count,
                    T* y);
  T (*sum)(const T* x, int64_t count);
  T (*dot)(const T* a, const T* b, int64_t count);
  T (*squared_distance)(const T* x, T centre, int64_t count);
  // Adds each column's sum to `sums`, which is padded.
  void (*add_columns)(Rows<const T> x, int64_t rows, int64_t cols, T* sums);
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
