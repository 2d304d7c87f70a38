// The operators that move elements and compute nothing. Fusion drops their copies wherever the
// reader takes strides.

#include <algorithm>
#include <string>

#include "base/status.h"
#include "graph/ops/axes.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/promotion.h"
#include "graph/ops/sparse_algebra.h"

namespace matlane::graph {
namespace {

// `copy` gives a dense tensor of that type.
Plan CopyPlan(DType dtype, const Shape& shape,
              std::function<absl::StatusOr<DenseTensor>(Lowering&)> copy) {
  return {.results = {TensorType{dtype, shape}},
          .batch_key = BatchKey<Map>(dtype),
          .flops = static_cast<double>(SatProduct(shape)),
          .result_bytes = BytesOf(dtype, shape),
          .lower = [copy = std::move(copy)](Lowering& lowering) -> Results {
            ASSIGN_OR_RETURN(const DenseTensor y, copy(lowering));
            return ResultsOf(y);
          }};
}

absl::StatusOr<DenseTensor> Reversed(Lowering& lowering, const DenseTensor& x, int axis) {
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(x.dtype(), x.shape()));
  if (y.size() == 0) return y;
  lowering.Add(Gather{.count = x.dim(axis),
                      .width = SizeAfter(x.shape(), axis),
                      .dtype = x.dtype(),
                      .x = lowering.RefTo(x),
                      .y = lowering.RefTo(y),
                      .outer = SizeBefore(x.shape(), axis),
                      .rows = x.dim(axis)});
  return y;
}

// The slice, which goes forwards, of a contiguous tensor as [outer, slice.length, inner].
MutableStridedView ViewOf(Lowering& lowering, const DenseTensor& x, const AxisSlice& slice) {
  const int64_t inner = SizeAfter(x.shape(), slice.axis);
  return {lowering.RefTo(x).Advanced(slice.start * inner * SizeOf(x.dtype())),
          x.dtype(),
          {x.dim(slice.axis) * inner, slice.step * inner, 1}};
}

void CopySlice(Lowering& lowering, const DenseTensor& x, const AxisSlice& from,
               const DenseTensor& y, const AxisSlice& to) {
  if (x.size() == 0 || y.size() == 0) return;
  const MutableStridedView source = ViewOf(lowering, x, from);
  AddMap(lowering,
         {.rank = 3,
          .shape = {SizeBefore(y.shape(), to.axis), to.length, SizeAfter(y.shape(), to.axis)},
          .a = {source.data, source.dtype, source.strides},
          .y = ViewOf(lowering, y, to)});
}

// Part of x is always a copy, so that keeping it does not keep all of x.
absl::StatusOr<DenseTensor> Sliced(Lowering& lowering, const DenseTensor& x, const AxisSlice& slice,
                                   const Shape& shape) {
  const auto [axis, start, step, length] = slice;
  if (step < 0) {
    // No view has a negative stride.
    ASSIGN_OR_RETURN(
        const DenseTensor forwards,
        Sliced(lowering, x, {axis, start + (length - 1) * step, -step, length}, shape));
    return Reversed(lowering, forwards, axis);
  }
  if (shape == x.shape()) return x;
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(x.dtype(), shape));
  CopySlice(lowering, x, slice, y, {axis, 0, 1, length});
  return y;
}

std::string NameOfPart(size_t index) { return absl::StrCat("tensors[", index, "]"); }

absl::StatusOr<DType> JoinedDType(const std::vector<Tensor>& parts) {
  std::vector<std::string> names(parts.size());
  std::vector<NamedOperand> operands;
  operands.reserve(parts.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    names[i] = NameOfPart(i);
    operands.push_back({names[i].c_str(), parts[i]});
  }
  if (std::ranges::none_of(parts, IsFloat, &Tensor::dtype)) return IntegerDType(operands);
  return ResultDType(operands);
}

absl::StatusOr<DenseTensor> Joined(Lowering& lowering, const std::vector<Tensor>& parts, int axis,
                                   DType dtype, const Shape& shape) {
  // A cast and a copy for each part, in a list that doubles as it grows.
  RETURN_IF_ERROR(lowering.reserve()(4 * sizeof(Step) * parts.size()));
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(dtype, shape));
  int64_t start = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    DenseTensor part = *parts[i].dense();
    if (IsFloat(dtype) && part.dtype() != dtype) {
      ASSIGN_OR_RETURN(part, ImplicitlyCasted(lowering, NameOfPart(i).c_str(), part, dtype));
    }
    if (part.dtype() == dtype && part.shape() == shape) return part;
    const int64_t length = part.dim(axis);
    CopySlice(lowering, part, {axis, 0, 1, length}, y, {axis, start, 1, length});
    start += length;
  }
  return y;
}

}  // namespace

absl::StatusOr<Plan> PlanPermuteDims(const Tensor& operand, std::vector<int64_t> axes) {
  if (operand.sparse() != nullptr) return PlanSparsePermuteDims(*operand.sparse(), axes);
  ASSIGN_OR_RETURN(const DenseTensor x, RequireDense("x", operand));
  ASSIGN_OR_RETURN(const std::vector<int> order, NormalizedPermutation(x.shape(), axes));
  return CopyPlan(x.dtype(), PermutedShape(x.shape(), order),
                  [=](Lowering& lowering) { return Permuted(lowering, x, order); });
}

absl::StatusOr<Plan> PlanSlice(const Tensor& operand, const SliceOptions& options) {
  if (operand.sparse() != nullptr) return PlanSparseSlice(*operand.sparse(), options);
  ASSIGN_OR_RETURN(const DenseTensor x, RequireDense("x", operand));
  ASSIGN_OR_RETURN(const AxisSlice slice, NormalizedSlice(x.shape(), options));
  Shape shape = x.shape();
  shape[slice.axis] = slice.length;
  return CopyPlan(x.dtype(), shape,
                  [=](Lowering& lowering) { return Sliced(lowering, x, slice, shape); });
}

absl::StatusOr<Plan> PlanConcat(const std::vector<Tensor>& tensors, int64_t axis) {
  if (tensors.empty()) return Invalid("tensors is empty, but needs at least one tensor");
  const Shape& first = tensors.front().shape();
  ASSIGN_OR_RETURN(const int along, NormalizedAxis("tensors[0]", first, axis));
  Shape shape = first;
  int64_t length = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string name = NameOfPart(i);
    ASSIGN_OR_RETURN(const DenseTensor part, RequireDense(name.c_str(), tensors[i]));
    if (part.shape().size() == shape.size()) shape[along] = part.dim(along);
    if (part.shape() != shape) {
      return Invalid(HasShape(name.c_str(), part.shape()), ", but ", HasShape("tensors[0]", first),
                     ", and they may differ only in axis ", along);
    }
    length = SatAdd(length, shape[along]);
  }
  if (length == kTooLarge) return Invalid("the lengths of the tensors along the axis overflow");
  shape[along] = length;
  ASSIGN_OR_RETURN(const DType dtype, JoinedDType(tensors));
  return CopyPlan(dtype, shape, [=](Lowering& lowering) {
    return Joined(lowering, tensors, along, dtype, shape);
  });
}

absl::StatusOr<Plan> PlanBroadcastTo(const Tensor& operand, std::vector<int64_t> shape) {
  ASSIGN_OR_RETURN(const DenseTensor x, RequireDense("x", operand));
  const int64_t rank = std::ssize(shape);
  if (rank > kMaxRank) return Invalid("shape has rank ", rank, "; the limit is ", kMaxRank);
  for (int axis = 0; axis < rank; ++axis) {
    const auto own = static_cast<int>(axis + x.rank() - rank);
    if (shape[axis] == -1 && own >= 0) shape[axis] = x.dim(own);
    if (shape[axis] < 0) {
      return Invalid("shape has ", shape[axis], " in axis ", axis,
                     ", but a length must be at least 0, or -1 in an axis that x has");
    }
  }
  RETURN_IF_ERROR(RequireBroadcastsTo("x", x.shape(), shape));
  return CopyPlan(x.dtype(), shape, [=](Lowering& lowering) {
    return SatProduct(shape) == x.size() ? x.Reshaped(shape) : Broadcasted(lowering, x, shape);
  });
}

}  // namespace matlane::graph
