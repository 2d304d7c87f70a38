// The tile core: panels in shared memory, a pipeline that fills them, and their products.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_CORE_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_CORE_CUH_

#include <algorithm>

#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/tiles/instructions.cuh"

namespace matlane::kernels::cuda {

inline constexpr unsigned kWholeWarp = ~0U;
// The side of a fragment.
inline constexpr int kSide = 16;

__device__ __forceinline__ int WarpIndex() { return static_cast<int>(threadIdx.x / kWarpLanes); }
__device__ __forceinline__ int LaneIndex() { return static_cast<int>(threadIdx.x % kWarpLanes); }
// The first row and column of a lane's Sums.
__device__ __forceinline__ int LaneRow() { return LaneIndex() / 4; }
__device__ __forceinline__ int LaneColumn() { return LaneIndex() % 4 * 2; }

// `count`, brought into the range from 0 to `most`.
template <typename Integer>
__device__ __forceinline__ int UpTo(int most, Integer count) {
  return count < 0 ? 0 : count < most ? static_cast<int>(count) : most;
}

template <typename To, typename From>
__device__ __forceinline__ To BitCast(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

enum class Factor { kLeft, kRight };

// Lines that are contiguous in global memory. The padding spreads a column over the banks.
template <int kLines, int kLineBytes>
struct Panel {
  // Starts a block's copy of as much of `count` lines of `bytes` as fits, and zeros for the rest.
  template <int kThreads>
  __device__ __forceinline__ void Fill(const uint8_t* first, int64_t stride, int64_t count,
                                       int64_t bytes) {
    constexpr int kVectors = kLineBytes / kVectorBytes;
    constexpr int kLinesAtOnce = kThreads / kVectors;
    static_assert(kThreads % kVectors == 0 && kLines % kLinesAtOnce == 0);
    const int line = static_cast<int>(threadIdx.x / kVectors);
    const int byte = static_cast<int>(threadIdx.x % kVectors) * kVectorBytes;
    const int present = UpTo(kLines, count) - line;
    const int size = UpTo(kVectorBytes, bytes - byte);
    first += line * stride + byte;
#pragma unroll
    for (int i = 0; i < kLines; i += kLinesAtOnce) {
      StartCopy(&lines[line + i][byte], first + i * stride, i < present ? size : 0);
    }
  }

  // The square of a factor from its row or column `outer` and its term `depth` on. A line is one
  // row or column, or with kByTerms one term of them all.
  template <Factor kFactor, bool kByTerms>
  __device__ __forceinline__ Fragment Load(int outer, int depth) const {
    const int low = LaneIndex() & 8;
    const int high = LaneIndex() / 2 & 8;
    outer += kFactor == Factor::kLeft ? low : high;
    depth += kFactor == Factor::kLeft ? high : low;
    const int row = LaneIndex() % 8;
    return LoadMatrices<kByTerms>(kByTerms ? &lines[depth + row][2 * outer]
                                           : &lines[outer + row][2 * depth]);
  }

  alignas(kVectorBytes) uint8_t lines[kLines][kLineBytes + kVectorBytes];
};

// Adds the product of two squares to its first and last eight columns.
template <typename T>
__device__ __forceinline__ void MultiplySquares(const Fragment& left, const Fragment& right,
                                                Sums& first, Sums& last) {
  MultiplyAdd<T>(left, right[0], right[1], first);
  MultiplyAdd<T>(left, right[2], right[3], last);
}

// Takes a block through `steps`, with the copies for later ones under way.
//   fetch(step, stage)  starts a step's copies. Any started before this call land with the first.
//   meet(stage)         is a barrier. The thread's own copies have landed.
//   use(step, stage)    sees all of the step's copies.
template <typename Stage, int kStages, typename Fetch, typename Meet, typename Use>
__device__ __forceinline__ void RunPipeline(Stage (&stages)[kStages], int steps, Fetch fetch,
                                            Meet meet, Use use) {
#pragma unroll 1
  for (int step = 1 - kStages; step < steps; ++step) {
    Stage& stage = stages[static_cast<unsigned>(step) % kStages];
    if (step >= 0) {
      AwaitCopies<kStages - 2>();
      meet(stage);
    }
    // That stage's last readers have passed the barrier.
    const int ahead = step + kStages - 1;
    if (ahead < steps) fetch(ahead, stages[static_cast<unsigned>(ahead) % kStages]);
    CommitCopies();
    if (step >= 0) use(step, stage);
  }
  AwaitCopies<0>();
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_CORE_CUH_
