#include "graph/passes/map_axes.h"

#include <algorithm>
#include <utility>

namespace matlane::graph {
namespace {

// The writer's axis on which a step of `stride` elements of its result lies, or -1.
int AxisWithin(const Map& writer, int64_t stride) {
  for (int axis = 0; axis < writer.rank; ++axis) {
    const int64_t own = writer.y.strides[axis];
    if (writer.shape[axis] > 1 && stride % own == 0 && stride / own < writer.shape[axis])
      return axis;
  }
  return -1;
}

}  // namespace

void Collapse(Map& map) {
  absl::InlinedVector<Extents*, 4> operands = {&map.y.strides};
  ForEachInput(map, [&](StridedView& input) { operands.push_back(&input.strides); });
  int rank = 0;
  for (int axis = 0; axis < map.rank; ++axis) {
    const int64_t length = map.shape[axis];
    if (length == 1) continue;
    const bool joins = rank > 0 && std::ranges::all_of(operands, [&](const Extents* strides) {
                         return (*strides)[rank - 1] == (*strides)[axis] * length;
                       });
    if (joins) --rank;
    map.shape[rank] = joins ? map.shape[rank] * length : length;
    for (Extents* strides : operands) (*strides)[rank] = (*strides)[axis];
    ++rank;
  }
  if (rank == 0) {
    map.shape[rank++] = 1;
    for (Extents* strides : operands) (*strides)[0] = 1;
  }
  map.rank = rank;
}

bool WritesCompactly(const Map& map) {
  absl::InlinedVector<std::pair<int64_t, int64_t>, kMaxRank> axes;
  for (int axis = 0; axis < map.rank; ++axis) {
    if (map.shape[axis] > 1) axes.emplace_back(map.y.strides[axis], map.shape[axis]);
  }
  std::sort(axes.begin(), axes.end());
  int64_t covered = 1;
  for (const auto& [stride, length] : axes) {
    if (stride != covered) return false;
    covered *= length;
  }
  return map.y.data.offset == 0;
}

std::optional<Walk> Walk::Of(const Map& writer, std::span<const int64_t> shape,
                             std::span<const int64_t> strides, int64_t first_element) {
  Walk walk;
  for (int axis = 0; axis < writer.rank; ++axis) {
    if (writer.shape[axis] == 1) continue;
    walk.start_[axis] = first_element / writer.y.strides[axis] % writer.shape[axis];
  }
  // The walk must not run off the end of an axis, and so carry into the next.
  Extents reach = walk.start_;
  for (int from = 0; from < std::ssize(shape); ++from) {
    if (shape[from] == 1 || strides[from] == 0) {
      walk.axes_.push_back({shape[from], from, 1, 0, 0});
      continue;
    }
    const int outermost = walk.rank();
    for (int64_t taken = 1; taken < shape[from];) {
      const int axis = AxisWithin(writer, strides[from] * taken);
      if (axis < 0) return std::nullopt;
      const int64_t step = strides[from] * taken / writer.y.strides[axis];
      const int64_t left = shape[from] / taken;
      const int64_t extent = std::min(left, CeilDiv(writer.shape[axis], step));
      reach[axis] += (extent - 1) * step;
      if (left % extent != 0 || reach[axis] >= writer.shape[axis]) return std::nullopt;
      walk.axes_.insert(walk.axes_.begin() + outermost, {extent, from, taken, axis, step});
      taken *= extent;
    }
  }
  if (walk.rank() > kMaxRank) return std::nullopt;
  return walk;
}

Extents Walk::shape() const {
  Extents shape = {};
  for (int i = 0; i < rank(); ++i) shape[i] = axes_[i].extent;
  return shape;
}

StridedView Walk::Through(const StridedView& writers_input) const {
  int64_t first = 0;
  for (int axis = 0; axis < kMaxRank; ++axis) first += start_[axis] * writers_input.strides[axis];
  StridedView view = {writers_input.data.Advanced(first * SizeOf(writers_input.dtype)),
                      writers_input.dtype};
  for (int i = 0; i < rank(); ++i) {
    view.strides[i] = axes_[i].writers_step * writers_input.strides[axes_[i].writers_axis];
  }
  return view;
}

Extents Walk::Split(const Extents& readers_strides) const {
  Extents strides = {};
  for (int i = 0; i < rank(); ++i) {
    strides[i] = axes_[i].readers_step * readers_strides[axes_[i].readers_axis];
  }
  return strides;
}

}  // namespace matlane::graph
