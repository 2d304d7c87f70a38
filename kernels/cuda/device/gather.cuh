#ifndef MATLANE_KERNELS_CUDA_DEVICE_GATHER_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_GATHER_CUH_

#include "kernels/cuda/device/elements.cuh"
#include "kernels/cuda/device/team.cuh"

namespace matlane::kernels::cuda {

// A thread per unit of y.
struct GatherKernel {
  static __device__ __forceinline__ void Run(const GatherProblem& p, int64_t block) {
    const int64_t thread = ThreadIndex(block);
    if (thread >= p.count * p.units) return;
    const int64_t row = Read(p.indices + thread / p.units);
    const int64_t source = row * p.units + thread % p.units;
    const auto move = [&](auto word) {
      if (row >= 0) word = Read(static_cast<const decltype(word)*>(p.x) + source);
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
