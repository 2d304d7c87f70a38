// Loading, storing and converting elements.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_ELEMENTS_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_ELEMENTS_CUH_

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cmath>
#include <cstring>
#include <type_traits>

#include "kernels/cuda/device/problems.h"

namespace matlane::kernels::cuda {

template <typename T>
using Accumulator = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <typename T>
inline constexpr int kVectorSize = kVectorBytes / sizeof(T);

// The type that one instruction moves for an object of that size.
template <int kBytes>
using Word = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t,
                       std::conditional_t<kBytes == 4, uint32_t,
                                          std::conditional_t<kBytes == 8, uint64_t, uint4>>>>;

// Loads through the read-only cache. The running kernel must not write to `address`.
template <typename T>
__device__ __forceinline__ T Read(const T* address) {
  return __ldg(address);
}

// Stays in registers as long as every index is known after unrolling.
template <typename T, int N>
struct Vector {
  T elements[N];

  __device__ __forceinline__ T& operator[](int i) { return elements[i]; }
  __device__ __forceinline__ const T& operator[](int i) const { return elements[i]; }
};

// N elements of T as they lie in memory. All zero bits are N zeros.
template <typename T, int N>
using Packed = Word<sizeof(T) * N>;

// N elements from `index` on, in one load. Their address is a multiple of their size together.
template <typename T, int N>
__device__ __forceinline__ Packed<T, N> LoadPacked(const void* data, int64_t index) {
  return __ldg(reinterpret_cast<const Packed<T, N>*>(static_cast<const T*>(data) + index));
}

template <typename T, int N>
__device__ __forceinline__ Vector<Accumulator<T>, N> Unpack(const Packed<T, N>& packed) {
  Vector<T, N> narrow;
  memcpy(static_cast<void*>(&narrow), &packed, sizeof(packed));
  Vector<Accumulator<T>, N> wide;
#pragma unroll
  for (int i = 0; i < N; ++i) wide[i] = static_cast<Accumulator<T>>(narrow[i]);
  return wide;
}

template <typename T, int N>
__device__ __forceinline__ Vector<Accumulator<T>, N> LoadVector(const void* data, int64_t index) {
  return Unpack<T, N>(LoadPacked<T, N>(data, index));
}

template <typename T, int N>
__device__ __forceinline__ void StoreVector(void* data, int64_t index,
                                            const Vector<Accumulator<T>, N>& wide) {
  Vector<T, N> narrow;
#pragma unroll
  for (int i = 0; i < N; ++i) narrow[i] = static_cast<T>(wide[i]);
  Packed<T, N> packed;
  memcpy(&packed, &narrow, sizeof(packed));
  *reinterpret_cast<Packed<T, N>*>(static_cast<T*>(data) + index) = packed;
}

template <typename T>
__device__ __forceinline__ Accumulator<T> Load(const void* data, int64_t index) {
  return LoadVector<T, 1>(data, index)[0];
}

template <typename T, typename Value>
__device__ __forceinline__ void Store(void* data, int64_t index, Value value) {
  static_cast<T*>(data)[index] = static_cast<T>(value);
}

// An element whose dtype is known only when the kernel runs. A whole block takes the same branch.
// An integer Value needs an integer dtype.
template <typename Value>
__device__ __forceinline__ Value LoadAs(const void* data, DType dtype, int64_t index) {
  if constexpr (std::is_floating_point_v<Value>) {
    if (dtype == DType::kFloat32) return Load<float>(data, index);
    if (dtype == DType::kFloat16) return Load<__half>(data, index);
    if (dtype == DType::kBFloat16) return Load<__nv_bfloat16>(data, index);
    if (dtype == DType::kFloat64) return static_cast<Value>(Load<double>(data, index));
  }
  if (dtype == DType::kInt8) return Read(static_cast<const int8_t*>(data) + index);
  if (dtype == DType::kInt32) return Read(static_cast<const int32_t*>(data) + index);
  if (dtype == DType::kInt64) return Read(static_cast<const int64_t*>(data) + index);
  return Read(static_cast<const uint8_t*>(data) + index);
}

// Rounds once to a float dtype. An integer reaches a half type through a double, as in CastScalar.
template <typename Value>
__device__ __forceinline__ void StoreFloat(void* data, DType dtype, int64_t index, Value value) {
  using Real = std::conditional_t<std::is_integral_v<Value>, double, Value>;
  if (dtype == DType::kFloat32) {
    Store<float>(data, index, value);
  } else if (dtype == DType::kFloat16) {
    Store<__half>(data, index, static_cast<Real>(value));
  } else if (dtype == DType::kBFloat16) {
    Store<__nv_bfloat16>(data, index, static_cast<Real>(value));
  } else {
    Store<double>(data, index, value);
  }
}

template <typename Real>
__device__ __forceinline__ Real Gelu(Real x) {
  return x * (std::erfc(x * static_cast<Real>(-0.70710678118654752440)) / 2);
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_ELEMENTS_CUH_
