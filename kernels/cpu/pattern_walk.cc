#include "kernels/cpu/pattern_walk.h"

#include <unistd.h>

#include <algorithm>

#include "kernels/cpu/row_ranges.h"

namespace matlane::kernels::cpu {
namespace {

// The most that a batch's entries times the dense width may be, which bounds its time.
constexpr int64_t kBatchTerms = 1 << 22;

Segments StackedRows(const Pattern& pattern) {
  return {.count = pattern.members * pattern.rows,
          .offsets = Ref<const int64_t>::BoundTo(pattern.offsets().data())};
}

// Prefetching costs a quarter of the time where it is not needed: when the dense operand, of
// `elements` floats, fits the L2 cache, or when columns come in runs that the hardware follows.
bool WorthPrefetching(const RowBatch& batch, double elements) {
  static const double kElementsInCache = 0.75 * sysconf(_SC_LEVEL2_CACHE_SIZE) / sizeof(float);
  constexpr int64_t kSamples = 16;
  if (elements <= kElementsInCache || batch.entries() <= kSamples) return false;
  int64_t neighbours = 0;
  for (int64_t i = 0; i < kSamples; ++i) {
    const int32_t* ids = batch.columns + i * (batch.entries() / kSamples);
    neighbours += ids[1] - ids[0] == 1 ? 1 : 0;
  }
  return 2 * neighbours < kSamples;
}

// Rows of one member, in batches where they fit one.
void WalkRows(const Pattern& pattern, int64_t member, RowRange range, int64_t width,
              const PatternVisitor& visit, Worker& worker) {
  if (range.size() == 0) return;
  const int64_t* offsets = pattern.offsets().data();
  const int32_t* columns = pattern.columns().data();
  const int64_t top = range.first - range.first % pattern.rows;
  const auto run_batch = [&](RowRange rows, const int32_t* padded_columns) {
    RowBatch batch = {rows.size(), offsets + rows.first, padded_columns};
    if (!worker.Continue((batch.entries() + batch.rows) * width)) return;
    batch.prefetch = WorthPrefetching(batch, 1.0 * pattern.cols * width);
    visit.batch(Place{member, rows.first - top, offsets[rows.first]}, batch);
  };
  const auto run_panels = [&](int64_t row) {
    ForEachSlice(pattern.block_rows, Panel::kMaxRows, 1, worker, [&](int64_t i, int64_t rows) {
      visit.blocks(Place{member, (row - top) * pattern.block_rows + i},
                   BlockCursor(pattern, row, i, rows));
    });
  };
  BatchLimits limits;
  if (pattern.block_size() == 1) {
    limits = {std::min(RowBatch::kCapacity, kBatchElements / (width + 1)),
              std::min(RowBatch::kCapacity, kBatchTerms / (width + 1))};
  }
  // The pattern's last rows have no ids after them to serve as padding, and so go by a copy.
  const int64_t tail = FirstRowWhere(range, [&](int64_t row) {
    return offsets[row + 1] + RowBatch::kColumnPadding > pattern.entries();
  });
  ForEachBatch(
      StackedRows(pattern), {range.first, tail}, limits,
      [&](RowRange rows) { run_batch(rows, columns + offsets[rows.first]); }, run_panels);
  constexpr int64_t kLongestCopy = 2048;
  limits.entries = std::min(limits.entries, kLongestCopy);
  const auto run_copy = [&](RowRange rows) {
    int32_t copy[kLongestCopy + RowBatch::kColumnPadding];
    int32_t* end = std::copy(columns + offsets[rows.first], columns + offsets[rows.end], copy);
    std::fill_n(end, RowBatch::kColumnPadding, 0);
    run_batch(rows, copy);
  };
  ForEachBatch(StackedRows(pattern), {tail, range.end}, limits, run_copy, run_panels);
}

void WalkMember(const Pattern& pattern, int64_t member, RowRange range, int64_t width,
                const PatternVisitor& visit, Worker& worker) {
  const int64_t top = range.first - range.first % pattern.rows;
  // Bands start at multiples of their height, as the blocks of a mask do.
  constexpr int64_t kHeight = Band::kMaxRows;
  Band band;
  int64_t done = range.first;
  for (RowRange rows = {done, done}; pattern.block_size() == 1 && rows.end < range.end;) {
    rows = {rows.end, std::min(range.end, rows.end + kHeight - (rows.end - top) % kHeight)};
    if (band.Find(pattern, rows) && visit.band(Place{member, rows.first - top}, BandCursor(band))) {
      WalkRows(pattern, member, {done, rows.first}, width, visit, worker);
      done = rows.end;
    }
  }
  WalkRows(pattern, member, {done, range.end}, width, visit, worker);
}

}  // namespace

Job SizePatternJob(const Pattern& pattern, int64_t count, int64_t width) {
  constexpr double kNanosecondsPerValue = 1;
  constexpr double kNanosecondsPerTerm = 0.06;
  const int64_t units = count / pattern.members * UnitsOf(StackedRows(pattern));
  const double per_value = kNanosecondsPerValue + kNanosecondsPerTerm * width;
  return {.units = units, .nanoseconds = per_value * units * pattern.block_size(), .tapered = true};
}

void WalkUnits(const Pattern& pattern, int64_t count, int64_t width, int64_t begin, int64_t end,
               const PatternVisitor& visit, Worker& worker) {
  const int64_t sharers = count / pattern.members;
  ForEachRowRange(StackedRows(pattern), begin, end, [&](int64_t sharer, RowRange range) {
    while (range.size() > 0) {
      const int64_t owner = range.first / pattern.rows;
      const RowRange part = {range.first, std::min(range.end, (owner + 1) * pattern.rows)};
      WalkMember(pattern, owner * sharers + sharer, part, width, visit, worker);
      range.first = part.end;
    }
  });
}

}  // namespace matlane::kernels::cpu
