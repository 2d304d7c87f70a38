// Arithmetic on the axes of maps.

#ifndef MATLANE_GRAPH_PASSES_MAP_AXES_H_
#define MATLANE_GRAPH_PASSES_MAP_AXES_H_

#include <cstdint>
#include <optional>
#include <span>

#include "absl/container/inlined_vector.h"
#include "graph/kernel_names.h"

namespace matlane::graph {

// Calls visit(view) for a, and for the links' operands that are present.
template <typename Visit>
void ForEachInput(Map& map, Visit visit) {
  visit(map.a);
  for (Link<StridedView>& link : map.chain) {
    if (link.operand.data.present()) visit(link.operand);
    if (link.third.data.present()) visit(link.third);
  }
}

inline int64_t ElementCount(const Map& map) {
  return SatProduct(std::span(map.shape).first(map.rank));
}

// Gives a map that is not empty as few axes as it can have.
void Collapse(Map& map);

// Whether the map writes exactly the first ElementCount(map) elements of its value.
bool WritesCompactly(const Map& map);

// A reader's walk over what a map wrote, restated as a walk over that map's own axes. One of the
// reader's axes splits into several if it runs across several of the writer's.
class Walk {
 public:
  // The writer must write compactly. Empty if no strides describe the walk.
  static std::optional<Walk> Of(const Map& writer, std::span<const int64_t> shape,
                                std::span<const int64_t> strides, int64_t first_element);

  int rank() const { return static_cast<int>(axes_.size()); }
  Extents shape() const;

  // The elements of one of the writer's inputs from which those of the walk are computed.
  StridedView Through(const StridedView& writers_input) const;
  // The strides, on the new axes, of one of the reader's other operands.
  Extents Split(const Extents& readers_strides) const;

 private:
  struct Axis {
    int64_t extent;
    // One step along it is `readers_step` steps along an axis of the reader's, and likewise.
    int readers_axis;
    int64_t readers_step;
    int writers_axis;
    int64_t writers_step;
  };

  absl::InlinedVector<Axis, kMaxRank> axes_;
  // Where it starts, along each of the writer's axes.
  Extents start_ = {};
};

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_PASSES_MAP_AXES_H_
