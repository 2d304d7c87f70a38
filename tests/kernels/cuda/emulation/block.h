#ifndef MATLANE_TESTS_KERNELS_CUDA_EMULATION_BLOCK_H_
#define MATLANE_TESTS_KERNELS_CUDA_EMULATION_BLOCK_H_

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>

#include "tests/kernels/cuda/emulation/emulation.h"

namespace matlane::emulation {

inline constexpr int kMostThreads = 1024;
// What a block may have without asking, what Turing grants, and the least that later cards grant.
inline constexpr size_t kSharedBytesUnasked = 48 << 10;
inline constexpr size_t kMostSharedBytesOnTuring = 64 << 10;
inline constexpr size_t kMostSharedBytes = 99 << 10;

// Runs `thread` for every thread of the grid, one block after another. A thread runs until it must
// wait for others, and only then takes a fiber of its own, so a kernel that never synchronises is a
// plain loop. The caller holds the device's lock.
void RunGrid(const cudaLaunchConfig_t& config, ThreadOrder order,
             const std::function<void()>& thread);

char* SharedMemoryOfBlock();

// How many barriers the running block has passed.
int64_t BarriersPassed();

}  // namespace matlane::emulation

#endif  // MATLANE_TESTS_KERNELS_CUDA_EMULATION_BLOCK_H_
