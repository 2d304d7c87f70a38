// Reads one tensor at the positions of another. The host looks at indices only, so the values may
// be on a device or still to be computed. They keep their dtype.

#ifndef MATLANE_GRAPH_OPS_VALUES_AT_H_
#define MATLANE_GRAPH_OPS_VALUES_AT_H_

#include "absl/status/statusor.h"
#include "graph/lowering.h"
#include "graph/ops/axes.h"

namespace matlane::graph {

// The elements of `tensor` at the canonical `positions`, arranged like their values, in time linear
// in the entries. `tensor` is dense and broadcasts to their shape; or it is sparse, canonical and
// of that shape, and its absent elements are 0. `name` is its own, for messages.
absl::StatusOr<DenseTensor> ValuesAt(Lowering& lowering, const Tensor& tensor,
                                     const SparseTensor& positions, const char* name = "grad");

// The same, if the indices of either, which have been checked, may be in any order. The positions
// may have duplicates too.
absl::StatusOr<DenseTensor> ValuesAtUnsorted(Lowering& lowering, const Tensor& tensor,
                                             const SparseTensor& positions);

// A canonical sparse tensor as a dense one.
absl::StatusOr<DenseTensor> Densified(Lowering& lowering, const SparseTensor& tensor);

// Where `source` has each of `target`'s elements, as int64, or -1. If they are stored alike, it
// goes by entries instead. Both are canonical and have the same sparse dimensions.
absl::StatusOr<Buffer> Match(const SparseTensor& source, const SparseForm& source_form,
                             const SparseTensor& target, const SparseForm& target_form,
                             const Reserve& reserve);

// For each element of a canonical tensor, as int64: its row-major index in an array of just these
// of the sparse axes. That array's size must fit int64.
absl::StatusOr<Buffer> FlatIndices(const SparseTensor& tensor, const SparseForm& form, AxisSet axes,
                                   const Reserve& reserve);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_VALUES_AT_H_
