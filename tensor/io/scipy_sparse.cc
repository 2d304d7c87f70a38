#include "tensor/io/scipy_sparse.h"

#include <algorithm>
#include <vector>

#include "base/status.h"
#include "tensor/io/entries.h"
#include "tensor/io/formats.h"
#include "tensor/scalar.h"
#include "tensor/sizes.h"
#include "tensor/sparse_check.h"

namespace matlane::io {
namespace {

absl::Status CheckRank(const std::string& key, const DenseTensor& array, int rank) {
  if (array.rank() == rank) return absl::OkStatus();
  return Invalid(key, " has shape ", FormatShape(array.shape()), ", but must have rank ", rank);
}

absl::StatusOr<DenseTensor> Indices(const ArrayByKey& array, const std::string& key, int rank = 1) {
  ASSIGN_OR_RETURN(DenseTensor indices, array(key));
  RETURN_IF_ERROR(CheckRank(key, indices, rank));
  if (indices.dtype() == DType::kInt32 || indices.dtype() == DType::kInt64) return indices;
  return Invalid(key, " is ", DTypeName(indices.dtype()), ", but must be int32 or int64");
}

std::vector<int64_t> Numbers(const DenseTensor& indices) {
  return VisitIndices(indices,
                      [](auto all) { return std::vector<int64_t>(all.begin(), all.end()); });
}

absl::Status MatchWidths(DenseTensor& a, DenseTensor& b, const Reserve& reserve) {
  if (a.dtype() == b.dtype()) return absl::OkStatus();
  DenseTensor& narrow = a.dtype() == DType::kInt32 ? a : b;
  RETURN_IF_ERROR(reserve(narrow.size() * SizeOf(DType::kInt64)));
  ASSIGN_OR_RETURN(narrow, narrow.CastTo(DType::kInt64));
  return absl::OkStatus();
}

// Shares `count` entries of the first axis, from `first` on.
absl::StatusOr<DenseTensor> Slice(const DenseTensor& array, int64_t first, int64_t count) {
  Shape shape = array.shape();
  shape[0] = 1;
  const int64_t step = SatProduct(shape) * SizeOf(array.dtype());
  shape[0] = count;
  const Buffer& all = array.buffer();
  return DenseTensor::Create(array.dtype(), shape,
                             Buffer(all.owner(), all.data() + first * step, count * step));
}

absl::StatusOr<DenseTensor> Stacked(DenseTensor rows, DenseTensor cols, const Reserve& reserve) {
  if (rows.size() != cols.size()) {
    return Invalid("row has ", rows.size(), " entries, but col has ", cols.size());
  }
  RETURN_IF_ERROR(MatchWidths(rows, cols, reserve));
  ASSIGN_OR_RETURN(DenseTensor both, ReserveArray(rows.dtype(), {2, rows.size()}, reserve));
  const int64_t bytes = rows.buffer().size();
  std::copy_n(cols.buffer().data(), bytes,
              std::copy_n(rows.buffer().data(), bytes, both.buffer().data()));
  return both;
}

absl::Status Check(const SparseTensor& tensor) {
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("", tensor));
  return CheckIndices("", tensor, form).status();
}

absl::Status FillCoo(bool has_coords, const ArrayByKey& array, const Reserve& reserve,
                     SparseTensor& t) {
  if (has_coords) {
    ASSIGN_OR_RETURN(t.indices, Indices(array, "coords", 2));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(DenseTensor rows, Indices(array, "row"));
  ASSIGN_OR_RETURN(DenseTensor cols, Indices(array, "col"));
  ASSIGN_OR_RETURN(t.indices, Stacked(std::move(rows), std::move(cols), reserve));
  return absl::OkStatus();
}

absl::Status FillCompressed(const ArrayByKey& array, const Reserve& reserve, SparseTensor& t) {
  ASSIGN_OR_RETURN(t.compressed_indices, Indices(array, "indptr"));
  ASSIGN_OR_RETURN(t.plain_indices, Indices(array, "indices"));
  RETURN_IF_ERROR(MatchWidths(t.compressed_indices, t.plain_indices, reserve));
  // SciPy allows unused room after the last entry.
  const int64_t room = t.plain_indices.size();
  const int64_t nnz = VisitIndices(
      t.compressed_indices, [&](auto all) -> int64_t { return all.empty() ? room : all.back(); });
  if (nnz >= 0 && nnz < room && t.values.dim(0) == room) {
    ASSIGN_OR_RETURN(t.plain_indices, Slice(t.plain_indices, 0, nnz));
    ASSIGN_OR_RETURN(t.values, Slice(t.values, 0, nnz));
  }
  if (t.layout != Layout::kCsr || t.shape.size() != 1) return absl::OkStatus();

  SparseTensor row = t;
  row.shape = {1, t.shape[0]};
  RETURN_IF_ERROR(Check(row));
  t = {.layout = Layout::kCoo, .shape = t.shape, .values = t.values};
  ASSIGN_OR_RETURN(t.indices, row.plain_indices.Reshaped({1, row.plain_indices.size()}));
  return absl::OkStatus();
}

// data[d, col] belongs at row col - offsets[d]. As in SciPy's tocoo, zeros are not entries.
absl::Status FillFromDiagonals(const ArrayByKey& array, const Reserve& reserve, SparseTensor& t) {
  ASSIGN_OR_RETURN(const DenseTensor offsets, Indices(array, "offsets"));
  const DenseTensor data = t.values;
  if (offsets.size() != data.dim(0)) {
    return Invalid("offsets has ", offsets.size(), " entries, but data has ", data.dim(0), " rows");
  }
  // Each entry's value is its place in `data`.
  Entries<int64_t> entries;
  Allowance allowance(reserve);
  Pacer pacer(reserve);
  for (int64_t d = 0; d < data.dim(0); ++d) {
    const auto offset = LoadScalar<int64_t>(offsets.buffer().data(), offsets.dtype(), d);
    for (int64_t col = 0; col < std::min(data.dim(1), t.shape[1]); ++col) {
      RETURN_IF_ERROR(pacer.Count(1));
      if (offset > col || offset <= col - t.shape[0]) continue;
      const int64_t at = d * data.dim(1) + col;
      if (LoadScalar<double>(data.buffer().data(), data.dtype(), at) == 0) continue;
      RETURN_IF_ERROR(allowance.Append(entries, {col - offset, col, at}));
    }
  }
  ASSIGN_OR_RETURN(t, CooMatrix(t.shape, entries, reserve));
  const int64_t size = SizeOf(data.dtype());
  ASSIGN_OR_RETURN(t.values, ReserveArray(data.dtype(), {t.nnz()}, reserve));
  std::byte* value = t.values.buffer().data();
  for (const auto& entry : entries) {
    value = std::copy_n(data.buffer().data() + entry.value * size, size, value);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SparseTensor> FromSciPy(const std::string& format, bool has_coords,
                                       const ArrayByKey& array, const Reserve& reserve) {
  const bool diagonal = format == "dia";
  const std::optional<Layout> layout = diagonal ? Layout::kCoo : ParseLayout(format);
  if (!layout || !IsSparse(*layout) || layout == Layout::kBsc) {
    return Invalid("the format is ", Quoted(format), ", but must be csr, csc, bsr, coo or dia");
  }
  ASSIGN_OR_RETURN(const DenseTensor shape, Indices(array, "shape"));
  if (shape.size() > kMaxRank)
    return Invalid("the rank is ", shape.size(), "; the limit is ", kMaxRank);
  SparseTensor t = {.layout = *layout, .shape = Numbers(shape)};
  const bool rank_fits =
      t.shape.size() == 2 || format == "coo" || (format == "csr" && t.shape.size() == 1);
  if (!rank_fits || std::any_of(t.shape.begin(), t.shape.end(), [](int64_t n) { return n < 0; })) {
    return Invalid("a ", format, " tensor cannot have shape ", FormatShape(t.shape));
  }
  ASSIGN_OR_RETURN(t.values, array("data"));
  RETURN_IF_ERROR(CheckRank("data", t.values, diagonal ? 2 : format == "bsr" ? 3 : 1));
  RETURN_IF_ERROR(diagonal          ? FillFromDiagonals(array, reserve, t)
                  : format == "coo" ? FillCoo(has_coords, array, reserve, t)
                                    : FillCompressed(array, reserve, t));
  RETURN_IF_ERROR(Check(t));
  return t;
}

absl::StatusOr<std::map<std::string, DenseTensor>> ToSciPy(const SparseTensor& t) {
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("tensor", t));
  const bool coo = t.layout == Layout::kCoo;
  const bool hybrid = form.sparse_rank != std::ssize(t.shape);
  if (t.layout == Layout::kBsc || hybrid || (!coo && form.sparse_rank != 2) ||
      IsHalf(t.values.dtype())) {
    return Invalid("SciPy has no ", hybrid ? "hybrid " : "", DTypeName(t.values.dtype()), " ",
                   LayoutName(t.layout), " ", FormatShape(t.shape), "; use .safetensors");
  }
  RETURN_IF_ERROR(CheckIndices("tensor", t, form).status());
  std::map<std::string, DenseTensor> arrays = {{"shape", DenseTensor::FromVector(t.shape)},
                                               {"data", t.values}};
  ASSIGN_OR_RETURN(arrays["_is_array"],
                   DenseTensor::Create(DType::kBool, {}, Buffer::Adopt(std::vector<uint8_t>{1})));
  if (!coo) {
    arrays["indptr"] = t.compressed_indices;
    arrays["indices"] = t.plain_indices;
  } else if (form.sparse_rank != 2) {
    arrays["coords"] = t.indices;
  } else {
    ASSIGN_OR_RETURN(const DenseTensor both, t.indices.Reshaped({t.indices.size()}));
    ASSIGN_OR_RETURN(arrays["row"], Slice(both, 0, t.nnz()));
    ASSIGN_OR_RETURN(arrays["col"], Slice(both, t.nnz(), t.nnz()));
  }
  return arrays;
}

}  // namespace matlane::io
