// Lets a host compiler build kernels. The intrinsics here are all that a kernel may use.

#ifndef MATLANE_TESTS_KERNELS_CUDA_EMULATION_INCLUDE_CUDA_RUNTIME_H_
#define MATLANE_TESTS_KERNELS_CUDA_EMULATION_INCLUDE_CUDA_RUNTIME_H_

#include <cstring>
#include <functional>

#include "cuda_runtime_api.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Blocks run one at a time, so shared memory is an ordinary array.
#define __shared__

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct dim3 {
  unsigned x, y, z;
};

extern dim3 threadIdx;
extern dim3 blockIdx;

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

namespace matlane::emulation {

// `kernel` is the address by which the host names it.
cudaError_t LaunchKernel(const cudaLaunchConfig_t& config, const void* kernel,
                         std::function<void()> thread);
uint64_t ShuffleXor(unsigned mask, uint64_t value, int lane_mask);
uint32_t Ballot(uint32_t mask, bool vote);
// A barrier that says whether any thread of the block voted true.
bool BarrierOr(bool vote);
void CheckAccess(const void* address, size_t bytes);

}  // namespace matlane::emulation

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  return matlane::emulation::LaunchKernel(*config, reinterpret_cast<const void*>(kernel),
                                          [=] { kernel(arguments...); });
}

void __syncthreads();
inline int __syncthreads_or(bool vote) { return matlane::emulation::BarrierOr(vote) ? 1 : 0; }
[[noreturn]] void __trap();

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return matlane::emulation::Ballot(mask, vote);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = matlane::emulation::ShuffleXor(mask, bits, lane_mask);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
T __ldg(const T* address) {
  matlane::emulation::CheckAccess(address, sizeof(T));
  return *address;
}

inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }

inline uint64_t __umul64hi(uint64_t a, uint64_t b) {
  return static_cast<uint64_t>(static_cast<__uint128_t>(a) * b >> 64);
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

#endif  // MATLANE_TESTS_KERNELS_CUDA_EMULATION_INCLUDE_CUDA_RUNTIME_H_
