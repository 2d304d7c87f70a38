// The seed of a dropout. Kernels read it, so a graph serves any seed.

#ifndef MATLANE_GRAPH_OPS_SEED_H_
#define MATLANE_GRAPH_OPS_SEED_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "graph/lowering.h"

namespace matlane::graph {

// The probability, called `name`, is from 0 to 1. The seed is one integer, and is there unless the
// probability is 0.
absl::Status CheckDropout(const char* name, double probability, const std::optional<Tensor>& seed);

// A checked seed, as a step reads it.
absl::StatusOr<kernels::Ref<const int64_t>> SeedRef(Lowering& lowering, const Tensor& seed);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_SEED_H_
