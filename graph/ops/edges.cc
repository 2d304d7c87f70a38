#include "graph/ops/edges.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/patterns.h"
#include "graph/ops/sparse_steps.h"
#include "tensor/sparse_check.h"

namespace matlane::graph {
namespace {

constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();

// A `walk` below is a function that calls visit(row, column) for each entry of the pattern that is
// to be made, in order, with the members' rows stacked. It returns a status.

int64_t BytesOfPattern(int64_t rows, int64_t entries) {
  return SatAdd(SatMul(SatAdd(rows, 1), 8), SatMul(entries, 4));
}

// A stable counting sort, which fills in the arrays of `pattern`.
template <typename Walk>
absl::StatusOr<OrderedPattern> SortByRow(Pattern pattern, int64_t entries, Walk walk,
                                         const Reserve& reserve) {
  const int64_t rows = SatMul(pattern.members, pattern.rows);
  RETURN_IF_ERROR(reserve(BytesOfPattern(rows, entries)));
  std::vector<int64_t> offsets(rows + 1);
  std::vector<int32_t> columns(entries);
  // Each goes from its row's length to its start, and then to its end as the row is filled.
  int64_t* const next = offsets.data() + 1;
  int32_t* const placed = columns.data();
  RETURN_IF_ERROR(walk([=](int64_t row, int64_t /*column*/) { ++next[row]; }));
  std::exclusive_scan(next, next + rows, next, int64_t{0});
  RETURN_IF_ERROR(walk(
      [=](int64_t row, int64_t column) { placed[next[row]++] = static_cast<int32_t>(column); }));
  pattern.offset_buffer = Buffer::Adopt(std::move(offsets));
  pattern.column_buffer = Buffer::Adopt(std::move(columns));
  return OrderedPattern{std::make_shared<const Pattern>(std::move(pattern))};
}

// Where in the walk each entry of its pattern comes. Empty if the walk is in that order already.
template <typename Walk>
absl::StatusOr<Buffer> NumberEntries(const Pattern& pattern, Walk walk, const Reserve& reserve) {
  int64_t previous = 0;
  bool in_order = true;
  RETURN_IF_ERROR(walk(
      [&](int64_t row, int64_t /*column*/) { in_order &= row >= std::exchange(previous, row); }));
  if (in_order) return Buffer();
  RETURN_IF_ERROR(reserve(SatMul(pattern.rows + pattern.entries(), 4)));
  std::vector<int32_t> next(pattern.offsets().begin(), pattern.offsets().end() - 1);
  std::vector<int32_t> ids(pattern.entries());
  int32_t id = 0;
  RETURN_IF_ERROR(walk([&](int64_t row, int64_t /*column*/) { ids[next[row]++] = id++; }));
  return Buffer::Adopt(std::move(ids));
}

// The numbers are kept apart, so that only a graph which needs them pays for them.
template <typename Walk>
absl::StatusOr<GroupedEdges> Group(Lowering& lowering, Storage* anchor, const Pattern& sizes,
                                   int64_t count, Edges::End end, bool numbered, Walk walk) {
  const auto by = static_cast<int64_t>(end);
  ASSIGN_OR_RETURN(
      const OrderedPattern sorted,
      lowering.Derived<OrderedPattern>(anchor, {"edges", {by, sizes.rows, sizes.cols}}, [&] {
        return SortByRow(sizes, count, walk, lowering.reserve());
      }));
  GroupedEdges grouped = {sorted.pattern};
  if (!numbered) return grouped;
  ASSIGN_OR_RETURN(grouped.ids, lowering.Derived<Buffer>(anchor, {"edge ids", {by}}, [&] {
    return NumberEntries(*sorted.pattern, walk, lowering.reserve());
  }));
  return grouped;
}

// Calls visit(member, row, column) for each entry, counting blocks.
template <typename Visit>
absl::Status ForEachEntry(const Pattern& pattern, const Reserve& reserve, Visit visit) {
  Pacer pacer(reserve);
  const int64_t* offsets = pattern.offsets().data();
  for (int64_t line = 0; line < pattern.members * pattern.rows; ++line) {
    const int64_t member = line / pattern.rows;
    const int64_t row = line % pattern.rows;
    const int32_t* columns = pattern.columns().data() + offsets[line];
    RETURN_IF_ERROR(
        pacer.Count((offsets[line + 1] - offsets[line]) * (pattern.block_size() - 1) + 1));
    RETURN_IF_ERROR(pacer.For(offsets[line + 1] - offsets[line],
                              [&](int64_t e) { visit(member, row, columns[e]); }));
  }
  return absl::OkStatus();
}

// The largest index in each row of an edge_index, where a negative one counts as larger than any.
struct LargestIndices {
  struct Element {
    int64_t edge = 0;
    int64_t node = 0;
  };
  Element by_row[2];
};

absl::Status MakeResident(Allocator& /*allocator*/, LargestIndices& /*largest*/) {
  return absl::OkStatus();
}

absl::StatusOr<LargestIndices> FindLargest(Lowering& lowering, const DenseTensor& given) {
  ASSIGN_OR_RETURN(const DenseTensor index, lowering.OnHost(given));
  const int64_t count = index.dim(1);
  LargestIndices found;
  for (const int row : {0, 1}) {
    LargestIndices::Element& largest = found.by_row[row];
    RETURN_IF_ERROR(VisitIndices(index, [&](auto nodes) {
      return Pacer(lowering.reserve()).For(count, [&](int64_t e) {
        const int64_t node = nodes[row * count + e];
        if (static_cast<uint64_t>(node) > static_cast<uint64_t>(largest.node)) largest = {e, node};
      });
    }));
  }
  return found;
}

// Refuses an edge_index that names a node which is not there.
absl::Status CheckRange(Lowering& lowering, const DenseTensor& index, int64_t targets,
                        int64_t sources) {
  if (index.size() == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const LargestIndices largest,
      lowering.Derived<LargestIndices>(ResidentStorage(index.buffer()), {"largest indices", {}},
                                       [&] { return FindLargest(lowering, index); }));
  for (const int row : {0, 1}) {
    const auto [edge, node] = largest.by_row[row];
    const int64_t nodes = row == 0 ? sources : targets;
    if (node >= 0 && node < nodes) continue;
    return Invalid("edges[", row, ", ", edge, "] is ", node, ", which is out of range for the ",
                   nodes, row == 0 ? " sources, the rows of k" : " targets, the rows of q");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Edges> Edges::Check(const Tensor& edges, int64_t targets, int64_t sources) {
  Edges checked;
  checked.edges_ = edges;
  checked.targets_ = targets;
  checked.sources_ = sources;
  if (edges.sparse() != nullptr) {
    ASSIGN_OR_RETURN(checked.form_, RequireSparseMatrices("edges", edges));
    if (edges.shape() != Shape{targets, sources}) {
      return Invalid(HasShape("edges", edges.shape()), ", but a sparse one must be ",
                     FormatShape(Shape{targets, sources}), ": the rows of q by the rows of k");
    }
  } else {
    ASSIGN_OR_RETURN(const DenseTensor index, RequireDense("edges", edges));
    if (index.rank() != 2 || index.dim(0) != 2) {
      return Invalid(HasShape("edges", index.shape()),
                     ", but a dense one must be [2, E]: the sources, then the targets");
    }
    if (index.dtype() != DType::kInt32 && index.dtype() != DType::kInt64) {
      return Invalid("edges is ", DTypeName(index.dtype()),
                     ", but a dense one must be int32 or int64");
    }
  }
  if (std::max({targets, sources, checked.count()}) > kInt32Max) {
    return Exhausted("edges has ", checked.count(), " edges from ", sources, " nodes to ", targets,
                     ", but there may be at most ", kInt32Max, " of each");
  }
  return checked;
}

int64_t Edges::count() const {
  return form_ ? edges_.sparse()->values.size() : edges_.dense()->dim(1);
}

int64_t Edges::BytesToGroup() const {
  if (form_) return PatternBytes(*edges_.sparse(), *form_);
  return ResidentStorage(edges_.dense()->buffer()) != nullptr ? 0
                                                              : BytesOfPattern(targets_, count());
}

absl::Status Edges::CheckIndices(Lowering& lowering, const char* in_edge_order) {
  if (!form_) return CheckRange(lowering, *edges_.dense(), targets_, sources_);
  const SparseTensor& matrix = *edges_.sparse();
  if (AnalysisOf(matrix) != nullptr) return absl::OkStatus();
  if (in_edge_order == nullptr) {
    ASSIGN_OR_RETURN(edges_, Sorted(lowering, "edges", matrix, *form_, DType::kFloat64));
    ASSIGN_OR_RETURN(form_, DescribeSparse("edges", *edges_.sparse()));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const bool canonical, matlane::CheckIndices("edges", matrix, *form_));
  if (canonical) return absl::OkStatus();
  return Invalid(
      "edges has unsorted or duplicate indices, so its entries do not number the rows of ",
      in_edge_order, "; give edges as an edge_index, or sort it with Convert");
}

absl::StatusOr<GroupedEdges> Edges::GroupBy(Lowering& lowering, End end, bool numbered) const {
  const Reserve& reserve = lowering.reserve();
  const bool by_target = end == End::kTarget;
  const Pattern sizes = {1, by_target ? targets_ : sources_, by_target ? sources_ : targets_};
  const int64_t edges = count();
  if (!form_) {
    // It may have to come from the device, and so is fetched only if it is to be sorted.
    std::optional<DenseTensor> index;
    const auto walk = [&](auto visit) -> absl::Status {
      if (!index) {
        ASSIGN_OR_RETURN(index, lowering.OnHost(*edges_.dense()));
      }
      return VisitIndices(*index, [&](auto nodes) {
        const auto* own = nodes.data() + (by_target ? edges : 0);
        const auto* other = nodes.data() + (by_target ? 0 : edges);
        return Pacer(reserve).For(edges, [=](int64_t e) { visit(own[e], other[e]); });
      });
    };
    return Group(lowering, ResidentStorage(edges_.dense()->buffer()), sizes, edges, end, numbered,
                 walk);
  }

  const bool by_columns = CompressesColumns(form_->layout);
  ASSIGN_OR_RETURN(const OrderedPattern stored,
                   PatternOf(lowering, "edges", *edges_.sparse(), *form_, by_columns));
  if (form_->block_size() == 1 && by_target != by_columns) return GroupedEdges{stored.pattern};
  const auto walk = [&](auto visit) {
    return ForEachEntry(*stored.pattern, reserve, [&](int64_t, int64_t major, int64_t minor) {
      for (int64_t i = 0; i < form_->block_rows; ++i) {
        for (int64_t j = 0; j < form_->block_cols; ++j) {
          const int64_t target = (by_columns ? minor : major) * form_->block_rows + i;
          const int64_t source = (by_columns ? major : minor) * form_->block_cols + j;
          visit(by_target ? target : source, by_target ? source : target);
        }
      }
    });
  };
  return Group(lowering, ResidentStorage(stored.pattern->offset_buffer), sizes, edges, end,
               numbered, walk);
}

absl::StatusOr<std::shared_ptr<const Pattern>> TransposedPositions(Lowering& lowering,
                                                                   const Pattern& source) {
  const auto walk = [&](auto visit) {
    return ForEachEntry(source, lowering.reserve(), [&](int64_t member, int64_t row, int64_t col) {
      visit(member * source.cols + col, row);
    });
  };
  const auto sort = [&] {
    return SortByRow(
        {source.members, source.cols, source.rows, source.block_cols, source.block_rows},
        source.entries(), walk, lowering.reserve());
  };
  ASSIGN_OR_RETURN(const OrderedPattern transposed,
                   lowering.Derived<OrderedPattern>(
                       ResidentStorage(source.offset_buffer),
                       {"transposed positions", {source.members, source.rows}}, sort));
  return transposed.pattern;
}

}  // namespace matlane::graph
