// One row of a product of two sparse matrices, in bounded memory however wide it is.

#ifndef MATLANE_KERNELS_CPU_ROW_PRODUCT_H_
#define MATLANE_KERNELS_CPU_ROW_PRODUCT_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <random>
#include <utility>

#include "absl/functional/function_ref.h"
#include "kernels/cpu/job.h"
#include "kernels/cpu/simd/column_window.h"

namespace matlane::kernels::cpu {

template <typename Value>
struct SparseRow {
  const int32_t* columns;
  // May be null, if no value is read.
  const Value* values;
  int64_t size;

  int64_t FirstFrom(int64_t column) const {
    return std::lower_bound(columns, columns + size, column) - columns;
  }
};

// One member of an operand of Spgemm.
template <typename S>
class SparseMatrix {
 public:
  SparseMatrix(const Pattern& pattern, const void* values, int64_t member)
      : offsets_(&pattern.offsets()[pattern.members == 1 ? 0 : member * pattern.rows]),
        columns_(pattern.columns().data()),
        values_(static_cast<const S*>(values)) {}

  int64_t Begin(int64_t row) const { return offsets_[row]; }

  SparseRow<S> operator[](int64_t row) const {
    const int64_t begin = offsets_[row];
    return {columns_ + begin, values_ != nullptr ? values_ + begin : nullptr,
            offsets_[row + 1] - begin};
  }

 private:
  const int64_t* offsets_;
  const int32_t* columns_;
  const S* values_;
};

struct RowProductMemory {
  // The most entries that are handed on at once.
  static constexpr int64_t kEntries = 1 << 16;

  alignas(64) double window[kEntries];
  alignas(64) uint8_t marks[kEntries];
  // For the first of a's entries: how far their rows of b have been read.
  int32_t cursors[kEntries];

  // A key is an entry's column in its upper half, and its place in `hashed_sums` in the lower.
  uint64_t table[2 * kEntries];
  uint64_t keys[kEntries];
  double hashed_sums[kEntries];

  int32_t columns[kEntries];
  double sums[kEntries];
};

// Goes through a row in ranges of columns. Where its terms lie close together, a range's sums are a
// dense window, and otherwise a hash table.
template <typename S>
class RowProduct {
 public:
  using Take = absl::FunctionRef<void(SparseRow<double>)>;

  // If `counting`, it reads no values, and hands on only the sizes.
  RowProduct(bool counting, RowProductMemory& memory, Worker& worker)
      : counting_(counting), memory_(memory), worker_(worker) {}

  // Hands on the entries of `a` times b in rising order of columns, a range at a time. It may leave
  // out sums that are at most `floor`, which `take` may raise. False if the job is cancelled.
  bool Run(SparseRow<S> a, const SparseMatrix<S>& b, Take take, const double& floor = kNoFloor) {
    Extent extent;
    for (int64_t e = 0; e < a.size; ++e) {
      if (!worker_.Continue(kOperationsPerRun)) return false;
      const SparseRow<S> run = b[a.columns[e]];
      if (run.size == 0) continue;
      extent.terms += run.size;
      extent.begin = std::min<int64_t>(extent.begin, run.columns[0]);
      extent.end = std::max<int64_t>(extent.end, run.columns[run.size - 1] + int64_t{1});
    }
    if (extent.terms == 0) return worker_.Continue(1);
    return extent.width() / kMostColumnsPerTerm <= extent.terms
               ? RunInWindows(a, b, extent, take, floor)
               : RunHashed(a, b, extent, take);
  }

  static constexpr double kNoFloor = std::numeric_limits<double>::quiet_NaN();

 private:
  static constexpr int64_t kEntries = RowProductMemory::kEntries;
  // Past this, scanning a window takes longer than hashing and sorting.
  static constexpr int64_t kMostColumnsPerTerm = 128;
  // Its sums fit the L1 cache.
  static constexpr int64_t kNarrowestWindow = 2048;
  // A window is widened until it has about so many terms from each row of b, which pays for
  // starting on that row.
  static constexpr double kTermsPerRun = 256;
  static constexpr int64_t kOperationsPerRun = 16;
  static constexpr uint64_t kEmpty = ~uint64_t{0};

  struct Extent {
    int64_t terms = 0;
    int64_t begin = std::numeric_limits<int64_t>::max();
    int64_t end = 0;

    int64_t width() const { return end - begin; }
  };

  static int64_t Padded(int64_t width) { return CeilDiv(width, kWindowStep) * kWindowStep; }

  // Adds the run's terms from `next` on that lie in the window, and gives the first that does not.
  template <bool kSums, bool kMarks>
  static int64_t Scatter(SparseRow<S> run, int64_t next, double weight, ColumnWindow window) {
    constexpr int64_t kUnrolled = 8;
    // Too many rows of b are read in turn for the processor to follow them by itself.
    constexpr int64_t kTermsAhead = 256;
    const auto add = [&](int64_t i) {
      const int64_t place = run.columns[i] - window.first_column;
      if constexpr (kSums) window.sums[place] += weight * static_cast<double>(run.values[i]);
      if constexpr (kMarks) window.marks[place] = 1;
    };
    const int64_t end = window.first_column + window.width;
    for (; next + kUnrolled <= run.size && run.columns[next + kUnrolled - 1] < end;
         next += kUnrolled) {
      const int64_t ahead = std::min(next + kTermsAhead, run.size - 1);
      __builtin_prefetch(run.columns + ahead);
      if constexpr (kSums) __builtin_prefetch(run.values + ahead);
#pragma GCC unroll 8
      for (int64_t i = 0; i < kUnrolled; ++i) add(next + i);
    }
    for (; next < run.size && run.columns[next] < end; ++next) add(next);
    return next;
  }

  bool RunInWindows(SparseRow<S> a, const SparseMatrix<S>& b, Extent extent, Take take,
                    const double& floor) {
    const auto wanted = static_cast<int64_t>(std::clamp<double>(
        kTermsPerRun * a.size * extent.width() / extent.terms, kNarrowestWindow, kEntries));
    const int64_t width = Padded(std::min(wanted, extent.width()));
    if (width > cleared_) {
      std::fill(memory_.window + cleared_, memory_.window + width, 0);
      std::fill(memory_.marks + cleared_, memory_.marks + width, 0);
      cleared_ = width;
    }
    ColumnWindow window = {extent.begin, 0, memory_.window, memory_.marks};
    for (; window.first_column < extent.end; window.first_column += window.width) {
      // Above such a floor, no absent entry can be mistaken for one that is there.
      const bool marked = !(floor >= 0);
      window.width = std::min(width, Padded(extent.end - window.first_column));
      for (int64_t e = 0; e < a.size; ++e) {
        const SparseRow<S> run = b[a.columns[e]];
        const int64_t from = window.first_column == extent.begin ? 0
                             : e < kEntries                      ? memory_.cursors[e]
                                            : run.FirstFrom(window.first_column);
        const double weight = counting_ ? 0 : static_cast<double>(a.values[e]);
        const int64_t to = counting_ ? Scatter<false, true>(run, from, weight, window)
                           : marked  ? Scatter<true, true>(run, from, weight, window)
                                     : Scatter<true, false>(run, from, weight, window);
        if (e < kEntries) memory_.cursors[e] = static_cast<int32_t>(to);
        if (!worker_.Continue(to - from + kOperationsPerRun)) return false;
      }
      take({memory_.columns, memory_.sums,
            counting_ ? kernels_.count_marked(window)
            : marked  ? kernels_.take_marked(window, memory_.columns, memory_.sums)
                      : kernels_.take_above(window, floor, memory_.columns, memory_.sums)});
    }
    return true;
  }

  // What hashing a range of columns has found.
  struct Hashed {
    int64_t entries = 0;
    bool overflowed = false;
    bool cancelled = false;
    // The first column past the range that has a term.
    int64_t next = std::numeric_limits<int64_t>::max();
  };

  Hashed Hash(SparseRow<S> a, const SparseMatrix<S>& b, const Extent& row, int64_t begin,
              int64_t end) {
    // No caller can choose columns that collide. Results do not depend on it.
    static const uint64_t kSeed = std::random_device()();
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const uint64_t seed = kSeed;
    const uint64_t slots = std::bit_ceil<uint64_t>(std::min(4 * row.terms, 2 * kEntries));
    const int shift = std::countl_zero(slots) + 1;
    uint64_t* const table = memory_.table;
    std::fill_n(table, slots, kEmpty);
    Hashed found;
    for (int64_t e = 0; e < a.size; ++e) {
      const SparseRow<S> run = b[a.columns[e]];
      const double weight = counting_ ? 0 : static_cast<double>(a.values[e]);
      const int64_t from = begin == row.begin ? 0 : run.FirstFrom(begin);
      int64_t i = from;
      for (; i < run.size && run.columns[i] < end; ++i) {
        const uint64_t column = run.columns[i] - begin;
        uint64_t slot = (column ^ seed) * kGoldenRatio >> shift;
        while (table[slot] != kEmpty && table[slot] >> 32 != column)
          slot = (slot + 1) & (slots - 1);
        if (table[slot] == kEmpty) {
          if (found.entries == kEntries) return {.overflowed = true};
          table[slot] = memory_.keys[found.entries] = column << 32 | found.entries;
          memory_.hashed_sums[found.entries++] = 0;
        }
        if (counting_) continue;
        memory_.hashed_sums[static_cast<uint32_t>(table[slot])] +=
            weight * static_cast<double>(run.values[i]);
      }
      if (i < run.size) found.next = std::min<int64_t>(found.next, run.columns[i]);
      if (!worker_.Continue(4 * (i - from) + kOperationsPerRun)) return {.cancelled = true};
    }
    return found;
  }

  // By their columns, which are below `width`. It overwrites the table.
  const uint64_t* SortedKeys(int64_t count, int64_t width) {
    constexpr int64_t kLeastToSortByRadix = 32;
    uint64_t* keys = memory_.keys;
    if (count < kLeastToSortByRadix) {
      std::sort(keys, keys + count);
      return keys;
    }
    constexpr int kMostDigitBits = 11;
    const auto bits = static_cast<int64_t>(std::bit_width<uint64_t>(width));
    const int64_t passes =
        CeilDiv(bits, std::min<int64_t>(std::bit_width<uint64_t>(count) + 1, kMostDigitBits));
    const int64_t digit_bits = CeilDiv(bits, passes);
    const uint64_t digits = uint64_t{1} << digit_bits;
    uint64_t* spare = memory_.table;
    for (int64_t shift = 32; shift < 32 + bits; shift += digit_bits, std::swap(keys, spare)) {
      uint32_t places[1 << kMostDigitBits];
      std::fill_n(places, digits, 0);
      for (int64_t i = 0; i < count; ++i) ++places[keys[i] >> shift & (digits - 1)];
      for (uint32_t digit = 0, sum = 0; digit < digits; ++digit) {
        sum += std::exchange(places[digit], sum);
      }
      for (int64_t i = 0; i < count; ++i)
        spare[places[keys[i] >> shift & (digits - 1)]++] = keys[i];
    }
    return keys;
  }

  // A range that overflows the table is tried again at half its width, and the one after a range
  // that leaves most of it empty is twice as wide.
  bool RunHashed(SparseRow<S> a, const SparseMatrix<S>& b, Extent extent, Take take) {
    int64_t width =
        extent.width() / (extent.terms <= kEntries ? 1 : 1 + 2 * extent.terms / kEntries);
    for (int64_t begin = extent.begin; begin < extent.end;) {
      const Hashed found = Hash(a, b, extent, begin, begin + width);
      if (found.cancelled) return false;
      if (found.overflowed) {
        width /= 2;
        continue;
      }
      if (!counting_) {
        const uint64_t* keys = SortedKeys(found.entries, width);
        for (int64_t i = 0; i < found.entries; ++i) {
          memory_.columns[i] = static_cast<int32_t>(begin + (keys[i] >> 32));
          memory_.sums[i] = memory_.hashed_sums[static_cast<uint32_t>(keys[i])];
        }
      }
      take({memory_.columns, memory_.sums, found.entries});
      begin = found.next;
      if (found.entries < kEntries / 4) width = std::min(2 * width, extent.width());
    }
    return true;
  }

  const bool counting_;
  const ColumnWindowKernels& kernels_ = ColumnWindows();
  RowProductMemory& memory_;
  Worker& worker_;
  // So much of the window and its marks is all zeros.
  int64_t cleared_ = 0;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_ROW_PRODUCT_H_
