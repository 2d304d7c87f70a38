// How Sddmm, Spmm and Attention go through a pattern: ordinary rows in batches, and bands, long
// rows and rows of blocks in panels. simd/sparse_rows.h describes both.

#ifndef MATLANE_KERNELS_CPU_PATTERN_WALK_H_
#define MATLANE_KERNELS_CPU_PATTERN_WALK_H_

#include <cstdint>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/band.h"
#include "kernels/cpu/block_cursor.h"
#include "kernels/cpu/job.h"
#include "kernels/cpu/simd/sparse_rows.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

// The most that a batch's rows times the dense width may be.
inline constexpr int64_t kBatchElements = 1 << 18;

// Where a batch or a panel lies.
struct Place {
  // Among the `count` members of the operation, not of the pattern.
  int64_t member = 0;
  // The first row within the member, counting elements.
  int64_t row = 0;
  // The index of the first value among the pattern's.
  int64_t value = 0;
};

// Whether a dense result is so large that it should go past the caches, where it would only evict
// the rows that are gathered. A half type's is read again, to be rounded.
template <typename S>
bool ShouldStream(int64_t elements) {
  constexpr int64_t kLargestCachedResult = 4 << 20;
  return std::is_same_v<S, Arithmetic<S>> && elements > kLargestCachedResult / int64_t{sizeof(S)};
}

struct PatternVisitor {
  absl::FunctionRef<void(Place, RowBatch)> batch;
  absl::FunctionRef<void(Place, const BlockCursor&)> blocks;
  // False if the band's gaps spoiled the result. Its rows are then visited again, one by one.
  absl::FunctionRef<bool(Place, const BandCursor&)> band;
};

// The two halves of WalkPattern.
Job SizePatternJob(const Pattern& pattern, int64_t count, int64_t width);
void WalkUnits(const Pattern& pattern, int64_t count, int64_t width, int64_t begin, int64_t end,
               const PatternVisitor& visit, Worker& worker);

// A job over `count` members, consecutive ones sharing each member of the pattern. Each range makes
// a Kernel(op, worker), and visits with its RunBatch and RunPanels. `width` is the number of
// multiply-adds per value.
template <typename Kernel, typename Primitive>
Job WalkPattern(const Primitive& op, int64_t count, int64_t width) {
  Job job = SizePatternJob(*op.pattern, count, width);
  job.run = [&op, count, width](int64_t begin, int64_t end, Worker& worker) {
    Kernel kernel(op, worker);
    const auto batch = [&kernel](Place place, RowBatch rows) { kernel.RunBatch(place, rows); };
    const auto panels = [&kernel](Place place, const auto& cursor) {
      return kernel.RunPanels(place, cursor);
    };
    WalkUnits(*op.pattern, count, width, begin, end, {batch, panels, panels}, worker);
  };
  return job;
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_PATTERN_WALK_H_
