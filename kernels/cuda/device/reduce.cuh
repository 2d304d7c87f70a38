// Sums, and the largest or smallest element of each group.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_REDUCE_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_REDUCE_CUH_

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/reduce_problems.h"
#include "kernels/cuda/device/team.cuh"

namespace matlane::kernels::cuda {

// One thread's share of a column. Its team computes element team.index of y.
class ColumnShare {
 public:
  __device__ __forceinline__ ColumnShare(const ReduceProblem& p, const Team& team) : p_(p) {
    const int64_t part = team.index / p.inner;
    start_ = part / p.parts * p.length * p.inner + team.index % p.inner;
    first_ = part % p.parts * team.lanes + team.lane;
  }

  // Where an entry of the column is in x.
  __device__ __forceinline__ int64_t IndexOf(int64_t entry) const {
    return start_ + entry * p_.inner;
  }

  // Calls visit(element, entry) in rising order.
  template <typename Element, typename Visit>
  __device__ __forceinline__ void ForEach(Visit visit) const {
    constexpr int N = kVectorSize<Element>;
    const int64_t threads = p_.parts * p_.lanes;
    int64_t entry = first_;
    if (p_.vectorized) {
#pragma unroll 1
      for (; (entry + 1) * N <= p_.length; entry += threads) {
        Visiting<Element, N>(LoadPacked<Element, N>(p_.level.x, start_ + entry * N), entry * N,
                             visit);
      }
      // The few that fill no vector.
      entry = p_.length / N * N + first_;
    }
    constexpr int kInFlight = 4;
#pragma unroll 1
    for (; entry < p_.length; entry += kInFlight * threads) {
      Packed<Element, 1> loaded[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int64_t own = entry + i * threads;
        if (own < p_.length) loaded[i] = LoadPacked<Element, 1>(p_.level.x, IndexOf(own));
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int64_t own = entry + i * threads;
        if (own < p_.length) Visiting<Element, 1>(loaded[i], own, visit);
      }
    }
  }

 private:
  template <typename Element, int N, typename Visit>
  static __device__ __forceinline__ void Visiting(const Packed<Element, N>& packed, int64_t entry,
                                                  Visit visit) {
    Vector<Element, N> elements;
    memcpy(static_cast<void*>(&elements), &packed, sizeof(packed));
#pragma unroll
    for (int i = 0; i < N; ++i) visit(elements[i], entry + i);
  }

  const ReduceProblem& p_;
  int64_t start_;
  int64_t first_;
};

// Sum is double, float or uint64_t.
template <typename Sum>
struct SumKernel {
  static __device__ __forceinline__ void Run(const ReduceProblem& problem, int64_t block) {
    const ReduceProblem p = problem;
    const Team team(block, p.lanes);
    if (team.index >= p.teams()) return;
    const Sum sum = team.Sum(SumOf(ColumnShare(p, team), p.level.dtype));
    if (team.lane != 0) return;
    if constexpr (std::is_integral_v<Sum>) {
      Store<Sum>(p.level.y, team.index, sum);
    } else {
      StoreFloat(p.level.y, p.y_dtype, team.index,
                 p.scale == 1 ? sum : static_cast<Sum>(sum * p.scale));
    }
  }

  static __device__ __forceinline__ Sum SumOf(const ColumnShare& share, DType dtype) {
    if constexpr (std::is_same_v<Sum, float>) {
      if (dtype == DType::kFloat16) return SumAs<__half>(share);
      if (dtype == DType::kBFloat16) return SumAs<__nv_bfloat16>(share);
    } else if constexpr (std::is_integral_v<Sum>) {
      if (dtype == DType::kInt8) return SumAs<int8_t>(share);
      if (dtype == DType::kInt32) return SumAs<int32_t>(share);
      if (dtype != DType::kInt64) return SumAs<uint8_t>(share);
    }
    return SumAs<Sum>(share);
  }

  template <typename Element>
  static __device__ __forceinline__ Sum SumAs(const ColumnShare& share) {
    Sum sum = 0;
    share.ForEach<Element>([&](Element x, int64_t /*entry*/) { sum += static_cast<Sum>(x); });
    return sum;
  }
};

// Calls `visitor` with a zero of the signed integer that is as large as an element.
template <typename Visitor>
__device__ __forceinline__ auto VisitBits(const Ranking& ranking, Visitor visitor) {
  if (ranking.most == INT8_MAX) return visitor(int8_t{});
  if (ranking.most == INT16_MAX) return visitor(int16_t{});
  return ranking.most == INT32_MAX ? visitor(int32_t{}) : visitor(int64_t{});
}

// Copies an element of x to y, with its index. `entry` is its place along the length.
__device__ __forceinline__ void Keep(const Level& level, int64_t from, int64_t entry, int64_t to) {
  VisitBits(level.ranking, [&](auto zero) {
    Store<decltype(zero)>(level.y, to, Read(static_cast<const decltype(zero)*>(level.x) + from));
  });
  if (level.y_indices == nullptr) return;
  level.y_indices[to] = level.x_indices != nullptr ? Read(level.x_indices + from) : entry;
}

struct ExtremeKernel {
  // It starts behind every element.
  struct Best {
    int64_t key = INT64_MIN;
    int64_t index = INT64_MAX;
    int64_t entry = 0;

    __device__ __forceinline__ void Merge(const Best& other) {
      if (other.key > key || (other.key == key && other.index < index)) *this = other;
    }
  };

  static __device__ __forceinline__ void Run(const ReduceProblem& problem, int64_t block) {
    const ReduceProblem p = problem;
    const Team team(block, p.lanes);
    if (team.index >= p.teams()) return;
    const ColumnShare share(p, team);
    const Level& level = p.level;
    Best best;
    VisitBits(level.ranking, [&](auto zero) {
      share.ForEach<decltype(zero)>([&](decltype(zero) bits, int64_t entry) {
        const int64_t key = level.ranking.KeyOf(bits);
        if (key < best.key) return;
        // The parts were interleaved, so a later entry may have the lower index.
        const int64_t* indices = level.x_indices;
        best.Merge({key, indices != nullptr ? Read(indices + share.IndexOf(entry)) : entry, entry});
      });
    });
    for (int step = team.lanes / 2; step > 0; step /= 2) {
      best.Merge({__shfl_xor_sync(team.mask, best.key, step),
                  __shfl_xor_sync(team.mask, best.index, step),
                  __shfl_xor_sync(team.mask, best.entry, step)});
    }
    if (team.lane == 0) Keep(level, share.IndexOf(best.entry), best.entry, team.index);
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_REDUCE_CUH_
