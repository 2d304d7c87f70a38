// The device's form of each map function.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_MAP_FUNCTIONS_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_MAP_FUNCTIONS_CUH_

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/transcendental.cuh"

namespace matlane::kernels::cuda {

// These two keep NaN.
template <typename Value>
__device__ __forceinline__ Value Larger(Value x, Value b) {
  return x > b || std::isnan(x) ? x : b;
}
template <typename Value>
__device__ __forceinline__ Value Smaller(Value x, Value b) {
  return x < b || std::isnan(x) ? x : b;
}

// For the functions that take integers too, which wrap.
template <typename Value>
__device__ __forceinline__ Value ApplyToNumbers(MapFunction function, Value x, Value b, Value c) {
  using Wrapping = std::conditional_t<std::is_integral_v<Value>, uint64_t, Value>;
  const auto wrapping = static_cast<Wrapping>(x);
  switch (function) {
    case MapFunction::kAdd:
      return wrapping + b;
    case MapFunction::kSubtract:
      return wrapping - b;
    case MapFunction::kMultiply:
      return wrapping * b;
    case MapFunction::kSquare:
      return wrapping * wrapping;
    case MapFunction::kNegative:
      return -wrapping;
    case MapFunction::kAbs:
      if constexpr (std::is_integral_v<Value>) {
        return x < 0 ? -wrapping : wrapping;
      } else {
        return std::fabs(x);
      }
    case MapFunction::kMaximum:
      return Larger(x, b);
    case MapFunction::kMinimum:
      return Smaller(x, b);
    case MapFunction::kClip:
      return Smaller(c, Larger(b, x));
    case MapFunction::kWhere:
      return c != 0 ? x : b;
    case MapFunction::kEqual:
      return x == b;
    case MapFunction::kNotEqual:
      return x != b;
    case MapFunction::kLess:
      return x < b;
    case MapFunction::kLessEqual:
      return x <= b;
    case MapFunction::kGreater:
      return x > b;
    case MapFunction::kGreaterEqual:
      return x >= b;
    case MapFunction::kLogicalAnd:
      return x != 0 && b != 0;
    case MapFunction::kLogicalOr:
      return x != 0 || b != 0;
    case MapFunction::kLogicalXor:
      return (x != 0) != (b != 0);
    case MapFunction::kLogicalNot:
      return x == 0;
    default:
      __builtin_unreachable();
  }
}

template <typename Real>
__device__ __forceinline__ Real Apply(MapFunction function, Real x, Real b, Real c,
                                      Real parameter) {
  switch (function) {
    case MapFunction::kScale:
      return x * parameter;
    case MapFunction::kRelu:
      return x < 0 ? (parameter == 0 ? 0 : x * parameter) : x;
    case MapFunction::kGelu:
      return Gelu(x);
    case MapFunction::kRoundToFloat16:
      return static_cast<float>(static_cast<__half>(x));
    case MapFunction::kRoundToBFloat16:
      return static_cast<float>(static_cast<__nv_bfloat16>(x));
    case MapFunction::kDivide:
      return x / b;
    case MapFunction::kReciprocal:
      return 1 / x;
    case MapFunction::kSqrt:
      return std::sqrt(x);
    case MapFunction::kRsqrt:
      return 1 / std::sqrt(x);
    case MapFunction::kPow:
      return Pow(x, b);
    case MapFunction::kExp:
      return std::exp(x);
    case MapFunction::kExpm1:
      return std::expm1(x);
    case MapFunction::kElu:
      return x > 0 ? x : parameter * std::expm1(x);
    case MapFunction::kLog:
      return std::log(x);
    case MapFunction::kLog1p:
      return std::log1p(x);
    case MapFunction::kSin:
    case MapFunction::kCos:
      return SinOrCos(x, function == MapFunction::kCos);
    case MapFunction::kTanh:
      return std::tanh(x);
    case MapFunction::kErf:
      return std::erf(x);
    case MapFunction::kSigmoid:
      return TimesSigmoid(Real{1}, x);
    case MapFunction::kSilu:
      return TimesSigmoid(x, x);
    case MapFunction::kGeluTanh:
      return TimesSigmoid(
          x, x * (x * x * static_cast<Real>(kGeluTanhCubic) + static_cast<Real>(kGeluTanhLinear)));
    case MapFunction::kAdd:
    case MapFunction::kSubtract:
    case MapFunction::kMultiply:
    case MapFunction::kSquare:
    case MapFunction::kNegative:
    case MapFunction::kAbs:
    case MapFunction::kMaximum:
    case MapFunction::kMinimum:
    case MapFunction::kClip:
    case MapFunction::kWhere:
    case MapFunction::kEqual:
    case MapFunction::kNotEqual:
    case MapFunction::kLess:
    case MapFunction::kLessEqual:
    case MapFunction::kGreater:
    case MapFunction::kGreaterEqual:
    case MapFunction::kLogicalAnd:
    case MapFunction::kLogicalOr:
    case MapFunction::kLogicalXor:
    case MapFunction::kLogicalNot:
      return ApplyToNumbers(function, x, b, c);
  }
  __builtin_unreachable();
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_MAP_FUNCTIONS_CUH_
