// How a sparse operand of a map meets another pattern, or a dense operand larger than a scalar.

#ifndef MATLANE_GRAPH_OPS_ALIGNMENT_H_
#define MATLANE_GRAPH_OPS_ALIGNMENT_H_

#include <optional>

#include "absl/status/statusor.h"
#include "graph/lowering.h"
#include "kernels/map_functions.h"

namespace matlane::graph {

// Whether the function has a meaning for such operands, and these are such.
bool NeedsAlignment(MapFunction function, const Tensor& a, const Tensor& b);

// Checks the metadata of those that are. Gives the result's shape if it is dense, and nothing if
// sparse.
absl::StatusOr<std::optional<Shape>> CheckAlignment(MapFunction function, const Tensor& a,
                                                    const Tensor& b);

// Arrays that broadcast to `shape`. The function of the two is the result, or its values as a
// vector.
struct Aligned {
  DenseTensor a;
  DenseTensor b;
  Shape shape;
  // For a sparse result. Of its values, only the shape is right.
  std::optional<SparseTensor> positions;
};

// The operands passed CheckAlignment, and a sparse one is canonical. The host reads no values, and
// they keep their dtypes.
absl::StatusOr<Aligned> Align(Lowering& lowering, MapFunction function, const Tensor& a,
                              const Tensor& b);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_ALIGNMENT_H_
