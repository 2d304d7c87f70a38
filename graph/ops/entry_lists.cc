#include "graph/ops/entry_lists.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/allocator.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/patterns.h"
#include "tensor/sparse_check.h"

namespace matlane::graph {
namespace {

// The width is kept, unless int32 cannot hold `largest`.
DType IndexDTypeFor(const SparseForm& form, int64_t largest) {
  return largest > std::numeric_limits<int32_t>::max() ? DType::kInt64 : form.index_dtype;
}

// order(i, j) is negative, 0 or positive as a's entry i comes before, with or after b's entry j.
template <typename Order>
absl::Status MergeLines(std::span<const int64_t> a, std::span<const int64_t> b, Keep keep,
                        Order order, const Reserve& reserve, Merger& merger) {
  int64_t* const in_a = merger.in_a.data();
  int64_t* const in_b = merger.in_b.data();
  const bool all = keep == Keep::kAll;
  Pacer pacer(reserve);
  int64_t count = 0;
  for (size_t line = 1; line < a.size(); ++line) {
    int64_t i = a[line - 1];
    int64_t j = b[line - 1];
    // No branch here is for the keys to decide.
    for (int64_t step = 1; i < a[line] && j < b[line]; ++step) {
      const int sign = order(i, j);
      const int64_t takes_a = sign <= 0 ? 1 : 0;
      const int64_t takes_b = sign >= 0 ? 1 : 0;
      in_a[count] = i | (takes_a - 1);
      in_b[count] = j | (takes_b - 1);
      count += all ? 1 : takes_a;
      i += takes_a;
      j += takes_b;
      if (step % Pacer::kElementsPerAsk == 0) RETURN_IF_ERROR(reserve(0));
    }
    for (; i < a[line]; ++count) std::tie(in_a[count], in_b[count]) = std::pair(i++, -1);
    for (; all && j < b[line]; ++count) std::tie(in_a[count], in_b[count]) = std::pair(-1, j++);
    merger.offsets[line] = count;
    RETURN_IF_ERROR(pacer.Count(1 + a[line] - a[line - 1] + b[line] - b[line - 1]));
  }
  merger.in_a.resize(count);
  merger.in_b.resize(count);
  return absl::OkStatus();
}

}  // namespace

absl::Status MakeResident(Allocator& allocator, Selection& selection) {
  SparseTensor& t = selection.indices;
  for (DenseTensor* array : {&t.indices, &t.compressed_indices, &t.plain_indices}) {
    Buffer buffer = array->buffer();
    RETURN_IF_ERROR(MakeResident(allocator, buffer, Readers::kKernelsAndHost));
    ASSIGN_OR_RETURN(*array, DenseTensor::CreateUnfilled(array->dtype(), array->shape(), buffer));
  }
  return MakeResident(allocator, selection.sources, Readers::kKernelsAndHost);
}

Shape ValuesShape(const SparseForm& form, const SparseTensor& indices) {
  Shape shape = form.layout == Layout::kCoo ? Shape{indices.nnz()} : indices.plain_indices.shape();
  if (IsBlocked(form.layout)) shape.insert(shape.end(), {form.block_rows, form.block_cols});
  shape.insert(shape.end(), form.shape.begin() + form.sparse_rank, form.shape.end());
  return shape;
}

absl::StatusOr<DenseTensor> ValuesByElement(const SparseTensor& tensor, const SparseForm& form) {
  Shape shape = form.dense_shape();
  shape.insert(shape.begin(), StoredElements(tensor, form));
  return tensor.values.Reshaped(std::move(shape));
}

absl::StatusOr<SparseTensor> Filled(Lowering& lowering, const SparseForm& form,
                                    const Selection& selection, const DenseTensor& values) {
  SparseTensor tensor = selection.indices;
  tensor.shape = form.shape;
  ASSIGN_OR_RETURN(tensor.values,
                   Gathered(lowering, values, selection.sources, ValuesShape(form, tensor)));
  return tensor;
}

bool StoredAlike(const SparseForm& a, const SparseForm& b) {
  return (a.layout == Layout::kCoo) == (b.layout == Layout::kCoo) &&
         CompressesColumns(a.layout) == CompressesColumns(b.layout) &&
         a.block_rows == b.block_rows && a.block_cols == b.block_cols;
}

absl::StatusOr<std::vector<int64_t>> LineOffsets(const SparseTensor& tensor, const SparseForm& form,
                                                 const Reserve& reserve) {
  if (form.layout == Layout::kCoo) return std::vector<int64_t>{0, tensor.nnz()};
  RETURN_IF_ERROR(reserve(SatMul(tensor.compressed_indices.size() + 1, 8)));
  return JoinedOffsets(tensor, form);
}

absl::StatusOr<SparseTensor> NewIndices(const SparseForm& form, std::span<const int64_t> offsets,
                                        const Reserve& reserve) {
  SparseTensor out = {.layout = form.layout};
  const int64_t nnz = offsets.back();
  if (form.layout == Layout::kCoo) {
    const int64_t widest = std::ranges::max(std::span(form.shape).first(form.sparse_rank));
    ASSIGN_OR_RETURN(out.indices, ReserveArray(IndexDTypeFor(form, widest - 1),
                                               {form.sparse_rank, nnz}, reserve));
    return out;
  }
  const DType dtype = IndexDTypeFor(form, std::max(nnz, form.minor() - 1));
  const int64_t major = form.major();
  Shape shape = form.batch_shape();
  shape.push_back(SatAdd(major, 1));
  ASSIGN_OR_RETURN(out.compressed_indices, ReserveArray(dtype, shape, reserve));
  const int64_t members = form.members();
  bool flat = form.flat && form.sparse_rank > 2;
  VisitIndices(out.compressed_indices, [&]<typename Index>(std::span<const Index>) {
    Index* next = out.compressed_indices.mutable_elements<Index>().data();
    for (int64_t member = 0; member < members; ++member) {
      const auto own = offsets.subspan(member * major, major + 1);
      for (const int64_t offset : own) *next++ = static_cast<Index>(offset - own.front());
      flat |= own.back() - own.front() != offsets[major];
    }
  });
  shape.back() = members == 0 ? 0 : nnz / members;
  ASSIGN_OR_RETURN(out.plain_indices, ReserveArray(dtype, flat ? Shape{nnz} : shape, reserve));
  return out;
}

absl::StatusOr<Selection> Subset(const SparseTensor& tensor, const SparseForm& form,
                                 std::vector<int64_t> entries, const Reserve& reserve) {
  ASSIGN_OR_RETURN(std::vector<int64_t> offsets, LineOffsets(tensor, form, reserve));
  int64_t kept = 0;
  RETURN_IF_ERROR(Pacer(reserve).For(std::ssize(offsets), [&](int64_t line) {
    while (kept < std::ssize(entries) && entries[kept] < offsets[line]) ++kept;
    offsets[line] = kept;
  }));
  const int64_t nnz = tensor.nnz();
  ASSIGN_OR_RETURN(SparseTensor indices, VisitIndices(KeysOf(tensor), [&](auto keys) {
                     return IndicesOf(form, offsets, reserve, [&](int64_t axis, int64_t e) {
                       return keys[axis * nnz + entries[e]];
                     });
                   }));
  return Selection{std::move(indices), Buffer::Adopt(std::move(entries))};
}

absl::StatusOr<Selection> Arranged(SparseForm form, Coordinates coordinates,
                                   std::vector<int64_t> sources, const Reserve& reserve) {
  // The sources go through as values. They count from 1 meanwhile, since zeros fill up the blocks.
  if (sources.empty()) {
    RETURN_IF_ERROR(reserve(SatMul(std::ssize(coordinates[0]), 8)));
    sources.resize(coordinates[0].size());
    std::iota(sources.begin(), sources.end(), 0);
  }
  for (int64_t& source : sources) ++source;
  form.shape.resize(form.sparse_rank);
  form.flat = form.flat && form.sparse_rank > 2;
  ASSIGN_OR_RETURN(
      SparseTensor tensor,
      Assemble(form, std::move(coordinates), DenseTensor::FromVector(std::move(sources)), reserve));
  for (int64_t& source : tensor.values.mutable_elements<int64_t>()) --source;
  const DenseTensor arranged = std::exchange(tensor.values, {});
  tensor.shape.clear();
  return Selection{std::move(tensor), arranged.buffer()};
}

bool CanRecompress(const SparseForm& form) {
  return form.layout != Layout::kCoo && form.block_size() == 1 &&
         std::max(form.rows(), form.cols()) <= kMostPatternColumns;
}

absl::StatusOr<Selection> Recompressed(Lowering& lowering, const SparseTensor& tensor,
                                       const SparseForm& from, const SparseForm& to) {
  ASSIGN_OR_RETURN(const OrderedPattern lines,
                   PatternOf(lowering, "x", tensor, from, !CompressesColumns(from.layout)));
  const auto columns = lines.pattern->columns();
  ASSIGN_OR_RETURN(SparseTensor indices, IndicesOf(to, lines.pattern->offsets(), lowering.reserve(),
                                                   [&](int64_t, int64_t e) { return columns[e]; }));
  return Selection{std::move(indices), lines.order};
}

absl::StatusOr<Merger> Merge(const SparseTensor& a, const SparseForm& a_form, const SparseTensor& b,
                             const SparseForm& b_form, Keep keep, const Reserve& reserve) {
  ASSIGN_OR_RETURN(const std::vector<int64_t> a_lines, LineOffsets(a, a_form, reserve));
  ASSIGN_OR_RETURN(const std::vector<int64_t> b_lines, LineOffsets(b, b_form, reserve));
  const int64_t a_count = a.nnz();
  const int64_t b_count = b.nnz();
  const int64_t most = keep == Keep::kAll ? a_count + b_count : a_count;
  RETURN_IF_ERROR(reserve(SatMul(2 * most + std::ssize(a_lines), 8)));
  Merger merger = {std::vector<int64_t>(a_lines.size()), ReservedVector<int64_t>(most),
                   ReservedVector<int64_t>(most)};
  merger.in_a.resize(most);
  merger.in_b.resize(most);
  RETURN_IF_ERROR(VisitIndices(KeysOf(a), [&](auto a_keys) {
    return VisitIndices(KeysOf(b), [&](auto b_keys) {
      const auto compare = [p = a_keys.data(), q = b_keys.data()](int64_t i, int64_t j) {
        return int{p[i] > q[j]} - int{p[i] < q[j]};
      };
      if (a.layout != Layout::kCoo)
        return MergeLines(a_lines, b_lines, keep, compare, reserve, merger);
      const auto compare_axes = [=, axes = a_form.sparse_rank](int64_t i, int64_t j) {
        // An earlier axis outweighs all that follow it.
        int sign = 0;
        for (int axis = 0; axis < axes; ++axis) {
          sign = 2 * sign + compare(axis * a_count + i, axis * b_count + j);
        }
        return sign;
      };
      return MergeLines(a_lines, b_lines, keep, compare_axes, reserve, merger);
    });
  }));
  return merger;
}

}  // namespace matlane::graph
