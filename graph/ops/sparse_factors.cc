#include "graph/ops/sparse_factors.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/sparse_steps.h"

namespace matlane::graph {
namespace {

enum class View { kAsItIs, kTransposed, kWithoutEmptyRows };

struct Elements {
  OrderedPattern ordered;
  // For kWithoutEmptyRows: the int64 number, rising, that each row had. One empty row follows them.
  Buffer row_ids;
};

absl::Status MakeResident(Allocator& allocator, Elements& elements) {
  RETURN_IF_ERROR(graph::MakeResident(allocator, elements.ordered));
  return graph::MakeResident(allocator, elements.row_ids, Readers::kKernelsAndHost);
}

// Whether offsets for its rows would far outweigh all that it stores.
bool HasMostlyEmptyRows(const SparseTensor& x, const SparseForm& form) {
  constexpr int64_t kRowsPerEntry = 8;
  constexpr int64_t kFewRows = 1 << 16;
  return form.layout != Layout::kCsr &&
         SatMul(form.members(), form.rows()) > kRowsPerEntry * x.values.size() + kFewRows;
}

// Numbers the distinct `rows` from 0, in place, and gives what each was.
absl::StatusOr<std::vector<int64_t>> Renumber(std::vector<int64_t>& rows, const Reserve& reserve) {
  const int64_t count = std::ssize(rows);
  RETURN_IF_ERROR(reserve(SortingBytes(count, 1)));
  Coordinates sorted = {rows};
  ASSIGN_OR_RETURN(const std::vector<int64_t> order, SortCoordinates(sorted, count, reserve));
  std::vector<int64_t> ids;
  RETURN_IF_ERROR(Pacer(reserve).For(count, [&](int64_t i) {
    if (!RepeatsPrevious(sorted, 1, i)) ids.push_back(sorted[0][i]);
    rows[order[i]] = std::ssize(ids) - 1;
  }));
  ids.shrink_to_fit();
  return ids;
}

absl::StatusOr<Elements> SortElements(const SparseTensor& x, const SparseForm& form, View view,
                                      const Reserve& reserve) {
  const int64_t count = x.values.size();
  const int row_axis = form.sparse_rank - 2;
  RETURN_IF_ERROR(reserve(SortingBytes(count, form.sparse_rank)));
  ASSIGN_OR_RETURN(Coordinates at, CoordinatesOf(x, form, reserve));
  Shape shape = form.shape;
  Elements elements;
  if (view == View::kTransposed) {
    std::swap(at[row_axis], at.back());
    std::swap(shape[row_axis], shape.back());
  } else if (view == View::kWithoutEmptyRows) {
    ASSIGN_OR_RETURN(std::vector<int64_t> ids, Renumber(at[row_axis], reserve));
    shape[row_axis] = std::ssize(ids) + 1;
    elements.row_ids = Buffer::Adopt(std::move(ids));
  }
  const int64_t lines = SatMul(form.members(), shape[row_axis]);
  RETURN_IF_ERROR(reserve(SatMul(SatAdd(lines, 1), 8)));
  ASSIGN_OR_RETURN(std::vector<int64_t> order, SortCoordinates(at, count, reserve));
  std::vector<int32_t> columns(at.back().begin(), at.back().end());
  at.pop_back();
  std::vector<int64_t> offsets(lines + 1);
  RETURN_IF_ERROR(
      Pacer(reserve).For(count, [&](int64_t i) { ++offsets[FlatIndex(at, shape, i) + 1]; }));
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  elements.ordered.pattern = std::make_shared<Pattern>(
      Pattern{form.members(), shape[row_axis], shape.back(), 1, 1,
              Buffer::Adopt(std::move(offsets)), Buffer::Adopt(std::move(columns))});
  if (!std::ranges::is_sorted(order)) elements.ordered.order = Buffer::Adopt(std::move(order));
  return elements;
}

// Tensors that share their indices may still differ in all of this.
DerivedKey KeyOf(std::string_view what, const SparseForm& form, int64_t variant) {
  return {what, {static_cast<int64_t>(form.layout), form.block_rows, form.block_cols, variant}};
}

absl::StatusOr<Elements> ElementsOf(Lowering& lowering, const char* name, const SparseTensor& x,
                                    const SparseForm& form, View view) {
  const bool transposed = view == View::kTransposed;
  // PatternOf would transpose it by way of its rows' offsets.
  const bool too_tall = transposed && form.layout == Layout::kCoo && HasMostlyEmptyRows(x, form);
  if (form.block_size() > 1 || too_tall || view == View::kWithoutEmptyRows) {
    return lowering.Derived<Elements>(
        AnalysisOf(x), KeyOf("elements", form, static_cast<int64_t>(view)),
        [&] { return SortElements(x, form, view, lowering.reserve()); });
  }
  ASSIGN_OR_RETURN(OrderedPattern ordered, PatternOf(lowering, name, x, form, transposed));
  return Elements{std::move(ordered)};
}

// What a tensor's values keep of themselves in another order.
struct RearrangedValues {
  Buffer values;
  // The indices that gave the order. Values may be shared with a tensor that has others.
  std::weak_ptr<Storage> indices;
};

absl::Status MakeResident(Allocator& allocator, RearrangedValues& kept) {
  return graph::MakeResident(allocator, kept.values);
}

// As Reordered, but a resident tensor keeps them. A call may read only a few of its values.
absl::StatusOr<DenseTensor> KeptInOrder(Lowering& lowering, const SparseTensor& x,
                                        const DerivedKey& key, const Buffer& order) {
  Storage* keeper = ResidentStorage(x.values.buffer());
  Storage* indices = AnalysisOf(x);
  if (order.size() == 0 || keeper == nullptr || indices == nullptr) {
    return Reordered(lowering, x.values, order);
  }
  const auto rearrange = [&]() -> absl::StatusOr<RearrangedValues> {
    ASSIGN_OR_RETURN(const DenseTensor given, lowering.OnHost(x.values));
    ASSIGN_OR_RETURN(Buffer values, AllocateOnHost(lowering.reserve(), given.buffer().size()));
    RETURN_IF_ERROR(VisitDType(given.dtype(), [&]<typename T>(T) {
      return Pacer(lowering.reserve())
          .For(given.size(),
               [to = values.as<T>(), from = given.elements<T>(),
                places = order.as<int64_t>()](int64_t i) { to[i] = from[places[i]]; });
    }));
    return RearrangedValues{std::move(values), indices->weak_from_this()};
  };
  ASSIGN_OR_RETURN(RearrangedValues kept,
                   lowering.Derived<RearrangedValues>(keeper, key, rearrange));
  if (kept.indices.lock().get() != indices) return Reordered(lowering, x.values, order);
  return DenseTensor::CreateUnfilled(x.values.dtype(), x.values.shape(), std::move(kept.values));
}

// `a` with each column replaced by its place in `ids`, or by their number if it is not among them.
absl::StatusOr<std::shared_ptr<const Pattern>> WithColumnsIn(const Pattern& a,
                                                             std::span<const int64_t> ids,
                                                             const Reserve& reserve) {
  RETURN_IF_ERROR(reserve(a.offset_buffer.size() + a.column_buffer.size()));
  std::vector<int32_t> columns(a.columns().begin(), a.columns().end());
  RETURN_IF_ERROR(Pacer(reserve).For(a.entries(), [&](int64_t e) {
    const auto found = std::ranges::lower_bound(ids, columns[e]);
    const bool listed = found != ids.end() && *found == columns[e];
    columns[e] = static_cast<int32_t>((listed ? found : ids.end()) - ids.begin());
  }));
  // A copy, since resident offsets remember their own pattern's transpose.
  std::vector<int64_t> offsets(a.offsets().begin(), a.offsets().end());
  return std::make_shared<const Pattern>(Pattern{a.members, a.rows, std::ssize(ids) + 1, 1, 1,
                                                 Buffer::Adopt(std::move(offsets)),
                                                 Buffer::Adopt(std::move(columns))});
}

absl::StatusOr<Factor> FullFactor(const DenseTensor& x, const Reserve& reserve) {
  const int64_t cols = x.dim(-1);
  const int64_t lines = x.size() / cols;
  RETURN_IF_ERROR(reserve(8 * (lines + 1) + 4 * x.size()));
  std::vector<int64_t> offsets(lines + 1);
  std::vector<int32_t> columns(x.size());
  Pacer pacer(reserve);
  for (int64_t line = 0; line < lines; ++line) {
    RETURN_IF_ERROR(pacer.Count(cols));
    std::iota(&columns[line * cols], &columns[line * cols] + cols, 0);
    offsets[line + 1] = (line + 1) * cols;
  }
  const auto pattern = std::make_shared<Pattern>(Pattern{lines / x.dim(-2), x.dim(-2), cols, 1, 1,
                                                         Buffer::Adopt(std::move(offsets)),
                                                         Buffer::Adopt(std::move(columns))});
  return Factor{{pattern}, x};
}

absl::StatusOr<Factor> SparseFactor(Lowering& lowering, const char* name, const SparseTensor& x,
                                    View view) {
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse(name, x));
  ASSIGN_OR_RETURN(Elements elements, ElementsOf(lowering, name, x, form, view));
  ASSIGN_OR_RETURN(DenseTensor values, Reordered(lowering, x.values, elements.ordered.order));
  return Factor{std::move(elements.ordered), std::move(values)};
}

}  // namespace

absl::StatusOr<Factors> FactorsOf(Lowering& lowering, const SparseTensor& a, const SparseTensor& b,
                                  bool trans_a) {
  ASSIGN_OR_RETURN(Factor left,
                   SparseFactor(lowering, "a", a, trans_a ? View::kTransposed : View::kAsItIs));
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("b", b));
  const View view = HasMostlyEmptyRows(b, form) ? View::kWithoutEmptyRows : View::kAsItIs;
  ASSIGN_OR_RETURN(Elements right, ElementsOf(lowering, "b", b, form, view));
  ASSIGN_OR_RETURN(DenseTensor values,
                   KeptInOrder(lowering, b, KeyOf("by rows", form, 0), right.ordered.order));
  if (view == View::kWithoutEmptyRows) {
    ASSIGN_OR_RETURN(left.ordered.pattern,
                     WithColumnsIn(*left.ordered.pattern, right.row_ids.as<const int64_t>(),
                                   lowering.reserve()));
  }
  return Factors{std::move(left), {std::move(right.ordered), std::move(values)}};
}

absl::StatusOr<Factor> FactorOf(Lowering& lowering, const char* name, const Tensor& x) {
  if (x.dense() != nullptr) return FullFactor(*x.dense(), lowering.reserve());
  return SparseFactor(lowering, name, *x.sparse(), View::kAsItIs);
}

absl::StatusOr<Factor> TransposedFactorOf(Lowering& lowering, const char* name,
                                          const SparseTensor& b) {
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse(name, b));
  ASSIGN_OR_RETURN(OrderedPattern ordered, PatternOf(lowering, name, b, form, /*transposed=*/true));
  ASSIGN_OR_RETURN(DenseTensor values,
                   KeptInOrder(lowering, b, KeyOf("by columns", form, 0), ordered.order));
  return Factor{std::move(ordered), std::move(values)};
}

}  // namespace matlane::graph
