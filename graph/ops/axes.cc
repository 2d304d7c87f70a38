#include "graph/ops/axes.h"

#include <algorithm>
#include <cstdlib>

#include "base/status.h"

namespace matlane::graph {
namespace {

absl::StatusOr<std::vector<int>> DistinctAxes(const char* field, const Shape& shape,
                                              std::span<const int64_t> axes) {
  const int64_t rank = std::ssize(shape);
  std::vector<int> distinct;
  for (const int64_t given : axes) {
    if (given < -rank || given >= rank) {
      return Invalid(field, " has ", given, ", but x has rank ", rank);
    }
    const auto axis = static_cast<int>(given < 0 ? given + rank : given);
    if (std::ranges::count(distinct, axis) > 0) {
      return Invalid(field, " names axis ", axis, " of x twice");
    }
    distinct.push_back(axis);
  }
  return distinct;
}

}  // namespace

absl::StatusOr<int> NormalizedAxis(const char* name, const Shape& shape, int64_t axis) {
  const int64_t rank = std::ssize(shape);
  if (axis < -rank || axis >= rank) {
    return Invalid("axis is ", axis, ", but ", name, " has rank ", rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

absl::StatusOr<std::vector<int>> NormalizedPermutation(const Shape& shape,
                                                       std::span<const int64_t> axes) {
  if (axes.size() != shape.size()) {
    return Invalid("axes has length ", axes.size(), ", but x has rank ", shape.size());
  }
  return DistinctAxes("axes", shape, axes);
}

Shape PermutedShape(const Shape& shape, std::span<const int> permutation) {
  Shape permuted;
  for (const int axis : permutation) permuted.push_back(shape[axis]);
  return permuted;
}

absl::StatusOr<AxisSlice> NormalizedSlice(const Shape& shape, const SliceOptions& options) {
  ASSIGN_OR_RETURN(const int axis, NormalizedAxis("x", shape, options.axis));
  if (options.step == 0) return Invalid("step is 0, but must be positive or negative");
  const int64_t dim = shape[axis];
  const bool backwards = options.step < 0;
  const int64_t lowest = backwards ? -1 : 0;
  const int64_t highest = dim + lowest;
  const auto bound = [&](std::optional<int64_t> given, int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + dim : *given, lowest, highest) : otherwise;
  };
  const int64_t start = bound(options.start, backwards ? highest : lowest);
  const int64_t stop = bound(options.stop, backwards ? lowest : highest);
  const int64_t distance = backwards ? start - stop : stop - start;
  if (distance <= 0) return AxisSlice{axis};
  const int64_t length = CeilDiv(distance, std::abs(std::max(options.step, -kTooLarge)));
  return AxisSlice{axis, start, length > 1 ? options.step : 1, length};
}

absl::StatusOr<AxisSet> NormalizedAxes(const Shape& shape, const std::optional<Shape>& axes) {
  if (!axes) return AxisSet((1U << shape.size()) - 1);
  ASSIGN_OR_RETURN(const std::vector<int> distinct, DistinctAxes("axis", shape, *axes));
  AxisSet set;
  for (const int axis : distinct) set[axis] = true;
  return set;
}

Shape ReducedShape(const Shape& shape, AxisSet axes, bool keepdims) {
  Shape reduced;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!axes[axis] || keepdims) reduced.push_back(axes[axis] ? 1 : shape[axis]);
  }
  return reduced;
}

int64_t SizeBefore(const Shape& shape, int axis) {
  return SatProduct(std::span(shape).first(axis));
}

int64_t SizeAfter(const Shape& shape, int axis) {
  return SatProduct(std::span(shape).subspan(axis + 1));
}

}  // namespace matlane::graph
