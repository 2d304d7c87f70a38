// The instructions of machine.h that touch no memory.

#include <bit>
#include <cfenv>
#include <cmath>

#include "matlane/half.h"
#include "tests/kernels/cuda/emulation/device.h"
#include "tests/kernels/cuda/ptx/machine.h"

namespace matlane::emulation::ptx {
namespace {

template <typename Real>
Real Flushed(Real x) {
  return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(Real{0}, x) : x;
}

double UpperHalf(double x) { return std::bit_cast<double>(std::bit_cast<uint64_t>(x) >> 32 << 32); }

float FmaRounded(int mode, float a, float b, float c) {
  // volatile keeps the operation between the two changes of mode.
  const volatile float factor = a;
  std::fesetround(mode);
  const volatile float result = std::fma(factor, b, c);
  std::fesetround(FE_TONEAREST);
  return result;
}

}  // namespace

void Barrier(uint32_t barrier) {
  Require(barrier == 0, "a named barrier");
  __syncthreads();
}

uint32_t Vote(uint32_t members, bool vote) { return Ballot(members, vote); }

bool BarrierWithVote(uint32_t barrier, bool vote) {
  Require(barrier == 0, "a named barrier");
  return BarrierOr(vote);
}

void MultiplyMatrices(DType dtype, MmaOperands& operands) {
  Mma(__builtin_return_address(0), dtype, operands);
}

uint32_t ShuffleButterfly(uint32_t value, uint32_t lane_mask, uint32_t segments, uint32_t members) {
  Require(segments == 31, "a shuffle within part of a warp");
  return ShuffleXor(members, value, static_cast<int>(lane_mask));
}

int DivideByZero() { Violation("an integer division by zero"); }

float AddRoundedToZero(float a, float b) { return FmaRounded(FE_TOWARDZERO, a, 1, b); }

float FmaRoundedDown(float a, float b, float c) { return FmaRounded(FE_DOWNWARD, a, b, c); }

float ApproximateExp2(float x) { return Flushed(std::exp2(Flushed(x))); }

float ApproximateReciprocal(float x) { return Flushed(1 / Flushed(x)); }

// It reads and writes only the upper 32 bits.
double ApproximateReciprocal(double x) {
  return std::isnan(x) ? x : UpperHalf(Flushed(1 / UpperHalf(Flushed(x))));
}

float FromFloat16(uint16_t bits) { return static_cast<float>(std::bit_cast<Float16>(bits)); }
float FromBFloat16(uint16_t bits) { return static_cast<float>(std::bit_cast<BFloat16>(bits)); }
uint16_t ToFloat16(double value) { return Float16(value).bits; }
uint16_t ToBFloat16(double value) { return BFloat16(value).bits; }

}  // namespace matlane::emulation::ptx
