#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "graph/ops/operators.h"
#include "graph/ops/sparse_steps.h"
#include "tensor/sparse_check.h"
#include "tensor/tiles.h"

namespace matlane::graph {
namespace {

// How a sparse result is stored. `source` is x's own form, if it is sparse.
absl::StatusOr<SparseForm> TargetForm(const Tensor& x, const std::optional<SparseForm>& source,
                                      Layout layout, const ConvertOptions& options) {
  const int64_t rank = std::ssize(x.shape());
  SparseForm form = source.value_or(SparseForm{.shape = x.shape()});
  form.layout = layout;
  const int64_t dense_dim = source ? rank - form.sparse_rank : options.dense_dim;
  if (options.dense_dim != 0 && options.dense_dim != dense_dim) {
    return Invalid("dense_dim is ", options.dense_dim, ", but x has ", dense_dim,
                   " dense dimensions, and a sparse tensor keeps them");
  }
  const int needed = layout == Layout::kCoo ? 1 : 2;
  if (dense_dim < 0 || dense_dim > rank - needed) {
    return Invalid(HasShape("x", x.shape()), " with ", dense_dim, " dense dimensions, but ",
                   LayoutName(layout), " needs at least ", needed, " sparse");
  }
  form.sparse_rank = static_cast<int>(rank - dense_dim);

  if (!IsBlocked(layout)) {
    form.block_rows = form.block_cols = 1;
  } else if (options.blocksize) {
    form.block_rows = (*options.blocksize)[0];
    form.block_cols = (*options.blocksize)[1];
    if (form.block_rows < 1 || form.block_cols < 1 || form.rows() % form.block_rows != 0 ||
        form.cols() % form.block_cols != 0 ||
        SatMul(form.block_rows, form.block_cols) == kTooLarge) {
      return Invalid("blocksize is ", FormatShape(*options.blocksize),
                     ", but must be positive and divide x's ", form.rows(), " x ", form.cols());
    }
  } else if (!IsBlocked(x.layout())) {
    return Invalid("blocksize is missing, but ", LayoutName(layout), " needs one");
  }
  return form;
}

absl::StatusOr<SparseTensor> Restructured(Lowering& lowering, const Tensor& x,
                                          const std::optional<SparseForm>& source,
                                          const SparseForm& target, DType dtype) {
  if (source && target.layout == source->layout && target.block_rows == source->block_rows &&
      target.block_cols == source->block_cols) {
    return Sorted(lowering, "x", *x.sparse(), *source, dtype);
  }
  const Reserve& reserve = lowering.reserve();
  if (!source) {
    ASSIGN_OR_RETURN(const DenseTensor dense, UnpackedOnHost(lowering, x));
    return DenseToSparse(dense, target, reserve);
  }

  SparseTensor sparse = *x.sparse();
  ASSIGN_OR_RETURN(sparse.values, lowering.OnHost(sparse.values));
  ASSIGN_OR_RETURN(const bool canonical, CheckIndices("x", sparse, *source));
  if (!canonical) {
    ASSIGN_OR_RETURN(sparse.values, WidenedToSum(lowering, sparse.values, dtype));
  }
  return Reform(sparse, *source, target, reserve);
}

absl::StatusOr<DenseTensor> DenseAs(Lowering& lowering, Tensor x, DType dtype) {
  if (x.sparse() != nullptr && x.dtype() != dtype) {
    ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("x", *x.sparse()));
    ASSIGN_OR_RETURN(x, Sorted(lowering, "x", *x.sparse(), form, dtype));
  }
  ASSIGN_OR_RETURN(const DenseTensor dense, Materialize(lowering, "x", x));
  return Casted(lowering, dense, dtype);
}

// What the result takes however its entries fall: the offsets, and one entry if there is any.
int64_t LeastResultBytes(const Tensor& x, const SparseForm& target, DType dtype) {
  const int64_t offsets =
      target.layout == Layout::kCoo ? 0 : SatMul(target.members(), SatAdd(target.major(), 1));
  const bool has_entries = x.sparse() != nullptr && x.sparse()->nnz() > 0;
  return SatAdd(SatMul(offsets, SizeOf(target.index_dtype)),
                has_entries ? SatMul(target.block_size(), target.dense_size(), SizeOf(dtype)) : 0);
}

absl::StatusOr<Plan> PlanToSparse(const Tensor& x, Layout layout, DType dtype,
                                  const ConvertOptions& options) {
  std::optional<SparseForm> source;
  if (x.sparse() != nullptr) {
    ASSIGN_OR_RETURN(source, DescribeSparse("x", *x.sparse()));
  }
  ASSIGN_OR_RETURN(const SparseForm target, TargetForm(x, source, layout, options));
  return Plan{.results = {std::nullopt},
              .batch_key = BatchKey<Map>(dtype),
              .result_bytes = LeastResultBytes(x, target, dtype),
              .lower = [=](Lowering& lowering) -> Results {
                ASSIGN_OR_RETURN(SparseTensor y, Restructured(lowering, x, source, target, dtype));
                ASSIGN_OR_RETURN(y.values, Casted(lowering, y.values, dtype));
                return ResultsOf(y);
              }};
}

}  // namespace

absl::StatusOr<Plan> PlanConvert(const Tensor& x, const ConvertOptions& options) {
  const Layout layout = options.layout.value_or(x.layout());
  const DType dtype = options.dtype.value_or(x.dtype());
  RETURN_IF_ERROR(CheckOperand("x", x, IsTiled(layout) ? 2 : 0));
  if (options.blocksize && !IsBlocked(layout)) {
    return Invalid("blocksize is given, but ", LayoutName(layout), " has no blocks");
  }
  if (IsSparse(layout)) return PlanToSparse(x, layout, dtype, options);
  if (options.dense_dim != 0) {
    return Invalid("dense_dim is given, but ", LayoutName(layout), " is not sparse");
  }
  return Plan{
      .results = {IsTiled(layout) ? ResultType() : TensorType{dtype, x.shape()}},
      .batch_key = BatchKey<Map>(dtype),
      .result_bytes = BytesOf(
          dtype, IsTiled(layout) ? Tiling(layout, dtype, x.shape()).stored_shape : x.shape()),
      .lower = [=](Lowering& lowering) -> Results {
        ASSIGN_OR_RETURN(const DenseTensor y, DenseAs(lowering, x, dtype));
        if (!IsTiled(layout)) return ResultsOf(y);
        ASSIGN_OR_RETURN(const TiledTensor tiled, Tiled(lowering, y, layout));
        return ResultsOf(tiled);
      }};
}

}  // namespace matlane::graph
