#include "kernels/cpu/pattern_walk.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>

#include "kernels/cpu/band.h"
#include "kernels/cpu/row_ranges.h"
#include "kernels/cpu/split_rows.h"

namespace matlane::kernels::cpu {
namespace {

// The most that a batch's entries times the dense width may be, which bounds its time.
constexpr int64_t kBatchTerms = 1 << 22;
// The most entries that go by a copy, to be padded.
constexpr int64_t kLongestCopy = 2048;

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

// How many entries ahead to request dense rows, of `bytes` in all. Where they come from main memory
// but only `miss_share` of them must travel, it takes more entries to keep as many on their way.
int64_t LookaheadFor(double bytes, double miss_share) {
  constexpr double kLargestCachedOperand = 16 << 20;
  // Enough to cover the latency of the L3 cache.
  constexpr int64_t kShortest = 16;
  if (bytes <= kLargestCachedOperand) return kShortest;
  return static_cast<int64_t>(
      std::min<double>(kShortest / miss_share, RowBatch::kLongestLookahead));
}

// What the ranges of one job share.
struct Route {
  Route(const Pattern& pattern, const Walk& walk, WithVisitor with_visitor)
      : original(pattern),
        width(walk.kind.width),
        sharers(walk.count / pattern.members),
        choice(walk.may_schedule ? ChooseSchedule(pattern, walk.kind, sharers) : ScheduleChoice()),
        reordered(choice.schedule != nullptr && choice.schedule->reordered),
        visited(reordered ? *choice.schedule->reordered : pattern),
        lookahead(LookaheadFor(1.0 * pattern.cols * width * SizeOf(walk.kind.dtype),
                               reordered ? choice.schedule->miss_share : 1)),
        finds_bands(walk.bands && choice.schedule == nullptr && pattern.block_size() == 1),
        split(walk.partial_size ? SplitRows(visited, sharers, *walk.partial_size) : SplitRows()),
        with_visitor(std::move(with_visitor)) {}

  const Pattern& original;
  const int64_t width;
  const int64_t sharers;
  const ScheduleChoice choice;
  const bool reordered;
  // Whose rows are the units.
  const Pattern& visited;
  const int64_t lookahead;
  const bool finds_bands;
  SplitRows split;
  const WithVisitor with_visitor;
  // For the choice's report.
  std::atomic<int64_t> units_done = 0;
  std::atomic<int64_t> nanoseconds = 0;
};

// Goes through one sharer's units. Rows are counted as the visited pattern stacks them.
class Walker {
 public:
  Walker(Route& route, int64_t sharer, PatternVisitor& visit, Worker& worker)
      : route_(route),
        pattern_(route.visited),
        offsets_(pattern_.offsets().data()),
        columns_(pattern_.columns().data()),
        sharer_(sharer),
        visit_(visit),
        worker_(worker) {}

  // A slice, like a row, belongs to the range that holds its first unit.
  void WalkSlices(int64_t begin, int64_t end) {
    const std::span<const SplitRows::Slice> slices = route_.split.slices();
    for (int64_t i = 0; i < std::ssize(slices); ++i) {
      const int64_t unit = slices[i].row + slices[i].begin;
      if (unit >= begin && unit < end) RunSlice(i);
    }
  }

  // Leaves out the rows that are split.
  void WalkWholeRows(RowRange range) {
    for (const SplitRows::Slice& slice : route_.split.slices()) {
      if (slice.row < range.first || slice.row >= range.end) continue;
      WalkMembers({range.first, slice.row});
      range.first = slice.row + 1;
    }
    WalkMembers(range);
  }

 private:
  Place PlaceOf(int64_t row) const {
    Place place = {row / pattern_.rows * route_.sharers + sharer_, row % pattern_.rows,
                   offsets_[row]};
    if (route_.reordered) {
      const Schedule& schedule = *route_.choice.schedule;
      place.listed_rows = &schedule.row_ids.as<const int32_t>()[row];
      place.listed_values = &schedule.value_starts.as<const int64_t>()[row];
    }
    return place;
  }

  // The next group is taken to be as high, and to move on as a sliding window does. A wrong guess
  // only wastes some requests.
  Place PlaceOfGroup(RowRange rows) const {
    constexpr int64_t kLeastElementsToRequest = 1 << 18;
    const int64_t height = rows.size();
    Place place = PlaceOf(rows.first);
    if (place.listed() || place.row + 2 * height > pattern_.rows ||
        pattern_.rows * route_.width < kLeastElementsToRequest) {
      return place;
    }
    place.next_rows = {place.row + height, place.row + 2 * height};
    const int64_t last = columns_[offsets_[rows.end] - 1];
    if (columns_[offsets_[rows.end + height] - 1] == last + height) {
      place.new_columns = {last + 1, last + 1 + height};
    }
    return place;
  }

  Place UnlistedPlaceOf(int64_t row) const {
    const Place place = PlaceOf(row);
    return place.listed() ? Place{place.member, *place.listed_rows, *place.listed_values} : place;
  }

  // Calls run(batch) for rows with these offsets. The pattern's last ones have no ids after them to
  // serve as padding, and so go by a copy.
  template <typename Run>
  bool WithBatch(int64_t rows, const int64_t* offsets, Run run) {
    RowBatch batch = {rows, offsets, columns_ + offsets[0], 0, pattern_.cols};
    if (!worker_.Continue((batch.entries() + batch.rows) * route_.width)) return false;
    int32_t copy[kLongestCopy + RowBatch::kColumnPadding];
    if (!IsPadded(offsets[rows])) {
      std::fill_n(std::copy_n(batch.columns, batch.entries(), copy), RowBatch::kColumnPadding, 0);
      batch.columns = copy;
    }
    batch.lookahead =
        WorthPrefetching(batch, 1.0 * pattern_.cols * route_.width) ? route_.lookahead : 0;
    run(batch);
    return true;
  }

  bool IsPadded(int64_t end) const { return end + RowBatch::kColumnPadding <= pattern_.entries(); }

  void RunSlice(int64_t index) {
    SplitRows& split = route_.split;
    const SplitRows::Slice& slice = split.slices()[index];
    const Place start = UnlistedPlaceOf(slice.row);
    double* const partial = split.PartialsFrom(sharer_, index).data;
    const int64_t step = std::clamp<int64_t>(kBatchTerms / (route_.width + 1), 1, kLongestChain);
    for (int64_t entry = slice.begin; entry < slice.end; entry += step) {
      const int64_t offsets[] = {entry, std::min(entry + step, slice.end)};
      const Place place = {start.member, start.row, start.value + entry - offsets_[slice.row]};
      if (!WithBatch(1, offsets, [&](RowBatch piece) { visit_.RunPiece(place, piece, partial); })) {
        return;
      }
    }
    if (split.Finish(sharer_, index)) {
      visit_.Merge(start, split.PartialsFrom(sharer_, slice.first), slice.count);
    }
  }

  void WalkMembers(RowRange range) {
    while (range.size() > 0) {
      const int64_t end = std::min(range.end, (range.first / pattern_.rows + 1) * pattern_.rows);
      if (route_.choice.grouped) {
        WalkGroups({range.first, end});
      } else if (route_.finds_bands) {
        WalkBands({range.first, end});
      } else {
        WalkRows({range.first, end});
      }
      range.first = end;
    }
  }

  // Bands start at multiples of their height, as the blocks of a mask do.
  void WalkBands(RowRange range) {
    constexpr int64_t kHeight = Band::kMaxRows;
    const int64_t top = range.first - range.first % pattern_.rows;
    Band band;
    int64_t done = range.first;
    for (RowRange rows = {done, done}; rows.end < range.end;) {
      rows = {rows.end, std::min(range.end, rows.end + kHeight - (rows.end - top) % kHeight)};
      if (band.Find(pattern_, rows) && visit_.RunGroup(PlaceOfGroup(rows), GroupCursor(band))) {
        WalkRows({done, rows.first});
        done = rows.end;
      }
    }
    WalkRows({done, range.end});
  }

  // A group belongs to the range that holds its first row.
  void WalkGroups(RowRange range) {
    const Schedule& schedule = *route_.choice.schedule;
    const auto groups = schedule.groups.as<const Schedule::Group>();
    auto group = std::partition_point(groups.begin(), groups.end(), [&](const Schedule::Group& g) {
      return g.first_row + g.rows <= range.first;
    });
    if (group != groups.end() && group->first_row < range.first) {
      range.first = group->first_row + group->rows;
      ++group;
    }
    for (; group != groups.end() && group->first_row < range.end; ++group) {
      WalkRows({range.first, group->first_row});
      range.first = group->first_row + group->rows;
      const Place place = PlaceOfGroup({group->first_row, range.first});
      const ScheduledGroup rows(schedule, *group,
                                place.listed() ? place.listed_values : offsets_ + group->first_row);
      if (!visit_.RunGroup(place, GroupCursor(rows))) WalkRows({group->first_row, range.first});
    }
    WalkRows(range);
  }

  // Rows of one member, in batches where they fit one.
  void WalkRows(RowRange range) {
    if (range.size() <= 0) return;
    const auto run_batch = [&](RowRange rows) {
      WithBatch(rows.size(), offsets_ + rows.first,
                [&](RowBatch batch) { visit_.RunBatch(PlaceOf(rows.first), batch); });
    };
    const auto run_panels = [&](int64_t row) {
      const Place place = UnlistedPlaceOf(row);
      const int64_t own_row = route_.reordered ? place.row : row;
      ForEachSlice(pattern_.block_rows, Panel::kMaxRows, 1, worker_, [&](int64_t i, int64_t rows) {
        visit_.RunBlocks(Place{place.member, place.row * pattern_.block_rows + i},
                         BlockCursor(route_.original, own_row, i, rows));
      });
    };
    BatchLimits limits;
    if (pattern_.block_size() == 1) {
      const int64_t elements = route_.reordered ? kListedElements : kBatchElements;
      limits = {std::min(RowBatch::kCapacity, elements / (route_.width + 1)),
                std::min(RowBatch::kCapacity, kBatchTerms / (route_.width + 1))};
    }
    const int64_t tail =
        FirstRowWhere(range, [&](int64_t row) { return !IsPadded(offsets_[row + 1]); });
    ForEachBatch(StackedRows(pattern_), {range.first, tail}, limits, run_batch, run_panels);
    limits.entries = std::min(limits.entries, kLongestCopy);
    ForEachBatch(StackedRows(pattern_), {tail, range.end}, limits, run_batch, run_panels);
  }

  Route& route_;
  const Pattern& pattern_;
  const int64_t* const offsets_;
  const int32_t* const columns_;
  const int64_t sharer_;
  PatternVisitor& visit_;
  Worker& worker_;
};

void WalkUnits(Route& route, int64_t begin, int64_t end, Worker& worker) {
  const Segments rows = StackedRows(route.visited);
  route.with_visitor(worker, [&](PatternVisitor& visit) {
    ForEachRowRange(rows, begin, end, [&](int64_t sharer, RowRange range) {
      Walker walker(route, sharer, visit, worker);
      walker.WalkSlices(begin - sharer * UnitsOf(rows), end - sharer * UnitsOf(rows));
      walker.WalkWholeRows(range);
    });
  });
}

}  // namespace

Job MakeWalkJob(const Pattern& pattern, const Walk& walk, WithVisitor with_visitor) {
  constexpr double kNanosecondsPerValue = 1;
  constexpr double kNanosecondsPerTerm = 0.06;
  const auto route = std::make_shared<Route>(pattern, walk, std::move(with_visitor));
  const int64_t units = route->sharers * UnitsOf(StackedRows(pattern));
  const auto run = [route, units](int64_t begin, int64_t end, Worker& worker) {
    if (!route->choice.report) return WalkUnits(*route, begin, end, worker);
    const auto start = std::chrono::steady_clock::now();
    WalkUnits(*route, begin, end, worker);
    route->nanoseconds +=
        std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
    if (begin < end && (route->units_done += end - begin) == units && !worker.cancelled()) {
      route->choice.report(static_cast<double>(route->nanoseconds));
    }
  };
  const double per_value = kNanosecondsPerValue + kNanosecondsPerTerm * route->width;
  return {units, per_value * units * pattern.block_size(), run, {}, /*tapered=*/true};
}

}  // namespace matlane::kernels::cpu
