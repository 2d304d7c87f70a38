// What translated PTX calls, for all that is more than one C++ expression.

#ifndef MATLANE_TESTS_KERNELS_CUDA_PTX_MACHINE_H_
#define MATLANE_TESTS_KERNELS_CUDA_PTX_MACHINE_H_

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "tests/kernels/cuda/emulation/warp.h"

namespace matlane::emulation::ptx {

struct Kernel {
  // Mangled.
  const char* name;
  std::vector<size_t> parameter_sizes;
  // Runs one thread.
  void (*run)(const char* const* parameters);
};

// Forgets the accesses of the launch before.
void BeginLaunch(size_t shared_bytes);

// Each checks an access for alignment, bounds and races, and returns where it goes. An address in
// shared memory is an offset.
const void* Load(uint64_t address, int bytes);
const void* LoadReadOnly(uint64_t address, int bytes);
void* Store(uint64_t address, int bytes);
const void* LoadShared(uint32_t offset, int bytes);
void* StoreShared(uint32_t offset, int bytes);

// Any access to a copy's place in shared memory races with it, until its thread has waited for it.
void StartCopyToShared(uint32_t offset, uint64_t address, uint32_t bytes);
void AwaitCopiesToShared(int pending_groups);

// All lanes of a warp must call these from one place.
void MultiplyMatrices(DType dtype, MmaOperands& operands);
void LoadSharedMatrices(bool transposed, uint32_t offset, uint32_t (&words)[4]);

void Barrier(uint32_t barrier);
uint32_t Vote(uint32_t members, bool vote);
bool BarrierWithVote(uint32_t barrier, bool vote);
uint32_t ShuffleButterfly(uint32_t value, uint32_t lane_mask, uint32_t segments, uint32_t members);

// Ends the process, since PTX leaves the result open.
int DivideByZero();

float AddRoundedToZero(float a, float b);
float FmaRoundedDown(float a, float b, float c);

// These flush subnormal numbers to zero. The float32 ones are closer to exact than a card's.
float ApproximateExp2(float x);
float ApproximateReciprocal(float x);
double ApproximateReciprocal(double x);

float FromFloat16(uint16_t bits);
float FromBFloat16(uint16_t bits);
uint16_t ToFloat16(double value);
uint16_t ToBFloat16(double value);

// Saturates. NaN gives 0 between 32-bit types, and otherwise just the top bit.
template <typename Integer, typename Real>
Integer Truncate(Real value) {
  using Limits = std::numeric_limits<Integer>;
  if (__builtin_isnan(value)) {
    return sizeof(Integer) + sizeof(Real) == 8 ? 0 : uint64_t{1} << (8 * sizeof(Integer) - 1);
  }
  if (value <= static_cast<Real>(Limits::min())) return Limits::min();
  return value >= static_cast<Real>(Limits::max()) ? Limits::max() : static_cast<Integer>(value);
}

}  // namespace matlane::emulation::ptx

#endif  // MATLANE_TESTS_KERNELS_CUDA_PTX_MACHINE_H_
