// Sparse structure apart from values, on the host and in time linear in the entries.
//
// A tensor's entries lie in lines: the rows of a compressed layout, or its columns, through all
// members, or for COO one line in all. Within a line they rise by their keys: the plain index, or
// for COO the index along each sparse axis.

#ifndef MATLANE_GRAPH_OPS_ENTRY_LISTS_H_
#define MATLANE_GRAPH_OPS_ENTRY_LISTS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "graph/lowering.h"

namespace matlane::graph {

// The indices of a result, and where its values come from.
struct Selection {
  // It has no shape and no values.
  SparseTensor indices;
  // int64, for each entry or for each element: its place in the source, or -1 for zeros.
  Buffer sources;
};

absl::Status MakeResident(Allocator& allocator, Selection& selection);

// The shape of the values of a tensor of `form` with these indices.
Shape ValuesShape(const SparseForm& form, const SparseTensor& indices);

// A block counts as its elements, and a dense slice as one.
inline int64_t StoredElements(const SparseTensor& tensor, const SparseForm& form) {
  return SatMul(tensor.nnz(), form.block_size());
}

// The values as [stored elements, dense dimensions...].
absl::StatusOr<DenseTensor> ValuesByElement(const SparseTensor& tensor, const SparseForm& form);

// The tensor of `form` that a selection makes of a source's values.
absl::StatusOr<SparseTensor> Filled(Lowering& lowering, const SparseForm& form,
                                    const Selection& selection, const DenseTensor& values);

// Whether two tensors of one shape have the same lines and blocks.
bool StoredAlike(const SparseForm& a, const SparseForm& b);

// Where each line of a checked tensor starts, and where the last ends.
absl::StatusOr<std::vector<int64_t>> LineOffsets(const SparseTensor& tensor, const SparseForm& form,
                                                 const Reserve& reserve);

// [axes, entries], where only COO has more than one axis.
inline const DenseTensor& KeysOf(const SparseTensor& tensor) {
  return tensor.layout == Layout::kCoo ? tensor.indices : tensor.plain_indices;
}

// The index arrays of a tensor of `form` with these lines. Its keys are yet to be set.
absl::StatusOr<SparseTensor> NewIndices(const SparseForm& form, std::span<const int64_t> offsets,
                                        const Reserve& reserve);

// The same, with keys that key(axis, entry) gives.
template <typename Key>
absl::StatusOr<SparseTensor> IndicesOf(const SparseForm& form, std::span<const int64_t> offsets,
                                       const Reserve& reserve, Key key) {
  ASSIGN_OR_RETURN(SparseTensor indices, NewIndices(form, offsets, reserve));
  const int64_t count = offsets.back();
  const Buffer& keys = KeysOf(indices).buffer();
  Pacer pacer(reserve);
  RETURN_IF_ERROR(VisitIndices(KeysOf(indices), [&]<typename Index>(std::span<const Index> all) {
    for (int64_t axis = 0; axis * count < std::ssize(all); ++axis) {
      Index* const out = keys.as<Index>().data() + axis * count;
      RETURN_IF_ERROR(
          pacer.For(count, [&](int64_t e) { out[e] = static_cast<Index>(key(axis, e)); }));
    }
    return absl::OkStatus();
  }));
  return indices;
}

// Some entries of a canonical tensor, listed in rising order.
absl::StatusOr<Selection> Subset(const SparseTensor& tensor, const SparseForm& form,
                                 std::vector<int64_t> entries, const Reserve& reserve);

// The canonical tensor of `form` with elements at `coordinates`, which are distinct and in any
// order. Element i is the source's sources[i], or its i if `sources` is empty. The caller reserves
// SortingBytes.
absl::StatusOr<Selection> Arranged(SparseForm form, Coordinates coordinates,
                                   std::vector<int64_t> sources, const Reserve& reserve);

// A canonical tensor's entries in lines along its plain axis, which are the lines of `to`. It takes
// a counting sort, which products with the transpose share.
bool CanRecompress(const SparseForm& form);
absl::StatusOr<Selection> Recompressed(Lowering& lowering, const SparseTensor& tensor,
                                       const SparseForm& from, const SparseForm& to);

// The entries of two tensors together, each with its place in both, or -1.
struct Merger {
  std::vector<int64_t> offsets;
  std::vector<int64_t> in_a;
  std::vector<int64_t> in_b;
};

enum class Keep { kAll, kOfA };

// Both are canonical, of one shape, and stored alike. Their values are not looked at.
absl::StatusOr<Merger> Merge(const SparseTensor& a, const SparseForm& a_form, const SparseTensor& b,
                             const SparseForm& b_form, Keep keep, const Reserve& reserve);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_ENTRY_LISTS_H_
