#include "tensor/matrix_convert.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include "base/status.h"
#include "tensor/sizes.h"
#include "tensor/sum_of_duplicates.h"

namespace matlane {
namespace {

constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();
// Sorting one line cannot pause, so a longer one is left to the radix sort.
constexpr int64_t kLongestSortedLine = 1 << 15;
constexpr int64_t kMostLinesPerEntry = 8;
// The compiler vectorises a loop of a fixed length.
constexpr int64_t kBlock = 32;

// A matrix by its rows or by its columns, with int32 indices.
struct Lines {
  DenseTensor offsets;
  DenseTensor ids;
  DenseTensor values;
};

absl::StatusOr<DenseTensor> NewArray(DType dtype, Shape shape, const Reserve& reserve) {
  RETURN_IF_ERROR(reserve(SatMul(SatProduct(shape), SizeOf(dtype))));
  return DenseTensor::Allocate(dtype, std::move(shape));
}

// Calls visit(row, column, entry) for the entries, as they are stored.
template <typename Index, typename Visit>
absl::Status ForEachEntry(const SparseTensor& tensor, Pacer& pacer, Visit visit) {
  const int64_t nnz = tensor.nnz();
  if (tensor.layout == Layout::kCoo) {
    const auto ids = tensor.indices.elements<Index>();
    return pacer.For(nnz, [&](int64_t e) { visit(ids[e], ids[nnz + e], e); });
  }
  const bool by_columns = CompressesColumns(tensor.layout);
  const auto offsets = tensor.compressed_indices.elements<Index>();
  const auto ids = tensor.plain_indices.elements<Index>();
  int64_t line = 0;
  return pacer.For(nnz, [&](int64_t e) {
    while (offsets[line + 1] <= e) ++line;
    visit(by_columns ? ids[e] : line, by_columns ? line : ids[e], e);
  });
}

// A stable counting sort by the target's lines. Bits is as large as a value.
template <typename Bits>
absl::Status Distribute(const SparseTensor& tensor, bool by_columns, Pacer& pacer, Lines& lines) {
  const auto offsets = lines.offsets.mutable_elements<int32_t>();
  RETURN_IF_ERROR(pacer.For(std::ssize(offsets), [&](int64_t i) { offsets[i] = 0; }));
  // Each goes from its line's start to its end as that is filled.
  int32_t* const next = offsets.data() + 1;
  const int64_t nnz = tensor.nnz();
  const bool coo = tensor.layout == Layout::kCoo;
  // Whether an array has each entry's line in the target.
  const bool listed = coo || by_columns != CompressesColumns(tensor.layout);
  const DenseTensor& list = coo ? tensor.indices : tensor.plain_indices;
  const int64_t first_listed = coo && by_columns ? nnz : 0;
  RETURN_IF_ERROR(VisitIndices(listed ? list : tensor.compressed_indices, [&](auto ids) {
    if (listed) return pacer.For(nnz, [&](int64_t e) { ++next[ids[first_listed + e]]; });
    return pacer.For(std::ssize(ids) - 1,
                     [&](int64_t i) { next[i] = static_cast<int32_t>(ids[i + 1] - ids[i]); });
  }));
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), 0);
  int32_t* const ids = lines.ids.mutable_elements<int32_t>().data();
  const std::byte* const from = tensor.values.buffer().data();
  std::byte* const to = lines.values.buffer().data();
  return VisitIndices(list, [&]<typename Index>(std::span<const Index> targets) {
    // The places are scattered, so each is asked for this many entries ahead.
    constexpr int64_t kLookahead = 16;
    const int64_t last_to_look_ahead = listed ? nnz - kLookahead : 0;
    return ForEachEntry<Index>(tensor, pacer, [=](int64_t row, int64_t column, int64_t entry) {
      if (entry < last_to_look_ahead) {
        const int64_t ahead = next[targets[first_listed + entry + kLookahead]];
        __builtin_prefetch(ids + ahead);
        __builtin_prefetch(to + ahead * sizeof(Bits));
      }
      const int64_t place = next[by_columns ? column : row]++;
      ids[place] = static_cast<int32_t>(by_columns ? row : column);
      std::memcpy(to + place * sizeof(Bits), from + entry * sizeof(Bits), sizeof(Bits));
    });
  });
}

// keys[i] is an id in its upper half, and its place in the line in the lower.
void SortLine(std::span<const int32_t> ids, std::span<uint64_t> keys) {
  constexpr size_t kLongestRanked = 24;
  const auto key = [&](size_t i) { return static_cast<uint64_t>(ids[i]) << 32 | i; };
  if (ids.size() > kLongestRanked) {
    for (size_t i = 0; i < ids.size(); ++i) keys[i] = key(i);
    return std::sort(keys.begin(), keys.end());
  }
  // Counting the smaller ones takes no branch that depends on the ids.
  for (size_t i = 0; i < ids.size(); ++i) {
    size_t rank = 0;
    for (size_t j = 0; j < ids.size(); ++j) rank += key(j) < key(i) ? 1 : 0;
    keys[rank] = key(i);
  }
}

// Sorts each line, sums its duplicates, and closes the gaps that they leave. False if it declines.
template <typename T>
absl::StatusOr<bool> SortAndMerge(Lines& lines, Pacer& pacer) {
  const auto offsets = lines.offsets.mutable_elements<int32_t>();
  int32_t* const ids = lines.ids.mutable_elements<int32_t>().data();
  T* const values = lines.values.mutable_elements<T>().data();
  // A transpose is in order already: its only steps down are between lines.
  const int64_t nnz = offsets.back();
  int64_t steps_down = 0;
  int64_t e = 1;
  for (; e + kBlock <= nnz; e += kBlock) {
    RETURN_IF_ERROR(pacer.Count(kBlock));
    int in_block = 0;
    for (int64_t i = 0; i < kBlock; ++i) in_block += ids[e + i - 1] >= ids[e + i] ? 1 : 0;
    steps_down += in_block;
  }
  for (; e < nnz; ++e) steps_down += ids[e - 1] >= ids[e] ? 1 : 0;
  RETURN_IF_ERROR(pacer.For(std::ssize(offsets) - 1, [&](int64_t line) {
    const int64_t first = offsets[line];
    if (first > 0 && first < offsets[line + 1]) steps_down -= ids[first - 1] >= ids[first] ? 1 : 0;
  }));
  if (steps_down == 0) return true;
  std::vector<uint64_t> keys;
  // Not a vector of T, which for bool has no elements to point to.
  std::vector<std::array<T, 1>> unsorted;
  int64_t kept = 0;
  for (int64_t line = 0, begin = 0; line + 1 < std::ssize(offsets); ++line) {
    const int64_t end = offsets[line + 1];
    const int64_t length = end - begin;
    RETURN_IF_ERROR(pacer.Count(1 + length));
    if (std::adjacent_find(ids + begin, ids + end, std::greater_equal()) == ids + end) {
      if (kept != begin) {
        std::copy(ids + begin, ids + end, ids + kept);
        std::copy(values + begin, values + end, values + kept);
      }
      kept += length;
    } else {
      if (length > kLongestSortedLine) return false;
      if (length > std::ssize(keys)) {
        keys.resize(length);
        unsorted.resize(length);
      }
      SortLine({ids + begin, ids + end}, std::span(keys).first(length));
      for (int64_t i = 0; i < length; ++i) unsorted[i][0] = values[begin + i];
      for (int64_t first = 0, next = 0; first < length; first = next) {
        for (++next; next < length && keys[next] >> 32 == keys[first] >> 32;) ++next;
        const std::optional<T> sum = SumOfDuplicates<T>(next - first, [&](int64_t i) {
          return unsorted[static_cast<uint32_t>(keys[first + i])][0];
        });
        if (!sum) return false;
        ids[kept] = static_cast<int32_t>(keys[first] >> 32);
        values[kept++] = *sum;
      }
    }
    offsets[line + 1] = static_cast<int32_t>(kept);
    begin = end;
  }
  return true;
}

// Its first `count` elements as `dtype`, in a buffer of just that size.
absl::StatusOr<DenseTensor> FirstAs(const DenseTensor& array, int64_t count, DType dtype,
                                    const Reserve& reserve) {
  if (count == array.size() && dtype == array.dtype()) return array;
  ASSIGN_OR_RETURN(DenseTensor copy, NewArray(dtype, {count}, reserve));
  if (dtype == array.dtype()) {
    std::copy_n(array.buffer().data(), copy.buffer().size(), copy.buffer().data());
  } else {
    std::copy_n(array.elements<int32_t>().data(), count, copy.mutable_elements<int64_t>().data());
  }
  return copy;
}

absl::StatusOr<SparseTensor> Stored(const Lines& lines, const SparseForm& form,
                                    const Reserve& reserve) {
  const auto offsets = lines.offsets.elements<int32_t>();
  const int64_t nnz = offsets.back();
  SparseTensor out = {.layout = form.layout, .shape = form.shape};
  ASSIGN_OR_RETURN(out.values, FirstAs(lines.values, nnz, lines.values.dtype(), reserve));
  if (form.layout != Layout::kCoo) {
    ASSIGN_OR_RETURN(out.compressed_indices,
                     FirstAs(lines.offsets, std::ssize(offsets), form.index_dtype, reserve));
    ASSIGN_OR_RETURN(out.plain_indices, FirstAs(lines.ids, nnz, form.index_dtype, reserve));
    return out;
  }
  ASSIGN_OR_RETURN(out.indices, NewArray(form.index_dtype, {2, nnz}, reserve));
  VisitIndices(out.indices, [&]<typename Index>(std::span<const Index>) {
    Index* const indices = out.indices.mutable_elements<Index>().data();
    for (int64_t row = 0; row < form.rows(); ++row) {
      std::fill(indices + offsets[row], indices + offsets[row + 1], static_cast<Index>(row));
    }
    std::copy_n(lines.ids.elements<int32_t>().data(), nnz, indices + nnz);
  });
  return out;
}

// Calls visit(Bits) with the unsigned integer that is as large as an element.
template <typename Visit>
auto VisitBits(DType dtype, Visit visit) {
  const int64_t size = SizeOf(dtype);
  return size == 8   ? visit(uint64_t{})
         : size == 4 ? visit(uint32_t{})
         : size == 2 ? visit(uint16_t{})
                     : visit(uint8_t{});
}

// An element is zero unless it has one of the `significant` bits.
template <typename Bits>
absl::StatusOr<Lines> CompressBits(const DenseTensor& dense, Bits significant,
                                   const Reserve& reserve) {
  const std::byte* const elements = dense.buffer().data();
  const auto at = [elements](int64_t i) {
    Bits bits;
    std::memcpy(&bits, elements + i * sizeof(Bits), sizeof(Bits));
    return bits;
  };
  const auto count_block = [&](int64_t first) {
    int count = 0;
    for (int64_t i = 0; i < kBlock; ++i) count += (at(first + i) & significant) != 0 ? 1 : 0;
    return count;
  };
  Pacer pacer(reserve);
  int64_t count = 0;
  int64_t counted = 0;
  for (; counted + kBlock <= dense.size(); counted += kBlock) {
    RETURN_IF_ERROR(pacer.Count(kBlock));
    count += count_block(counted);
  }
  for (; counted < dense.size(); ++counted) count += (at(counted) & significant) != 0 ? 1 : 0;

  const int64_t rows = dense.dim(0);
  const int64_t cols = dense.dim(1);
  Lines lines;
  ASSIGN_OR_RETURN(lines.offsets, NewArray(DType::kInt32, {rows + 1}, reserve));
  ASSIGN_OR_RETURN(lines.ids, NewArray(DType::kInt32, {count}, reserve));
  ASSIGN_OR_RETURN(lines.values, NewArray(dense.dtype(), {count}, reserve));
  int32_t* const offsets = lines.offsets.mutable_elements<int32_t>().data();
  int32_t* const ids = lines.ids.mutable_elements<int32_t>().data();
  std::byte* const values = lines.values.buffer().data();
  const bool skips_blocks = count < dense.size() / kBlock;
  int64_t kept = offsets[0] = 0;
  for (int64_t row = 0; row < rows; ++row) {
    RETURN_IF_ERROR(pacer.Count(1));
    for (int64_t first = 0; first < cols && kept < count; first += kBlock) {
      RETURN_IF_ERROR(pacer.Count(kBlock));
      const int64_t start = row * cols + first;
      const int64_t length = std::min(kBlock, cols - first);
      if (skips_blocks && length == kBlock && count_block(start) == 0) continue;
      // Each place is written, and kept only if its element is not zero.
      uint8_t places[kBlock];
      int64_t found = 0;
      for (int64_t i = 0; i < length; ++i) {
        places[found] = static_cast<uint8_t>(i);
        found += (at(start + i) & significant) != 0 ? 1 : 0;
      }
      for (int64_t i = 0; i < found; ++i, ++kept) {
        ids[kept] = static_cast<int32_t>(first + places[i]);
        const Bits bits = at(start + places[i]);
        std::memcpy(values + kept * sizeof(Bits), &bits, sizeof(Bits));
      }
    }
    offsets[row + 1] = static_cast<int32_t>(kept);
  }
  return lines;
}

}  // namespace

bool IsPlainMatrix(const SparseForm& form) {
  return form.shape.size() == 2 && form.sparse_rank == 2 && !IsBlocked(form.layout) &&
         std::max(form.rows(), form.cols()) < kInt32Max;
}

absl::StatusOr<std::optional<SparseTensor>> ReformMatrix(const SparseTensor& tensor,
                                                         const SparseForm& from,
                                                         const SparseForm& to,
                                                         const Reserve& reserve) {
  const int64_t nnz = tensor.nnz();
  const bool same_index_types = from.layout == Layout::kCoo ||
                                tensor.compressed_indices.dtype() == tensor.plain_indices.dtype();
  if (nnz > kInt32Max || to.major() > kMostLinesPerEntry * nnz || !same_index_types)
    return std::nullopt;
  const DType dtype = tensor.values.dtype();
  Lines lines;
  ASSIGN_OR_RETURN(lines.offsets, NewArray(DType::kInt32, {to.major() + 1}, reserve));
  ASSIGN_OR_RETURN(lines.ids, NewArray(DType::kInt32, {nnz}, reserve));
  ASSIGN_OR_RETURN(lines.values, NewArray(dtype, {nnz}, reserve));
  Pacer pacer(reserve);
  RETURN_IF_ERROR(VisitBits(dtype, [&]<typename Bits>(Bits) {
    return Distribute<Bits>(tensor, CompressesColumns(to.layout), pacer, lines);
  }));
  ASSIGN_OR_RETURN(const bool merged,
                   VisitDType(dtype, [&]<typename T>(T) { return SortAndMerge<T>(lines, pacer); }));
  if (!merged) return std::nullopt;
  return Stored(lines, to, reserve);
}

absl::StatusOr<SparseTensor> CompressRows(const DenseTensor& dense, const SparseForm& form,
                                          const Reserve& reserve) {
  ASSIGN_OR_RETURN(const Lines lines, VisitBits(dense.dtype(), [&]<typename Bits>(Bits) {
                     // A float's sign alone leaves it zero.
                     constexpr Bits kAll = std::numeric_limits<Bits>::max();
                     return CompressBits<Bits>(dense, IsFloat(dense.dtype()) ? kAll >> 1 : kAll,
                                               reserve);
                   }));
  return Stored(lines, form, reserve);
}

}  // namespace matlane
