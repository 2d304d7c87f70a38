#ifndef MATLANE_GRAPH_PASSES_PACK_WEIGHTS_H_
#define MATLANE_GRAPH_PASSES_PACK_WEIGHTS_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "graph/kernel_names.h"

namespace matlane::graph {

// Gives a bound work's Gemms the backend's packed copy of each b that is a whole resident buffer.
// The copy is made at b's second use, kept with it, and dropped when memory runs short. Where there
// is no room for it, the Gemm reads b as it is. `caller` pays, as in Lowering.
//
// `pause` is called before and during the packing, and an error from its first call is returned.
absl::Status PackWeights(Work& work, const Backend& backend, Allocator* caller,
                         absl::FunctionRef<absl::Status()> pause);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_PASSES_PACK_WEIGHTS_H_
