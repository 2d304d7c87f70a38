#include "tensor/matrix_convert.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/status.h"
#include "tensor/matrix_sort.h"

namespace matlane {
namespace {

constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();
constexpr int64_t kMostLinesPerEntry = 8;
// The compiler vectorises a loop of a fixed length.
constexpr int64_t kBlock = 32;

// Its first `count` elements as `dtype`, in a buffer of just that size.
absl::StatusOr<DenseTensor> FirstAs(const DenseTensor& array, int64_t count, DType dtype,
                                    const Reserve& reserve) {
  if (count == array.size() && dtype == array.dtype()) return array;
  ASSIGN_OR_RETURN(DenseTensor copy, ReserveArray(dtype, {count}, reserve));
  if (dtype == array.dtype()) {
    std::copy_n(array.buffer().data(), copy.buffer().size(), copy.buffer().data());
  } else {
    std::copy_n(array.elements<int32_t>().data(), count, copy.mutable_elements<int64_t>().data());
  }
  return copy;
}

absl::StatusOr<SparseTensor> Stored(const MatrixLines& lines, const SparseForm& form,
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
  ASSIGN_OR_RETURN(out.indices, ReserveArray(form.index_dtype, {2, nnz}, reserve));
  VisitIndices(out.indices, [&]<typename Index>(std::span<const Index>) {
    Index* const indices = out.indices.mutable_elements<Index>().data();
    for (int64_t row = 0; row < form.rows(); ++row) {
      std::fill(indices + offsets[row], indices + offsets[row + 1], static_cast<Index>(row));
    }
    std::copy_n(lines.ids.elements<int32_t>().data(), nnz, indices + nnz);
  });
  return out;
}

// An element is zero unless it has one of the `significant` bits.
template <typename Bits>
absl::StatusOr<MatrixLines> CompressBits(const DenseTensor& dense, Bits significant,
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
  ASSIGN_OR_RETURN(MatrixLines lines, MatrixLines::Allocate(rows, count, dense.dtype(), reserve));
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
  ASSIGN_OR_RETURN(const std::optional<MatrixLines> lines,
                   SortIntoLines(tensor, CompressesColumns(to.layout), reserve));
  if (!lines) return std::nullopt;
  return Stored(*lines, to, reserve);
}

absl::StatusOr<SparseTensor> CompressRows(const DenseTensor& dense, const SparseForm& form,
                                          const Reserve& reserve) {
  ASSIGN_OR_RETURN(const MatrixLines lines, VisitBits(dense.dtype(), [&]<typename Bits>(Bits) {
                     // A float's sign alone leaves it zero.
                     constexpr Bits kAll = std::numeric_limits<Bits>::max();
                     return CompressBits<Bits>(dense, IsFloat(dense.dtype()) ? kAll >> 1 : kAll,
                                               reserve);
                   }));
  return Stored(lines, form, reserve);
}

}  // namespace matlane
