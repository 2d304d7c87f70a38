#ifndef MATLANE_KERNELS_CUDA_DEVICE_LAYER_NORM_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_LAYER_NORM_CUH_

#include "kernels/cuda/device/strands.cuh"
#include "kernels/layer_norm_unit.h"

namespace matlane::kernels::cuda {

// A team per row. The first pass finds the mean roughly. The second, which hits the cache, takes
// the distances from that, which give the rest of the mean and the variance. The RMS norm needs no
// first pass.
template <typename T>
struct LayerNormKernel : Vectorizing<T, LayerNormKernel<T>> {
  using Real = Accumulator<T>;

  template <int N>
  static __device__ __forceinline__ void Compute(const LayerNormProblem& p, int64_t block) {
    const Team team(block, p.lanes);
    if (team.index >= p.rows) return;
    const int64_t start = team.index * p.width;
    Real unit = 1;
    // The means of the elements' distances from `centre`, and of their squares.
    const auto moments_about = [&](Real centre) {
      Vector<Real, 2> sums = {};
      Vector<Real, 2> totals = {};
      CarryCounter carry;
#pragma unroll 1
      for (int64_t col = team.lane * N; col < p.width; col += team.lanes * N) {
        const auto x = LoadVector<T, N>(p.x, start + col);
#pragma unroll
        for (int j = 0; j < N; ++j) {
          const Real distance = x[j] * unit - centre;
          sums[0] += distance;
          sums[1] += distance * distance;
        }
        if (carry.Due()) Carry(sums, totals);
      }
      AddTotals(sums, totals);
      const auto width = static_cast<Real>(p.width);
      return Vector<Real, 2>{team.Sum(sums[0]) / width, team.Sum(sums[1]) / width};
    };
    Real centre, offset, squared_deviation;
#pragma unroll 1
    for (;;) {
      centre = p.centered ? moments_about(0)[0] : 0;
      const Vector<Real, 2> moments = moments_about(centre);
      offset = p.centered ? moments[0] : 0;
      const Real spread = moments[1] - offset * offset;
      squared_deviation = (spread < 0 ? 0 : spread) + EpsilonIn(unit, static_cast<Real>(p.epsilon));
      if (unit != 1) break;
      unit = LayerNormUnit(centre, squared_deviation);
      if (unit == 1) break;
    }
    const Real factor = 1 / std::sqrt(squared_deviation);

#pragma unroll 1
    for (int64_t col = team.lane * N; col < p.width; col += team.lanes * N) {
      auto y = LoadVector<T, N>(p.x, start + col);
      Vector<Real, N> weight = {};
      Vector<Real, N> bias = {};
      if (p.weight != nullptr) weight = LoadVector<T, N>(p.weight, col);
      if (p.bias != nullptr) bias = LoadVector<T, N>(p.bias, col);
#pragma unroll
      for (int j = 0; j < N; ++j) {
        y[j] = (y[j] * unit - centre - offset) * factor * (p.weight != nullptr ? weight[j] : 1) +
               bias[j];
      }
      StoreVector<T, N>(p.y, start + col, y);
    }
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LAYER_NORM_CUH_
