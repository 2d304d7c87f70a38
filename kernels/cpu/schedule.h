// What analysis finds in a pattern that is used often: a better order for its rows, and groups of
// rows that share columns.

#ifndef MATLANE_KERNELS_CPU_SCHEDULE_H_
#define MATLANE_KERNELS_CPU_SCHEDULE_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/cpu/job.h"
#include "kernels/cpu/row_group.h"
#include "kernels/pattern.h"
#include "tensor/storage.h"

namespace matlane::kernels::cpu {

struct Schedule {
  // Rows that are consecutive in the schedule's order. Their columns, merged, are cut into panels.
  struct Group {
    int32_t first_row;
    int32_t rows;
    int32_t first_column;
    int32_t columns;
    // Each panel has a mask for each row.
    int64_t first_mask;
  };

  bool empty() const { return !reordered && groups.size() == 0; }

  // If present: the pattern with its rows in another order, and for each of those its int32 id and
  // the int64 index of its first value in the original.
  std::optional<Pattern> reordered;
  Buffer row_ids;
  Buffer value_starts;
  // The share of its entries, above 0, whose column was not read lately.
  double miss_share = 1;

  // Of Group, int32 and uint64.
  Buffer groups;
  Buffer group_columns;
  Buffer group_masks;
};

// Whether Analyse takes the pattern, at a cost in proportion to its entries.
bool CanSchedule(const Pattern& pattern);

// All memory, the temporary included, is what `allocator` can spare. It fails if there is none, or
// if the job is cancelled.
absl::StatusOr<Schedule> Analyse(const Pattern& pattern, Allocator& allocator, Worker& worker);

class ScheduledGroup final : public RowGroup {
 public:
  ScheduledGroup(const Schedule& schedule, const Schedule::Group& group, const int64_t* starts)
      : columns_(
            schedule.group_columns.as<const int32_t>().subspan(group.first_column, group.columns)),
        masks_(&schedule.group_masks.as<const uint64_t>()[group.first_mask]) {
    rows = group.rows;
    value_starts = starts;
  }

  int64_t ReadPanel(Position& position, int64_t* columns, uint64_t* masks) const override {
    const int64_t count = std::min(Panel::kMaxColumns, std::ssize(columns_) - position.column);
    if (count == 0) return 0;
    std::copy_n(&columns_[position.column], count, columns);
    std::copy_n(masks_ + rows * position.part++, rows, masks);
    position.column += count;
    return count;
  }

 private:
  std::span<const int32_t> columns_;
  const uint64_t* masks_;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SCHEDULE_H_
