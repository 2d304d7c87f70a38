// Runs the shared suite on every instruction set that this processor has.

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/simd/target.h"
#include "tests/kernels/backend_suite.h"

namespace matlane::kernels {
namespace {

std::vector<BackendFactory> EveryTarget() {
  std::vector<BackendFactory> factories;
  for (int64_t id : cpu::RunnableSimdTargets()) {
    cpu::ChooseSimdTargetForTest(id);
    std::string name = cpu::ChosenSimdTarget().name;
    std::erase(name, '-');
    factories.push_back({name, [id] {
                           cpu::ChooseSimdTargetForTest(id);
                           return NewCpuBackend(3);
                         }});
  }
  cpu::ChooseSimdTargetForTest(0);
  return factories;
}

INSTANTIATE_TEST_SUITE_P(Cpu, BackendTest, testing::ValuesIn(EveryTarget()), NameOf);

}  // namespace
}  // namespace matlane::kernels
