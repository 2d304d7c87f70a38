#ifndef MATLANE_KERNELS_CUDA_DEVICE_SOFTMAX_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SOFTMAX_CUH_

#include "kernels/cuda/device/running_softmax.cuh"
#include "kernels/cuda/device/segments.cuh"

namespace matlane::kernels::cuda {

template <typename Real, int N>
struct SoftmaxRule {
  using State = RunningSoftmax<Real>;
  using Values = Vector<Real, N>;
  static constexpr float kPadding = -INFINITY;
  static constexpr bool kReadsG = false;

  static __device__ __forceinline__ void Add(State& state, const Values& x, const Values& /*g*/) {
    Real max = x[0];
#pragma unroll
    for (int i = 1; i < N; ++i) max = std::fmax(max, x[i]);
    state.Raise(max);
#pragma unroll
    for (int i = 0; i < N; ++i) state.sum += state.Weight(x[i]);
  }

  static __device__ __forceinline__ void Merge(State& state, const State& other) {
    state.Raise(other.max);
    state.sum += other.sum * state.Weight(other.max);
  }

  static __device__ __forceinline__ void MergeLanes(const Team& team, State& state) {
    state.Raise(team.Max(state.max));
    state.sum = team.Sum(state.sum);
  }

  static __device__ __forceinline__ Values Result(const State& state, Values x,
                                                  const Values& /*g*/) {
    const Real reciprocal = 1 / state.sum;
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = state.Weight(x[i]) * reciprocal;
    return x;
  }
};

template <typename Real, int N>
struct LogSoftmaxRule : SoftmaxRule<Real, N> {
  using Values = Vector<Real, N>;

  static __device__ __forceinline__ Values Result(const RunningSoftmax<Real>& state, Values x,
                                                  const Values& /*g*/) {
    const Real log_sum = std::log(state.sum);
#pragma unroll
    for (int i = 0; i < N; ++i) x[i] = x[i] - state.max - log_sum;
    return x;
  }
};

template <typename T>
struct LogSoftmaxKernel : SegmentKernel<T, LogSoftmaxRule<Accumulator<T>, kVectorSize<T>>> {};

template <typename T>
struct SoftmaxKernel : SegmentKernel<T, SoftmaxRule<Accumulator<T>, kVectorSize<T>>> {};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SOFTMAX_CUH_
