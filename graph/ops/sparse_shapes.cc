// The operators that select or rearrange a sparse tensor's entries: PermuteDims, Slice and
// EliminateZeros. They keep the layout.

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "base/allocator.h"
#include "base/status.h"
#include "graph/ops/axes.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/entry_lists.h"
#include "graph/ops/operators.h"
#include "graph/ops/sparse_algebra.h"
#include "graph/ops/sparse_steps.h"
#include "tensor/scalar.h"

namespace matlane::graph {
namespace {

// Of a canonical tensor with its own form.
using Rearrange =
    std::function<absl::StatusOr<SparseTensor>(Lowering&, const SparseTensor&, const SparseForm&)>;

Plan PlanOf(const SparseTensor& given, const SparseForm& given_form, int64_t result_bytes,
            Rearrange rearrange) {
  return {.results = {std::nullopt},
          .batch_key = BatchKey<Gather>(given.values.dtype()),
          .flops = static_cast<double>(given.values.size()),
          .result_bytes = result_bytes,
          .lower = [=, rearrange = std::move(rearrange)](Lowering& lowering) -> Results {
            ASSIGN_OR_RETURN(const SparseTensor x, Sorted(lowering, "x", given, given_form));
            ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("x", x));
            ASSIGN_OR_RETURN(const SparseTensor y, rearrange(lowering, x, form));
            return ResultsOf(y);
          }};
}

int64_t OffsetBytes(const SparseForm& form) {
  if (form.layout == Layout::kCoo) return 0;
  return SatMul(form.members(), SatAdd(form.major(), 1), SizeOf(form.index_dtype));
}

// How far a block reaches along a sparse axis.
int64_t BlockExtent(const SparseForm& form, int axis) {
  if (axis == form.sparse_rank - 2) return form.block_rows;
  return axis == form.sparse_rank - 1 ? form.block_cols : 1;
}

absl::StatusOr<Coordinates> CoordinatesToSort(const SparseTensor& x, const SparseForm& form,
                                              const Reserve& reserve) {
  RETURN_IF_ERROR(reserve(SortingBytes(StoredElements(x, form), form.sparse_rank)));
  return CoordinatesOf(x, form, reserve);
}

// x's indices, with values whose dense dimensions are those of `form`.
absl::StatusOr<SparseTensor> WithDenseShape(SparseTensor x, const SparseForm& form,
                                            const DenseTensor& values) {
  x.shape = form.shape;
  ASSIGN_OR_RETURN(x.values, values.Reshaped(ValuesShape(form, x)));
  return x;
}

SparseForm PermutedForm(const SparseForm& form, std::span<const int> order) {
  SparseForm permuted = form;
  permuted.shape = PermutedShape(form.shape, order);
  if (IsBlocked(form.layout)) {
    permuted.block_rows = BlockExtent(form, order[form.sparse_rank - 2]);
    permuted.block_cols = BlockExtent(form, order[form.sparse_rank - 1]);
  }
  return permuted;
}

// `order` is that of the sparse axes, and changes it.
absl::StatusOr<Selection> PermutedEntries(Lowering& lowering, const SparseTensor& x,
                                          const SparseForm& from, const SparseForm& to,
                                          std::span<const int> order) {
  const Reserve& reserve = lowering.reserve();
  const int rank = from.sparse_rank;
  const bool transposes = order[rank - 2] == rank - 1 && order[rank - 1] == rank - 2 &&
                          std::ranges::is_sorted(order.first(rank - 2));
  if (transposes && CanRecompress(from)) return Recompressed(lowering, x, from, to);
  ASSIGN_OR_RETURN(Coordinates own, CoordinatesToSort(x, from, reserve));
  Coordinates permuted;
  for (const int axis : order) permuted.push_back(std::move(own[axis]));
  return Arranged(to, std::move(permuted), {}, reserve);
}

absl::StatusOr<SparseTensor> PermutedSparse(Lowering& lowering, const SparseTensor& x,
                                            const SparseForm& from, std::span<const int> order) {
  const SparseForm to = PermutedForm(from, order);
  const auto sparse_order = order.first(from.sparse_rank);
  std::vector<int> value_order = {0};
  for (const int axis : order.subspan(from.sparse_rank)) {
    value_order.push_back(axis - from.sparse_rank + 1);
  }
  ASSIGN_OR_RETURN(DenseTensor values, ValuesByElement(x, from));
  if (!std::ranges::is_sorted(value_order)) {
    ASSIGN_OR_RETURN(values, Permuted(lowering, values, value_order));
  }
  if (std::ranges::is_sorted(sparse_order)) return WithDenseShape(x, to, values);
  int64_t code = 0;
  for (const int axis : sparse_order) code = code * kMaxRank + axis;
  ASSIGN_OR_RETURN(const Selection selection,
                   lowering.Derived<Selection>(AnalysisOf(x), {"permutation", {code}}, [&] {
                     return PermutedEntries(lowering, x, from, to, sparse_order);
                   }));
  return Filled(lowering, to, selection, values);
}

// Blocks that the slice cuts become as small along its axis as they must, so no element is added.
SparseForm SlicedForm(const SparseForm& form, const AxisSlice& slice) {
  SparseForm sliced = form;
  sliced.shape[slice.axis] = slice.length;
  const int64_t whole = BlockExtent(form, slice.axis);
  if (whole == 1) return sliced;
  // The edge at which the slice enters.
  const int64_t edge = slice.step > 0 ? slice.start : slice.start + 1;
  (slice.axis == form.sparse_rank - 2 ? sliced.block_rows : sliced.block_cols) =
      std::abs(slice.step) == 1 ? std::gcd(whole, std::gcd(edge, slice.length)) : 1;
  return sliced;
}

// Which step of the slice, if it had no end, an index is. Negative if it is none.
inline int64_t PlaceIn(const AxisSlice& slice, int64_t index) {
  const int64_t distance = index - slice.start;
  if (slice.step == 1) return distance;
  return distance % slice.step == 0 ? distance / slice.step : -1;
}

inline bool Contains(const AxisSlice& slice, int64_t index) {
  return static_cast<uint64_t>(PlaceIn(slice, index)) < static_cast<uint64_t>(slice.length);
}

// For any tensor.
absl::StatusOr<Selection> SliceBySorting(const SparseTensor& x, const SparseForm& from,
                                         const SparseForm& to, const AxisSlice& slice,
                                         const Reserve& reserve) {
  ASSIGN_OR_RETURN(Coordinates coordinates, CoordinatesToSort(x, from, reserve));
  const int64_t count = StoredElements(x, from);
  RETURN_IF_ERROR(reserve(SatMul(count, 8)));
  auto sources = ReservedVector<int64_t>(count);
  RETURN_IF_ERROR(Pacer(reserve).For(count, [&](int64_t i) {
    int64_t& index = coordinates[slice.axis][i];
    if (!Contains(slice, index)) return;
    index = PlaceIn(slice, index);
    for (std::vector<int64_t>& axis : coordinates) axis[sources.size()] = axis[i];
    sources.push_back(i);
  }));
  for (std::vector<int64_t>& axis : coordinates) axis.resize(sources.size());
  return Arranged(to, std::move(coordinates), std::move(sources), reserve);
}

// For a slice along an axis that the keys cover, if the entries of a line stay in order or are just
// reversed.
template <typename Index>
absl::StatusOr<Selection> SliceOfKeys(const SparseTensor& x, const SparseForm& from,
                                      const SparseForm& to, const AxisSlice& slice,
                                      std::span<const Index> keys, const Reserve& reserve) {
  ASSIGN_OR_RETURN(std::vector<int64_t> offsets, LineOffsets(x, from, reserve));
  const int64_t nnz = x.nnz();
  const int64_t sliced_axis = from.layout == Layout::kCoo ? slice.axis : 0;
  const Index* const indices = keys.data() + sliced_axis * nnz;
  Pacer pacer(reserve);
  int64_t count = 0;
  RETURN_IF_ERROR(pacer.For(nnz, [&](int64_t e) { count += Contains(slice, indices[e]); }));
  RETURN_IF_ERROR(reserve(SatMul(count + 1, 8)));
  // Every entry is written, so that no branch depends on it, and the next may take its place.
  std::vector<int64_t> sources(count + 1);
  count = 0;
  for (int64_t line = 1, begin = 0; line < std::ssize(offsets); ++line) {
    const int64_t end = offsets[line];
    RETURN_IF_ERROR(pacer.For(end - begin, [&](int64_t i) {
      const int64_t e = sources[count] = slice.step > 0 ? begin + i : end - 1 - i;
      count += Contains(slice, indices[e]);
    }));
    begin = std::exchange(offsets[line], count);
  }
  sources.pop_back();
  ASSIGN_OR_RETURN(SparseTensor result,
                   IndicesOf(to, offsets, reserve, [&](int64_t axis, int64_t e) {
                     const int64_t key = keys[axis * nnz + sources[e]];
                     return axis == sliced_axis ? PlaceIn(slice, key) : key;
                   }));
  return Selection{std::move(result), Buffer::Adopt(std::move(sources))};
}

// For a slice that takes whole lines of a compressed tensor. It looks at no others.
template <typename Index>
absl::StatusOr<Selection> SliceOfLines(const SparseTensor& x, const SparseForm& from,
                                       const SparseForm& to, const AxisSlice& slice,
                                       std::span<const Index> keys, const Reserve& reserve) {
  const auto own = x.compressed_indices.elements<Index>();
  const int64_t major = from.major();
  const int64_t lines = to.members() * to.major();
  RETURN_IF_ERROR(reserve(SatMul(SatAdd(from.members(), SatMul(lines, 2), 2), 8)));
  std::vector<int64_t> member_starts(from.members() + 1);
  for (int64_t member = 0; member < from.members(); ++member) {
    member_starts[member + 1] = member_starts[member] + own[member * (major + 1) + major];
  }
  // The lines are an array [outer, the sliced axis, inner].
  const Shape batch = from.batch_shape();
  const bool of_members = slice.axis < std::ssize(batch);
  const int64_t inner = of_members ? SatMul(SizeAfter(batch, slice.axis), major) : 1;
  const int64_t length = of_members ? batch[slice.axis] : major;
  std::vector<int64_t> offsets(lines + 1);
  std::vector<int64_t> firsts(lines);
  Pacer pacer(reserve);
  RETURN_IF_ERROR(pacer.For(lines, [&](int64_t line) {
    const int64_t outer = line / inner / slice.length;
    const int64_t index = slice.start + line / inner % slice.length * slice.step;
    const int64_t source = (outer * length + index) * inner + line % inner;
    const int64_t member = source / major;
    firsts[line] = member_starts[member] + own[source + member];
    offsets[line + 1] = offsets[line] + own[source + member + 1] - own[source + member];
  }));
  RETURN_IF_ERROR(reserve(SatMul(offsets.back(), 8)));
  std::vector<int64_t> sources(offsets.back());
  for (int64_t line = 0; line < lines; ++line) {
    std::iota(sources.begin() + offsets[line], sources.begin() + offsets[line + 1], firsts[line]);
    RETURN_IF_ERROR(pacer.Count(1 + offsets[line + 1] - offsets[line]));
  }
  ASSIGN_OR_RETURN(SparseTensor result, IndicesOf(to, offsets, reserve, [&](int64_t, int64_t e) {
                     return keys[sources[e]];
                   }));
  return Selection{std::move(result), Buffer::Adopt(std::move(sources))};
}

// A resident tensor keeps none of this: each batch of a training run may take another slice.
absl::StatusOr<SparseTensor> SlicedSparse(Lowering& lowering, const SparseTensor& x,
                                          const SparseForm& from, SliceOptions options) {
  ASSIGN_OR_RETURN(const AxisSlice slice, NormalizedSlice(x.shape, options));
  const SparseForm to = SlicedForm(from, slice);
  if (slice.step == 1 && to.shape == from.shape) return x;
  if (slice.axis >= from.sparse_rank) {
    ASSIGN_OR_RETURN(const DenseTensor values, ValuesByElement(x, from));
    options.axis = slice.axis - from.sparse_rank + 1;
    ASSIGN_OR_RETURN(const Plan plan, PlanSlice(values, options));
    ASSIGN_OR_RETURN(const std::vector<Tensor> sliced, plan.lower(lowering));
    return WithDenseShape(x, to, *sliced.front().dense());
  }
  const Reserve& reserve = lowering.reserve();
  const bool coo = from.layout == Layout::kCoo;
  const int plain_axis = from.sparse_rank - (CompressesColumns(from.layout) ? 2 : 1);
  ASSIGN_OR_RETURN(const Selection selection, VisitIndices(KeysOf(x), [&](auto keys) {
                     if (BlockExtent(from, slice.axis) > 1 || (coo && slice.step < 0)) {
                       return SliceBySorting(x, from, to, slice, reserve);
                     }
                     return coo || slice.axis == plain_axis
                                ? SliceOfKeys(x, from, to, slice, keys, reserve)
                                : SliceOfLines(x, from, to, slice, keys, reserve);
                   }));
  return Filled(lowering, to, selection, x.values);
}

constexpr int64_t kBlock = 64;

// A bit for each of up to kBlock slices, which is set if it has an element other than zero.
template <typename T>
uint64_t NonzeroSlices(const T* values, int64_t count, int64_t width) {
  uint8_t flags[kBlock] = {};
  if (width == 1 && count == kBlock) {
    // The compiler vectorises a loop of a fixed length.
    for (int64_t i = 0; i < kBlock; ++i) flags[i] = CastScalar<bool>(values[i]) ? 1 : 0;
  } else {
    for (int64_t i = 0; i < count; ++i, values += width) {
      flags[i] = std::any_of(values, values + width, CastScalar<bool, T>) ? 1 : 0;
    }
  }
  uint64_t bits = 0;
  for (int64_t i = 0; i < kBlock; i += 8) {
    static_assert(std::endian::native == std::endian::little);
    uint64_t eight;
    std::memcpy(&eight, flags + i, sizeof(eight));
    // The product has each byte's low bit in its top byte.
    bits |= eight * 0x0102040810204080 >> 56 << i;
  }
  return bits;
}

absl::StatusOr<SparseTensor> WithoutZeros(Lowering& lowering, const SparseTensor& x,
                                          const SparseForm& form) {
  const Reserve& reserve = lowering.reserve();
  ASSIGN_OR_RETURN(const DenseTensor values, lowering.OnHost(x.values));
  const int64_t nnz = x.nnz();
  if (nnz == 0) return x;
  RETURN_IF_ERROR(reserve(SatMul(nnz, 8)));
  auto entries = ReservedVector<int64_t>(nnz);
  const int64_t width = values.size() / nnz;
  Pacer pacer(reserve);
  // By a bit for each entry of a block, so that no branch depends on one value.
  for (int64_t first = 0; first < nnz; first += kBlock) {
    const int64_t count = std::min(kBlock, nnz - first);
    RETURN_IF_ERROR(pacer.Count(count * std::max<int64_t>(width, 1)));
    uint64_t kept = VisitDType(values.dtype(), [&]<typename T>(T) {
      return NonzeroSlices(values.elements<T>().data() + first * width, count, width);
    });
    int64_t found[kBlock];
    int64_t* end = found;
    for (; kept != 0; kept &= kept - 1) *end++ = first + std::countr_zero(kept);
    entries.insert(entries.end(), found, end);
  }
  if (std::ssize(entries) == nnz) return x;
  ASSIGN_OR_RETURN(const Selection selection, Subset(x, form, std::move(entries), reserve));
  return Filled(lowering, form, selection, x.values);
}

}  // namespace

absl::StatusOr<Plan> PlanSparsePermuteDims(const SparseTensor& x, std::span<const int64_t> axes) {
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("x", x));
  ASSIGN_OR_RETURN(const std::vector<int> order, NormalizedPermutation(x.shape, axes));
  if (std::ranges::max(std::span(order).first(form.sparse_rank)) >= form.sparse_rank) {
    return Invalid("axes is ", FormatShape(axes), ", but x has dense dimensions ",
                   FormatShape(form.dense_shape()), ", which must stay after the sparse ones");
  }
  return PlanOf(x, form, OffsetBytes(PermutedForm(form, order)),
                [order](Lowering& lowering, const SparseTensor& sorted, const SparseForm& from) {
                  return PermutedSparse(lowering, sorted, from, order);
                });
}

absl::StatusOr<Plan> PlanSparseSlice(const SparseTensor& x, const SliceOptions& options) {
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("x", x));
  ASSIGN_OR_RETURN(const AxisSlice slice, NormalizedSlice(x.shape, options));
  return PlanOf(x, form, OffsetBytes(SlicedForm(form, slice)),
                [options](Lowering& lowering, const SparseTensor& sorted, const SparseForm& from) {
                  return SlicedSparse(lowering, sorted, from, options);
                });
}

absl::StatusOr<Plan> PlanEliminateZeros(const Tensor& x) {
  ASSIGN_OR_RETURN(const SparseForm form, RequireSparse("x", x));
  return PlanOf(*x.sparse(), form, OffsetBytes(form), WithoutZeros);
}

}  // namespace matlane::graph
