#include "graph/ops/patterns.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>

#include "base/status.h"
#include "tensor/sizes.h"
#include "tensor/sparse_check.h"

namespace matlane::graph {
namespace {

constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();

absl::Status CheckColumnCount(const char* name, int64_t count) {
  if (count <= kMostPatternColumns) return absl::OkStatus();
  return Exhausted(name, " has a dimension of ", count, ", but products allow at most ",
                   kMostPatternColumns);
}

int64_t OffsetBytes(int64_t members, int64_t rows) {
  return SatMul(SatAdd(SatMul(members, rows), 1), 8);
}

void SetCooArrays(const SparseTensor& tensor, const SparseForm& form, Pattern& pattern) {
  const int64_t nnz = tensor.nnz();
  std::vector<int64_t> offsets(pattern.members * pattern.rows + 1);
  VisitIndices(tensor.indices, [&](auto indices) {
    for (int64_t e = 0; e < nnz; ++e) {
      int64_t row = 0;
      for (int axis = 0; axis < form.sparse_rank - 1; ++axis) {
        row = row * form.shape[axis] + indices[axis * nnz + e];
      }
      ++offsets[row + 1];
    }
    pattern.column_buffer = Buffer::Adopt(std::vector<int32_t>(indices.end() - nnz, indices.end()));
  });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  pattern.offset_buffer = Buffer::Adopt(std::move(offsets));
}

// Extends an order of entries to their values. If `flip`, each block is transposed on the way.
std::vector<int64_t> ValueOrder(const Pattern& target, std::vector<int64_t> entry_order,
                                bool flip) {
  if (target.block_size() == 1) return entry_order;
  std::vector<int64_t> order;
  order.reserve(target.value_count());
  for (int64_t e = 0; e < target.entries(); ++e) {
    const int64_t first = (entry_order.empty() ? e : entry_order[e]) * target.block_size();
    for (int64_t i = 0; i < target.block_rows; ++i) {
      for (int64_t j = 0; j < target.block_cols; ++j) {
        order.push_back(first + (flip ? j * target.block_rows + i : i * target.block_cols + j));
      }
    }
  }
  return order;
}

int64_t StoredPatternBytes(const SparseTensor& tensor, const SparseForm& form) {
  return SatAdd(OffsetBytes(form.members(), form.major()), SatMul(tensor.nnz(), 4));
}

// As stored, CSC and BSC give the pattern of the transpose.
absl::StatusOr<OrderedPattern> StoredPattern(const SparseTensor& tensor, const SparseForm& form,
                                             const Reserve& reserve) {
  RETURN_IF_ERROR(reserve(StoredPatternBytes(tensor, form)));
  const bool by_columns = CompressesColumns(form.layout);
  Pattern pattern = {form.members(), form.major(), form.minor(), form.block_rows, form.block_cols};
  if (by_columns) std::swap(pattern.block_rows, pattern.block_cols);
  if (form.layout == Layout::kCoo) {
    SetCooArrays(tensor, form, pattern);
  } else {
    pattern.offset_buffer = Buffer::Adopt(JoinedOffsets(tensor, form));
    ASSIGN_OR_RETURN(const DenseTensor columns, tensor.plain_indices.CastTo(DType::kInt32));
    pattern.column_buffer = columns.buffer();
  }
  OrderedPattern stored = {std::make_shared<Pattern>(pattern)};
  if (by_columns && pattern.block_rows > 1 && pattern.block_cols > 1) {
    RETURN_IF_ERROR(reserve(SatMul(pattern.value_count(), 8)));
    stored.order = Buffer::Adopt(ValueOrder(pattern, {}, /*flip=*/true));
  }
  return stored;
}

absl::StatusOr<OrderedPattern> NewTranspose(const OrderedPattern& source, const Reserve& reserve) {
  const Pattern& from = *source.pattern;
  RETURN_IF_ERROR(reserve(SatAdd(OffsetBytes(from.members, from.cols), SatMul(from.entries(), 12),
                                 SatMul(from.value_count(), 8))));
  Pacer pacer(reserve);
  const auto for_each_entry = [&](auto visit) {
    for (int64_t line = 0; line < from.members * from.rows; ++line) {
      const int64_t first_row = line / from.rows * from.cols;
      RETURN_IF_ERROR(pacer.Count(from.offsets()[line + 1] - from.offsets()[line] + 1));
      for (int64_t e = from.offsets()[line]; e < from.offsets()[line + 1]; ++e) {
        visit(e, first_row + from.columns()[e], line % from.rows);
      }
    }
    return absl::OkStatus();
  };
  // offsets[row + 1] goes from the row's start to its end as the row is filled.
  std::vector<int64_t> offsets(from.members * from.cols + 1);
  RETURN_IF_ERROR(for_each_entry([&](int64_t, int64_t row, int64_t) { ++offsets[row + 1]; }));
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), int64_t{0});
  std::vector<int32_t> columns(from.entries());
  std::vector<int64_t> entry_order(from.entries());
  RETURN_IF_ERROR(for_each_entry([&](int64_t e, int64_t row, int64_t column) {
    columns[offsets[row + 1]] = static_cast<int32_t>(column);
    entry_order[offsets[row + 1]++] = e;
  }));

  const auto pattern = std::make_shared<Pattern>(
      Pattern{from.members, from.cols, from.rows, from.block_cols, from.block_rows,
              Buffer::Adopt(std::move(offsets)), Buffer::Adopt(std::move(columns))});
  std::vector<int64_t> order = ValueOrder(*pattern, std::move(entry_order), /*flip=*/true);
  if (source.order.size() > 0) {
    const auto earlier = source.order.as<int64_t>();
    RETURN_IF_ERROR(pacer.For(std::ssize(order), [&](int64_t i) { order[i] = earlier[order[i]]; }));
  }
  return OrderedPattern{pattern, Buffer::Adopt(std::move(order))};
}

}  // namespace

absl::Status MakeResident(Allocator& allocator, OrderedPattern& ordered) {
  Pattern pattern = *ordered.pattern;
  RETURN_IF_ERROR(MakeResident(allocator, pattern.offset_buffer, Readers::kKernelsAndHost));
  RETURN_IF_ERROR(MakeResident(allocator, pattern.column_buffer, Readers::kKernelsAndHost));
  ordered.pattern = std::make_shared<Pattern>(std::move(pattern));
  return MakeResident(allocator, ordered.order, Readers::kKernelsAndHost);
}

int64_t PatternBytes(const SparseTensor& tensor, const SparseForm& form) {
  return AnalysisOf(tensor) != nullptr ? 0 : StoredPatternBytes(tensor, form);
}

absl::StatusOr<OrderedPattern> PatternOf(Lowering& lowering, const char* name,
                                         const SparseTensor& tensor, const SparseForm& form,
                                         bool transposed) {
  RETURN_IF_ERROR(CheckColumnCount(name, std::max(form.rows(), form.cols())));
  ASSIGN_OR_RETURN(OrderedPattern stored,
                   lowering.Derived<OrderedPattern>(AnalysisOf(tensor), {"pattern", {}}, [&] {
                     return StoredPattern(tensor, form, lowering.reserve());
                   }));
  if (transposed == CompressesColumns(form.layout)) return stored;
  return Transposed(lowering, name, stored);
}

absl::StatusOr<OrderedPattern> Transposed(Lowering& lowering, const char* name,
                                          const OrderedPattern& source) {
  const Pattern& from = *source.pattern;
  RETURN_IF_ERROR(CheckColumnCount(name, from.rows));
  return lowering.Derived<OrderedPattern>(ResidentStorage(from.offset_buffer),
                                          {"transpose", {from.members, from.rows}},
                                          [&] { return NewTranspose(source, lowering.reserve()); });
}

absl::StatusOr<OrderedPattern> Grouped(const DenseTensor& index, int64_t groups,
                                       const Reserve& reserve) {
  const int64_t count = index.size();
  RETURN_IF_ERROR(reserve(SatAdd(OffsetBytes(1, groups), SatMul(count, 4))));
  // offsets[g + 1] goes from the row's start to its end as the row is filled.
  std::vector<int64_t> offsets(groups + 1);
  int64_t* const next = offsets.data() + 1;
  std::vector<int32_t> positions(count);
  Pacer pacer(reserve);
  RETURN_IF_ERROR(VisitIndices(index, [&](auto group_of) {
    RETURN_IF_ERROR(pacer.For(count, [&](int64_t i) { ++next[group_of[i]]; }));
    std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), int64_t{0});
    return pacer.For(count,
                     [&](int64_t i) { positions[next[group_of[i]]++] = static_cast<int32_t>(i); });
  }));
  return OrderedPattern{
      std::make_shared<Pattern>(Pattern{1, groups, count, 1, 1, Buffer::Adopt(std::move(offsets)),
                                        Buffer::Adopt(std::move(positions))})};
}

absl::StatusOr<std::shared_ptr<const Pattern>> Filtered(
    const Pattern& source, int64_t members, absl::FunctionRef<int64_t(int64_t)> source_member,
    KeepElement keep, const Reserve& reserve) {
  const int64_t rows = source.rows * source.block_rows;
  const int64_t most = SatMul(source.value_count(), members / source.members);
  RETURN_IF_ERROR(reserve(SatAdd(OffsetBytes(members, rows), SatMul(most, 4))));
  std::vector<int64_t> offsets = {0};
  std::vector<int32_t> columns;
  offsets.reserve(members * rows + 1);
  columns.reserve(most);
  Pacer pacer(reserve);
  for (int64_t member = 0; member < members; ++member) {
    const auto lines = source.offsets().subspan(source_member(member) * source.rows);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t line = row / source.block_rows;
      RETURN_IF_ERROR(pacer.Count((lines[line + 1] - lines[line]) * source.block_cols + 1));
      for (int64_t e = lines[line]; e < lines[line + 1]; ++e) {
        const int64_t first = e * source.block_size() + row % source.block_rows * source.block_cols;
        for (int64_t j = 0; j < source.block_cols; ++j) {
          const int64_t col = source.columns()[e] * source.block_cols + j;
          if (keep({member, row, col, first + j})) columns.push_back(static_cast<int32_t>(col));
        }
      }
      offsets.push_back(std::ssize(columns));
    }
  }
  return std::make_shared<const Pattern>(Pattern{members, rows, source.cols * source.block_cols, 1,
                                                 1, Buffer::Adopt(std::move(offsets)),
                                                 Buffer::Adopt(std::move(columns))});
}

absl::StatusOr<std::shared_ptr<const Pattern>> Filtered(const Pattern& source, KeepElement keep,
                                                        const Reserve& reserve) {
  return Filtered(source, source.members, std::identity(), keep, reserve);
}

absl::StatusOr<SparseTensor> Repeated(const SparseTensor& matrix, const Shape& batch,
                                      const Reserve& reserve) {
  const int64_t count = SatProduct(batch);
  const auto batched = [&](const Shape& shape) {
    Shape joined = batch;
    joined.insert(joined.end(), shape.begin(), shape.end());
    return joined;
  };
  SparseTensor out = {.layout = matrix.layout, .shape = batched(matrix.shape)};
  if (matrix.layout != Layout::kCoo) {
    for (auto array : {&SparseTensor::compressed_indices, &SparseTensor::plain_indices}) {
      const Buffer& once = (matrix.*array).buffer();
      ASSIGN_OR_RETURN(out.*array, ReserveArray((matrix.*array).dtype(),
                                                batched((matrix.*array).shape()), reserve));
      for (int64_t at = 0; at < (out.*array).buffer().size(); at += once.size()) {
        std::memcpy((out.*array).buffer().data() + at, once.data(), once.size());
      }
    }
    return out;
  }

  const int64_t nnz = matrix.nnz();
  const int64_t total = SatMul(count, nnz);
  const int64_t batch_rank = std::ssize(batch);
  RETURN_IF_ERROR(reserve(SatMul(total, batch_rank + 2, 12)));
  ASSIGN_OR_RETURN(DenseTensor wide, DenseTensor::Allocate(DType::kInt64, {batch_rank + 2, total}));
  const auto indices = wide.mutable_elements<int64_t>();
  VisitIndices(matrix.indices, [&](auto own) {
    for (int64_t at = 0; at < total; at += nnz) {
      for (int64_t axis = batch_rank - 1, rest = at / nnz; axis >= 0; rest /= batch[axis--]) {
        std::fill_n(&indices[axis * total + at], nnz, rest % batch[axis]);
      }
      std::copy_n(&own[0], nnz, &indices[batch_rank * total + at]);
      std::copy_n(&own[nnz], nnz, &indices[(batch_rank + 1) * total + at]);
    }
  });
  const bool fits = *std::max_element(out.shape.begin(), out.shape.end()) - 1 <= kInt32Max;
  ASSIGN_OR_RETURN(out.indices, wide.CastTo(fits ? matrix.indices.dtype() : DType::kInt64));
  return out;
}

bool SameIndices(const SparseTensor& a, const SparseTensor& b) {
  const auto same = [&](DenseTensor SparseTensor::*array) {
    if ((a.*array).buffer().data() == (b.*array).buffer().data() &&
        (a.*array).dtype() == (b.*array).dtype() && (a.*array).size() == (b.*array).size())
      return true;
    return VisitIndices(a.*array, [&](auto p) {
      return VisitIndices(
          b.*array, [&](auto q) { return std::equal(p.begin(), p.end(), q.begin(), q.end()); });
    });
  };
  // The dimensions of a block and of a dense slice.
  const auto entry_shape = [](const SparseTensor& t) {
    const int entry_dims = t.layout == Layout::kCoo ? 1 : t.plain_indices.rank();
    return Shape(t.values.shape().begin() + entry_dims, t.values.shape().end());
  };
  if (a.layout != b.layout || a.shape != b.shape || entry_shape(a) != entry_shape(b)) return false;
  if (a.layout == Layout::kCoo) return same(&SparseTensor::indices);
  return same(&SparseTensor::compressed_indices) && same(&SparseTensor::plain_indices);
}

}  // namespace matlane::graph
