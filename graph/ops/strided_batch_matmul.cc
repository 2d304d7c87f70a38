#include <algorithm>
#include <array>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"

namespace matlane::graph {
namespace {

using Options = StridedBatchMatmulOptions;

absl::Status CheckLists(const Options& o) {
  if (o.head_num < 1) return Invalid("head_num is ", o.head_num, ", but must be at least 1");
  const std::pair<const char*, const std::vector<int64_t>*> lists[] = {{"m", &o.m},
                                                                       {"n", &o.n},
                                                                       {"k", &o.k},
                                                                       {"lda", &o.lda},
                                                                       {"ldb", &o.ldb},
                                                                       {"ldc", &o.ldc},
                                                                       {"stride_a", &o.stride_a},
                                                                       {"stride_b", &o.stride_b},
                                                                       {"stride_c", &o.stride_c}};
  for (const auto& [name, list] : lists) {
    if (list->size() != o.m.size()) {
      return Invalid(name, " has ", list->size(), " entries, but m has ", o.m.size());
    }
    for (size_t i = 0; i < list->size(); ++i) {
      if ((*list)[i] < 0) return Invalid(name, "[", i, "] is ", (*list)[i], ", which is negative");
    }
  }
  return absl::OkStatus();
}

// One member's matrices in one flat array: for each head, `lines` runs of `line_length` elements.
struct Footprint {
  int64_t base;
  int64_t heads;
  int64_t head_stride;
  int64_t lines;
  int64_t line_stride;
  int64_t line_length;

  int64_t size() const { return SatMul(heads, lines, line_length); }

  // Past the last element. The footprint is not empty.
  int64_t end() const {
    return SatAdd(base, SatMul(heads - 1, head_stride), SatMul(lines - 1, line_stride),
                  line_length);
  }

  // Whether it covers size() elements from `base` on, once each. Strides can do that only by
  // counting like the digits of a number.
  bool IsCompact() const {
    std::array<std::pair<int64_t, int64_t>, 2> axes = {
        {{line_stride, lines}, {head_stride, heads}}};
    std::sort(axes.begin(), axes.end());
    int64_t covered = line_length;
    for (const auto& [stride, length] : axes) {
      if (length > 1 && stride != covered) return false;
      covered = SatMul(covered, length);
    }
    return true;
  }

  // A stride that is never taken can be anything, so it is replaced by a tame one.
  template <typename View>
  View ViewOf(const OutputRef& array, DType dtype, bool transposed) const {
    if (size() == 0) return {nullptr, dtype};
    const int64_t leading = lines > 1 ? line_stride : line_length;
    return {array.Advanced(base * SizeOf(dtype)), dtype, transposed ? 1 : leading,
            transposed ? leading : 1, heads > 1 ? head_stride : 0};
  }
};

// Calls visit(member, a's footprint, b's, y's) for each member that has results.
template <typename Visit>
absl::Status ForEachMember(const Options& o, Visit visit) {
  Footprint a = {};
  Footprint b = {};
  Footprint y = {};
  for (size_t i = 0; i < o.m.size(); ++i) {
    a = {SatAdd(a.base, a.size()), o.head_num, o.stride_a[i], o.m[i], o.lda[i], o.k[i]};
    b = {SatAdd(b.base, b.size()), o.head_num, o.stride_b[i], o.k[i], o.ldb[i], o.n[i]};
    y = {SatAdd(y.base, y.size()), o.head_num, o.stride_c[i], o.m[i], o.ldc[i], o.n[i]};
    if (o.transpose_a) std::swap(a.lines, a.line_length);
    if (o.transpose_b) std::swap(b.lines, b.line_length);
    if (y.size() > 0) RETURN_IF_ERROR(visit(i, a, b, y));
  }
  return absl::OkStatus();
}

absl::Status CheckReads(const char* name, const DenseTensor& array, size_t member,
                        const Footprint& footprint) {
  if (footprint.size() == 0) return absl::OkStatus();
  if (footprint.end() > array.size()) {
    return Invalid("member ", member, " reads ",
                   footprint.end() == kTooLarge ? "past the end"
                                                : absl::StrCat("element ", footprint.end() - 1),
                   " of ", name, ", but ", name, " has ", array.size(), " elements");
  }
  // Overlapping rows and heads would let a tiny operand stand for any amount of work.
  constexpr int64_t kMaxReuse = 256;
  constexpr int64_t kAlwaysAllowed = 1 << 24;
  const int64_t limit = std::max(kMaxReuse * array.size(), kAlwaysAllowed);
  if (footprint.size() <= limit) return absl::OkStatus();
  return Exhausted("member ", member, "'s matrices overlap in ", name, " to make more than the ",
                   limit, " elements allowed");
}

}  // namespace

absl::StatusOr<Plan> PlanStridedBatchMatmul(const Tensor& a_operand, const Tensor& b_operand,
                                            Options options) {
  ASSIGN_OR_RETURN(const DenseTensor a, RequireDense("a", a_operand));
  ASSIGN_OR_RETURN(const DenseTensor b, RequireDense("b", b_operand));
  ASSIGN_OR_RETURN(const DType dtype, ResultDType({{"a", a_operand}, {"b", b_operand}}));
  RETURN_IF_ERROR(CheckLists(options));

  Plan plan = {.batch_key = BatchKey<Gemm>(dtype)};
  int64_t size = 0;
  int64_t groups = 0;
  RETURN_IF_ERROR(ForEachMember(
      options, [&](size_t i, const Footprint& in_a, const Footprint& in_b, const Footprint& in_y) {
        RETURN_IF_ERROR(CheckReads("a", a, i, in_a));
        RETURN_IF_ERROR(CheckReads("b", b, i, in_b));
        if (!in_y.IsCompact()) {
          return Invalid("ldc[", i, "] is ", options.ldc[i], " and stride_c[", i, "] is ",
                         options.stride_c[i], ", so member ", i,
                         "'s writes overlap or leave its own ", in_y.size(), " elements");
        }
        size = SatAdd(size, in_y.size());
        plan.flops += 2.0 * in_y.size() * options.k[i];
        ++groups;
        return absl::OkStatus();
      }));
  plan.results = {TensorType{dtype, {size}}};
  plan.result_bytes = BytesOf(dtype, {size});
  plan.host_bytes = groups * kBytesPerGemmGroup;

  plan.lower = [a, b, dtype, size, groups, o = std::move(options)](Lowering& lowering) -> Results {
    ASSIGN_OR_RETURN(DenseTensor left, PromotedNumbers(lowering, "a", a, dtype));
    ASSIGN_OR_RETURN(DenseTensor right, PromotedNumbers(lowering, "b", b, dtype));
    RETURN_IF_ERROR(Unify(lowering, dtype, {&left, &right}));
    ASSIGN_OR_RETURN(const DenseTensor y, lowering.NewTensor(dtype, {size}));
    RETURN_IF_ERROR(lowering.reserve()(groups * kBytesPerGemmGroup));
    Gemm gemm;
    gemm.groups.reserve(groups);
    RETURN_IF_ERROR(ForEachMember(
        o, [&](size_t i, const Footprint& in_a, const Footprint& in_b, const Footprint& in_y) {
          gemm.groups.push_back(
              {.count = o.head_num,
               .m = o.m[i],
               .n = o.n[i],
               .k = o.k[i],
               .a = in_a.ViewOf<MatrixView>(lowering.RefTo(left), left.dtype(), o.transpose_a),
               .b = in_b.ViewOf<MatrixView>(lowering.RefTo(right), right.dtype(), o.transpose_b),
               .y = in_y.ViewOf<MutableMatrixView>(lowering.RefTo(y), dtype, false)});
          return absl::OkStatus();
        }));
    if (groups > 0) lowering.Add(std::move(gemm));
    return ResultsOf(y);
  };
  return plan;
}

}  // namespace matlane::graph
