#ifndef MATLANE_KERNELS_CUDA_DEVICE_LEAN_MAP_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_LEAN_MAP_CUH_

#include <iterator>

#include "kernels/cuda/device/lean/strand.cuh"
#include "kernels/cuda/device/map_functions.cuh"

namespace matlane::kernels::cuda {

// A thread per group of neighbouring elements, which it moves as 16-byte vectors. It branches on
// each dtype and function once for the whole group. What is left of a row gets a thread per
// element.
class MapLeanKernel {
 public:
  // 64 registers.
  static constexpr int kResidentBlocks = 8;

  static __device__ __forceinline__ void Run(const LeanMapProblem& p, int64_t block) {
    if (LeanThreadIndex(block) >= p.threads) return;
    const Divisor::Result line = p.row_threads.Divide(LeanThreadIndex(block));
    const Divisor::Result plane = p.rows.Divide(line.quotient);
    const uint32_t groups = std::min(line.remainder, p.groups);
    const Place at = {groups * kLeanElements + line.remainder - groups, plane.remainder,
                      plane.quotient, line.remainder >= p.groups};
    Group x = Fetch(p.a, at);
#pragma unroll 1
    for (int i = 0; i < p.chain.count; ++i) {
      const ChainLink& link = p.chain.first[i];
      Group b = Fetch(link.operands[0], at);
      if (link.position == 1) {
        const Group value = x;
        x = b;
        b = value;
      }
      ApplyToGroup(link.function, x, b, static_cast<float>(link.parameter));
    }
    const int64_t index = at.member * p.y.batch_stride + at.row * p.y.row_stride + at.col;
    if (at.alone) {
      StoreFloat(p.y.data, p.y.dtype, index, x[0]);
    } else if (p.y.dtype == DType::kFloat32) {
      StoreVector<float, 4>(p.y.data, index, {x[0], x[1], x[2], x[3]});
      StoreVector<float, 4>(p.y.data, index + 4, {x[4], x[5], x[6], x[7]});
    } else if (p.y.dtype == DType::kFloat16) {
      StoreVector<__half, kLeanElements>(p.y.data, index, x);
    } else {
      StoreVector<__nv_bfloat16, kLeanElements>(p.y.data, index, x);
    }
  }

 private:
  using Group = Vector<float, kLeanElements>;
  struct Place {
    uint32_t col, row, member;
    // It is one element, which fills the group.
    bool alone;
  };

  static __device__ __forceinline__ Group Fetch(const ChainLink::Operand& operand,
                                                const Place& at) {
    const auto& [data, dtype, strides] = operand;
    if (data == nullptr) return {};
    const int64_t index =
        at.member * strides[2] + at.row * strides[1] + (strides[0] == 0 ? 0 : at.col);
    if (strides[0] == 0 || at.alone) {
      const auto same = LoadAs<float>(data, dtype, index);
      return {same, same, same, same, same, same, same, same};
    }
    if (dtype == DType::kFloat32) return FetchWide<float>(data, index);
    if (dtype == DType::kFloat16) return LoadVector<__half, kLeanElements>(data, index);
    if (dtype == DType::kBFloat16) return LoadVector<__nv_bfloat16, kLeanElements>(data, index);
    return FetchWide<int32_t>(data, index);
  }

  template <typename T>
  static __device__ __forceinline__ Group FetchWide(const void* data, int64_t index) {
    const auto low = LoadVector<T, 4>(data, index);
    const auto high = LoadVector<T, 4>(data, index + 4);
    return {low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
  }

  // With code for the lean functions from kFirst on.
  template <size_t kFirst = 0>
  static __device__ __forceinline__ void ApplyToGroup(MapFunction function, Group& x,
                                                      const Group& b, float parameter) {
    constexpr MapFunction kFunction = kLeanFunctions[kFirst];
    if constexpr (kFirst + 1 < std::size(kLeanFunctions)) {
      if (function != kFunction) return ApplyToGroup<kFirst + 1>(function, x, b, parameter);
    }
#pragma unroll
    for (int j = 0; j < kLeanElements; ++j) {
      x[j] = kFunction == MapFunction::kAdd ? std::fma(parameter, b[j], x[j])
                                            : Apply(kFunction, x[j], b[j], b[j], parameter);
    }
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LEAN_MAP_CUH_
