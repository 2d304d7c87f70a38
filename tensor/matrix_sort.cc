// Entries are first dealt into buckets of neighbouring lines. Each bucket then fits a core's own
// cache, and is sorted there by stable counting passes: over the digits of the ids, then by line.

#include "tensor/matrix_sort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "tensor/sizes.h"
#include "tensor/sparse_form.h"
#include "tensor/sum_of_duplicates.h"

namespace matlane {
namespace {

constexpr int64_t kEntriesPerBucket = 4096;
constexpr int64_t kMostBuckets = 2048;
// With no more lines, the places that a transpose is filling stay in the cache without buckets.
constexpr int64_t kMostDirectLines = 1 << 14;
constexpr int kMostDigitBits = 11;
constexpr int64_t kPiece = Pacer::kElementsPerPiece;

// Calls body(begin, end) for consecutive slices of [0, count), on this thread.
template <typename Body>
absl::Status ForSlices(Pacer& pacer, int64_t count, Body body) {
  for (int64_t begin = 0; begin < count; begin += kPiece) {
    const int64_t end = std::min(count, begin + kPiece);
    RETURN_IF_ERROR(pacer.Count(end - begin));
    body(begin, end);
  }
  return absl::OkStatus();
}

// One pass of a counting sort: calls put(i, counter(i)++) for each i below `count`, in order. Where
// a load may not pass a store whose address is unknown, as on many virtual machines, elements would
// wait for each other. So a few of them go through each step together.
template <typename Counter, typename Put>
void TakePlaces(int64_t count, Counter counter, Put put) {
  constexpr int kTogether = 8;
  int64_t i = 0;
  for (; i + kTogether <= count; i += kTogether) {
    int32_t* counters[kTogether];
    int32_t places[kTogether];
#pragma GCC unroll 8
    for (int j = 0; j < kTogether; ++j) counters[j] = counter(i + j);
#pragma GCC unroll 8
    for (int j = 0; j < kTogether; ++j) places[j] = (*counters[j])++;
#pragma GCC unroll 8
    for (int j = 0; j < kTogether; ++j) put(i + j, places[j]);
  }
  for (; i < count; ++i) put(i, (*counter(i))++);
}

template <typename Counter>
void Tally(int64_t count, Counter counter) {
  TakePlaces(count, counter, [](int64_t, int64_t) {});
}

// For a stretch that is being filled among more than the hardware can follow.
inline void PrefetchNextLine(const void* place) {
  constexpr int kLine = 64;
  __builtin_prefetch(static_cast<const char*>(place) + kLine);
}

// The matrix's entries as they are stored. An id is an entry's place within its line in the result.
template <typename Index>
class StoredEntries {
 public:
  StoredEntries(const SparseTensor& matrix, bool by_columns) {
    if (matrix.layout == Layout::kCoo) {
      lines_ = matrix.indices.elements<Index>().data();
      ids_ = lines_ + matrix.nnz();
    } else {
      offsets_ = matrix.compressed_indices.elements<Index>();
      ids_ = matrix.plain_indices.elements<Index>().data();
    }
    if (by_columns != CompressesColumns(matrix.layout)) std::swap(lines_, ids_);
  }

  // Whether no id is below the one before it, whatever the indices are.
  bool transposes() const { return ids_ == nullptr; }

  // Calls visit(first entry, count, lines, ids) for blocks of the entries from `begin` up to `end`.
  // The ids may be null unless they are wanted.
  template <typename Visit>
  void ForEachBlock(int64_t begin, int64_t end, bool want_ids, Visit visit) const {
    if (lines_ != nullptr && (ids_ != nullptr || !want_ids)) {
      return visit(begin, end - begin, lines_ + begin, want_ids ? ids_ + begin : nullptr);
    }
    constexpr int64_t kBlock = 1024;
    // Most lines take one step, so that no branch depends on their length.
    constexpr int64_t kStep = 16;
    Index expanded[kBlock + kStep];
    int64_t own = std::ranges::upper_bound(offsets_, begin) - offsets_.begin() - 1;
    for (; begin < end; begin += kBlock) {
      const int64_t count = std::min(kBlock, end - begin);
      for (int64_t i = 0;; ++own) {
        const int64_t stop = std::min<int64_t>(count, offsets_[own + 1] - begin);
        for (; i < stop; i += kStep) std::fill_n(expanded + i, kStep, static_cast<Index>(own));
        if ((i = stop) == count) break;
      }
      visit(begin, count, lines_ != nullptr ? lines_ + begin : expanded,
            ids_ != nullptr ? ids_ + begin : expanded);
    }
  }

 private:
  // The one of these that is null follows from the offsets.
  const Index* lines_ = nullptr;
  const Index* ids_ = nullptr;
  std::span<const Index> offsets_;
};

// False, and soon as a rule, unless the entries are in order and have no duplicates.
template <typename Index>
absl::StatusOr<bool> CopyIfInOrder(const StoredEntries<Index>& entries, const DenseTensor& values,
                                   Pacer& pacer, MatrixLines& out) {
  const int64_t nnz = values.size();
  const int64_t size = SizeOf(values.dtype());
  const auto offsets = out.offsets.mutable_elements<int32_t>();
  int32_t* const ids = out.ids.mutable_elements<int32_t>().data();
  RETURN_IF_ERROR(pacer.For(std::ssize(offsets), [&](int64_t i) { offsets[i] = 0; }));
  int64_t previous = -1;
  for (int64_t begin = 0, end = 0; begin < nnz; begin = end) {
    // Short at first, since disorder mostly shows at once.
    end = std::min({nnz, 2 * begin + 64, begin + kPiece});
    RETURN_IF_ERROR(pacer.Count(end - begin));
    bool rises = true;
    const auto copy = [&](int64_t first, int64_t count, const Index* lines, const Index* own_ids) {
      bool block_rises = true;
      int64_t last = previous;
      for (int64_t i = 0; i < count; ++i) {
        const int64_t key = int64_t{lines[i]} << 32 | own_ids[i];
        block_rises &= std::exchange(last, key) < key;
        ids[first + i] = static_cast<int32_t>(key);
        offsets[(key >> 32) + 1] = static_cast<int32_t>(first + i + 1);
      }
      rises &= block_rises;
      previous = last;
    };
    entries.ForEachBlock(begin, end, /*want_ids=*/true, copy);
    if (!rises) return false;
    std::memcpy(out.values.buffer().data() + begin * size, values.buffer().data() + begin * size,
                (end - begin) * size);
  }
  // An empty line ends where the one before it does.
  int32_t end = 0;
  RETURN_IF_ERROR(pacer.For(std::ssize(offsets),
                            [&](int64_t i) { offsets[i] = end = std::max(end, offsets[i]); }));
  return true;
}

// Some neighbouring lines, and where their entries lie in the result.
struct Bucket {
  int64_t first_line;
  int64_t lines;
  int64_t begin;
  int64_t entries;
  // Fewer than `entries` once duplicates have been summed.
  int64_t kept;
  bool overflows = false;
};

// Of a bucket whose lines are sorted.
absl::StatusOr<bool> HasDuplicates(const Bucket& bucket, const MatrixLines& out, Pacer& pacer) {
  // Equal neighbours are counted across the ends of lines, which vectorises, and those discounted.
  const int32_t* const ids = out.ids.elements<int32_t>().data();
  const int32_t* const ends = out.offsets.elements<int32_t>().data() + bucket.first_line + 1;
  int64_t equal = 0;
  RETURN_IF_ERROR(pacer.For(bucket.entries - 1, [&equal, first = ids + bucket.begin](int64_t i) {
    equal += first[i] == first[i + 1] ? 1 : 0;
  }));
  if (equal == 0) return false;
  RETURN_IF_ERROR(pacer.For(bucket.lines - 1, [&](int64_t i) {
    const int64_t e = ends[i];
    if (e > bucket.begin && e < ends[i + 1]) equal -= ids[e - 1] == ids[e] ? 1 : 0;
  }));
  return equal > 0;
}

// Moves what is left to the start of the bucket.
template <typename T>
absl::Status SumDuplicates(Bucket& bucket, MatrixLines& out, Pacer& pacer) {
  int32_t* const ids = out.ids.mutable_elements<int32_t>().data();
  T* const values = out.values.mutable_elements<T>().data();
  int64_t first = bucket.begin;
  int64_t kept = bucket.begin;
  for (int32_t& end :
       out.offsets.mutable_elements<int32_t>().subspan(bucket.first_line + 1, bucket.lines)) {
    RETURN_IF_ERROR(pacer.Count(1));
    for (int64_t next = first; first < end; first = next) {
      for (++next; next < end && ids[next] == ids[first];) ++next;
      RETURN_IF_ERROR(pacer.Count(next - first));
      const std::optional<T> sum =
          SumOfDuplicates<T>(next - first, [&](int64_t i) { return values[first + i]; });
      bucket.overflows |= !sum;
      ids[kept] = ids[first];
      values[kept++] = sum.value_or(T{});
    }
    end = static_cast<int32_t>(kept);
  }
  bucket.kept = kept - bucket.begin;
  return absl::OkStatus();
}

absl::Status SumAnyDuplicates(Bucket& bucket, MatrixLines& out, Pacer& pacer) {
  ASSIGN_OR_RETURN(const bool repeats, HasDuplicates(bucket, out, pacer));
  if (!repeats) return absl::OkStatus();
  return VisitDType(out.values.dtype(),
                    [&]<typename T>(T) { return SumDuplicates<T>(bucket, out, pacer); });
}

// Closes the gaps that duplicates have left between the buckets.
absl::Status CloseGaps(std::span<const Bucket> buckets, MatrixLines& out, Pacer& pacer) {
  int32_t* const ends = out.offsets.mutable_elements<int32_t>().data() + 1;
  int64_t gap = 0;
  for (const Bucket& bucket : buckets) {
    for (int64_t done = 0; gap > 0 && done < bucket.kept; done += kPiece) {
      const int64_t count = std::min(kPiece, bucket.kept - done);
      RETURN_IF_ERROR(pacer.Count(count));
      for (const DenseTensor* array : {&out.ids, &out.values}) {
        const int64_t size = SizeOf(array->dtype());
        std::byte* const from = array->buffer().data() + (bucket.begin + done) * size;
        std::memmove(from - gap * size, from, count * size);
      }
    }
    RETURN_IF_ERROR(pacer.For(gap > 0 ? bucket.lines : 0, [&](int64_t i) {
      ends[bucket.first_line + i] -= static_cast<int32_t>(gap);
    }));
    gap += bucket.entries - bucket.kept;
  }
  return absl::OkStatus();
}

// Bits is as large as a value.
template <typename Bits>
class BucketSort {
 public:
  BucketSort(const Reserve& reserve, MatrixLines& out) : reserve_(reserve), out_(out) {}

  // False if a sum of duplicates overflows.
  template <typename Index>
  absl::StatusOr<bool> Run(const StoredEntries<Index>& entries, const DenseTensor& values) {
    if (entries.transposes() && out_.offsets.size() <= kMostDirectLines) {
      RETURN_IF_ERROR(Transpose(entries, values));
    } else {
      RETURN_IF_ERROR(Deal(entries, values));
      RETURN_IF_ERROR(pacer_.ForParts(
          std::ssize(buckets_), [&](int64_t i) { return buckets_[i].entries + buckets_[i].lines; },
          [&](int64_t i, Pacer& pacer) { return Sort(buckets_[i], pacer); }));
    }
    if (std::ranges::any_of(buckets_, &Bucket::overflows)) return false;
    out_.offsets.mutable_elements<int32_t>()[0] = 0;
    RETURN_IF_ERROR(CloseGaps(buckets_, out_, pacer_));
    return true;
  }

 private:
  struct Item {
    int32_t line;
    int32_t id;
    Bits value;
  };

  template <typename T>
  absl::StatusOr<Buffer> Allocate(int64_t count) {
    RETURN_IF_ERROR(reserve_(count * int64_t{sizeof(T)}));
    return Buffer::Allocate(count * int64_t{sizeof(T)});
  }

  // As one bucket, on this thread.
  template <typename Index>
  absl::Status Transpose(const StoredEntries<Index>& entries, const DenseTensor& values) {
    const int64_t nnz = values.size();
    const auto offsets = out_.offsets.mutable_elements<int32_t>();
    int32_t* const ends = offsets.data() + 1;
    std::ranges::fill(offsets, 0);
    const auto tally = [ends](int64_t, int64_t count, const Index* lines, const Index*) {
      Tally(count, [=](int64_t i) { return ends + lines[i]; });
    };
    RETURN_IF_ERROR(ForSlices(pacer_, nnz, [&](int64_t begin, int64_t end) {
      entries.ForEachBlock(begin, end, /*want_ids=*/false, tally);
    }));
    std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), 0);
    int32_t* const ids = out_.ids.mutable_elements<int32_t>().data();
    const std::byte* const from = values.buffer().data();
    std::byte* const to = out_.values.buffer().data();
    const auto move = [=](int64_t first, int64_t count, const Index* lines, const Index* own_ids) {
      const auto put = [=](int64_t i, int64_t place) {
        PrefetchNextLine(ids + place);
        PrefetchNextLine(to + place * sizeof(Bits));
        ids[place] = static_cast<int32_t>(own_ids[i]);
        std::memcpy(to + place * sizeof(Bits), from + (first + i) * sizeof(Bits), sizeof(Bits));
      };
      TakePlaces(
          count, [=](int64_t i) { return ends + lines[i]; }, put);
    };
    RETURN_IF_ERROR(ForSlices(pacer_, nnz, [&](int64_t begin, int64_t end) {
      entries.ForEachBlock(begin, end, /*want_ids=*/true, move);
    }));
    buckets_.push_back({0, std::ssize(offsets) - 1, 0, nnz, nnz});
    return SumAnyDuplicates(buckets_[0], out_, pacer_);
  }

  // Each piece of the entries has a stretch of its own in each bucket, so the order is kept.
  template <typename Index>
  absl::Status Deal(const StoredEntries<Index>& entries, const DenseTensor& values) {
    const int64_t nnz = values.size();
    const int64_t lines = out_.offsets.size() - 1;
    const int64_t most = std::clamp<int64_t>(nnz / kEntriesPerBucket, 1, kMostBuckets);
    const int shift = std::bit_width(static_cast<uint64_t>((lines - 1) / most));
    const int64_t count = ((lines - 1) >> shift) + 1;
    const int64_t pieces = CeilDiv(nnz, kPiece);
    ASSIGN_OR_RETURN(const Buffer table, Allocate<int32_t>(pieces * count));
    ASSIGN_OR_RETURN(items_, Allocate<Item>(nnz));
    // For each piece and bucket: first the number of entries, and then the place of the first.
    int32_t* const places = table.as<int32_t>().data();
    RETURN_IF_ERROR(pacer_.ForPieces(nnz, [&](int64_t begin, int64_t end) {
      std::array<int32_t, kMostBuckets> sizes;
      std::fill_n(sizes.data(), count, 0);
      const auto tally = [&](int64_t, int64_t size, const Index* own_lines, const Index*) {
        Tally(size, [=, &sizes](int64_t i) { return &sizes[own_lines[i] >> shift]; });
      };
      entries.ForEachBlock(begin, end, /*want_ids=*/false, tally);
      std::copy_n(sizes.data(), count, places + begin / kPiece * count);
    }));
    int32_t place = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t begin = place;
      RETURN_IF_ERROR(pacer_.For(pieces, [&](int64_t piece) {
        place += std::exchange(places[piece * count + i], place);
      }));
      buckets_.push_back({i << shift, std::min(int64_t{1} << shift, lines - (i << shift)), begin,
                          place - begin, place - begin});
    }
    Item* const items = items_.as<Item>().data();
    const std::byte* const from = values.buffer().data();
    return pacer_.ForPieces(nnz, [&](int64_t begin, int64_t end) {
      std::array<int32_t, kMostBuckets> next;
      std::copy_n(places + begin / kPiece * count, count, next.data());
      const auto move = [&](int64_t first, int64_t size, const Index* own_lines, const Index* ids) {
        const auto put = [=](int64_t i, int64_t to) {
          Item item = {static_cast<int32_t>(own_lines[i]), static_cast<int32_t>(ids[i])};
          std::memcpy(&item.value, from + (first + i) * sizeof(Bits), sizeof(Bits));
          PrefetchNextLine(items + to);
          items[to] = item;
        };
        TakePlaces(
            size, [=, &next](int64_t i) { return &next[own_lines[i] >> shift]; }, put);
      };
      entries.ForEachBlock(begin, end, /*want_ids=*/true, move);
    });
  }

  absl::Status Sort(Bucket& bucket, Pacer& pacer) {
    Item* items = items_.as<Item>().data() + bucket.begin;
    int32_t* const ends = out_.offsets.mutable_elements<int32_t>().data() + 1;
    int32_t* const own_ends = ends + bucket.first_line;
    RETURN_IF_ERROR(pacer.For(bucket.lines, [own_ends](int64_t i) { own_ends[i] = 0; }));
    int32_t previous = 0;
    int32_t id_bits = 0;
    // Negative if an id falls, which in a transpose none does.
    int32_t steps = 0;
    RETURN_IF_ERROR(ForSlices(pacer, bucket.entries, [&](int64_t begin, int64_t end) {
      const Item* const own = items + begin;
      Tally(end - begin, [=](int64_t i) { return ends + own[i].line; });
      for (const Item& item : std::span(own, end - begin)) {
        id_bits |= item.id;
        steps |= item.id - std::exchange(previous, item.id);
      }
    }));
    Buffer spare;
    if (steps < 0) {
      ASSIGN_OR_RETURN(spare, SpareFor(bucket));
      ASSIGN_OR_RETURN(items, SortByIds(items, spare.as<Item>().data(), bucket.entries,
                                        std::bit_width(static_cast<uint32_t>(id_bits)), pacer));
    }
    // Each goes from its line's start to its end as that is filled.
    auto place = static_cast<int32_t>(bucket.begin);
    RETURN_IF_ERROR(
        pacer.For(bucket.lines, [&](int64_t i) { place += std::exchange(own_ends[i], place); }));
    int32_t* const ids = out_.ids.mutable_elements<int32_t>().data();
    std::byte* const values = out_.values.buffer().data();
    RETURN_IF_ERROR(ForSlices(pacer, bucket.entries, [&](int64_t begin, int64_t end) {
      const Item* const own = items + begin;
      const auto put = [=](int64_t i, int64_t to) {
        ids[to] = own[i].id;
        std::memcpy(values + to * sizeof(Bits), &own[i].value, sizeof(Bits));
      };
      TakePlaces(
          end - begin, [=](int64_t i) { return ends + own[i].line; }, put);
    }));
    return SumAnyDuplicates(bucket, out_, pacer);
  }

  // A bucket that another thread may get is small enough to go uncounted. The others take turns
  // with one buffer.
  absl::StatusOr<Buffer> SpareFor(const Bucket& bucket) {
    if (bucket.entries <= Pacer::kLargestSharedPart) {
      return Buffer::Allocate(bucket.entries * int64_t{sizeof(Item)});
    }
    if (large_spare_.size() == 0) {
      const int64_t most = std::ranges::max(buckets_, {}, &Bucket::entries).entries;
      ASSIGN_OR_RETURN(large_spare_, Allocate<Item>(most));
    }
    return large_spare_;
  }

  // Gives the one of the two arrays that has the result.
  static absl::StatusOr<Item*> SortByIds(Item* items, Item* spare, int64_t count, int bits,
                                         Pacer& pacer) {
    const int widest =
        std::clamp<int>(std::bit_width(static_cast<uint64_t>(count)), 4, kMostDigitBits);
    const int width = CeilDiv(bits, CeilDiv(bits, widest));
    const int32_t mask = (1 << width) - 1;
    int32_t places[1 << kMostDigitBits];
    for (int shift = 0; shift < bits; shift += width, std::swap(items, spare)) {
      const auto counters_from = [&](const Item* own) {
        return [=, &places](int64_t i) { return &places[own[i].id >> shift & mask]; };
      };
      std::fill_n(places, mask + 1, 0);
      RETURN_IF_ERROR(ForSlices(pacer, count, [&](int64_t begin, int64_t end) {
        Tally(end - begin, counters_from(items + begin));
      }));
      std::exclusive_scan(places, places + mask + 1, places, 0);
      RETURN_IF_ERROR(ForSlices(pacer, count, [&](int64_t begin, int64_t end) {
        TakePlaces(end - begin, counters_from(items + begin),
                   [spare, own = items + begin](int64_t i, int64_t to) { spare[to] = own[i]; });
      }));
    }
    return items;
  }

  const Reserve& reserve_;
  Pacer pacer_{reserve_};
  MatrixLines& out_;
  std::vector<Bucket> buckets_;
  Buffer items_;
  Buffer large_spare_;
};

}  // namespace

absl::StatusOr<std::optional<MatrixLines>> SortIntoLines(const SparseTensor& matrix,
                                                         bool by_columns, const Reserve& reserve) {
  const DenseTensor& values = matrix.values;
  ASSIGN_OR_RETURN(MatrixLines lines, MatrixLines::Allocate(matrix.shape[by_columns ? 1 : 0],
                                                            matrix.nnz(), values.dtype(), reserve));
  const auto sort = [&]<typename Index>(std::span<const Index>) -> absl::StatusOr<bool> {
    const StoredEntries<Index> entries(matrix, by_columns);
    Pacer pacer(reserve);
    ASSIGN_OR_RETURN(const bool copied, CopyIfInOrder(entries, values, pacer, lines));
    if (copied) return true;
    return VisitBits(values.dtype(), [&]<typename Bits>(Bits) {
      return BucketSort<Bits>(reserve, lines).Run(entries, values);
    });
  };
  ASSIGN_OR_RETURN(
      const bool fits,
      VisitIndices(matrix.layout == Layout::kCoo ? matrix.indices : matrix.plain_indices, sort));
  if (!fits) return std::nullopt;
  return lines;
}

}  // namespace matlane
