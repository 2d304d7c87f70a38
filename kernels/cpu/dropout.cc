#include <algorithm>

#include "kernels/cpu/jobs.h"
#include "kernels/cpu/simd/maps.h"

namespace matlane::kernels::cpu {

Job MakeJob(const Dropout& op) {
  // A power of two, so that a unit's positions share their upper 32 bits.
  static constexpr int64_t kUnit = 1 << 13;
  constexpr double kNanosecondsPerElement = 0.5;
  const auto run = [&op](int64_t begin, int64_t end, Worker& /*worker*/) {
    const DropoutMask mask(op.seed[0], op.probability);
    for (int64_t first = begin * kUnit; first < end * kUnit; first += kUnit) {
      Drop(mask, op.scale(), first, std::min(kUnit, op.count - first),
           Source{op.x, op.dtype}.From(0, first), Sink{op.y, op.dtype}.From(0, first));
    }
  };
  return {CeilDiv(op.count, kUnit), op.count * kNanosecondsPerElement, run};
}

}  // namespace matlane::kernels::cpu
