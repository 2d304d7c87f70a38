#ifndef MATLANE_KERNELS_MAP_FUNCTIONS_H_
#define MATLANE_KERNELS_MAP_FUNCTIONS_H_

namespace matlane::kernels {

enum class MapFunction { kCopy, kScale, kRelu, kGelu, kAdd, kMultiply };

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_MAP_FUNCTIONS_H_
