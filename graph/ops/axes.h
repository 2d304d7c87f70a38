// Checks the axes and slices that callers give, and restates them as counted from the front. Shapes
// have at most kMaxRank dimensions.

#ifndef MATLANE_GRAPH_OPS_AXES_H_
#define MATLANE_GRAPH_OPS_AXES_H_

#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "matlane/options.h"
#include "tensor/sizes.h"

namespace matlane::graph {

// `name` is that of the operand which has `shape`.
absl::StatusOr<int> NormalizedAxis(const char* name, const Shape& shape, int64_t axis);

// For each axis of the result, the axis of x that it is.
absl::StatusOr<std::vector<int>> NormalizedPermutation(const Shape& shape,
                                                       std::span<const int64_t> axes);
Shape PermutedShape(const Shape& shape, std::span<const int> permutation);

// The indices start + i * step along an axis, for i below `length`. All are in range. The step may
// be negative, and is 1 unless there are two indices or more.
struct AxisSlice {
  int axis = 0;
  int64_t start = 0;
  int64_t step = 1;
  int64_t length = 0;
};
absl::StatusOr<AxisSlice> NormalizedSlice(const Shape& shape, const SliceOptions& options);

using AxisSet = std::bitset<kMaxRank>;

// The axes that a reduction's `axis` names, which without one are all.
absl::StatusOr<AxisSet> NormalizedAxes(const Shape& shape, const std::optional<Shape>& axes);
Shape ReducedShape(const Shape& shape, AxisSet axes, bool keepdims);

// The products of the lengths before and after an axis. They saturate.
int64_t SizeBefore(const Shape& shape, int axis);
int64_t SizeAfter(const Shape& shape, int axis);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_AXES_H_
