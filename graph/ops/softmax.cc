#include <algorithm>

#include "base/allocator.h"
#include "base/status.h"
#include "graph/ops/axes.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "graph/ops/sparse_steps.h"
#include "tensor/sparse_check.h"

namespace matlane::graph {
namespace {

struct Operand {
  const char* name;
  Tensor tensor;
  // Set if it is sparse.
  std::optional<SparseForm> form;
  // Counted from the front.
  int axis;
  // The result's.
  DType dtype;
};

// A tensor's values as the segments that a softmax runs over.
struct Groups {
  // Promoted.
  Tensor tensor;
  Segments segments;
  // How to rearrange the values to make each group contiguous. Empty if they are.
  Buffer order;

  Tensor With(DenseTensor values) const {
    if (tensor.sparse() == nullptr) return values;
    return WithValues(*tensor.sparse(), std::move(values));
  }
};

Segments DenseSegments(const Shape& shape, int axis) {
  return {.count = SizeBefore(shape, axis), .length = shape[axis], .width = SizeAfter(shape, axis)};
}

// Where each run of `count` elements starts, and where the last ends.
template <typename SameRun>
Buffer RunOffsets(int64_t count, SameRun continues) {
  auto offsets = ReservedVector<int64_t>(count + 1);
  offsets.push_back(0);
  for (int64_t i = 1; i < count; ++i) {
    if (!continues(i)) offsets.push_back(i);
  }
  offsets.push_back(count);
  return Buffer::Adopt(std::move(offsets));
}

// The groups along a sparse axis, and the order that the values need, if any.
struct Runs {
  Buffer offsets;
  Buffer order;
};

absl::Status MakeResident(Allocator& allocator, Runs& runs) {
  RETURN_IF_ERROR(graph::MakeResident(allocator, runs.offsets, Readers::kKernelsAndHost));
  return graph::MakeResident(allocator, runs.order, Readers::kKernelsAndHost);
}

absl::StatusOr<Runs> RunsAlong(const SparseTensor& x, const SparseForm& form, int axis,
                               const Reserve& reserve) {
  const int64_t count = x.nnz() * form.block_size();
  const int plain_axis = form.sparse_rank - (CompressesColumns(x.layout) ? 2 : 1);
  if (axis == plain_axis && x.layout == Layout::kCoo) {
    RETURN_IF_ERROR(reserve((count + 1) * sizeof(int64_t)));
    return VisitIndices(x.indices, [&](auto indices) {
      return Runs{RunOffsets(count, [&](int64_t i) {
        for (int other = 0; other < axis; ++other) {
          if (indices[other * count + i] != indices[other * count + i - 1]) return false;
        }
        return true;
      })};
    });
  }
  if (axis == plain_axis && form.block_size() == 1) {
    RETURN_IF_ERROR(reserve(x.compressed_indices.size() * sizeof(int64_t)));
    return Runs{Buffer::Adopt(JoinedOffsets(x, form))};
  }
  RETURN_IF_ERROR(reserve(SortingBytes(count, form.sparse_rank)));
  Coordinates others = CoordinatesOf(x, form);
  others.erase(others.begin() + axis);
  ASSIGN_OR_RETURN(std::vector<int64_t> order, SortCoordinates(others, count, reserve));
  return Runs{
      RunOffsets(count, [&](int64_t i) { return RepeatsPrevious(others, others.size(), i); }),
      Buffer::Adopt(std::move(order))};
}

absl::StatusOr<Groups> GroupsOf(Lowering& lowering, const Operand& x) {
  const int axis = x.axis;
  if (!x.form) {
    ASSIGN_OR_RETURN(const DenseTensor dense, Promoted(lowering, x.name, x.tensor, x.dtype));
    return Groups{dense, DenseSegments(dense.shape(), axis)};
  }
  const SparseForm& form = *x.form;
  ASSIGN_OR_RETURN(const SparseTensor sorted,
                   Promoted(lowering, x.name, *x.tensor.sparse(), form, x.dtype));
  Groups groups = {sorted};
  if (sorted.values.size() == 0) return groups;
  if (axis >= form.sparse_rank) {
    const int from_end = static_cast<int>(form.shape.size()) - axis;
    groups.segments = DenseSegments(sorted.values.shape(), sorted.values.rank() - from_end);
    return groups;
  }
  ASSIGN_OR_RETURN(const Runs runs,
                   lowering.Derived<Runs>(AnalysisOf(sorted), {"runs", {axis}}, [&] {
                     return RunsAlong(sorted, form, axis, lowering.reserve());
                   }));
  groups.order = runs.order;
  groups.segments = {.count = std::ssize(runs.offsets.as<int64_t>()) - 1,
                     .offsets = lowering.RefTo(runs.offsets),
                     .width = form.dense_size()};
  return groups;
}

absl::StatusOr<Operand> Check(const char* name, const Tensor& x, int64_t axis, DType dtype) {
  ASSIGN_OR_RETURN(std::optional<SparseForm> form, RequireDenseOrSparse(name, x));
  ASSIGN_OR_RETURN(const int along, NormalizedAxis(name, x.shape(), axis));
  return Operand{name, x, std::move(form), along, dtype};
}

Plan PlanLike(const Operand& x, uint32_t batch_key, std::function<Results(Lowering&)> lower) {
  constexpr double kFlopsPerElement = 32;
  return {.results = {TypeLike(x.tensor, x.dtype)},
          .batch_key = batch_key,
          .flops = kFlopsPerElement * x.tensor.stored_values().size(),
          .result_bytes = BytesAs(x.dtype, x.tensor),
          .lower = std::move(lower)};
}

Results Lower(Lowering& lowering, const Operand& x, bool logarithm) {
  ASSIGN_OR_RETURN(const Groups groups, GroupsOf(lowering, x));
  const DenseTensor& values = groups.tensor.stored_values();
  if (values.size() == 0) return Rounded(lowering, x.dtype, {groups.tensor});
  const int64_t width = groups.segments.width;
  ASSIGN_OR_RETURN(const DenseTensor in, Reordered(lowering, values, groups.order, width));
  ASSIGN_OR_RETURN(DenseTensor out, lowering.NewTensor(in.dtype(), in.shape()));
  lowering.Add(
      Softmax{groups.segments, in.dtype(), lowering.RefTo(in), lowering.RefTo(out), logarithm});
  ASSIGN_OR_RETURN(out, Restored(lowering, out, groups.order, width));
  return Rounded(lowering, x.dtype, {groups.With(out)});
}

Results LowerGrad(Lowering& lowering, const Operand& y, const Tensor& grad) {
  ASSIGN_OR_RETURN(const Groups groups, GroupsOf(lowering, y));
  ASSIGN_OR_RETURN(DenseTensor g,
                   y.form ? PromotedGradientAt(lowering, grad, *groups.tensor.sparse(), y.dtype)
                          : Promoted(lowering, "grad", grad, y.dtype));
  if (g.size() == 0) return Rounded(lowering, y.dtype, {groups.tensor});
  const int64_t width = groups.segments.width;
  ASSIGN_OR_RETURN(g, Reordered(lowering, g, groups.order, width));
  ASSIGN_OR_RETURN(DenseTensor in,
                   Reordered(lowering, groups.tensor.stored_values(), groups.order, width));
  RETURN_IF_ERROR(Unify(lowering, y.dtype, {&in, &g}));
  ASSIGN_OR_RETURN(DenseTensor dx, lowering.NewTensor(in.dtype(), in.shape()));
  lowering.Add(SoftmaxGrad{groups.segments, in.dtype(), lowering.RefTo(in), lowering.RefTo(g),
                           lowering.RefTo(dx)});
  ASSIGN_OR_RETURN(dx, Restored(lowering, dx, groups.order, width));
  return Rounded(lowering, y.dtype, {groups.With(dx)});
}

}  // namespace

absl::StatusOr<Plan> PlanSoftmax(const Tensor& x, int64_t axis) {
  ASSIGN_OR_RETURN(const DType dtype, ResultDType({{"x", x}}));
  ASSIGN_OR_RETURN(const Operand in, Check("x", x, axis, dtype));
  return PlanLike(in, BatchKey<Softmax>(dtype),
                  [in](Lowering& lowering) { return Lower(lowering, in, /*logarithm=*/false); });
}

absl::StatusOr<Plan> PlanLogSoftmax(const Tensor& x, int64_t axis) {
  RETURN_IF_ERROR(RequireDense("x", x).status());
  RETURN_IF_ERROR(RequireFloat("x", x.dtype()));
  ASSIGN_OR_RETURN(const Operand in, Check("x", x, axis, x.dtype()));
  return PlanLike(in, BatchKey<Softmax>(in.dtype),
                  [in](Lowering& lowering) { return Lower(lowering, in, /*logarithm=*/true); });
}

absl::StatusOr<Plan> PlanSoftmaxGrad(const Tensor& y, const Tensor& grad, int64_t axis) {
  ASSIGN_OR_RETURN(const DType dtype, ResultDType({{"y", y}, {"grad", grad}}));
  ASSIGN_OR_RETURN(const Operand in, Check("y", y, axis, dtype));
  RETURN_IF_ERROR(CheckGradient(grad, y.shape(), dtype));
  return PlanLike(in, BatchKey<SoftmaxGrad>(dtype),
                  [in, grad](Lowering& lowering) { return LowerGrad(lowering, in, grad); });
}

}  // namespace matlane::graph
