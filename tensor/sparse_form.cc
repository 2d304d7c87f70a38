#include "tensor/sparse_form.h"

#include <algorithm>
#include <limits>

#include "base/status.h"
#include "tensor/sizes.h"

namespace matlane {
namespace {

constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();

absl::Status CheckIndexDType(const std::string& name, const DenseTensor& indices) {
  if (indices.dtype() == DType::kInt32 || indices.dtype() == DType::kInt64) return absl::OkStatus();
  return Invalid(name, " is ", DTypeName(indices.dtype()), ", but indices are int32 or int64");
}

// The checks that need no shape.
absl::Status CheckArrays(const std::string& name, const SparseTensor& t) {
  const auto part = [&](const char* array) { return PartName(name, array); };
  if (!IsSparse(t.layout)) {
    return Invalid(part("layout"), " is ", LayoutName(t.layout), ", which is not sparse");
  }
  if (t.layout == Layout::kCoo) {
    RETURN_IF_ERROR(CheckIndexDType(part("indices"), t.indices));
    if (t.indices.rank() != 2 || t.indices.dim(0) < 1 || t.indices.dim(0) > kMaxRank) {
      return Invalid(part("indices"), " has shape ", FormatShape(t.indices.shape()),
                     ", but must be [sparse dimensions, nnz], with 1 to ", kMaxRank, " dimensions");
    }
    if (t.values.rank() < 1 || t.values.dim(0) != t.indices.dim(1)) {
      return Invalid(part("values"), " has shape ", FormatShape(t.values.shape()), ", but ",
                     part("indices"), " has ", t.indices.dim(1), " entries");
    }
    return absl::OkStatus();
  }

  const DenseTensor& plain = t.plain_indices;
  RETURN_IF_ERROR(CheckIndexDType(part("compressed_indices"), t.compressed_indices));
  if (plain.dtype() != t.compressed_indices.dtype()) {
    return Invalid(part("plain_indices"), " is ", DTypeName(plain.dtype()), ", but ",
                   part("compressed_indices"), " is ", DTypeName(t.compressed_indices.dtype()));
  }
  if (t.compressed_indices.rank() < 1 || plain.rank() < 1) {
    return Invalid(part(plain.rank() < 1 ? "plain_indices" : "compressed_indices"),
                   " is a scalar, but needs at least 1 dimension");
  }
  const bool blocked = IsBlocked(t.layout);
  if (t.values.rank() < plain.rank() + (blocked ? 2 : 0) ||
      !std::equal(plain.shape().begin(), plain.shape().end(), t.values.shape().begin())) {
    return Invalid(part("values"), " has shape ", FormatShape(t.values.shape()),
                   ", but must start with the shape of ", part("plain_indices"), ", ",
                   FormatShape(plain.shape()), blocked ? ", and then the block's" : "");
  }
  if (blocked && (t.values.dim(plain.rank()) == 0 || t.values.dim(plain.rank() + 1) == 0)) {
    return Invalid(part("values"), " has shape ", FormatShape(t.values.shape()),
                   ", but a block cannot be empty");
  }
  return absl::OkStatus();
}

// A form with its blocks filled in, and the dense dimensions of the values.
std::pair<SparseForm, Shape> FormOfValues(const SparseTensor& t) {
  SparseForm form = {.layout = t.layout};
  auto dim = t.values.shape().begin() + (t.layout == Layout::kCoo ? 1 : t.plain_indices.rank());
  if (IsBlocked(t.layout)) {
    form.block_rows = *dim++;
    form.block_cols = *dim++;
  }
  return {form, Shape(dim, t.values.shape().end())};
}

std::string ShapeName(const std::string& name) { return name.empty() ? "size" : name + ".shape"; }

std::string ShapeIs(const std::string& name, const SparseTensor& t) {
  return absl::StrCat(ShapeName(name), " is ", FormatShape(t.shape));
}

absl::Status CheckCompressedShapes(const std::string& name, const SparseTensor& t,
                                   const SparseForm& form) {
  if (form.rows() % form.block_rows != 0 || form.cols() % form.block_cols != 0) {
    return Invalid(ShapeIs(name, t), ", which blocks of ", form.block_rows, " x ", form.block_cols,
                   " do not divide");
  }
  const Shape batch = form.batch_shape();
  Shape offsets = batch;
  offsets.push_back(SatAdd(form.major(), 1));
  const Shape& given = t.compressed_indices.shape();
  if (given != offsets && !(form.flat && given == Shape{SatProduct(offsets)})) {
    return Invalid(PartName(name, "compressed_indices"), " has shape ", FormatShape(given),
                   ", but ", ShapeIs(name, t), ", which needs ", FormatShape(offsets));
  }
  const Shape& plain = t.plain_indices.shape();
  if (!form.flat && Shape(plain.begin(), plain.end() - 1) != batch) {
    return Invalid(PartName(name, "plain_indices"), " has shape ", FormatShape(plain),
                   ", but the batch dimensions are ", FormatShape(batch));
  }
  return absl::OkStatus();
}

// The largest of `count` indices from `first` on, plus one.
int64_t Extent(const DenseTensor& indices, int64_t first, int64_t count) {
  return VisitIndices(indices, [&](auto all) {
    int64_t largest = -1;
    for (int64_t index : all.subspan(first, count)) largest = std::max(largest, index);
    return SatAdd(largest, 1);
  });
}

}  // namespace

int64_t SparseForm::members() const { return SatProduct(std::span(shape).first(sparse_rank - 2)); }

int64_t SparseForm::dense_size() const { return SatProduct(std::span(shape).subspan(sparse_rank)); }

std::string PartName(const std::string& name, const char* part) {
  return name.empty() ? part : name + "." + part;
}

absl::StatusOr<SparseForm> DescribeSparse(const std::string& name, const SparseTensor& t) {
  RETURN_IF_ERROR(CheckArrays(name, t));
  const int rank = static_cast<int>(t.shape.size());

  if (rank > kMaxRank)
    return Invalid(ShapeName(name), " has rank ", rank, "; the limit is ", kMaxRank);

  if (std::any_of(t.shape.begin(), t.shape.end(), [](int64_t dim) { return dim < 0; })) {
    return Invalid(ShapeIs(name, t), ", but a dimension cannot be negative");
  }

  auto [form, dense] = FormOfValues(t);
  const bool coo = t.layout == Layout::kCoo;
  form.shape = t.shape;
  form.sparse_rank = rank - static_cast<int>(dense.size());
  form.index_dtype = (coo ? t.indices : t.plain_indices).dtype();
  if (coo ? form.sparse_rank != t.indices.dim(0) : form.sparse_rank < 2) {
    return Invalid(ShapeIs(name, t), ", but the arrays have ", coo ? t.indices.dim(0) : 2,
                   " sparse and ", dense.size(), " dense dimensions");
  }
  if (form.dense_shape() != dense) {
    return Invalid(ShapeIs(name, t), ", but the dense dimensions of ", PartName(name, "values"),
                   " are ", FormatShape(dense));
  }
  if (!coo) {
    form.flat = form.sparse_rank > 2 && t.plain_indices.rank() == 1;
    RETURN_IF_ERROR(CheckCompressedShapes(name, t, form));
  }
  const int64_t widest =
      coo ? *std::max_element(t.shape.begin(), t.shape.begin() + form.sparse_rank) : form.minor();
  if (form.index_dtype == DType::kInt32 && widest - 1 > kInt32Max) {
    return Invalid(ShapeIs(name, t), ", which int32 indices cannot span; use int64");
  }
  return form;
}

absl::StatusOr<Shape> InferSparseShape(const SparseTensor& t, bool scan) {
  RETURN_IF_ERROR(CheckArrays("", t));
  const auto [form, dense] = FormOfValues(t);
  const int64_t scanned = scan ? t.nnz() : 0;
  Shape shape;
  if (t.layout == Layout::kCoo) {
    for (int64_t axis = 0; axis < t.indices.dim(0); ++axis) {
      shape.push_back(Extent(t.indices, axis * t.nnz(), scanned));
    }
  } else {
    shape = t.compressed_indices.shape();
    const int64_t major = shape.back() - 1;
    if (major < 0) return Invalid("compressed_indices is empty, but offsets start with a 0");
    const int64_t minor = Extent(t.plain_indices, 0, scanned);
    const bool by_columns = CompressesColumns(t.layout);
    shape.back() = SatMul(by_columns ? minor : major, form.block_rows);
    shape.push_back(SatMul(by_columns ? major : minor, form.block_cols));
  }
  if (std::find(shape.begin(), shape.end(), kTooLarge) != shape.end()) {
    return Invalid("the size that the indices imply overflows");
  }
  shape.insert(shape.end(), dense.begin(), dense.end());
  return shape;
}

}  // namespace matlane
