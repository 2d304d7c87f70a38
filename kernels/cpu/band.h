// Finds the dense stretches of a pattern without blocks, such as a sliding window's.

#ifndef MATLANE_KERNELS_CPU_BAND_H_
#define MATLANE_KERNELS_CPU_BAND_H_

#include <cstdint>

#include "kernels/cpu/row_group.h"
#include "kernels/cpu/row_ranges.h"
#include "kernels/pattern.h"

namespace matlane::kernels::cpu {

// A few consecutive rows whose entries come in long runs of consecutive columns, in nearly the same
// places. Column ids rise strictly, so two of them prove a run of any length: finding a band costs
// so little that nothing is kept between calls.
class Band final : public RowGroup {
 public:
  // Becomes these rows. False if they are faster taken one by one.
  bool Find(const Pattern& pattern, RowRange range);

  int64_t ReadPanel(Position& position, int64_t* columns, uint64_t* masks) const override;

 private:
  static constexpr int64_t kMaxStretches = 128;

  // Holds the nth run of every row, which is empty if the row has fewer.
  struct Stretch {
    int32_t first;
    int32_t end;
    int32_t run_first[kMaxRows];
    int32_t run_end[kMaxRows];
  };

  int64_t count_;
  Stretch stretches_[kMaxStretches];
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_BAND_H_
