// The map functions and dropout, over arrays. An output may be one of the inputs.

#ifndef MATLANE_KERNELS_CPU_SIMD_MAPS_H_
#define MATLANE_KERNELS_CPU_SIMD_MAPS_H_

#include <array>
#include <cstdint>
#include <iterator>

#include "kernels/cpu/simd/types.h"
#include "kernels/map_functions.h"
#include "kernels/random.h"

namespace matlane::kernels::cpu {

template <typename T>
struct MapInput {
  Rows<const T> rows;
  // Each row has one element, which serves all columns.
  bool repeated = false;
};

// A function's arguments, as far as it has them.
template <typename T>
using MapInputs = std::array<MapInput<T>, 3>;

template <typename T>
struct MapKernels {
  using Kernel = void (*)(double parameter, const MapInputs<T>& inputs, int64_t rows, int64_t cols,
                          Rows<T> y);
  // Null for a function that does not take T. uint8_t stands for bools, and has no arithmetic.
  std::array<Kernel, std::size(kMapFunctions)> functions;
};

const PerMapType<MapKernels>& AllMapKernels();

template <typename T>
void ApplyMap(MapFunction function, double parameter, const MapInputs<T>& inputs, int64_t rows,
              int64_t cols, Rows<T> y) {
  std::get<MapKernels<T>>(AllMapKernels())
      .functions[static_cast<size_t>(function)](parameter, inputs, rows, cols, y);
}

// y = x * scale where the mask keeps a position, and 0 elsewhere. The `count` positions start at
// `first`, and share their upper 32 bits. Both arrays have one float dtype.
void Drop(const DropoutMask& mask, double scale, int64_t first, int64_t count, Source x, Sink y);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_MAPS_H_
