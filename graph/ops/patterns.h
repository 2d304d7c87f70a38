// Lowers the sparse layouts to patterns, and derives patterns from patterns. All on the host.

#ifndef MATLANE_GRAPH_OPS_PATTERNS_H_
#define MATLANE_GRAPH_OPS_PATTERNS_H_

#include <cstdint>
#include <limits>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "graph/lowering.h"
#include "tensor/sparse_convert.h"

namespace matlane::graph {

// A pattern's column ids are int32.
inline constexpr int64_t kMostPatternColumns = std::numeric_limits<int32_t>::max();

// A pattern, and how its values relate to those of the tensor it came from.
struct OrderedPattern {
  std::shared_ptr<const Pattern> pattern;
  // For each value of the pattern, its int64 index among the tensor's. Empty if they are in one
  // order.
  Buffer order;
};

absl::Status MakeResident(Allocator& allocator, OrderedPattern& ordered);

// The pattern of a canonical batch of matrices, or of their transposes. A resident tensor keeps it.
absl::StatusOr<OrderedPattern> PatternOf(Lowering& lowering, const char* name,
                                         const SparseTensor& tensor, const SparseForm& form,
                                         bool transposed);

// What PatternOf allocates when the layout already has the orientation wanted. 0 for a resident
// tensor.
int64_t PatternBytes(const SparseTensor& tensor, const SparseForm& form);

absl::StatusOr<OrderedPattern> Transposed(Lowering& lowering, const char* name,
                                          const OrderedPattern& source);

// Row g lists the positions at which the index is g, by a counting sort. The index is an int32 or
// int64 vector on the host, no longer than kMostPatternColumns, whose elements are in [0, groups).
absl::StatusOr<OrderedPattern> Grouped(const DenseTensor& index, int64_t groups,
                                       const Reserve& reserve);

// An element of a pattern: `value` is the index of its value in the source.
struct PatternElement {
  int64_t member;
  int64_t row;
  int64_t col;
  int64_t value;
};
using KeepElement = absl::FunctionRef<bool(const PatternElement&)>;

// A pattern without blocks, of `members` members. Each has those elements of the source's member
// source_member(member) that `keep` accepts.
absl::StatusOr<std::shared_ptr<const Pattern>> Filtered(
    const Pattern& source, int64_t members, absl::FunctionRef<int64_t(int64_t)> source_member,
    KeepElement keep, const Reserve& reserve);
// The same, with the source's own members.
absl::StatusOr<std::shared_ptr<const Pattern>> Filtered(const Pattern& source, KeepElement keep,
                                                        const Reserve& reserve);

// The indices of a canonical matrix, repeated for every member of `batch`. The values are not set.
absl::StatusOr<SparseTensor> Repeated(const SparseTensor& matrix, const Shape& batch,
                                      const Reserve& reserve);

// Whether two described tensors store the same positions in the same order. They may differ in
// index width, and in whether they are flat.
bool SameIndices(const SparseTensor& a, const SparseTensor& b);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_PATTERNS_H_
