#include "tensor/coordinates.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/allocator.h"
#include "base/status.h"
#include "tensor/sizes.h"
#include "tensor/sparse_check.h"

namespace matlane {
namespace {

struct Keyed {
  uint64_t key;
  int64_t element;
};

// Sorts stably by the low `bits` bits of the keys, from the top byte down. `spare` is as large as
// `items`.
absl::Status RadixSort(std::span<Keyed> items, std::span<Keyed> spare, int bits, Pacer& pacer) {
  constexpr size_t kInsertionSortLimit = 32;
  if (bits <= 0) return absl::OkStatus();
  if (items.size() <= kInsertionSortLimit) {
    for (size_t i = 1; i < items.size(); ++i) {
      const Keyed item = items[i];
      size_t place = i;
      for (; place > 0 && items[place - 1].key > item.key; --place) items[place] = items[place - 1];
      items[place] = item;
    }
    return absl::OkStatus();
  }
  const int shift = std::max(bits - 8, 0);
  const int64_t count = std::ssize(items);
  size_t ends[257] = {};
  RETURN_IF_ERROR(pacer.For(count, [&](int64_t i) { ++ends[(items[i].key >> shift & 255) + 1]; }));
  std::partial_sum(std::begin(ends), std::end(ends), ends);
  RETURN_IF_ERROR(
      pacer.For(count, [&](int64_t i) { spare[ends[items[i].key >> shift & 255]++] = items[i]; }));
  RETURN_IF_ERROR(pacer.ForPieces(count, [&](int64_t begin, int64_t end) {
    std::copy(spare.begin() + begin, spare.begin() + end, items.begin() + begin);
  }));
  const auto begin_of = [&](int64_t digit) { return digit == 0 ? 0 : ends[digit - 1]; };
  const auto size_of = [&](int64_t digit) -> int64_t { return ends[digit] - begin_of(digit); };
  const auto sort_rest = [&](int64_t digit, Pacer& own_pacer) {
    return RadixSort(items.subspan(begin_of(digit), size_of(digit)),
                     spare.subspan(begin_of(digit), size_of(digit)), shift, own_pacer);
  };
  if (count > Pacer::kLargestSharedPart) return pacer.ForParts(256, size_of, sort_rest);
  for (int64_t digit = 0; digit < 256; ++digit) {
    if (size_of(digit) > 1) RETURN_IF_ERROR(sort_rest(digit, pacer));
  }
  return absl::OkStatus();
}

// Sorts by the keys within each run of elements that earlier keys left tied, and splits the runs.
absl::Status BreakTies(std::span<Keyed> items, std::span<Keyed> spare, int bits,
                       std::vector<bool>& starts_run, Pacer& pacer) {
  for (size_t begin = 0, end = 0; begin < items.size(); begin = end) {
    for (++end; end < items.size() && !starts_run[end];) ++end;
    const std::span<Keyed> run = items.subspan(begin, end - begin);
    RETURN_IF_ERROR(RadixSort(run, spare.first(run.size()), bits, pacer));
    RETURN_IF_ERROR(pacer.For(std::ssize(run) - 1, [&](int64_t i) {
      starts_run[begin + i + 1] = run[i + 1].key != run[i].key;
    }));
  }
  return absl::OkStatus();
}

absl::StatusOr<Coordinates> CompressedCoordinates(const SparseTensor& t, const SparseForm& form,
                                                  Pacer& pacer) {
  const int rank = form.sparse_rank;
  Coordinates coordinates(rank);
  for (auto& axis : coordinates) axis = ReservedVector<int64_t>(t.nnz() * form.block_size());
  const std::vector<int64_t> offsets = JoinedOffsets(t, form);
  const int64_t major = form.major();
  const bool by_columns = CompressesColumns(t.layout);
  RETURN_IF_ERROR(VisitIndices(t.plain_indices, [&](auto plain) {
    for (size_t line = 0; line + 1 < offsets.size(); ++line) {
      RETURN_IF_ERROR(pacer.Count(1 + (offsets[line + 1] - offsets[line]) * form.block_size()));
      const int64_t own = line % major;
      for (int64_t e = offsets[line]; e < offsets[line + 1]; ++e) {
        const int64_t top = (by_columns ? plain[e] : own) * form.block_rows;
        const int64_t left = (by_columns ? own : plain[e]) * form.block_cols;
        for (int64_t i = 0; i < form.block_rows; ++i) {
          for (int64_t j = 0; j < form.block_cols; ++j) {
            coordinates[rank - 2].push_back(top + i);
            coordinates[rank - 1].push_back(left + j);
          }
        }
      }
      for (int64_t axis = rank - 3, member = line / major; axis >= 0; member /= t.shape[axis--]) {
        coordinates[axis].resize(coordinates.back().size(), member % t.shape[axis]);
      }
    }
    return absl::OkStatus();
  }));
  return coordinates;
}

}  // namespace

absl::StatusOr<Coordinates> CoordinatesOf(const SparseTensor& tensor, const SparseForm& form,
                                          const Reserve& reserve) {
  Pacer pacer(reserve);
  if (tensor.layout != Layout::kCoo) return CompressedCoordinates(tensor, form, pacer);
  const int64_t nnz = tensor.nnz();
  Coordinates coordinates(form.sparse_rank);
  for (int axis = 0; axis < form.sparse_rank; ++axis) {
    std::vector<int64_t>& wide = coordinates[axis] = ReservedVector<int64_t>(nnz);
    RETURN_IF_ERROR(VisitIndices(tensor.indices, [&](auto all) {
      return pacer.For(nnz, [&](int64_t i) { wide.push_back(all[axis * nnz + i]); });
    }));
  }
  return coordinates;
}

Coordinates CoordinatesOf(const SparseTensor& tensor, const SparseForm& form) {
  return CoordinatesOf(tensor, form, NoLimit).value();
}

absl::StatusOr<std::vector<int64_t>> SortCoordinates(Coordinates& coordinates, int64_t count,
                                                     const Reserve& reserve) {
  Pacer pacer(reserve);
  auto items = ReservedVector<Keyed>(count);
  auto spare = ReservedVector<Keyed>(count);
  auto order = ReservedVector<int64_t>(count);
  // Touching the memory for the first time is long work too.
  RETURN_IF_ERROR(pacer.For(count, [&](int64_t i) {
    items.push_back({0, i});
    spare.emplace_back();
    order.emplace_back();
  }));
  const auto for_all = [&](auto body) {
    return pacer.ForPieces(count, [&](int64_t i, int64_t end) {
      for (; i < end; ++i) body(i);
    });
  };
  std::vector<bool> starts_run(count);
  // One key takes as many axes as fit its 64 bits.
  int bits = 0;
  for (const std::vector<int64_t>& axis : coordinates) {
    const int width = std::bit_width(static_cast<uint64_t>(
        std::accumulate(axis.begin(), axis.end(), int64_t{0}, std::bit_or())));
    if (bits + width > 64) {
      RETURN_IF_ERROR(BreakTies(items, spare, bits, starts_run, pacer));
      bits = 0;
    }
    RETURN_IF_ERROR(for_all([&](int64_t i) {
      Keyed& item = items[i];
      item.key = (bits == 0 ? 0 : item.key << width) | static_cast<uint64_t>(axis[item.element]);
    }));
    bits += width;
  }
  RETURN_IF_ERROR(BreakTies(items, spare, bits, starts_run, pacer));

  for (std::vector<int64_t>& axis : coordinates) {
    RETURN_IF_ERROR(for_all([&](int64_t i) { order[i] = axis[items[i].element]; }));
    axis.swap(order);
  }
  RETURN_IF_ERROR(for_all([&](int64_t i) { order[i] = items[i].element; }));
  return order;
}

int64_t SortingBytes(int64_t elements, int sparse_rank) {
  // The coordinates and the new indices; two more axes for blocks; the sort's keys; the order.
  return SatMul(elements, 2 * sparse_rank + 2 + 4 + 1, int64_t{sizeof(int64_t)});
}

}  // namespace matlane
