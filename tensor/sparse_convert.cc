#include "tensor/sparse_convert.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>

#include "base/allocator.h"
#include "base/status.h"
#include "tensor/matrix_convert.h"
#include "tensor/scalar.h"
#include "tensor/sizes.h"
#include "tensor/sparse_check.h"
#include "tensor/sum_of_duplicates.h"

namespace matlane {
namespace {

// Rewrites element coordinates as the keys that `form` sorts by: the entry's position in storage
// order, and then, if there are blocks, the place within its block.
absl::Status ToStorageKeys(const SparseForm& form, Coordinates& keys, const Reserve& reserve) {
  if (form.layout == Layout::kCoo) return absl::OkStatus();
  const int row_axis = form.sparse_rank - 2;
  if (form.block_size() > 1) {
    std::vector<int64_t>& places = keys.emplace_back(keys[0].size());
    RETURN_IF_ERROR(Pacer(reserve).For(std::ssize(places), [&](int64_t i) {
      int64_t& row = keys[row_axis][i];
      int64_t& col = keys[row_axis + 1][i];
      places[i] = row % form.block_rows * form.block_cols + col % form.block_cols;
      row /= form.block_rows;
      col /= form.block_cols;
    }));
  }
  if (CompressesColumns(form.layout)) std::swap(keys[row_axis], keys[row_axis + 1]);
  return absl::OkStatus();
}

// Fills `out`, which is zeroed. The keys are sorted, and `order` gives each one's row of `values`.
template <typename T>
absl::Status PlaceValues(const SparseForm& form, const Coordinates& keys,
                         std::span<const int64_t> order, std::span<const T> values,
                         std::span<T> out, const Reserve& reserve) {
  // The rows are read in no order, so each is asked for this many elements ahead.
  constexpr size_t kLookahead = 16;
  const int64_t width = form.dense_size();
  const int64_t block_size = form.block_size();
  int64_t entry = -1;
  Pacer pacer(reserve);
  for (size_t begin = 0, end = 0; begin < order.size(); begin = end) {
    for (++end; end < order.size() && RepeatsPrevious(keys, keys.size(), end);) ++end;
    RETURN_IF_ERROR(pacer.Count((end - begin) * width));
    __builtin_prefetch(values.data() + order[std::min(end + kLookahead, order.size() - 1)] * width);
    if (!RepeatsPrevious(keys, form.sparse_rank, begin)) ++entry;
    const int64_t slot = entry * block_size + (block_size > 1 ? keys.back()[begin] : 0);
    for (int64_t column = 0; column < width; ++column) {
      const std::optional<T> sum =
          SumOfDuplicates<T>(static_cast<int64_t>(end - begin),
                             [&](int64_t i) { return values[order[begin + i] * width + column]; });
      if (!sum) {
        return Invalid("stored value ", order[begin] * width + column,
                       " and its duplicates have a sum that ", DTypeName(kDTypeOf<T>),
                       " cannot hold; cast the values to a wider dtype");
      }
      out[slot * width + column] = *sum;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<DenseTensor> IndexArray(DType dtype, const Shape& shape,
                                       std::vector<int64_t> indices, const Reserve& reserve) {
  if (dtype == DType::kInt64) return DenseTensor::FromVector(shape, std::move(indices));
  ASSIGN_OR_RETURN(DenseTensor narrow, DenseTensor::Allocate(dtype, shape));
  const auto out = narrow.mutable_elements<int32_t>();
  RETURN_IF_ERROR(Pacer(reserve).For(
      std::ssize(indices), [&](int64_t i) { out[i] = static_cast<int32_t>(indices[i]); }));
  return narrow;
}

DType IndexDTypeFor(const SparseForm& form, int64_t largest) {
  return largest > std::numeric_limits<int32_t>::max() ? DType::kInt64 : form.index_dtype;
}

// `leaders` has one element of each entry.
absl::Status SetCooIndices(const SparseForm& form, const Coordinates& keys,
                           const std::vector<int64_t>& leaders, const Reserve& reserve,
                           SparseTensor& out) {
  auto indices = ReservedVector<int64_t>(form.sparse_rank * leaders.size());
  for (const auto& axis : keys) {
    RETURN_IF_ERROR(Pacer(reserve).For(std::ssize(leaders),
                                       [&](int64_t i) { indices.push_back(axis[leaders[i]]); }));
  }
  const int64_t widest = *std::max_element(&form.shape[0], &form.shape[0] + form.sparse_rank);
  ASSIGN_OR_RETURN(out.indices, IndexArray(IndexDTypeFor(form, widest - 1),
                                           {form.sparse_rank, std::ssize(leaders)},
                                           std::move(indices), reserve));
  return absl::OkStatus();
}

absl::Status SetCompressedIndices(const SparseForm& form, const Coordinates& keys,
                                  const std::vector<int64_t>& leaders, const Reserve& reserve,
                                  SparseTensor& out) {
  const int line_axis = form.sparse_rank - 2;
  Shape offsets_shape = form.batch_shape();
  const int64_t stride = offsets_shape.emplace_back(SatAdd(form.major(), 1));
  RETURN_IF_ERROR(reserve(SatMul(SatProduct(offsets_shape), 12)));
  ASSIGN_OR_RETURN(DenseTensor wide_offsets, DenseTensor::Zeros(DType::kInt64, offsets_shape));
  const auto offsets = wide_offsets.mutable_elements<int64_t>();

  auto plain = ReservedVector<int64_t>(leaders.size());
  const int64_t nnz = std::ssize(leaders);
  RETURN_IF_ERROR(Pacer(reserve).For(nnz, [&](int64_t i) {
    const int64_t leader = leaders[i];
    int64_t member = 0;
    for (int axis = 0; axis < line_axis; ++axis) {
      member = member * form.shape[axis] + keys[axis][leader];
    }
    ++offsets[member * stride + keys[line_axis][leader] + 1];
    plain.push_back(keys[line_axis + 1][leader]);
  }));
  bool flat = form.flat;
  for (auto member = offsets.begin(); member != offsets.end(); member += stride) {
    std::partial_sum(member, member + stride, member);
    flat |= member[stride - 1] != offsets[stride - 1];
  }

  Shape plain_shape = flat ? Shape{} : form.batch_shape();
  plain_shape.push_back(flat || nnz == 0 ? nnz : nnz / form.members());
  const DType dtype = IndexDTypeFor(form, std::max(nnz, form.minor() - 1));
  ASSIGN_OR_RETURN(out.compressed_indices, wide_offsets.CastTo(dtype));
  ASSIGN_OR_RETURN(out.plain_indices, IndexArray(dtype, plain_shape, std::move(plain), reserve));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SparseTensor> Assemble(const SparseForm& form, Coordinates coordinates,
                                      const DenseTensor& values, const Reserve& reserve) {
  RETURN_IF_ERROR(ToStorageKeys(form, coordinates, reserve));
  const int64_t count = std::ssize(coordinates[0]);
  ASSIGN_OR_RETURN(const std::vector<int64_t> order, SortCoordinates(coordinates, count, reserve));
  auto leaders = ReservedVector<int64_t>(count);
  RETURN_IF_ERROR(Pacer(reserve).For(count, [&](int64_t element) {
    if (!RepeatsPrevious(coordinates, form.sparse_rank, element)) leaders.push_back(element);
  }));

  SparseTensor out = {.layout = form.layout, .shape = form.shape};
  const bool coo = form.layout == Layout::kCoo;
  RETURN_IF_ERROR(coo ? SetCooIndices(form, coordinates, leaders, reserve, out)
                      : SetCompressedIndices(form, coordinates, leaders, reserve, out));

  Shape values_shape = coo ? Shape{out.nnz()} : out.plain_indices.shape();
  if (IsBlocked(form.layout)) {
    values_shape.insert(values_shape.end(), {form.block_rows, form.block_cols});
  }
  values_shape.insert(values_shape.end(), form.shape.begin() + form.sparse_rank, form.shape.end());
  RETURN_IF_ERROR(reserve(SatMul(SatProduct(values_shape), SizeOf(values.dtype()))));
  ASSIGN_OR_RETURN(out.values, DenseTensor::Zeros(values.dtype(), std::move(values_shape)));
  RETURN_IF_ERROR(VisitDType(values.dtype(), [&]<typename T>(T) {
    return PlaceValues(form, coordinates, order, values.elements<T>(),
                       out.values.mutable_elements<T>(), reserve);
  }));
  return out;
}

absl::StatusOr<SparseTensor> Reform(const SparseTensor& tensor, const SparseForm& from,
                                    const SparseForm& to, const Reserve& reserve) {
  // What a declined attempt has reserved is free again.
  int64_t reserved = 0;
  if (IsPlainMatrix(from) && IsPlainMatrix(to)) {
    const Reserve counting = [&](int64_t bytes) {
      reserved += bytes;
      return reserve(bytes);
    };
    ASSIGN_OR_RETURN(std::optional<SparseTensor> matrix, ReformMatrix(tensor, from, to, counting));
    if (matrix) return *std::move(matrix);
  }
  const int64_t sorting = SortingBytes(SatMul(tensor.nnz(), from.block_size()), from.sparse_rank);
  RETURN_IF_ERROR(reserve(std::max<int64_t>(sorting - reserved, 0)));
  ASSIGN_OR_RETURN(Coordinates coordinates, CoordinatesOf(tensor, from, reserve));
  return Assemble(to, std::move(coordinates), tensor.values, reserve);
}

absl::StatusOr<SparseTensor> Canonical(const std::string& name, const SparseTensor& tensor,
                                       const SparseForm& form, const Reserve& reserve) {
  ASSIGN_OR_RETURN(const bool canonical, CheckIndices(name, tensor, form));
  if (canonical) return tensor;
  absl::StatusOr<SparseTensor> reformed = Reform(tensor, form, form, reserve);
  if (absl::IsInvalidArgument(reformed.status()) && !name.empty()) {
    return WithContext(name, reformed.status());
  }
  ASSIGN_OR_RETURN(SparseTensor sorted, std::move(reformed));
  // Offsets that came as one flat list go back as one.
  ASSIGN_OR_RETURN(sorted.compressed_indices,
                   sorted.compressed_indices.Reshaped(tensor.layout == Layout::kCoo
                                                          ? Shape{0}
                                                          : tensor.compressed_indices.shape()));
  return sorted;
}

absl::StatusOr<SparseTensor> DenseToSparse(const DenseTensor& dense, const SparseForm& form,
                                           const Reserve& reserve) {
  if (IsPlainMatrix(form) && dense.size() > 0 &&
      dense.size() < std::numeric_limits<int32_t>::max()) {
    if (!CompressesColumns(form.layout)) return CompressRows(dense, form, reserve);
    SparseForm by_rows = form;
    by_rows.layout = Layout::kCsr;
    ASSIGN_OR_RETURN(const SparseTensor rows, CompressRows(dense, by_rows, reserve));
    return Reform(rows, by_rows, form, reserve);
  }
  const int64_t width = form.dense_size();
  const int64_t slices = dense.size() == 0 ? 0 : dense.size() / width;
  return VisitDType(dense.dtype(), [&]<typename T>(T) -> absl::StatusOr<SparseTensor> {
    const auto slice = [&](int64_t i) { return dense.elements<T>().subspan(i * width, width); };
    const auto kept = [&](int64_t i) {
      const auto elements = slice(i);
      return std::any_of(elements.begin(), elements.end(), CastScalar<bool, T>);
    };
    int64_t count = 0;
    Pacer pacer(reserve);
    RETURN_IF_ERROR(pacer.For(slices, [&](int64_t i) { count += kept(i) ? 1 : 0; }));
    RETURN_IF_ERROR(reserve(SortingBytes(count, form.sparse_rank) + count * width * sizeof(T)));

    ASSIGN_OR_RETURN(DenseTensor values, DenseTensor::Allocate(dense.dtype(), {count * width}));
    Coordinates coordinates(form.sparse_rank, std::vector<int64_t>(count));
    int64_t next = 0;
    RETURN_IF_ERROR(pacer.For(slices, [&](int64_t i) {
      if (!kept(i)) return;
      std::copy_n(slice(i).data(), width, &values.mutable_elements<T>()[next * width]);
      for (int64_t axis = form.sparse_rank - 1, rest = i; axis >= 0; rest /= form.shape[axis--]) {
        coordinates[axis][next] = rest % form.shape[axis];
      }
      ++next;
    }));
    return Assemble(form, std::move(coordinates), values, reserve);
  });
}

absl::StatusOr<DenseTensor> SparseToDense(const std::string& name, const SparseTensor& tensor,
                                          const Reserve& reserve) {
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse(name, tensor));
  ASSIGN_OR_RETURN(const SparseTensor canonical, Canonical(name, tensor, form, reserve));
  const DType dtype = tensor.values.dtype();
  RETURN_IF_ERROR(reserve(SatMul(SatProduct(tensor.shape), SizeOf(dtype))));
  ASSIGN_OR_RETURN(DenseTensor dense, DenseTensor::Zeros(dtype, tensor.shape));
  if (dense.size() == 0) return dense;

  const int64_t elements = canonical.nnz() * form.block_size();
  RETURN_IF_ERROR(reserve(SatMul(elements, form.sparse_rank, 8)));
  ASSIGN_OR_RETURN(const Coordinates coordinates, CoordinatesOf(canonical, form, reserve));
  const int64_t slice_bytes = form.dense_size() * SizeOf(dtype);
  for (int64_t i = 0; i < elements; ++i) {
    std::copy_n(canonical.values.buffer().data() + i * slice_bytes, slice_bytes,
                dense.buffer().data() + FlatIndex(coordinates, tensor.shape, i) * slice_bytes);
  }
  return dense;
}

}  // namespace matlane
