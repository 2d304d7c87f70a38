#include "graph/ops/alignment.h"

#include <algorithm>

#include "base/allocator.h"
#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/entry_lists.h"
#include "graph/ops/patterns.h"
#include "graph/ops/values_at.h"

namespace matlane::graph {
namespace {

bool IsSum(MapFunction function) {
  return function == MapFunction::kAdd || function == MapFunction::kSubtract;
}

// `b` has as many elements as the values of `a`, whose rank may be more than a map's.
absl::StatusOr<Aligned> SideBySide(const SparseTensor& a, const DenseTensor& b) {
  Aligned aligned = {.shape = {a.values.size()}, .positions = a};
  ASSIGN_OR_RETURN(aligned.a, a.values.Reshaped(aligned.shape));
  ASSIGN_OR_RETURN(aligned.b, b.Reshaped(aligned.shape));
  return aligned;
}

// Both operands' values at the positions of a result of `form`.
absl::StatusOr<Aligned> Paired(Lowering& lowering, const SparseForm& form, const Selection& from_a,
                               const DenseTensor& a, const Buffer& from_b, const DenseTensor& b) {
  ASSIGN_OR_RETURN(const SparseTensor positions, Filled(lowering, form, from_a, a));
  ASSIGN_OR_RETURN(const DenseTensor second,
                   Gathered(lowering, b, from_b, positions.values.shape()));
  return SideBySide(positions, second);
}

// b with the layout and the blocks of `model`.
absl::StatusOr<SparseTensor> StoredLike(Lowering& lowering, const SparseTensor& b,
                                        const SparseForm& from, const SparseForm& model) {
  if (StoredAlike(from, model)) return b;
  SparseForm to = from;
  to.layout = model.layout;
  to.block_rows = model.block_rows;
  to.block_cols = model.block_cols;
  const DerivedKey key = {"layout",
                          {static_cast<int64_t>(to.layout), to.block_rows, to.block_cols}};
  const auto rearrange = [&]() -> absl::StatusOr<Selection> {
    if (CanRecompress(from) && CanRecompress(to)) return Recompressed(lowering, b, from, to);
    const Reserve& reserve = lowering.reserve();
    RETURN_IF_ERROR(reserve(SortingBytes(StoredElements(b, from), from.sparse_rank)));
    ASSIGN_OR_RETURN(Coordinates coordinates, CoordinatesOf(b, from, reserve));
    return Arranged(to, std::move(coordinates), {}, reserve);
  };
  ASSIGN_OR_RETURN(const Selection selection,
                   lowering.Derived<Selection>(AnalysisOf(b), key, rearrange));
  return Filled(lowering, to, selection, b.values);
}

template <typename A, typename B>
absl::StatusOr<SparseTensor> MergedIndices(const SparseForm& form, const Merger& merger,
                                           std::span<const A> a, std::span<const B> b,
                                           const Reserve& reserve) {
  const int64_t axes = form.layout == Layout::kCoo ? form.sparse_rank : 1;
  const int64_t a_count = std::ssize(a) / axes;
  const int64_t b_count = std::ssize(b) / axes;
  return IndicesOf(form, merger.offsets, reserve, [&](int64_t axis, int64_t e) {
    // Masks stand in for branches, which could not be predicted.
    const int64_t has_a = ~merger.in_a[e] >> 63;
    return (a[axis * a_count + (merger.in_a[e] & has_a)] & has_a) |
           (b[axis * b_count + (merger.in_b[e] & ~has_a)] & ~has_a);
  });
}

// They are stored alike.
absl::StatusOr<Aligned> Union(Lowering& lowering, const SparseTensor& a, const SparseForm& form,
                              const SparseTensor& b, const SparseForm& b_form) {
  const Reserve& reserve = lowering.reserve();
  ASSIGN_OR_RETURN(Merger merger, Merge(a, form, b, b_form, Keep::kAll, reserve));
  // Keys that no entry takes are still read, so an empty operand borrows the other's.
  const auto merged = [&](auto a_keys) {
    return VisitIndices(KeysOf(b.nnz() > 0 ? b : a), [&](auto b_keys) {
      return MergedIndices(form, merger, a_keys, b_keys, reserve);
    });
  };
  ASSIGN_OR_RETURN(SparseTensor indices, VisitIndices(KeysOf(a.nnz() > 0 ? a : b), merged));
  return Paired(lowering, form, {std::move(indices), Buffer::Adopt(std::move(merger.in_a))},
                a.values, Buffer::Adopt(std::move(merger.in_b)), b.values);
}

// A block of a stays if b has any of its elements. The others are then 0 in both, so that NaN does
// not reach them.
absl::StatusOr<Aligned> Intersection(Lowering& lowering, const SparseTensor& a,
                                     const SparseForm& form, const SparseTensor& b,
                                     const SparseForm& b_form) {
  const Reserve& reserve = lowering.reserve();
  ASSIGN_OR_RETURN(const Buffer buffer, Match(b, b_form, a, form, reserve));
  const auto matches = buffer.as<const int64_t>();
  const int64_t nnz = a.nnz();
  const int64_t per_entry = nnz == 0 ? 1 : std::ssize(matches) / nnz;
  RETURN_IF_ERROR(reserve(SatMul(nnz, 8)));
  std::vector<int64_t> entries(nnz);
  int64_t count = 0;
  Pacer pacer(reserve);
  RETURN_IF_ERROR(pacer.For(nnz, [&](int64_t e) {
    entries[count] = e;
    count += std::ranges::max(matches.subspan(e * per_entry, per_entry)) >= 0;
  }));
  entries.resize(count);
  RETURN_IF_ERROR(reserve(SatMul(count, per_entry, 16)));
  auto in_a = ReservedVector<int64_t>(count * per_entry);
  auto in_b = ReservedVector<int64_t>(count * per_entry);
  RETURN_IF_ERROR(pacer.For(count, [&](int64_t e) {
    for (int64_t i = entries[e] * per_entry; i < (entries[e] + 1) * per_entry; ++i) {
      in_a.push_back(matches[i] < 0 ? -1 : i);
      in_b.push_back(matches[i]);
    }
  }));
  ASSIGN_OR_RETURN(Selection shared, Subset(a, form, std::move(entries), reserve));
  shared.sources = Buffer::Adopt(std::move(in_a));
  return Paired(lowering, form, shared, a.values, Buffer::Adopt(std::move(in_b)), b.values);
}

absl::StatusOr<Aligned> AlignSparse(Lowering& lowering, MapFunction function, const SparseTensor& a,
                                    SparseTensor b) {
  if (SameIndices(a, b)) return SideBySide(a, b.values);
  ASSIGN_OR_RETURN(const SparseForm a_form, DescribeSparse("a", a));
  ASSIGN_OR_RETURN(SparseForm b_form, DescribeSparse("b", b));
  // An intersection must not take the zeros that fill up blocks for elements of b.
  if (IsSum(function) || a_form.block_size() == 1) {
    ASSIGN_OR_RETURN(b, StoredLike(lowering, b, b_form, a_form));
    ASSIGN_OR_RETURN(b_form, DescribeSparse("b", b));
  }
  return (IsSum(function) ? Union : Intersection)(lowering, a, a_form, b, b_form);
}

}  // namespace

bool NeedsAlignment(MapFunction function, const Tensor& a, const Tensor& b) {
  // An array of one element adds to the absent entries too, as a longer one would.
  const auto is_scalar = [&](const Tensor& x) {
    return x.dense() != nullptr && (IsSum(function) ? x.shape().empty() : x.dense()->size() == 1);
  };
  if ((a.sparse() == nullptr && b.sparse() == nullptr) || is_scalar(a) || is_scalar(b))
    return false;
  return IsSum(function) || function == MapFunction::kMultiply ||
         (function == MapFunction::kDivide && b.sparse() == nullptr);
}

absl::StatusOr<std::optional<Shape>> CheckAlignment(MapFunction function, const Tensor& a,
                                                    const Tensor& b) {
  const auto refuse = [&](const char* reason) {
    return Invalid(HasShape("a", a.shape()), " and ", HasShape("b", b.shape()), ", ", reason);
  };
  if (a.sparse() != nullptr && b.sparse() != nullptr) {
    if (a.shape() != b.shape()) return refuse("but two sparse operands need the same shape");
    ASSIGN_OR_RETURN(const SparseForm a_form, RequireSparse("a", a));
    ASSIGN_OR_RETURN(const SparseForm b_form, RequireSparse("b", b));
    if (a_form.sparse_rank == b_form.sparse_rank) return std::nullopt;
    return Invalid("a has dense dimensions ", FormatShape(a_form.dense_shape()), ", but b has ",
                   FormatShape(b_form.dense_shape()));
  }
  std::optional<Shape> shape = Broadcast(a.shape(), b.shape());
  if (IsSum(function)) {
    if (!shape) return refuse("which do not broadcast");
    return shape;
  }
  const bool a_is_sparse = a.sparse() != nullptr;
  const char* dense_name = a_is_sparse ? "b" : "a";
  const Shape& dense_shape = (a_is_sparse ? b : a).shape();
  RETURN_IF_ERROR(RequireBroadcastsTo(dense_name, dense_shape, (a_is_sparse ? a : b).shape()));
  return std::nullopt;
}

absl::StatusOr<Aligned> Align(Lowering& lowering, MapFunction function, const Tensor& a,
                              const Tensor& b) {
  if (a.sparse() != nullptr && b.sparse() != nullptr) {
    return AlignSparse(lowering, function, *a.sparse(), *b.sparse());
  }
  const bool a_is_sparse = a.sparse() != nullptr;
  const SparseTensor& sparse = *(a_is_sparse ? a : b).sparse();
  const DenseTensor& dense = *(a_is_sparse ? b : a).dense();
  Aligned aligned = {.b = dense};
  if (IsSum(function)) {
    aligned.shape = Broadcast(a.shape(), b.shape()).value_or(Shape());
    // An empty result needs no elements, and the sparse shape may be far larger than the data.
    ASSIGN_OR_RETURN(aligned.a, SatProduct(aligned.shape) == 0
                                    ? lowering.NewTensor(sparse.values.dtype(), aligned.shape)
                                    : Densified(lowering, sparse));
  } else {
    ASSIGN_OR_RETURN(const DenseTensor factors, ValuesAt(lowering, dense, sparse));
    ASSIGN_OR_RETURN(aligned, SideBySide(sparse, factors));
  }
  if (!a_is_sparse) std::swap(aligned.a, aligned.b);
  return aligned;
}

}  // namespace matlane::graph
