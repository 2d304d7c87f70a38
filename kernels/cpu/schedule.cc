#include "kernels/cpu/schedule.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/status.h"
#include "kernels/cpu/split_rows.h"

namespace matlane::kernels::cpu {
namespace {

// Smaller patterns take less time than a call does.
constexpr int64_t kFewestEntries = 8192;
// A dense row that was last read within so many entries is likely to be in the L2 cache still.
constexpr int64_t kNearEntries = 2048;
// The search starts anew after so many rows, whose dense rows then fit that cache.
constexpr int64_t kClusterRows = 256;
// A row or column with so many times the mean's entries leads everywhere, and is not followed.
constexpr int64_t kHubFactor = 8;

constexpr int64_t kFewestRowsOfGroup = 3;
constexpr int64_t kShortestRowOfGroup = 12;

// Shares of the entries. A new order must bring so many more near, or save so many more loads by
// its groups. None is looked for if the groups already save the third share.
constexpr double kLeastGainInLocality = 0.15;
constexpr double kLeastGainByGroups = 0.25;
constexpr double kWellGrouped = 0.7;

std::span<const int32_t> RowOf(const Pattern& pattern, int64_t row) {
  const int64_t begin = pattern.offsets()[row];
  return pattern.columns().subspan(begin, pattern.offsets()[row + 1] - begin);
}

struct Groups {
  Buffer groups;
  Buffer columns;
  Buffer masks;
  // The entries of their rows, less their columns.
  int64_t saved_loads = 0;
};

// The entries whose column was not read lately.
struct Misses {
  int64_t first = 0;
  // It was read before, so that another order may help.
  int64_t far = 0;
};

class Analysis {
 public:
  Analysis(Allocator& allocator, Worker& worker) : allocator_(allocator), worker_(worker) {}

  absl::StatusOr<Misses> CountMisses(const Pattern& pattern) {
    ASSIGN_OR_RETURN(const Buffer memory, Filled<int32_t>(pattern.cols, -1));
    int32_t* const last_reads = memory.as<int32_t>().data();
    const int32_t* const columns = pattern.columns().data();
    Misses misses;
    RETURN_IF_ERROR(ForEach(pattern.entries(), [&](int64_t e) {
      const int64_t last = std::exchange(last_reads[columns[e]], static_cast<int32_t>(e));
      misses.first += static_cast<int64_t>(last < 0);
      misses.far += static_cast<int64_t>(last >= 0) & static_cast<int64_t>(e - last > kNearEntries);
      return 1;
    }));
    return misses;
  }

  // Joins each row to the one before it, if they share at least half their columns.
  absl::StatusOr<Groups> FindGroups(const Pattern& pattern) {
    // A group has at most half as many columns as entries.
    const int64_t most_groups = pattern.rows / kFewestRowsOfGroup;
    const int64_t most_columns = pattern.entries() / 2;
    const int64_t most_panels = most_columns / Panel::kMaxColumns;
    ASSIGN_OR_RETURN(const Buffer groups, Allocate<Schedule::Group>(most_groups));
    ASSIGN_OR_RETURN(const Buffer columns, Allocate<int32_t>(pattern.entries()));
    ASSIGN_OR_RETURN(const Buffer masks,
                     Allocate<uint64_t>(most_panels * RowGroup::kMaxRows + pattern.rows));
    // For each column: the last row that had it, and its place among a group's.
    ASSIGN_OR_RETURN(const Buffer last_row_memory, Filled<int32_t>(pattern.cols, -1));
    ASSIGN_OR_RETURN(const Buffer rank_memory, Allocate<int32_t>(pattern.cols));
    const auto last_rows = last_row_memory.as<int32_t>();
    const auto ranks = rank_memory.as<int32_t>();

    Groups found;
    int64_t group_count = 0;
    // The open one. Its columns follow those of the groups that were kept.
    Schedule::Group group = {};
    const auto close = [&] {
      const int64_t end = group.first_row + group.rows;
      const int64_t entries = pattern.offsets()[end] - pattern.offsets()[group.first_row];
      if (group.rows < kFewestRowsOfGroup || entries < 2 * int64_t{group.columns}) return;
      const auto merged = columns.as<int32_t>().subspan(group.first_column, group.columns);
      std::sort(merged.begin(), merged.end());
      for (int32_t j = 0; j < group.columns; ++j) ranks[merged[j]] = j;
      const auto bits = masks.as<uint64_t>().subspan(
          group.first_mask, CeilDiv(int64_t{group.columns}, Panel::kMaxColumns) * group.rows);
      std::fill(bits.begin(), bits.end(), 0);
      for (int64_t i = 0; i < group.rows; ++i) {
        for (const int32_t column : RowOf(pattern, group.first_row + i)) {
          const int64_t panel = ranks[column] / Panel::kMaxColumns;
          bits[panel * group.rows + i] |= uint64_t{1} << ranks[column] % Panel::kMaxColumns;
        }
      }
      groups.as<Schedule::Group>()[group_count++] = group;
      found.saved_loads += entries - group.columns;
      group.first_column += group.columns;
      group.first_mask += std::ssize(bits);
    };
    const auto open = [&](int64_t row) {
      close();
      group = {static_cast<int32_t>(row), 0, group.first_column, 0, group.first_mask};
    };
    RETURN_IF_ERROR(ForEach(pattern.rows, [&](int64_t row) {
      const std::span<const int32_t> ids = RowOf(pattern, row);
      const int64_t length = std::ssize(ids);
      if (length < kShortestRowOfGroup || length >= SplitRows::kShortestRow ||
          std::adjacent_find(ids.begin(), ids.end(), std::greater_equal()) != ids.end()) {
        open(row + 1);
        return length;
      }
      if (group.rows > 0) {
        const int64_t shared = std::count_if(ids.begin(), ids.end(),
                                             [&](int32_t c) { return last_rows[c] == row - 1; });
        const int64_t longer = std::max(length, std::ssize(RowOf(pattern, row - 1)));
        if (group.rows == RowGroup::kMaxRows || 2 * shared < longer) open(row);
      }
      int32_t* const merged = columns.as<int32_t>().data() + group.first_column;
      for (const int32_t column : ids) {
        merged[group.columns] = column;
        group.columns += last_rows[column] < group.first_row ? 1 : 0;
        last_rows[column] = static_cast<int32_t>(row);
      }
      ++group.rows;
      return length;
    }));
    close();
    ASSIGN_OR_RETURN(found.groups, CopyOfFirst<Schedule::Group>(groups, group_count));
    ASSIGN_OR_RETURN(found.columns, CopyOfFirst<int32_t>(columns, group.first_column));
    ASSIGN_OR_RETURN(found.masks, CopyOfFirst<uint64_t>(masks, group.first_mask));
    return found;
  }

  // The int32 ids of the rows, in clusters that grow breadth first through shared columns. Each
  // starts at the edge of the earlier ones.
  absl::StatusOr<Buffer> ClusterRows(const Pattern& pattern) {
    ASSIGN_OR_RETURN(const Transpose transpose, TransposeOf(pattern));
    ASSIGN_OR_RETURN(Buffer ids, Allocate<int32_t>(pattern.rows + 1));
    ASSIGN_OR_RETURN(const Buffer placed_memory, Filled<uint8_t>(pattern.rows, 0));
    ASSIGN_OR_RETURN(const Buffer followed_memory, Filled<uint8_t>(pattern.cols, 0));
    const int32_t* const starts = transpose.starts.as<int32_t>().data();
    const int32_t* const rows = transpose.rows.as<int32_t>().data();
    int32_t* const order = ids.as<int32_t>().data();
    uint8_t* const placed = placed_memory.as<uint8_t>().data();
    uint8_t* const followed = followed_memory.as<uint8_t>().data();
    ASSIGN_OR_RETURN(const int64_t longest_row,
                     LongestFollowed(pattern.offsets().data(), pattern.rows));
    ASSIGN_OR_RETURN(const int64_t longest_column, LongestFollowed(starts, pattern.cols));

    int64_t count = 0;
    const auto place = [&](int32_t row) {
      order[count] = row;
      count += 1 - std::exchange(placed[row], 1);
    };
    // Places the rows that share a column with this one, and gives the operations that it took.
    const auto follow = [&](int32_t row) {
      const std::span<const int32_t> columns = RowOf(pattern, row);
      int64_t operations = std::ssize(columns);
      if (operations > longest_row) return int64_t{0};
      for (const int32_t c : columns) {
        if (std::exchange(followed[c], 1) != 0 || starts[c + 1] - starts[c] > longest_column)
          continue;
        std::for_each(rows + starts[c], rows + starts[c + 1], place);
        operations += starts[c + 1] - starts[c];
      }
      return operations;
    };
    // Positions in the order: the next row that may start a cluster, the open cluster's first, and
    // its next one to follow.
    int64_t seed = 0;
    int64_t first = 0;
    int64_t next = 0;
    for (int32_t unplaced = 0; count < pattern.rows;) {
      int64_t operations = 1;
      if (next < count && count - first < kClusterRows) {
        operations += follow(order[next++]);
      } else if (first = next = count; seed < count) {
        operations += follow(order[seed++]);
      } else {
        place(unplaced++);
      }
      if (!worker_.Continue(operations * kOperationsPerMiss)) return Cancelled();
    }
    return ids;
  }

  absl::StatusOr<Schedule> Reorder(const Pattern& pattern, Buffer row_ids) {
    Pattern copy = {.rows = pattern.rows, .cols = pattern.cols};
    ASSIGN_OR_RETURN(copy.offset_buffer, Filled<int64_t>(pattern.rows + 1, 0));
    ASSIGN_OR_RETURN(copy.column_buffer, Allocate<int32_t>(pattern.entries()));
    ASSIGN_OR_RETURN(const Buffer starts, Allocate<int64_t>(pattern.rows));
    const auto offsets = copy.offset_buffer.as<int64_t>();
    RETURN_IF_ERROR(ForEach(pattern.rows, [&](int64_t i) {
      const int64_t row = row_ids.as<int32_t>()[i];
      const std::span<const int32_t> columns = RowOf(pattern, row);
      std::copy(columns.begin(), columns.end(),
                copy.column_buffer.as<int32_t>().data() + offsets[i]);
      starts.as<int64_t>()[i] = pattern.offsets()[row];
      offsets[i + 1] = offsets[i] + std::ssize(columns);
      return std::ssize(columns);
    }));
    return Schedule{copy, std::move(row_ids), starts};
  }

 private:
  // What a likely cache miss counts as, towards the next pause.
  static constexpr int64_t kOperationsPerMiss = 8;

  // Column c is in the int32 `rows` from starts[c] up to the next start.
  struct Transpose {
    Buffer starts;
    Buffer rows;
  };

  static absl::Status Cancelled() { return absl::CancelledError("call cancelled"); }

  template <typename T>
  absl::StatusOr<Buffer> Allocate(int64_t count) {
    if (count == 0) return Buffer();
    return allocator_.AllocateIfFree(count * int64_t{sizeof(T)});
  }

  template <typename T>
  absl::StatusOr<Buffer> Filled(int64_t count, T value) {
    ASSIGN_OR_RETURN(Buffer buffer, Allocate<T>(count));
    const auto fill = [&](int64_t i, int64_t size) {
      std::fill_n(&buffer.as<T>()[i], size, value);
    };
    if (!ForEachSlice(count, kSlice, 1, worker_, fill)) return Cancelled();
    return buffer;
  }

  template <typename T>
  absl::StatusOr<Buffer> CopyOfFirst(const Buffer& from, int64_t count) {
    ASSIGN_OR_RETURN(Buffer buffer, Allocate<T>(count));
    const auto copy = [&](int64_t i, int64_t size) {
      std::copy_n(&from.as<T>()[i], size, &buffer.as<T>()[i]);
    };
    if (!ForEachSlice(count, kSlice, 1, worker_, copy)) return Cancelled();
    return buffer;
  }

  // visit(i) gives how many entries it has read.
  template <typename Visit>
  absl::Status ForEach(int64_t count, Visit visit) {
    for (int64_t i = 0; i < count;) {
      int64_t entries = 0;
      for (; i < count && entries < kSlice; ++i) entries += 1 + visit(i);
      if (!worker_.Continue(entries * kOperationsPerMiss)) return Cancelled();
    }
    return absl::OkStatus();
  }

  // Empty lines are left out of the mean, or many of them would make a hub of every other.
  template <typename Offset>
  absl::StatusOr<int64_t> LongestFollowed(const Offset* offsets, int64_t lines) {
    int64_t filled = 0;
    RETURN_IF_ERROR(ForEach(lines, [&](int64_t i) {
      filled += offsets[i] < offsets[i + 1] ? 1 : 0;
      return 0;
    }));
    return kHubFactor * CeilDiv(int64_t{offsets[lines]}, std::max<int64_t>(filled, 1));
  }

  absl::StatusOr<Transpose> TransposeOf(const Pattern& pattern) {
    Transpose transpose;
    ASSIGN_OR_RETURN(transpose.starts, Filled<int32_t>(pattern.cols + 1, 0));
    ASSIGN_OR_RETURN(transpose.rows, Allocate<int32_t>(pattern.entries()));
    const auto starts = transpose.starts.as<int32_t>();
    // Each goes from its column's start to its end as that is filled.
    int32_t* const next = starts.data() + 1;
    int32_t* const rows = transpose.rows.as<int32_t>().data();
    const int32_t* const columns = pattern.columns().data();
    RETURN_IF_ERROR(ForEach(pattern.entries(), [&](int64_t e) { return ++next[columns[e]], 1; }));
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0);
    RETURN_IF_ERROR(ForEach(pattern.rows, [&](int64_t row) {
      const std::span<const int32_t> ids = RowOf(pattern, row);
      for (const int32_t column : ids) rows[next[column]++] = static_cast<int32_t>(row);
      return std::ssize(ids);
    }));
    return transpose;
  }

  static constexpr int64_t kSlice = 8192;

  Allocator& allocator_;
  Worker& worker_;
};

Schedule WithGroups(Schedule schedule, Groups groups) {
  schedule.groups = std::move(groups.groups);
  schedule.group_columns = std::move(groups.columns);
  schedule.group_masks = std::move(groups.masks);
  return schedule;
}

}  // namespace

bool CanSchedule(const Pattern& pattern) {
  constexpr int64_t kMostLinesPerEntry = 4;
  const int64_t entries = pattern.entries();
  return pattern.members == 1 && pattern.block_size() == 1 && entries >= kFewestEntries &&
         entries < std::numeric_limits<int32_t>::max() / kMostLinesPerEntry &&
         std::max(pattern.rows, pattern.cols) <= kMostLinesPerEntry * entries;
}

absl::StatusOr<Schedule> Analyse(const Pattern& pattern, Allocator& allocator, Worker& worker) {
  // What it holds meanwhile cannot give way to a call, so most of the free memory must stay free.
  // The pages of this are never touched.
  constexpr int64_t kFreeBytesPerUnit = 64;
  RETURN_IF_ERROR(
      allocator
          .AllocateIfFree(kFreeBytesPerUnit * (pattern.entries() + pattern.rows + pattern.cols))
          .status());
  Analysis analysis(allocator, worker);
  const auto share = [&](int64_t entries) { return 1.0 * entries / pattern.entries(); };
  ASSIGN_OR_RETURN(const Groups groups, analysis.FindGroups(pattern));
  Schedule as_given = WithGroups({}, groups);
  if (share(groups.saved_loads) >= kWellGrouped) return as_given;
  ASSIGN_OR_RETURN(const Misses misses, analysis.CountMisses(pattern));
  if (share(misses.far) < kLeastGainInLocality &&
      pattern.entries() < kShortestRowOfGroup * pattern.rows) {
    return as_given;
  }

  ASSIGN_OR_RETURN(Buffer row_ids, analysis.ClusterRows(pattern));
  ASSIGN_OR_RETURN(Schedule clustered, analysis.Reorder(pattern, std::move(row_ids)));
  ASSIGN_OR_RETURN(const Groups new_groups, analysis.FindGroups(*clustered.reordered));
  ASSIGN_OR_RETURN(const Misses new_misses, analysis.CountMisses(*clustered.reordered));
  clustered.miss_share = share(new_misses.first + new_misses.far);
  const bool better = share(misses.far - new_misses.far) >= kLeastGainInLocality ||
                      share(new_groups.saved_loads - groups.saved_loads) >= kLeastGainByGroups;
  return better ? WithGroups(clustered, new_groups) : as_given;
}

}  // namespace matlane::kernels::cpu
