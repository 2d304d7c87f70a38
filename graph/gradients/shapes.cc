// The gradients of the operators that move elements without arithmetic.

#include <algorithm>

#include "graph/gradients/rules.h"
#include "graph/ops/operators.h"
#include "graph/ops/sparse_steps.h"
#include "graph/ops/values_at.h"
#include "tensor/coordinates.h"
#include "tensor/scalar.h"

namespace matlane::graph {
namespace {

int FromStart(int64_t axis, const Shape& shape) {
  return static_cast<int>(axis < 0 ? axis + std::ssize(shape) : axis);
}

// For an operator whose result is its operand, in another form or repeated.
void PassOn(Backward& backward) {
  backward.Give("x", [&] { return backward.Of(backward.grad()); });
}

// The first index of a slice that is not empty.
int64_t FirstIndex(const SliceOptions& slice, int64_t length) {
  const int64_t start = slice.start.value_or(slice.step > 0 ? 0 : -1);
  return std::clamp<int64_t>(start < 0 ? start + length : start, 0, length - 1);
}

// Undoes a slice of `g_shape` along an axis of `length`, with zeros where it took nothing.
Term Unsliced(const Term& g, Shape g_shape, int axis, int64_t first, int64_t step, int64_t length) {
  Backward& backward = *g.backward;
  const int64_t count = g_shape[axis];
  const auto zeros = [&](int64_t rows) {
    g_shape[axis] = rows;
    const DenseTensor zero = backward.Check(DenseTensor::Zeros(g.tensor.dtype(), {}));
    return BroadcastTo(backward.Of(zero), g_shape).tensor;
  };
  if (step == 1) {
    return backward.Apply(
        PlanConcat({zeros(first), g.tensor, zeros(length - first - count)}, axis));
  }
  std::vector<int64_t> sources = backward.NewIndices(length);
  std::ranges::fill(sources, count);
  for (int64_t i = 0; i < count && !sources.empty(); ++i) sources[first + i * step] = i;
  const Term padded = backward.Apply(PlanConcat({g.tensor, zeros(1)}, axis));
  return backward.Apply(PlanTake(padded.tensor, DenseTensor::FromVector(std::move(sources)), axis));
}

// The same for a sparse g, as a COO tensor of `shape` whose entries may be out of order.
absl::StatusOr<Tensor> UnslicedSparse(Backward& backward, const Shape& shape, int axis,
                                      int64_t first, int64_t step) {
  const SparseTensor& g = *backward.grad().sparse();
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("grad", g));
  const int64_t elements = g.nnz() * form.block_size();
  RETURN_IF_ERROR(backward.lowering().reserve()(SatMul(elements, form.sparse_rank, 16)));
  Coordinates coordinates = CoordinatesOf(g, form);
  Shape value_shape = form.dense_shape();
  value_shape.insert(value_shape.begin(), elements);
  Term values = Reshape(backward.Of(g.values), value_shape);
  if (axis < form.sparse_rank) {
    for (int64_t& place : coordinates[axis]) place = first + place * step;
  } else {
    values = Unsliced(values, value_shape, axis - form.sparse_rank + 1, first, step, shape[axis]);
  }
  std::vector<int64_t> indices;
  indices.reserve(elements * form.sparse_rank);
  for (const auto& list : coordinates) indices.insert(indices.end(), list.begin(), list.end());
  SparseTensor coo = {
      .layout = Layout::kCoo, .shape = shape, .values = values.tensor.stored_values()};
  ASSIGN_OR_RETURN(coo.indices,
                   DenseTensor::FromVector({form.sparse_rank, elements}, std::move(indices)));
  return coo;
}

// Each of the given values gets the gradient of the entry that it went into.
void DifferentiateConstructor(Backward& backward, SparseTensor given) {
  backward.Give("values", [&] {
    Lowering& lowering = backward.lowering();
    given.shape = backward.result().shape();
    for (DenseTensor* indices : {&given.indices, &given.compressed_indices, &given.plain_indices}) {
      *indices = backward.Check(lowering.OnHost(*indices));
    }
    if (!backward.status().ok()) return backward.Of({});
    return backward.Of(backward.Check(ValuesAtUnsorted(lowering, backward.grad(), given)));
  });
}

}  // namespace

void DifferentiateConvert(Backward& backward, const Tensor& /*x*/,
                          const ConvertOptions& /*options*/) {
  PassOn(backward);
}

void DifferentiateBroadcastTo(Backward& backward, const Tensor& /*x*/, const Shape& /*shape*/) {
  PassOn(backward);
}

void DifferentiateEliminateZeros(Backward& backward, const Tensor& /*x*/) { PassOn(backward); }

void DifferentiateStopGradient(Backward& /*backward*/, const Tensor& /*x*/) {}

void DifferentiateReshape(Backward& backward, const Tensor& x, const Shape& /*shape*/) {
  backward.Give("x", [&] { return Reshape(backward.Of(backward.grad()), x.shape()); });
}

void DifferentiateValues(Backward& backward, const Tensor& x) {
  backward.Give("x",
                [&] { return backward.Of(WithValues(*x.sparse(), *backward.grad().dense())); });
}

void DifferentiateWithValues(Backward& backward, const Tensor& /*x*/, const Tensor& /*values*/) {
  backward.Give("values", [&] { return backward.Of(backward.grad().stored_values()); });
}

void DifferentiateSparseCompressedTensor(Backward& backward, const Tensor& compressed_indices,
                                         const Tensor& plain_indices, const Tensor& values,
                                         const SparseCompressedTensorOptions& options) {
  DifferentiateConstructor(backward, {.layout = options.layout,
                                      .compressed_indices = *compressed_indices.dense(),
                                      .plain_indices = *plain_indices.dense(),
                                      .values = *values.dense()});
}

void DifferentiateSparseCooTensor(Backward& backward, const Tensor& indices, const Tensor& values,
                                  const SparseCooTensorOptions& /*options*/) {
  DifferentiateConstructor(
      backward, {.layout = Layout::kCoo, .indices = *indices.dense(), .values = *values.dense()});
}

void DifferentiatePermuteDims(Backward& backward, const Tensor& x, const Shape& axes) {
  Shape inverse(axes.size());
  for (int i = 0; i < std::ssize(axes); ++i) inverse[FromStart(axes[i], x.shape())] = i;
  backward.Give("x", [&] { return backward.Apply(PlanPermuteDims(backward.grad(), inverse)); });
}

void DifferentiateSlice(Backward& backward, const Tensor& x, const SliceOptions& options) {
  const int axis = FromStart(options.axis, x.shape());
  const int64_t length = x.shape()[axis];
  const int64_t first = FirstIndex(options, length);
  const Tensor& g = backward.grad();
  backward.Give("x", [&] {
    if (g.sparse() == nullptr)
      return Unsliced(backward.Of(g), g.shape(), axis, first, options.step, length);
    return backward.Of(
        backward.Check(UnslicedSparse(backward, x.shape(), axis, first, options.step)));
  });
}

void DifferentiateConcat(Backward& backward, const std::vector<Tensor>& tensors, int64_t axis) {
  int64_t start = 0;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const int64_t stop = start + tensors[i].shape()[FromStart(axis, tensors[i].shape())];
    backward.Give(absl::StrCat("tensors[", i, "]"), [&] {
      return backward.Apply(PlanSlice(backward.grad(), {axis, start, stop}));
    });
    start = stop;
  }
}

void DifferentiateTake(Backward& backward, const Tensor& x, const Tensor& indices, int64_t axis) {
  backward.Give("x", [&] {
    const std::span<const int64_t> shape = x.shape();
    const int along = FromStart(axis, x.shape());
    const int64_t length = shape[along];
    const int64_t count = SatProduct(indices.shape());
    const DenseTensor given = backward.Check(backward.lowering().OnHost(*indices.dense()));
    const auto at = [&](int64_t i) {
      return LoadScalar<int64_t>(given.buffer().data(), given.dtype(), i);
    };
    bool from_end = false;
    for (int64_t i = 0; i < given.size() && !from_end; ++i) from_end = at(i) < 0;
    // Resident indices that can be used as they are keep their analysis.
    Term index = Reshape(backward.Of(indices), {count});
    if (from_end) {
      std::vector<int64_t> rows = backward.NewIndices(count);
      for (int64_t i = 0; i < std::ssize(rows); ++i)
        rows[i] = at(i) < 0 && at(i) >= -length ? at(i) + length : at(i);
      index = backward.Of(DenseTensor::FromVector(std::move(rows)));
    }
    const Term g = Reshape(backward.Of(backward.grad()), {SatProduct(shape.first(along)), count,
                                                          SatProduct(shape.subspan(along + 1))});
    return Reshape(SwapAxes(SegmentSum(SwapAxes(g, 3, 0, 1), index.tensor, length), 3, 0, 1),
                   x.shape());
  });
}

}  // namespace matlane::graph
