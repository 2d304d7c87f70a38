#ifndef MATLANE_KERNELS_CUDA_DEVICE_LEAN_WARP_TEAM_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_LEAN_WARP_TEAM_CUH_

#include "kernels/cuda/device/lean/strand.cuh"

namespace matlane::kernels::cuda {

template <typename Value>
__device__ __forceinline__ Value Exchange(Value value, int lane_bits) {
  return __shfl_xor_sync(~0U, value, lane_bits);
}

__device__ __forceinline__ bool AnyLane(bool vote) { return __ballot_sync(~0U, vote) != 0; }

// Like a Team, but all teams of a warp stay in step, so that every shuffle has the full mask. No
// thread may leave before the last one.
struct WarpTeam {
  // `team_lanes` is a power of two, up to a warp.
  __device__ __forceinline__ WarpTeam(int64_t block, int team_lanes)
      : lanes(team_lanes), lane(static_cast<int>(threadIdx.x) & (team_lanes - 1)) {
    index = LeanThreadIndex(block) >> __popc(team_lanes - 1);
  }

  // Combines the values of lanes that are a multiple of kApart apart. All get the same bits.
  template <int kApart = 1, typename Combine>
  __device__ __forceinline__ float Reduce(float value, Combine combine) const {
#pragma unroll
    for (int step = kApart; step < kWarpLanes; step *= 2) {
      // A branch around a shuffle costs more than the shuffle.
      const float other = Exchange(value, step);
      if (step < lanes) value = combine(value, other);
    }
    return value;
  }

  template <int kApart = 1>
  __device__ __forceinline__ float Sum(float value) const {
    return Reduce<kApart>(value, [](float a, float b) { return a + b; });
  }

  // Ignores NaN.
  __device__ __forceinline__ float Max(float value) const {
    return Reduce(value, [](float a, float b) { return std::fmax(a, b); });
  }

  uint32_t index;
  int lanes;
  int lane;
};

// A team of at least kQuad lanes, which takes kQuad entries in each round. Each lane owns one of
// them, and does its scalar work.
struct QuadTeam : WarpTeam {
  using WarpTeam::WarpTeam;

  __device__ __forceinline__ int own() const { return lane % kQuad; }

  // The team's sum of parts[own()]. Lanes trade the parts that they do not own, which takes three
  // shuffles for all four sums.
  __device__ __forceinline__ float OwnSum(const Vector<float, kQuad>& parts) const {
    const auto trade = [&](int bit, float first, float second) {
      const bool upper = (lane & bit) != 0;
      return (upper ? second : first) + Exchange(upper ? first : second, bit);
    };
    const float low = trade(1, parts[0], parts[1]);
    const float high = trade(1, parts[2], parts[3]);
    return Sum<kQuad>(trade(2, low, high));
  }

  // What the owner of each entry has.
  template <typename Value>
  __device__ __forceinline__ Vector<Value, kQuad> FromOwners(Value value) const {
    const auto both = [&](int bit, Value mine) {
      const Value other = Exchange(mine, bit);
      const bool upper = (lane & bit) != 0;
      return Vector<Value, 2>{upper ? other : mine, upper ? mine : other};
    };
    const auto pair = both(1, value);
    const auto even = both(2, pair[0]);
    const auto odd = both(2, pair[1]);
    return {even[0], odd[0], even[1], odd[1]};
  }
};

// A lane's vectors of a dense row are a team apart.
template <typename T>
inline constexpr int kVectorsPerLane = kLeanElements / kVectorSize<T>;

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LEAN_WARP_TEAM_CUH_
