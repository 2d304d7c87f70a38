#ifndef MATLANE_KERNELS_CUDA_DEVICE_GATHER_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_GATHER_CUH_

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/team.cuh"

namespace matlane::kernels::cuda {

// A thread per unit of y.
struct GatherKernel {
  static __device__ __forceinline__ void Run(const GatherProblem& p, int64_t block) {
    const int64_t thread = ThreadIndex(block);
    if (thread >= p.outer * p.count * p.units) return;
    const int64_t target = thread / p.units;
    const int64_t outer = target < p.count ? 0 : target / p.count;
    const int64_t position = target - outer * p.count;
    int64_t row = p.indices != nullptr ? Read(p.indices + position) : p.rows - 1 - position;
    if (p.checked) row = row < 0 ? row + p.rows : row < p.rows ? row : -1;
    const auto move = [&](auto word) {
      if (row >= 0) {
        const int64_t source = thread + (outer * p.rows + row - target) * p.units;
        word = Read(static_cast<const decltype(word)*>(p.x) + source);
      }
      static_cast<decltype(word)*>(p.y)[thread] = word;
    };
    if (p.unit_bytes == 16) return move(Word<16>{});
    if (p.unit_bytes == 8) return move(Word<8>{});
    if (p.unit_bytes == 4) return move(Word<4>{});
    if (p.unit_bytes == 2) return move(Word<2>{});
    move(Word<1>{});
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_GATHER_CUH_
