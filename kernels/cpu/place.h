// Where a batch or a panel lies, and the copies that bring scattered rows together.

#ifndef MATLANE_KERNELS_CPU_PLACE_H_
#define MATLANE_KERNELS_CPU_PLACE_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/cpu/row_ranges.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/sparse_rows.h"

namespace matlane::kernels::cpu {

// The most that the rows of a batch that is listed, times the dense width, may be. Their copies
// then stay in the L2 cache.
inline constexpr int64_t kListedElements = 1 << 14;

struct Place {
  // Among the `count` members of the operation, not of the pattern.
  int64_t member = 0;
  // The first row within the member, counting elements.
  int64_t row = 0;
  // The index of the first value among the pattern's.
  int64_t value = 0;
  // If the rows are not consecutive, these list each one and its first value instead.
  const int32_t* listed_rows = nullptr;
  const int64_t* listed_values = nullptr;
  // For a group of a large pattern: the next one's rows, and the columns that it adds, if known.
  RowRange next_rows;
  RowRange new_columns;

  bool listed() const { return listed_rows != nullptr; }
  int64_t Row(int64_t i) const { return listed() ? listed_rows[i] : row + i; }
};

// Calls copy(i) for each of `count` runs, and starts to load those ahead: bytes(i) from start(i).
template <typename Start, typename Bytes, typename Copy>
void ForEachScatteredRun(int64_t count, Start start, Bytes bytes, Copy copy) {
  constexpr int64_t kAhead = 16;
  constexpr int64_t kLine = 64;
  // The hardware follows a longer run by itself.
  constexpr int64_t kMostBytes = 4 * kLine;
  for (int64_t i = -kAhead; i < count; ++i) {
    if (i + kAhead < count) {
      const char* const first = reinterpret_cast<const char*>(start(i + kAhead));
      const int64_t last = std::clamp<int64_t>(bytes(i + kAhead) - 1, 0, kMostBytes);
      for (int64_t at = 0; at < last; at += kLine) __builtin_prefetch(first + at);
      __builtin_prefetch(first + last);
    }
    if (i >= 0) copy(i);
  }
}

// The place's rows of a member. `copy` has room for kListedElements.
template <typename S>
Rows<const S> RowsAt(Place place, int64_t rows, Rows<const S> member, int64_t width, S* copy) {
  if (!place.listed()) return member.From(place.row);
  const auto start = [&](int64_t i) { return member[place.listed_rows[i]]; };
  ForEachScatteredRun(
      rows, start, [&](int64_t) { return width * sizeof(S); },
      [&](int64_t i) { std::copy_n(start(i), width, copy + i * width); });
  return {copy, width};
}

// Like WriteAs, for the place's rows of a member.
template <typename T, typename Fill>
void WriteRowsAt(Place place, int64_t rows, int64_t cols, Sink member, T* buffer, Fill fill) {
  if (!place.listed()) return WriteAs(member.From(place.row), rows, cols, buffer, fill);
  const Rows<T> result = {buffer, cols};
  fill(result);
  const auto sink = [&](int64_t i) { return member.From(place.listed_rows[i]); };
  ForEachScatteredRun(
      rows, [&](int64_t i) { return sink(i).data; },
      [&](int64_t) { return cols * SizeOf(member.dtype); },
      [&](int64_t i) {
        if (member.dtype != kDTypeOf<T>)
          return Converters<T>().narrow(result.From(i), 1, cols, sink(i));
        std::copy_n(result[i], cols, static_cast<T*>(sink(i).data));
      });
}

// Calls copy(the pattern's values, the batch's entry, count) for each row of a listed batch.
template <typename S, typename Copy>
void ForEachListedRow(Place place, RowBatch batch, S* values, Copy copy) {
  const auto start = [&](int64_t i) { return values + place.listed_values[i]; };
  const auto length = [&](int64_t i) { return batch.offsets[i + 1] - batch.offsets[i]; };
  ForEachScatteredRun(
      batch.rows, start, [&](int64_t i) { return length(i) * sizeof(S); },
      [&](int64_t i) { copy(start(i), batch.Begin(i), length(i)); });
}

// The batch's values, of all the pattern's. `copy` has room for them.
template <typename S>
const S* ValuesAt(Place place, RowBatch batch, const S* values, S* copy) {
  if (!place.listed()) return values + place.value;
  ForEachListedRow(place, batch, values, [&](const S* row, int64_t entry, int64_t count) {
    std::copy_n(row, count, copy + entry);
  });
  return copy;
}

// Calls fill(S*) to compute the batch's values: in place, or else in `copy`.
template <typename S, typename Fill>
void WriteValuesAt(Place place, RowBatch batch, S* values, S* copy, Fill fill) {
  if (!place.listed()) return fill(values + place.value);
  fill(copy);
  ForEachListedRow(place, batch, values, [&](S* row, int64_t entry, int64_t count) {
    std::copy_n(copy + entry, count, row);
  });
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_PLACE_H_
