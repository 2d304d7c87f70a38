#include "kernels/cpu/simd/bfloat16_products.h"

#include "kernels/cpu/simd/target.h"

#ifdef __x86_64__
#define MATLANE_PAIRS __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16")))

namespace matlane::kernels::cpu::pairs {

// As assembly, and on a copy of the sums, which makes GCC keep each in a register of its own.
MATLANE_PAIRS static inline void AddPairProducts(const PairVector& a, const PairVector& b,
                                                 FloatVector& sums) {
  FloatVector in_register = sums;
  asm volatile("vdpbf16ps %2, %1, %0" : "+v"(in_register) : "v"(a), "v"(b));
  sums = in_register;
}

}  // namespace matlane::kernels::cpu::pairs

#include "kernels/cpu/simd/bfloat16_products-inl.h"
#endif

namespace matlane::kernels::cpu {
namespace {

const BFloat16Kernels* kernels_for_test = nullptr;

}  // namespace

const BFloat16Kernels* FindBFloat16Kernels() {
  if (kernels_for_test != nullptr) return kernels_for_test;
#ifdef __x86_64__
  // AMD's processors start it as often as a multiply-add. Intel's leave that speed to AMX.
  if (ChosenSimdTarget().float_lanes == pairs::kLanes && __builtin_cpu_supports("avx512bf16") &&
      __builtin_cpu_is("amd")) {
    return &pairs::kKernels;
  }
#endif
  return nullptr;
}

void UseBFloat16KernelsForTest(const BFloat16Kernels* kernels) { kernels_for_test = kernels; }

}  // namespace matlane::kernels::cpu
