#include "graph/ops/spgemm.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/sparse_steps.h"

namespace matlane::graph {
namespace {

using enum DType;
using Mode = Spgemm::Mode;

// Up to this k, giving rows more room than they may need is better than counting their entries.
constexpr int64_t kMostUncountedK = 1024;
constexpr int64_t kSpareEntries = 4096;

// Without values.
Spgemm StepOf(const Factors& factors) {
  return {.mode = Mode::kFill,
          .a = factors.a.ordered.pattern,
          .b = factors.b.ordered.pattern,
          .dtype = factors.a.values.dtype()};
}

// Calls visit(line, terms, longest) for each row of the product, with the length of the longest row
// of b that goes into it.
template <typename Visit>
absl::Status ForEachRow(const Spgemm& step, const Reserve& reserve, Visit visit) {
  const auto offsets_of = [](const Pattern& x, int64_t member) {
    return &x.offsets()[x.members == 1 ? 0 : member * x.rows];
  };
  const int32_t* const columns = step.a->columns().data();
  Pacer pacer(reserve);
  for (int64_t member = 0, line = 0; member < step.members(); ++member) {
    const int64_t* const a = offsets_of(*step.a, member);
    const int64_t* const b = offsets_of(*step.b, member);
    for (int64_t row = 0; row < step.a->rows; ++row, ++line) {
      int64_t terms = 0;
      int64_t longest = 0;
      RETURN_IF_ERROR(pacer.Count(1));
      RETURN_IF_ERROR(pacer.For(a[row + 1] - a[row], [&, first = columns + a[row]](int64_t e) {
        const int64_t length = b[first[e] + int64_t{1}] - b[first[e]];
        terms += length;
        longest = std::max(longest, length);
      }));
      visit(line, terms, longest);
    }
  }
  return absl::OkStatus();
}

DType IndexDTypeFor(const SparseProductSpec& spec, int64_t entries) {
  return entries > std::numeric_limits<int32_t>::max() ? kInt64 : spec.index_dtype;
}

// `offsets` run on through all members.
absl::StatusOr<SparseTensor> Assembled(const SparseProductSpec& spec,
                                       std::span<const int64_t> offsets, const DenseTensor& columns,
                                       const DenseTensor& values, const Reserve& reserve) {
  const DType index_dtype = IndexDTypeFor(spec, columns.size());
  const Shape batch = BatchShape(spec.shape);
  const int64_t members = SatProduct(batch);
  const int64_t rows = spec.shape.end()[-2];
  Shape shape = batch;
  shape.push_back(rows + 1);
  RETURN_IF_ERROR(reserve(SatMul(SatProduct(shape), index_dtype == kInt64 ? 8 : 12)));
  std::vector<int64_t> restarting(members * (rows + 1));
  bool flat = false;
  Pacer pacer(reserve);
  for (int64_t member = 0; member < members && columns.size() > 0; ++member) {
    const int64_t* const from = &offsets[member * rows];
    int64_t* const to = &restarting[member * (rows + 1)];
    RETURN_IF_ERROR(pacer.For(rows + 1, [&](int64_t row) { to[row] = from[row] - from[0]; }));
    flat = flat || to[rows] != restarting[rows];
  }
  SparseTensor y = {.layout = Layout::kCsr, .shape = spec.shape};
  ASSIGN_OR_RETURN(y.compressed_indices, DenseTensor::FromVector(shape, std::move(restarting)));
  ASSIGN_OR_RETURN(y.compressed_indices, y.compressed_indices.CastTo(index_dtype));

  shape = flat ? Shape() : batch;
  shape.push_back(flat || members == 0 ? columns.size() : columns.size() / members);
  if (index_dtype == kInt64) RETURN_IF_ERROR(reserve(BytesOf(kInt64, columns.shape())));
  ASSIGN_OR_RETURN(y.plain_indices, columns.CastTo(index_dtype));
  ASSIGN_OR_RETURN(y.plain_indices, y.plain_indices.Reshaped(shape));
  ASSIGN_OR_RETURN(y.values, values.Reshaped(shape));
  return y;
}

DenseTensor PopBack(std::vector<Tensor>& tensors) {
  DenseTensor last = *tensors.back().dense();
  tensors.pop_back();
  return last;
}

// The parts of one product. Each hands a copy of it to the next, so it holds no tensor.
class Multiplication {
 public:
  Multiplication(SparseProductSpec spec, Continuation then)
      : spec_(std::move(spec)), then_(std::move(then)) {}

  Results Begin(Lowering& lowering, const Factors& factors, std::vector<Tensor> carried) const {
    if (SatProduct(spec_.shape) == 0) return Empty(lowering, std::move(carried));
    Spgemm step = StepOf(factors);
    RETURN_IF_ERROR(lowering.reserve()(SatMul(SatAdd(SatMul(step.members(), step.a->rows), 1), 8)));
    // A row has at least the entries of the longest row of b in it, and at most one for each term.
    std::vector<int64_t> most(step.rows() + 1);
    int64_t least = 0;
    RETURN_IF_ERROR(
        ForEachRow(step, lowering.reserve(), [&](int64_t line, int64_t terms, int64_t longest) {
          step.terms = SatAdd(step.terms, terms);
          least = SatAdd(least, std::min(longest, k()));
          most[line + 1] = SatAdd(most[line], RoomFor(std::min(terms, step.b->cols), step));
        }));
    if (least == 0) return Empty(lowering, std::move(carried));
    Expect(lowering, least);
    const bool exact = most.back() == least;
    if (exact || (step.mode == Mode::kTopK && k() <= kMostUncountedK &&
                  most.back() - least <= least + kSpareEntries)) {
      return Compute(lowering, std::move(step), factors, std::move(most), exact,
                     std::move(carried));
    }
    // Refuses now what the next part could not hold.
    RETURN_IF_ERROR(lowering.reserve()(spec_.Bytes(least)));
    return Count(lowering, step, factors, std::move(carried));
  }

 private:
  int64_t k() const { return spec_.top_k.value_or(kTooLarge); }

  // For a row of so many entries. If that leaves some out, the step must choose.
  int64_t RoomFor(int64_t entries, Spgemm& step) const {
    if (entries > k()) step.mode = Mode::kTopK;
    return std::min(entries, k());
  }

  void Expect(Lowering& lowering, int64_t entries) const {
    if (then_ == nullptr) lowering.ExpectResultBytes(spec_.Bytes(entries));
  }

  Results Count(Lowering& lowering, const Spgemm& step, const Factors& factors,
                std::vector<Tensor> carried) const {
    ASSIGN_OR_RETURN(const DenseTensor counts, lowering.NewTensor(kInt64, {step.rows()}));
    Spgemm counting = step;
    counting.mode = Mode::kCount;
    counting.counts = lowering.RefTo(counts);
    lowering.Add(std::move(counting));
    // The patterns are captured. Carrying their arrays pays for them.
    for (const Buffer& array : {step.a->offset_buffer, step.a->column_buffer, step.b->offset_buffer,
                                step.b->column_buffer}) {
      ASSIGN_OR_RETURN(carried.emplace_back(), DenseTensor::Create(kUInt8, {array.size()}, array));
    }
    carried.insert(carried.end(), {factors.a.values, factors.b.values, counts});
    return lowering.Continue(std::move(carried),
                             [*this, step](Lowering& later, std::vector<Tensor> tensors) {
                               return AfterCounting(later, step, std::move(tensors));
                             });
  }

  Results AfterCounting(Lowering& lowering, Spgemm step, std::vector<Tensor> carried) const {
    constexpr int kPatternArrays = 4;
    ASSIGN_OR_RETURN(const DenseTensor counts, lowering.OnHost(PopBack(carried)));
    Factors factors;
    factors.b.values = PopBack(carried);
    factors.a.values = PopBack(carried);
    carried.resize(carried.size() - kPatternArrays);

    RETURN_IF_ERROR(lowering.reserve()(8 * (counts.size() + 1)));
    std::vector<int64_t> offsets(counts.size() + 1);
    const auto entries = counts.elements<int64_t>();
    step.mode = Mode::kFill;
    RETURN_IF_ERROR(Pacer(lowering.reserve()).For(counts.size(), [&](int64_t line) {
      offsets[line + 1] = SatAdd(offsets[line], RoomFor(entries[line], step));
    }));
    Expect(lowering, offsets.back());
    return Compute(lowering, std::move(step), factors, std::move(offsets), /*exact=*/true,
                   std::move(carried));
  }

  // Unless the offsets are `exact`, rows may not fill their room.
  Results Compute(Lowering& lowering, Spgemm step, const Factors& factors,
                  std::vector<int64_t> room, bool exact, std::vector<Tensor> carried) const {
    const int64_t entries = room.back();
    // Refuses now what the last part could not hold.
    const int64_t wide_entries = IndexDTypeFor(spec_, entries) == kInt64 ? entries : 0;
    RETURN_IF_ERROR(lowering.reserve()(SatAdd(SatMul(wide_entries, 8), 12 * std::ssize(room))));
    const DenseTensor offsets = DenseTensor::FromVector(std::move(room));
    ASSIGN_OR_RETURN(const DenseTensor counts,
                     lowering.NewTensor(kInt64, {exact ? 0 : step.rows()}));
    ASSIGN_OR_RETURN(const DenseTensor columns, lowering.NewTensor(kInt32, {entries}));
    ASSIGN_OR_RETURN(DenseTensor values, lowering.NewTensor(step.dtype, {entries}));
    step.a_values = lowering.RefTo(factors.a.values);
    step.b_values = lowering.RefTo(factors.b.values);
    step.alpha = spec_.alpha;
    step.offsets = lowering.RefTo(offsets);
    step.counts = lowering.RefTo(counts);
    step.columns = lowering.RefTo(columns);
    step.values = lowering.RefTo(values);
    lowering.Add(std::move(step));
    ASSIGN_OR_RETURN(values, Casted(lowering, values, spec_.dtype));
    carried.insert(carried.end(), {offsets, counts, columns, values});
    return lowering.Continue(std::move(carried),
                             [*this](Lowering& later, std::vector<Tensor> tensors) {
                               return AfterComputing(later, std::move(tensors));
                             });
  }

  Results AfterComputing(Lowering& lowering, std::vector<Tensor> carried) const {
    const DenseTensor values = PopBack(carried);
    ASSIGN_OR_RETURN(const DenseTensor columns, lowering.OnHost(PopBack(carried)));
    ASSIGN_OR_RETURN(const DenseTensor counted, lowering.OnHost(PopBack(carried)));
    const DenseTensor given = PopBack(carried);
    const auto room = given.elements<int64_t>();
    const auto counts = counted.elements<int64_t>();
    const int64_t entries =
        counts.empty() ? room.back() : std::reduce(counts.begin(), counts.end());
    if (entries == room.back()) return End(lowering, room, columns, values, std::move(carried));

    // Closes the gaps after the rows that did not fill their room.
    RETURN_IF_ERROR(lowering.reserve()(given.buffer().size() + 12 * entries));
    std::vector<int64_t> offsets(room.size());
    std::vector<int64_t> places(entries);
    std::vector<int32_t> kept(entries);
    const auto spread = columns.elements<int32_t>();
    Pacer pacer(lowering.reserve());
    for (size_t line = 0; line < counts.size(); ++line) {
      RETURN_IF_ERROR(pacer.Count(counts[line] + 1));
      offsets[line + 1] = offsets[line] + counts[line];
      std::iota(places.begin() + offsets[line], places.begin() + offsets[line + 1], room[line]);
      std::copy_n(spread.begin() + room[line], counts[line], kept.begin() + offsets[line]);
    }
    ASSIGN_OR_RETURN(const DenseTensor kept_values,
                     Gathered(lowering, values, Buffer::Adopt(std::move(places)), {entries}));
    return End(lowering, offsets, DenseTensor::FromVector(std::move(kept)), kept_values,
               std::move(carried));
  }

  Results Empty(Lowering& lowering, std::vector<Tensor> carried) const {
    ASSIGN_OR_RETURN(const DenseTensor values, lowering.NewTensor(spec_.dtype, {0}));
    return End(lowering, {}, DenseTensor::FromVector<int32_t>({}), values, std::move(carried));
  }

  Results End(Lowering& lowering, std::span<const int64_t> offsets, const DenseTensor& columns,
              const DenseTensor& values, std::vector<Tensor> carried) const {
    ASSIGN_OR_RETURN(carried.emplace_back(),
                     Assembled(spec_, offsets, columns, values, lowering.reserve()));
    if (then_ != nullptr) return then_(lowering, std::move(carried));
    return carried;
  }

  SparseProductSpec spec_;
  Continuation then_;
};

}  // namespace

int64_t SparseProductSpec::Bytes(int64_t entries) const {
  const int64_t offsets = SatMul(SatProduct(BatchShape(shape)), shape.end()[-2] + 1);
  return SatAdd(SatMul(SatAdd(offsets, entries), SizeOf(IndexDTypeFor(*this, entries))),
                SatMul(entries, SizeOf(dtype)));
}

Results MultiplySparse(Lowering& lowering, const SparseProductSpec& spec, const Factors& factors,
                       std::vector<Tensor> carried, Continuation then) {
  return Multiplication(spec, std::move(then)).Begin(lowering, factors, std::move(carried));
}

absl::StatusOr<int64_t> TermsOf(Lowering& lowering, const Factors& factors) {
  int64_t total = 0;
  RETURN_IF_ERROR(
      ForEachRow(StepOf(factors), lowering.reserve(),
                 [&](int64_t, int64_t terms, int64_t) { total = SatAdd(total, terms); }));
  return total;
}

absl::StatusOr<DenseTensor> SampledSparseProduct(Lowering& lowering, Mode mode,
                                                 const Factors& factors, double alpha,
                                                 int64_t terms, const OrderedPattern& sampled,
                                                 const Shape& shape) {
  Spgemm step = StepOf(factors);
  const int64_t entries = sampled.pattern->entries();
  const int64_t repeats = step.members() / sampled.pattern->members;
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(step.dtype, {repeats, entries}));
  step.mode = mode;
  step.sampled = sampled.pattern;
  step.a_values = lowering.RefTo(factors.a.values);
  step.b_values = lowering.RefTo(factors.b.values);
  step.alpha = alpha;
  step.terms = SatAdd(terms, y.size());
  step.values = lowering.RefTo(y);
  lowering.Add(std::move(step));
  if (repeats > 1) {
    ASSIGN_OR_RETURN(y, ScaledSum(lowering, y, 1, {entries}));
  }
  ASSIGN_OR_RETURN(y, Restored(lowering, y, sampled.order));
  return y.Reshaped(shape);
}

}  // namespace matlane::graph
