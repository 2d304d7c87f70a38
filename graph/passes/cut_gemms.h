#ifndef MATLANE_GRAPH_PASSES_CUT_GEMMS_H_
#define MATLANE_GRAPH_PASSES_CUT_GEMMS_H_

#include "absl/status/status.h"
#include "graph/kernel_names.h"
#include "tensor/reserve.h"

namespace matlane::graph {

// For a device that can pause only between steps: replaces each Gemm of more than `most_products`
// multiplications by steps of about that many, at most a few hundred, which each fill a block of
// its result. No sum is cut. After an error the work must not run.
absl::Status CutGemms(double most_products, const Reserve& reserve, Work& work);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_PASSES_CUT_GEMMS_H_
