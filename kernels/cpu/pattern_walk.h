// How Sddmm, Spmm and Attention go through a pattern: ordinary rows in batches, and groups of rows
// and rows of blocks in panels. simd/sparse_rows.h describes both.

#ifndef MATLANE_KERNELS_CPU_PATTERN_WALK_H_
#define MATLANE_KERNELS_CPU_PATTERN_WALK_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/block_cursor.h"
#include "kernels/cpu/job.h"
#include "kernels/cpu/place.h"
#include "kernels/cpu/row_group.h"
#include "kernels/cpu/schedule_choice.h"

namespace matlane::kernels::cpu {

// The most that a batch's rows times the dense width may be.
inline constexpr int64_t kBatchElements = 1 << 18;

// Whether a dense result is so large that it should go past the caches, where it would only evict
// the rows that are gathered. A half type's is read again, to be rounded.
template <typename S>
bool ShouldStream(int64_t elements) {
  constexpr int64_t kLargestCachedResult = 4 << 20;
  return std::is_same_v<S, Arithmetic<S>> && elements > kLargestCachedResult / int64_t{sizeof(S)};
}

struct Walk {
  // Members of the operation. Consecutive ones share each member of the pattern.
  int64_t count;
  // Its width is the number of multiply-adds per value.
  StepKind kind;
  // Whether places may be listed. The choice is timed, and can change the order of a sum.
  bool may_schedule = false;
  // If rows may be split: the number of doubles in a slice's partial result.
  std::optional<int64_t> partial_size;
  // Whether bands are worth looking for.
  bool bands = true;
};

// A kernel, for one range of a job.
class PatternVisitor {
 public:
  virtual void RunBatch(Place place, RowBatch batch) = 0;
  virtual void RunBlocks(Place place, const BlockCursor& blocks) = 0;
  // False if it cannot, or the gaps spoiled the result. The rows are then visited as batches.
  virtual bool RunGroup(Place place, const GroupCursor& group) = 0;

  // For a row that is split: takes some of its entries, at most kLongestChain, into a partial
  // result. The other then gets those of all slices.
  virtual void RunPiece(Place /*place*/, RowBatch /*piece*/, double* /*partial*/) {}
  virtual void Merge(Place /*place*/, Rows<const double> /*partials*/, int64_t /*slices*/) {}

 protected:
  ~PatternVisitor() = default;
};

// Makes a visitor, and passes it on.
using WithVisitor = std::function<void(Worker&, absl::FunctionRef<void(PatternVisitor&)>)>;

Job MakeWalkJob(const Pattern& pattern, const Walk& walk, WithVisitor with_visitor);

// A job in which each range makes a Kernel(op, worker).
template <typename Kernel, typename Primitive>
Job WalkPattern(const Primitive& op, const Walk& walk) {
  return MakeWalkJob(*op.pattern, walk,
                     [&op](Worker& worker, absl::FunctionRef<void(PatternVisitor&)> use) {
                       Kernel kernel(op, worker);
                       use(kernel);
                     });
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_PATTERN_WALK_H_
