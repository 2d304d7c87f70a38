#ifndef MATLANE_KERNELS_CUDA_DEVICE_LAYER_NORM_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_LAYER_NORM_CUH_

#include "kernels/cuda/device/strands.cuh"

namespace matlane::kernels::cuda {

// A team per row. The variance is taken around the mean in a second pass, which hits the cache.
template <typename T>
struct LayerNormKernel : Vectorizing<T, LayerNormKernel<T>> {
  using Real = Accumulator<T>;

  template <int N>
  static __device__ __forceinline__ void Compute(const LayerNormProblem& p, int64_t block) {
    const Team team(block, p.lanes);
    if (team.index >= p.rows) return;
    const int64_t start = team.index * p.width;
    const auto mean_of = [&](auto term) {
      Real sum = 0;
#pragma unroll 1
      for (int64_t col = team.lane * N; col < p.width; col += team.lanes * N) {
        const auto x = LoadVector<T, N>(p.x, start + col);
#pragma unroll
        for (int j = 0; j < N; ++j) sum += term(x[j]);
      }
      return team.Sum(sum) / static_cast<Real>(p.width);
    };
    const Real mean = mean_of([](Real x) { return x; });
    const Real variance = mean_of([mean](Real x) { return (x - mean) * (x - mean); });
    const Real factor = 1 / std::sqrt(variance + static_cast<Real>(p.epsilon));

#pragma unroll 1
    for (int64_t col = team.lane * N; col < p.width; col += team.lanes * N) {
      auto y = LoadVector<T, N>(p.x, start + col);
      Vector<Real, N> weight = {};
      Vector<Real, N> bias = {};
      if (p.weight != nullptr) weight = LoadVector<T, N>(p.weight, col);
      if (p.bias != nullptr) bias = LoadVector<T, N>(p.bias, col);
#pragma unroll
      for (int j = 0; j < N; ++j) {
        y[j] = (y[j] - mean) * factor * (p.weight != nullptr ? weight[j] : 1) + bias[j];
      }
      StoreVector<T, N>(p.y, start + col, y);
    }
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LAYER_NORM_CUH_
