#include "kernels/cpu/simd/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/target.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

SimdTarget ThisTarget() {
  return {HWY_TARGET, HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET),
          kLanes<float>};
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(ThisTarget);

SimdTarget ChosenSimdTarget() { return HWY_DYNAMIC_DISPATCH(ThisTarget)(); }

std::vector<int64_t> RunnableSimdTargets() { return hwy::SupportedAndGeneratedTargets(); }

void ChooseSimdTargetForTest(int64_t id) { hwy::SetSupportedTargetsForTest(id); }

}  // namespace matlane::kernels::cpu
#endif
