// Divides rows of unequal length among threads and into batches.
//
// Each row and each entry is one unit of a job, so equal ranges of units are equal work however the
// entries are spread. A row belongs to the range that holds its first unit.

#ifndef MATLANE_KERNELS_CPU_ROW_RANGES_H_
#define MATLANE_KERNELS_CPU_ROW_RANGES_H_

#include <algorithm>
#include <cstdint>

#include "kernels/primitives.h"

namespace matlane::kernels::cpu {

// Rows [first, end).
struct RowRange {
  int64_t first = 0;
  int64_t end = 0;

  int64_t size() const { return end - first; }
};

// The first row in `range` of which `reached` holds, or its end. It must hold of all later ones.
template <typename Predicate>
int64_t FirstRowWhere(RowRange range, Predicate reached) {
  while (range.size() > 0) {
    const int64_t middle = range.first + range.size() / 2;
    if (reached(middle)) {
      range.end = middle;
    } else {
      range.first = middle + 1;
    }
  }
  return range.first;
}

inline int64_t UnitsOf(const Segments& rows) { return rows.entries() + rows.count; }

// For a job that goes over `rows` several times, calls visit(pass, range) for the rows that belong
// to units [begin, end).
template <typename Visit>
void ForEachRowRange(const Segments& rows, int64_t begin, int64_t end, Visit visit) {
  const int64_t units = UnitsOf(rows);
  for (int64_t pass = begin / units; pass * units < end; ++pass) {
    const auto row_at = [&](int64_t unit) {
      return FirstRowWhere({0, rows.count}, [&](int64_t row) {
        return pass * units + rows.Begin(row) + row >= unit;
      });
    };
    visit(pass, RowRange{row_at(begin), row_at(end)});
  }
}

struct BatchLimits {
  int64_t rows = 0;
  int64_t entries = 0;
};

// Covers `range` with calls of batch(range) within the limits, and of long_row(row) for rows that
// exceed them alone.
template <typename Batch, typename LongRow>
void ForEachBatch(const Segments& rows, RowRange range, BatchLimits limits, Batch batch,
                  LongRow long_row) {
  while (range.size() > 0) {
    const int64_t limit = rows.Begin(range.first) + limits.entries;
    const int64_t end = FirstRowWhere({range.first, std::min(range.end, range.first + limits.rows)},
                                      [&](int64_t row) { return rows.Begin(row + 1) > limit; });
    if (end == range.first) {
      long_row(range.first++);
    } else {
      batch(RowRange{range.first, end});
      range.first = end;
    }
  }
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_ROW_RANGES_H_
