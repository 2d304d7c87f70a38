#include "graph/plan.h"

#include "base/status.h"

namespace matlane::graph {

Results Prepare(const Plan& plan, const Reserve& reserve, Work& work) {
  int64_t prepaid = SatAdd(plan.result_bytes, plan.scratch_bytes);
  Lowering lowering(work, [&](int64_t bytes) {
    if (bytes == 0) return reserve(0);
    if (bytes > prepaid) RETURN_IF_ERROR(reserve(bytes == kTooLarge ? bytes : bytes - prepaid));
    prepaid -= std::min(prepaid, bytes);
    return absl::OkStatus();
  });
  ASSIGN_OR_RETURN(std::vector<Tensor> results, plan.lower(lowering));
  for (Tensor& result : results) {
    ASSIGN_OR_RETURN(result, lowering.AsOutput(result));
  }
  return results;
}

}  // namespace matlane::graph
