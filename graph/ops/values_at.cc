#include "graph/ops/values_at.h"

#include <algorithm>

#include "base/allocator.h"
#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/entry_lists.h"
#include "graph/ops/patterns.h"

namespace matlane::graph {
namespace {

// For each element of `target`, the index of the element of `source` at its position, or -1.
// Only the target may have duplicates.
absl::StatusOr<Buffer> MatchBySorting(const SparseTensor& from, const SparseForm& source_form,
                                      const SparseTensor& to, const SparseForm& target_form,
                                      const Reserve& reserve) {
  RETURN_IF_ERROR(reserve(
      SortingBytes(SatAdd(StoredElements(to, target_form), StoredElements(from, source_form)),
                   target_form.sparse_rank)));
  ASSIGN_OR_RETURN(Coordinates source, CoordinatesOf(from, source_form, reserve));
  ASSIGN_OR_RETURN(const Coordinates target, CoordinatesOf(to, target_form, reserve));
  const int64_t source_count = std::ssize(source[0]);
  Coordinates both = std::move(source);
  for (size_t axis = 0; axis < both.size(); ++axis) {
    both[axis].insert(both[axis].end(), target[axis].begin(), target[axis].end());
  }
  const int64_t count = std::ssize(both[0]);
  ASSIGN_OR_RETURN(const std::vector<int64_t> order, SortCoordinates(both, count, reserve));
  std::vector<int64_t> matches(target[0].size(), -1);
  RETURN_IF_ERROR(Pacer(reserve).For(count, [&](int64_t i) {
    if (!RepeatsPrevious(both, both.size(), i)) return;
    const int64_t before = order[i - 1];
    matches[order[i] - source_count] =
        before < source_count ? before : matches[before - source_count];
  }));
  return Buffer::Adopt(std::move(matches));
}

absl::StatusOr<DenseTensor> DenseValuesAt(Lowering& lowering, const DenseTensor& x,
                                          const SparseTensor& positions, const SparseForm& form) {
  if (positions.values.size() == 0) return lowering.NewTensor(x.dtype(), positions.values.shape());
  Shape own = x.shape();
  own.insert(own.begin(), form.shape.size() - own.size(), 1);
  AxisSet axes;
  for (int axis = 0; axis < form.sparse_rank; ++axis) axes[axis] = own[axis] != 1;
  const int64_t elements = StoredElements(positions, form);
  // From here on, a row for each element or one for all.
  own.erase(own.begin() + 1, own.begin() + form.sparse_rank);
  own[0] = axes.any() ? elements : 1;
  DenseTensor rows;
  if (axes.any()) {
    const DerivedKey key = {"flat indices", {static_cast<int64_t>(axes.to_ulong())}};
    ASSIGN_OR_RETURN(const Buffer indices,
                     lowering.Derived<Buffer>(AnalysisOf(positions), key, [&] {
                       return FlatIndices(positions, form, axes, lowering.reserve());
                     }));
    ASSIGN_OR_RETURN(rows, Gathered(lowering, x, indices, own));
  } else {
    ASSIGN_OR_RETURN(rows, x.Reshaped(own));
  }
  if (rows.size() != positions.values.size()) {
    Shape all = form.dense_shape();
    all.insert(all.begin(), elements);
    ASSIGN_OR_RETURN(rows, Broadcasted(lowering, rows, all));
  }
  return rows.Reshaped(positions.values.shape());
}

}  // namespace

absl::StatusOr<DenseTensor> ValuesAt(Lowering& lowering, const Tensor& tensor,
                                     const SparseTensor& positions, const char* name) {
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("the result", positions));
  if (tensor.dense() != nullptr) return DenseValuesAt(lowering, *tensor.dense(), positions, form);
  const SparseTensor& source = *tensor.sparse();
  if (SameIndices(source, positions)) return source.values.Reshaped(positions.values.shape());
  ASSIGN_OR_RETURN(const SparseForm source_form, DescribeSparse(name, source));
  if (source_form.sparse_rank != form.sparse_rank) {
    return Invalid(name, " has dense dimensions ", FormatShape(source_form.dense_shape()),
                   ", but the result has ", FormatShape(form.dense_shape()));
  }
  ASSIGN_OR_RETURN(const Buffer matches,
                   Match(source, source_form, positions, form, lowering.reserve()));
  return Gathered(lowering, source.values, matches, positions.values.shape());
}

absl::StatusOr<DenseTensor> ValuesAtUnsorted(Lowering& lowering, const Tensor& tensor,
                                             const SparseTensor& positions) {
  const SparseTensor* source = tensor.sparse();
  if (source == nullptr || SameIndices(*source, positions))
    return ValuesAt(lowering, tensor, positions);
  ASSIGN_OR_RETURN(const SparseForm source_form, DescribeSparse("grad", *source));
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("x", positions));
  if (source_form.sparse_rank != form.sparse_rank) return ValuesAt(lowering, tensor, positions);
  ASSIGN_OR_RETURN(const Buffer places,
                   MatchBySorting(*source, source_form, positions, form, lowering.reserve()));
  return Gathered(lowering, source->values, places, positions.values.shape());
}

absl::StatusOr<DenseTensor> Densified(Lowering& lowering, const SparseTensor& tensor) {
  if (tensor.values.size() == 0) return Zeros(lowering, tensor.values.dtype(), tensor.shape);
  const Reserve& reserve = lowering.reserve();
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("x", tensor));
  const int64_t slices = SatProduct(std::span(form.shape).first(form.sparse_rank));
  ASSIGN_OR_RETURN(Buffer buffer, AllocateOnHost(reserve, SatMul(slices, 8)));
  ASSIGN_OR_RETURN(const Buffer flat, FlatIndices(tensor, form, AxisSet().set(), reserve));
  const auto places = flat.as<const int64_t>();
  const auto sources = buffer.as<int64_t>();
  Pacer pacer(reserve);
  RETURN_IF_ERROR(pacer.For(slices, [&](int64_t i) { sources[i] = -1; }));
  RETURN_IF_ERROR(pacer.For(std::ssize(places), [&](int64_t i) { sources[places[i]] = i; }));
  return Gathered(lowering, tensor.values, buffer, tensor.shape);
}

absl::StatusOr<Buffer> Match(const SparseTensor& source, const SparseForm& source_form,
                             const SparseTensor& target, const SparseForm& target_form,
                             const Reserve& reserve) {
  if (StoredAlike(source_form, target_form)) {
    ASSIGN_OR_RETURN(Merger merger,
                     Merge(target, target_form, source, source_form, Keep::kOfA, reserve));
    return Buffer::Adopt(std::move(merger.in_b));
  }
  return MatchBySorting(source, source_form, target, target_form, reserve);
}

absl::StatusOr<Buffer> FlatIndices(const SparseTensor& tensor, const SparseForm& form, AxisSet axes,
                                   const Reserve& reserve) {
  const int64_t elements = StoredElements(tensor, form);
  RETURN_IF_ERROR(reserve(
      SatMul(SatAdd(SatMul(elements, form.sparse_rank), tensor.compressed_indices.size()), 8)));
  ASSIGN_OR_RETURN(Coordinates coordinates, CoordinatesOf(tensor, form, reserve));
  std::vector<int64_t>& flat = coordinates[0];
  if (!axes[0]) std::ranges::fill(flat, 0);
  Pacer pacer(reserve);
  for (int axis = 1; axis < form.sparse_rank; ++axis) {
    if (!axes[axis]) continue;
    RETURN_IF_ERROR(pacer.For(elements, [&, length = form.shape[axis]](int64_t i) {
      flat[i] = flat[i] * length + coordinates[axis][i];
    }));
  }
  return Buffer::Adopt(std::move(flat));
}

}  // namespace matlane::graph
