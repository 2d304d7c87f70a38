// Products that share b, computed as one taller product so that b is read once.

#ifndef MATLANE_KERNELS_CPU_GEMM_STACK_H_
#define MATLANE_KERNELS_CPU_GEMM_STACK_H_

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "kernels/cpu/gemm_epilogue.h"
#include "kernels/cpu/job.h"
#include "kernels/primitives.h"

namespace matlane::kernels::cpu {

// Groups that differ only in their rows of a and in their epilogues. The stack's rows are theirs,
// member after member.
class Stack {
 public:
  using Key = std::tuple<const void*, DType, int64_t, int64_t, int32_t, int64_t, int64_t, DType,
                         int32_t, DType>;

  // Whether the group can be stacked, and would gain by it.
  static bool Accepts(const GemmGroup& g);
  // Equal for the groups that may share a stack.
  static Key KeyOf(const GemmGroup& g);

  // The group must outlive the stack.
  void Add(const GemmGroup& g, const Work* work);

  int64_t rows() const { return rows_; }
  const GemmGroup& first() const { return *layers_[0].group; }
  const absl::InlinedVector<const Work*, 1>& works() const { return works_; }

  // Calls visit(group, part of a member's result, its first row within `tile`) for all of `tile`, a
  // region of the stack's result. Stops, and gives false, once one of the calls does.
  template <typename Visit>
  bool ForEachMember(const Region& tile, Visit visit) const {
    auto layer = std::partition_point(layers_.begin(), layers_.end(),
                                      [&](const Layer& l) { return l.end_row <= tile.row; });
    for (int64_t done = 0; done < tile.rows;) {
      if (tile.row + done == layer->end_row) ++layer;
      const GemmGroup& g = *layer->group;
      const int64_t row = tile.row + done - (layer->end_row - g.count * g.m);
      const int64_t rows = std::min(g.m - row % g.m, tile.rows - done);
      if (!visit(g, Region{row / g.m, row % g.m, tile.col, rows, tile.cols}, done)) return false;
      done += rows;
    }
    return true;
  }

 private:
  struct Layer {
    const GemmGroup* group;
    int64_t end_row;
  };

  absl::InlinedVector<Layer, 1> layers_;
  absl::InlinedVector<const Work*, 1> works_;
  int64_t rows_ = 0;
};

// A unit is a tile of the stack's result.
Job MakeJob(Stack stack, int threads);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_GEMM_STACK_H_
