#ifndef MATLANE_KERNELS_CPU_SIMD_TARGET_H_
#define MATLANE_KERNELS_CPU_SIMD_TARGET_H_

#include <cstdint>
#include <vector>

namespace matlane::kernels::cpu {

// An instruction set that the kernels were compiled for.
struct SimdTarget {
  int64_t id = 0;
  const char* name = "";
  int float_lanes = 1;
};

SimdTarget ChosenSimdTarget();

// The ids of the targets that this processor can run, best first.
std::vector<int64_t> RunnableSimdTargets();

// Makes the whole process use one of them, or the best again if `id` is 0. No kernel may be
// running.
void ChooseSimdTargetForTest(int64_t id);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_TARGET_H_
