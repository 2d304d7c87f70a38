#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/status.h"
#include "graph/ops/axes.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/entry_lists.h"
#include "graph/ops/promotion.h"
#include "graph/ops/sparse_algebra.h"
#include "graph/ops/sparse_steps.h"
#include "graph/ops/values_at.h"

namespace matlane::graph {
namespace {

// A row for each position along the `kept` sparse axes, which lists the elements that are there.
absl::StatusOr<OrderedPattern> GroupsOf(const SparseTensor& x, const SparseForm& form, AxisSet kept,
                                        int64_t groups, const Reserve& reserve) {
  const int64_t count = StoredElements(x, form);
  if (count > kMostPatternColumns) {
    return Exhausted("x stores ", count,
                     " elements, but a sum along some of its axes allows at most ",
                     kMostPatternColumns);
  }
  const int plain_axis = form.sparse_rank - (CompressesColumns(form.layout) ? 2 : 1);
  if (form.layout != Layout::kCoo && form.block_size() == 1 && !kept[plain_axis] &&
      static_cast<int>(kept.count()) + 1 == form.sparse_rank) {
    ASSIGN_OR_RETURN(std::vector<int64_t> offsets, LineOffsets(x, form, reserve));
    ASSIGN_OR_RETURN(Buffer columns, AllocateOnHost(reserve, SatMul(count, 4)));
    std::iota(columns.as<int32_t>().begin(), columns.as<int32_t>().end(), 0);
    return OrderedPattern{std::make_shared<Pattern>(
        Pattern{1, groups, count, 1, 1, Buffer::Adopt(std::move(offsets)), std::move(columns)})};
  }
  ASSIGN_OR_RETURN(const Buffer places, FlatIndices(x, form, kept, reserve));
  ASSIGN_OR_RETURN(const DenseTensor index, DenseTensor::Create(DType::kInt64, {count}, places));
  return Grouped(index, groups, reserve);
}

// The sums of the rows of `values` that each row of the pattern lists, exactly, which Spmm's floats
// could not give. Each group is padded to a power of two, and those of one size share a Reduce.
absl::StatusOr<DenseTensor> IntegerSums(Lowering& lowering, const Pattern& pattern,
                                        const DenseTensor& values) {
  const Reserve& reserve = lowering.reserve();
  const auto offsets = pattern.offsets();
  const auto size_class = [&](int64_t row) {
    return std::bit_width<uint64_t>(offsets[row + 1] - offsets[row] - 1);
  };
  // The class of an empty row, which has no part in the sums.
  constexpr int kEmpty = 64;
  std::array<int64_t, kEmpty + 1> members = {};
  Pacer pacer(reserve);
  RETURN_IF_ERROR(pacer.For(pattern.rows, [&](int64_t row) { ++members[size_class(row)]; }));
  // Where each class starts, among the groups and among their padded rows.
  std::array<int64_t, kEmpty + 1> next_group = {};
  std::array<int64_t, kEmpty + 1> next_row = {};
  for (int c = 0; c < kEmpty; ++c) {
    next_group[c + 1] = next_group[c] + members[c];
    next_row[c + 1] = next_row[c] + (members[c] << c);
  }
  const auto first_group = next_group;
  const auto first_row = next_row;

  RETURN_IF_ERROR(reserve(SatMul(SatAdd(first_row[kEmpty], pattern.rows), 8)));
  std::vector<int64_t> sources(first_row[kEmpty], -1);
  std::vector<int64_t> places(pattern.rows, -1);
  for (int64_t row = 0; row < pattern.rows; ++row) {
    const auto columns = pattern.columns().subspan(offsets[row], offsets[row + 1] - offsets[row]);
    RETURN_IF_ERROR(pacer.Count(1 + std::ssize(columns)));
    if (columns.empty()) continue;
    const auto c = size_class(row);
    std::ranges::copy(columns, sources.begin() + next_row[c]);
    next_row[c] += int64_t{1} << c;
    places[row] = next_group[c]++;
  }

  const int64_t width = values.dim(1);
  const DType dtype = values.dtype();
  ASSIGN_OR_RETURN(
      const DenseTensor padded,
      Gathered(lowering, values, Buffer::Adopt(std::move(sources)), {first_row[kEmpty], width}));
  ASSIGN_OR_RETURN(const DenseTensor sums, lowering.NewTensor(dtype, {first_group[kEmpty], width}));
  const auto at = [&](const DenseTensor& tensor, int64_t row) {
    return lowering.RefTo(tensor).Advanced(row * width * SizeOf(dtype));
  };
  for (int c = 0; c < kEmpty; ++c) {
    if (members[c] == 0) continue;
    lowering.Add(Reduce{members[c], int64_t{1} << c, width, dtype, at(padded, first_row[c]),
                        at(sums, first_group[c])});
  }
  return Gathered(lowering, sums, Buffer::Adopt(std::move(places)), {pattern.rows, width});
}

// The sum's elements, in any shape. There is at least one.
absl::StatusOr<DenseTensor> Summed(Lowering& lowering, const SparseTensor& x,
                                   const SparseForm& form, AxisSet axes) {
  AxisSet kept;
  int64_t groups = 1;
  for (int axis = 0; axis < form.sparse_rank; ++axis) {
    kept[axis] = !axes[axis];
    if (kept[axis]) groups *= form.shape[axis];
  }
  AxisSet value_axes = axes >> form.sparse_rank << 1;
  value_axes[0] = groups == 1;
  ASSIGN_OR_RETURN(DenseTensor values, ValuesByElement(x, form));
  if (groups == 1) return Reduced(lowering, Reduce::Kind::kSum, values, value_axes);
  if (value_axes.any()) {
    ASSIGN_OR_RETURN(values, Widened(lowering, values));
    ASSIGN_OR_RETURN(values, Reduced(lowering, Reduce::Kind::kSum, values, value_axes));
  }
  const int64_t width = SizeAfter(values.shape(), 0);
  ASSIGN_OR_RETURN(values, values.Reshaped({values.dim(0), width}));
  const DerivedKey key = {"groups", {static_cast<int64_t>(kept.to_ulong())}};
  ASSIGN_OR_RETURN(const OrderedPattern pattern,
                   lowering.Derived<OrderedPattern>(AnalysisOf(x), key, [&] {
                     return GroupsOf(x, form, kept, groups, lowering.reserve());
                   }));
  if (IsFloat(values.dtype())) {
    return SparseProduct(lowering, pattern, /*values=*/{}, values, {}, {groups, width});
  }
  ASSIGN_OR_RETURN(values, Casted(lowering, values, DType::kInt64));
  return IntegerSums(lowering, *pattern.pattern, values);
}

}  // namespace

absl::StatusOr<Plan> PlanSparseSum(const SparseTensor& given, const SumOptions& options) {
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("x", given));
  ASSIGN_OR_RETURN(const AxisSet axes, NormalizedAxes(given.shape, options.axis));
  const Shape shape = ReducedShape(given.shape, axes, options.keepdims);
  const DType dtype = SumDType(given.values.dtype());
  const auto lower = [=](Lowering& lowering) -> Results {
    ASSIGN_OR_RETURN(const SparseTensor x,
                     Sorted(lowering, "x", given, form, ArithmeticDType(dtype)));
    // This refuses a result whose size would overflow.
    ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(dtype, shape));
    if (y.size() == 0) return ResultsOf(y);
    ASSIGN_OR_RETURN(y, Summed(lowering, x, form, axes));
    ASSIGN_OR_RETURN(y, Casted(lowering, y, dtype));
    ASSIGN_OR_RETURN(y, y.Reshaped(shape));
    return ResultsOf(y);
  };
  return Plan{.results = {TensorType{dtype, shape}},
              .batch_key = BatchKey<Spmm>(dtype),
              .flops = 2.0 * given.values.size(),
              .result_bytes = BytesOf(dtype, shape),
              .lower = lower};
}

}  // namespace matlane::graph
