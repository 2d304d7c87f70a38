#ifndef MATLANE_KERNELS_CUDA_DEVICE_LEAN_SOFTMAX_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_LEAN_SOFTMAX_CUH_

#include "kernels/cuda/device/lean/warp_team.cuh"

namespace matlane::kernels::cuda {

// A team per run. Its lanes keep the aligned vectors that cover the run in registers, so each entry
// is read once and exponentiated once.
template <typename T>
class SoftmaxLeanKernel {
 public:
  // 96 registers in float32, whose loads take twice as many, and 64 otherwise.
  static constexpr int kResidentBlocks = std::is_same_v<T, float> ? 5 : 8;

  static __device__ __forceinline__ void Run(const LeanSoftmaxProblem& p, int64_t block) {
    const WarpTeam team(block, p.lanes);
    const SoftmaxLeanKernel run(p, team);
    const bool logarithm = p.logarithm;
    uint4 packed[kSlots] = {};
    const uint4 tail = run.PartialVector(p);
    const int last_whole = p.entries - N;
    run.ForEachSlot([&](int slot, int entry) {
      packed[slot] = entry <= last_whole ? LoadPacked<T, N>(p.x, entry) : tail;
    });

    Values held[kSlots] = {};
    float max = -INFINITY;
    run.ForEachSlot([&](int slot, int entry) {
      held[slot] = Unpack<T, N>(packed[slot]);
      if (!run.HasVector(entry)) {
#pragma unroll
        for (int j = 0; j < N; ++j) held[slot][j] = run.Has(entry + j) ? held[slot][j] : -INFINITY;
      }
#pragma unroll
      for (int j = 0; j < N; ++j) max = std::fmax(max, held[slot][j]);
    });
    max = team.Max(max);

    float sum = 0;
    run.ForEachSlot([&](int slot, int /*entry*/) {
#pragma unroll
      for (int j = 0; j < N; ++j) {
        const float lowered = held[slot][j] - max;
        const float weight = std::exp(lowered);
        sum += weight;
        held[slot][j] = logarithm ? lowered : weight;
      }
    });
    sum = team.Sum(sum);

    const float factor = logarithm ? 1 : 1 / sum;
    const float addend = logarithm ? -std::log(sum) : 0;
    void* y = p.y;
    run.ForEachSlot([&](int slot, int entry) {
#pragma unroll
      for (int j = 0; j < N; ++j) held[slot][j] = held[slot][j] * factor + addend;
      run.Write(y, entry, held[slot]);
    });
  }

 private:
  static constexpr int N = kVectorSize<T>;
  static constexpr int kSlots = kSoftmaxHeld / N;
  using Values = Vector<float, N>;

  // A run that is too long, or past the last, counts as empty.
  __device__ __forceinline__ SoftmaxLeanKernel(const LeanSoftmaxProblem& p, const WarpTeam& team)
      : step_(team.lanes * N) {
    if (team.index < p.runs) {
      const auto offset = [&](uint32_t run) {
        return static_cast<int>(p.offsets != nullptr ? Read(p.offsets + run) : run * p.length);
      };
      begin_ = offset(team.index);
      end_ = offset(team.index + 1);
    }
    if (end_ == begin_ || end_ - begin_ > p.longest) begin_ = end_ = 0;
    first_ = (begin_ & -N) + team.lane * N;
  }

  // Calls visit(slot, its first entry) for this lane's vectors.
  template <typename Visit>
  __device__ __forceinline__ void ForEachSlot(Visit visit) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (first_ + slot * step_ >= end_) break;
      visit(slot, first_ + slot * step_);
    }
  }

  // What follows x's last whole vector, as far as this run reaches into it.
  __device__ __forceinline__ uint4 PartialVector(const LeanSoftmaxProblem& p) const {
    const int first = p.entries & -N;
    Vector<Packed<T, 1>, N> elements = {};
    if (end_ > first) {
#pragma unroll
      for (int j = 0; j < N - 1; ++j) {
        if (first + j < end_) elements[j] = LoadPacked<T, 1>(p.x, first + j);
      }
    }
    uint4 packed;
    memcpy(&packed, &elements, sizeof(packed));
    return packed;
  }

  __device__ __forceinline__ void Write(void* y, int entry, const Values& values) const {
    if (HasVector(entry)) return StoreVector<T, N>(y, entry, values);
#pragma unroll
    for (int j = 0; j < N; ++j) {
      if (Has(entry + j)) Store<T>(y, int64_t{entry} + j, values[j]);
    }
  }

  __device__ __forceinline__ bool Has(int entry) const { return entry >= begin_ && entry < end_; }
  __device__ __forceinline__ bool HasVector(int entry) const {
    return entry >= begin_ && entry + N <= end_;
  }

  int begin_ = 0;
  int end_ = 0;
  int first_;
  int step_;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LEAN_SOFTMAX_CUH_
