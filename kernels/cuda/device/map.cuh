#ifndef MATLANE_KERNELS_CUDA_DEVICE_MAP_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_MAP_CUH_

#include <limits>

#include "kernels/cuda/device/map_functions.cuh"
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

// Integer arithmetic wraps where a cast would saturate.
__device__ __forceinline__ int64_t WrappedTo(DType dtype, int64_t x) {
  if (dtype == DType::kInt8) return static_cast<int8_t>(x);
  if (dtype == DType::kUInt8) return static_cast<uint8_t>(x);
  return dtype == DType::kInt32 ? static_cast<int32_t>(x) : x;
}

// Value is the chain's arithmetic, or for a cast holds the input exactly. Neighbouring threads
// write neighbouring elements of y.
template <typename Value>
struct MapKernel {
  static __device__ __forceinline__ void Run(const MapProblem& p, int64_t block) {
#pragma unroll 1
    for (int i = 0; i < kMapElements; ++i) {
      const int64_t element = ThreadIndex(block * kMapElements + i);
      if (element >= p.size) return;
      int64_t a = 0;
      int64_t y = 0;
      ForEachAxis(p, element, [&](int axis, int64_t index) {
        a += index * p.axes[axis].a_stride;
        y += index * p.axes[axis].y_stride;
      });
      Value x = p.a != nullptr ? LoadAs<Value>(p.a, p.input_dtype, a) : 0;
#pragma unroll 1
      for (int link = 0; link < p.chain.count; ++link) {
        x = ApplyLink(p, p.chain.first[link], element, x);
      }
      if constexpr (std::is_integral_v<Value>) {
        if (p.chain.count > 0) x = WrappedTo(p.y_dtype, x);
      }
      StoreAs(p.y, p.y_dtype, y, x);
    }
  }

  static __device__ __forceinline__ Value ApplyLink(const MapProblem& p, const ChainLink& link,
                                                    int64_t element, Value x) {
    Value b = 0;
    Value c = 0;
#pragma unroll 1
    for (int i = 0; i < 2 && link.operands[i].data != nullptr; ++i) {
      const ChainLink::Operand& operand = link.operands[i];
      int64_t at = 0;
      ForEachAxis(p, element,
                  [&](int axis, int64_t index) { at += index * operand.strides[axis]; });
      c = LoadAs<Value>(operand.data, operand.dtype, at);
      if (i == 0) b = c;
    }
    const Value first = link.position == 0 ? x : link.position == 1 ? b : c;
    if (link.position == 1) b = x;
    if (link.position == 2) c = x;
    if constexpr (std::is_integral_v<Value>) {
      return ApplyToNumbers(link.function, first, b, c);
    } else {
      return Apply(link.function, first, b, c, static_cast<Value>(link.parameter));
    }
  }

  // Calls visit(axis, the element's index along it).
  template <typename Visit>
  static __device__ __forceinline__ void ForEachAxis(const MapProblem& p, int64_t element,
                                                     Visit visit) {
#pragma unroll 1
    for (int axis = 0; axis < p.rank; ++axis) {
      const int64_t outer = axis + 1 < p.rank ? element / p.axes[axis].size : 0;
      visit(axis, element - outer * p.axes[axis].size);
      element = outer;
    }
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_MAP_CUH_
