#ifndef MATLANE_KERNELS_CUDA_DEVICE_MAP_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_MAP_CUH_

#include <limits>

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/team.cuh"

namespace matlane::kernels::cuda {

// Rounds to nearest and saturates, with NaN giving 0.
template <typename Integer, typename Value>
__device__ __forceinline__ Integer Saturate(Value value) {
  constexpr Integer kLeast = std::numeric_limits<Integer>::min();
  constexpr Integer kMost = std::numeric_limits<Integer>::max();
  if constexpr (std::is_floating_point_v<Value>) {
    if (std::isnan(value)) return 0;
    value = std::rint(value);
  }
  if (value >= static_cast<Value>(kMost)) return kMost;
  return value <= static_cast<Value>(kLeast) ? kLeast : static_cast<Integer>(value);
}

// Stores as CastScalar converts.
template <typename Value>
__device__ __forceinline__ void StoreAs(void* data, DType dtype, int64_t index, Value value) {
  if (IsFloat(dtype)) return StoreFloat(data, dtype, index, value);
  if (dtype == DType::kInt8) return Store<int8_t>(data, index, Saturate<int8_t>(value));
  if (dtype == DType::kUInt8) return Store<uint8_t>(data, index, Saturate<uint8_t>(value));
  if (dtype == DType::kInt32) return Store<int32_t>(data, index, Saturate<int32_t>(value));
  if (dtype == DType::kInt64) return Store<int64_t>(data, index, Saturate<int64_t>(value));
  Store<uint8_t>(data, index, value != 0);
}

// Value holds every input exactly. Neighbouring threads write neighbouring elements of y.
template <typename Value>
struct MapKernel {
  static __device__ __forceinline__ void Run(const MapProblem& p, int64_t block) {
#pragma unroll 1
    for (int i = 0; i < kMapElements; ++i) {
      int64_t rest = ThreadIndex(block * kMapElements + i);
      if (rest >= p.size) return;
      int64_t a = 0;
      int64_t b = 0;
      int64_t y = 0;
#pragma unroll 1
      for (int axis = 0; axis < p.rank; ++axis) {
        const int64_t outer = axis + 1 < p.rank ? rest / p.axes[axis].size : 0;
        const int64_t index = rest - outer * p.axes[axis].size;
        a += index * p.axes[axis].a_stride;
        b += index * p.axes[axis].b_stride;
        y += index * p.axes[axis].y_stride;
        rest = outer;
      }
      StoreAs(p.y, p.y_dtype, y, Apply(p, a, b));
    }
  }

  static __device__ __forceinline__ Value Apply(const MapProblem& p, int64_t a, int64_t b) {
    if (p.function == MapFunction::kZero) return 0;
    const auto x = LoadAs<Value>(p.a, p.input_dtype, a);
    if constexpr (std::is_floating_point_v<Value>) {
      const auto parameter = static_cast<Value>(p.parameter);
      switch (p.function) {
        case MapFunction::kScale:
          return x * parameter;
        case MapFunction::kRelu:
          return x < 0 ? (p.parameter == 0 ? 0 : x * parameter) : x;
        case MapFunction::kGelu:
          return Gelu(x);
        case MapFunction::kAdd:
          return x + LoadAs<Value>(p.b, p.input_dtype, b);
        case MapFunction::kMultiply:
          return x * LoadAs<Value>(p.b, p.input_dtype, b);
        default:
          break;
      }
    }
    return x;
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_MAP_CUH_
