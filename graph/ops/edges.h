// Groups edges by one of their ends, on the host and in linear time. What is made from resident
// indices is kept with them.

#ifndef MATLANE_GRAPH_OPS_EDGES_H_
#define MATLANE_GRAPH_OPS_EDGES_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "graph/lowering.h"
#include "tensor/sparse_form.h"

namespace matlane::graph {

// A pattern with a row for each node, whose edges are in the order of their numbers.
struct GroupedEdges {
  std::shared_ptr<const Pattern> pattern;
  // Each entry's number as int32. Empty if that is its place, or numbers were not asked for.
  Buffer ids;
};

// The operand `edges`: PyG's edge_index, or a sparse matrix [targets, sources] whose values number
// the edges.
class Edges {
 public:
  enum class End { kSource, kTarget };

  // Reads no index.
  static absl::StatusOr<Edges> Check(const Tensor& edges, int64_t targets, int64_t sources);

  // Before the duplicates of a matrix are merged.
  int64_t count() const;
  // What GroupBy is sure to allocate.
  int64_t BytesToGroup() const;

  // Must come before GroupBy. It sorts a matrix, unless the operand `in_edge_order`, which may be
  // null, relies on the order that it has.
  absl::Status CheckIndices(Lowering& lowering, const char* in_edge_order);

  absl::StatusOr<GroupedEdges> GroupBy(Lowering& lowering, End end, bool numbered) const;

 private:
  Tensor edges_;
  // Of a matrix.
  std::optional<SparseForm> form_;
  int64_t targets_ = 0;
  int64_t sources_ = 0;
};

// The transposes of a pattern's members. Unlike Transposed, it does not say where values go, and so
// takes 4 bytes an entry.
absl::StatusOr<std::shared_ptr<const Pattern>> TransposedPositions(Lowering& lowering,
                                                                   const Pattern& source);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_EDGES_H_
