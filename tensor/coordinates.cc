#include "tensor/coordinates.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "tensor/sizes.h"
#include "tensor/sparse_check.h"

namespace matlane {
namespace {

struct Keyed {
  uint64_t key;
  int64_t element;
};

// Sorts stably by the low `bits` bits of the keys, a byte at a time. `spare` is as large as
// `items`.
void RadixSort(std::span<Keyed> items, std::span<Keyed> spare, int bits) {
  constexpr size_t kComparisonSortLimit = 48;
  // Larger inputs are first split by their top byte, so that the other passes run in the cache.
  constexpr size_t kCachedItems = 16'384;
  if (bits <= 0) return;
  if (items.size() <= kComparisonSortLimit) {
    std::stable_sort(items.begin(), items.end(),
                     [](const Keyed& a, const Keyed& b) { return a.key < b.key; });
    return;
  }
  size_t ends[257];
  const auto distribute = [&](int shift) {
    std::fill(std::begin(ends), std::end(ends), 0);
    for (const Keyed& item : items) ++ends[(item.key >> shift & 255) + 1];
    std::partial_sum(std::begin(ends), std::end(ends), ends);
    for (const Keyed& item : items) spare[ends[item.key >> shift & 255]++] = item;
    std::copy(spare.begin(), spare.end(), items.begin());
  };
  if (items.size() <= kCachedItems) {
    for (int shift = 0; shift < bits; shift += 8) distribute(shift);
    return;
  }
  distribute(std::max(bits - 8, 0));
  for (size_t digit = 0, begin = 0; digit < 256; begin = ends[digit++]) {
    const size_t size = ends[digit] - begin;
    RadixSort(items.subspan(begin, size), spare.first(size), bits - 8);
  }
}

Coordinates CompressedCoordinates(const SparseTensor& t, const SparseForm& form) {
  const int rank = form.sparse_rank;
  Coordinates coordinates(rank);
  for (auto& axis : coordinates) axis.reserve(t.nnz() * form.block_size());
  const std::vector<int64_t> offsets = JoinedOffsets(t, form);
  const int64_t major = form.major();
  const bool by_columns = CompressesColumns(t.layout);
  VisitIndices(t.plain_indices, [&](auto plain) {
    for (size_t line = 0; line + 1 < offsets.size(); ++line) {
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
  });
  return coordinates;
}

}  // namespace

Coordinates CoordinatesOf(const SparseTensor& tensor, const SparseForm& form) {
  if (tensor.layout != Layout::kCoo) return CompressedCoordinates(tensor, form);
  Coordinates coordinates;
  VisitIndices(tensor.indices, [&](auto all) {
    for (int axis = 0; axis < form.sparse_rank; ++axis) {
      const auto indices = all.subspan(axis * tensor.nnz(), tensor.nnz());
      coordinates.emplace_back(indices.begin(), indices.end());
    }
  });
  return coordinates;
}

std::vector<int64_t> SortedOrder(const Coordinates& coordinates, int64_t count) {
  std::vector<Keyed> items(count);
  std::vector<Keyed> spare(count);
  for (int64_t i = 0; i < count; ++i) items[i].element = i;
  // From the last axis to the first, as many at a time as fit one key.
  int bits = 0;
  for (auto axis = coordinates.rbegin(); axis != coordinates.rend(); ++axis) {
    const int width = std::bit_width(static_cast<uint64_t>(
        std::accumulate(axis->begin(), axis->end(), int64_t{0}, std::bit_or())));
    if (width == 0) continue;
    if (bits + width > 64) {
      RadixSort(items, spare, bits);
      bits = 0;
    }
    for (Keyed& item : items) {
      item.key = (bits == 0 ? 0 : item.key) | static_cast<uint64_t>((*axis)[item.element]) << bits;
    }
    bits += width;
  }
  RadixSort(items, spare, bits);
  std::vector<int64_t> order(count);
  for (int64_t i = 0; i < count; ++i) order[i] = items[i].element;
  return order;
}

int64_t SortingBytes(int64_t elements, int sparse_rank) {
  // The coordinates and the new indices; two more axes for blocks; the sort's keys; the order.
  return SatMul(elements, 2 * sparse_rank + 2 + 4 + 1, int64_t{sizeof(int64_t)});
}

}  // namespace matlane
