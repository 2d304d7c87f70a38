#include "graph/ops/sparse_steps.h"

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/dense_steps.h"
#include "tensor/sparse_check.h"

namespace matlane::graph {
namespace {

absl::StatusOr<DenseTensor> Permuted(Lowering& lowering, const DenseTensor& x,
                                     const Buffer& order_buffer, int64_t width, bool inverse) {
  const auto order = order_buffer.as<const int64_t>();
  if (order.empty() || x.size() == 0) return x;
  const int64_t rows = x.size() / width;
  const bool one_set = rows == std::ssize(order);
  if (one_set && !inverse) return Gathered(lowering, x, order_buffer, x.shape());
  const auto spell_out = [&]() -> absl::StatusOr<Buffer> {
    RETURN_IF_ERROR(lowering.reserve()(rows * int64_t{sizeof(int64_t)}));
    std::vector<int64_t> indices(rows);
    Pacer pacer(lowering.reserve());
    for (int64_t first = 0; first < rows; first += std::ssize(order)) {
      RETURN_IF_ERROR(pacer.For(std::ssize(order), [&](int64_t i) {
        indices[first + (inverse ? order[i] : i)] = first + (inverse ? i : order[i]);
      }));
    }
    return Buffer::Adopt(std::move(indices));
  };
  ASSIGN_OR_RETURN(const Buffer indices,
                   lowering.Derived<Buffer>(one_set ? ResidentStorage(order_buffer) : nullptr,
                                            {"inverse", {}}, spell_out));
  return Gathered(lowering, x, indices, x.shape());
}

// c as the addend of a product of `shape`. It is spelled out if strides cannot broadcast it.
absl::StatusOr<MatrixView> AddendView(Lowering& lowering, DenseTensor c, const Shape& shape) {
  const int64_t own_members = SatProduct(BatchShape(c.shape()));
  if (own_members != 1 && own_members != SatProduct(BatchShape(shape))) {
    ASSIGN_OR_RETURN(c, Broadcasted(lowering, c, shape));
  }
  const size_t rank = shape.size();
  const Extents strides = BroadcastStrides(c.shape(), rank);
  return MatrixView{lowering.RefTo(c), c.dtype(), strides[rank - 2], strides[rank - 1],
                    own_members == 1 ? 0 : c.dim(-2) * c.dim(-1)};
}

// For each element of `target`, the index of the element of `source` at its position, or -1.
// Neither has duplicates.
absl::StatusOr<Buffer> Match(Coordinates source, const Coordinates& target,
                             const Reserve& reserve) {
  const int64_t source_count = std::ssize(source[0]);
  Coordinates both = std::move(source);
  for (size_t axis = 0; axis < both.size(); ++axis) {
    both[axis].insert(both[axis].end(), target[axis].begin(), target[axis].end());
  }
  const int64_t count = std::ssize(both[0]);
  ASSIGN_OR_RETURN(const std::vector<int64_t> order, SortCoordinates(both, count, reserve));
  std::vector<int64_t> matches(target[0].size(), -1);
  RETURN_IF_ERROR(Pacer(reserve).For(count, [&](int64_t i) {
    if (RepeatsPrevious(both, both.size(), i)) matches[order[i] - source_count] = order[i - 1];
  }));
  return Buffer::Adopt(std::move(matches));
}

}  // namespace

absl::StatusOr<SparseTensor> Sorted(Lowering& lowering, const char* name,
                                    const SparseTensor& tensor, const SparseForm& form,
                                    std::optional<DType> target) {
  if (AnalysisOf(tensor) != nullptr) return tensor;
  ASSIGN_OR_RETURN(const bool canonical, CheckIndices(name, tensor, form));
  if (canonical) return tensor;
  ASSIGN_OR_RETURN(DenseTensor values,
                   WidenedToSum(lowering, tensor.values, target.value_or(tensor.values.dtype())));
  return Canonical(name, WithValues(tensor, std::move(values)), form, lowering.reserve());
}

absl::StatusOr<DenseTensor> WidenedToSum(Lowering& lowering, const DenseTensor& given,
                                         DType target) {
  ASSIGN_OR_RETURN(DenseTensor values, lowering.OnHost(given));
  const DType own = values.dtype();
  const DType wide = IsFloat(own) || IsFloat(target) ? DType::kFloat64 : DType::kInt64;
  if (own == target || own == wide || own == DType::kBool) return values;
  RETURN_IF_ERROR(lowering.reserve()(BytesOf(wide, values.shape())));
  return values.CastTo(wide);
}

absl::StatusOr<DenseTensor> Reordered(Lowering& lowering, const DenseTensor& x, const Buffer& order,
                                      int64_t width) {
  return Permuted(lowering, x, order, width, /*inverse=*/false);
}

absl::StatusOr<DenseTensor> Restored(Lowering& lowering, const DenseTensor& x, const Buffer& order,
                                     int64_t width) {
  return Permuted(lowering, x, order, width, /*inverse=*/true);
}

absl::StatusOr<DenseTensor> SampledProduct(Lowering& lowering, const OrderedPattern& pattern,
                                           const DenseTensor& a, const DenseTensor& b,
                                           const Scaling& scaling, Shape shape) {
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(a.dtype(), std::move(shape)));
  if (y.size() == 0) return y;
  const Pattern& p = *pattern.pattern;
  Sddmm step = {.pattern = pattern.pattern,
                .count = p.members == 1 ? y.size() / p.value_count() : p.members,
                .width = a.dim(-1),
                .a = MatricesOf(lowering, a),
                .b = MatricesOf(lowering, b),
                .y = lowering.RefTo(y),
                .alpha = scaling.alpha,
                .beta = scaling.beta};
  if (scaling.beta != 0) {
    ASSIGN_OR_RETURN(const DenseTensor c, Reordered(lowering, scaling.c, pattern.order));
    step.c = lowering.RefTo(c);
  }
  lowering.Add(std::move(step));
  return Restored(lowering, y, pattern.order);
}

absl::StatusOr<DenseTensor> SparseProduct(Lowering& lowering, const OrderedPattern& pattern,
                                          const DenseTensor& values, const DenseTensor& b,
                                          const Scaling& scaling, Shape shape) {
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(b.dtype(), std::move(shape)));
  if (y.size() == 0) return y;
  ASSIGN_OR_RETURN(const DenseTensor ordered, Reordered(lowering, values, pattern.order));
  const int64_t value_count = pattern.pattern->value_count();
  Spmm step = {.pattern = pattern.pattern,
               .count = y.size() / (y.dim(-2) * y.dim(-1)),
               .width = y.dim(-1),
               .values = lowering.RefTo(ordered),
               .values_stride = ordered.size() == value_count ? 0 : value_count,
               .b = MatricesOf(lowering, b),
               .y = lowering.RefTo(y),
               .alpha = scaling.alpha,
               .beta = scaling.beta};
  if (scaling.beta != 0) {
    ASSIGN_OR_RETURN(step.c, AddendView(lowering, scaling.c, y.shape()));
  }
  lowering.Add(std::move(step));
  return y;
}

absl::StatusOr<DenseTensor> ValuesAt(Lowering& lowering, const char* name, const Tensor& source,
                                     const SparseTensor& target) {
  const Reserve& reserve = lowering.reserve();
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("the result", target));
  const int64_t elements = SatMul(target.nnz(), form.block_size());
  if (const DenseTensor* dense = source.dense()) {
    RETURN_IF_ERROR(reserve(SatMul(elements, form.sparse_rank + 1, 8)));
    const Coordinates coordinates = CoordinatesOf(target, form);
    std::vector<int64_t> indices(elements);
    for (int64_t i = 0; i < elements; ++i) indices[i] = FlatIndex(coordinates, target.shape, i);
    return Gathered(lowering, *dense, Buffer::Adopt(std::move(indices)), target.values.shape());
  }

  const SparseTensor& canonical = *source.sparse();
  if (SameIndices(canonical, target)) return canonical.values.Reshaped(target.values.shape());
  ASSIGN_OR_RETURN(const SparseForm source_form, DescribeSparse(name, canonical));
  if (source_form.sparse_rank != form.sparse_rank) {
    return Invalid(name, " has dense dimensions ", FormatShape(source_form.dense_shape()),
                   ", but the result has ", FormatShape(form.dense_shape()));
  }
  RETURN_IF_ERROR(reserve(SortingBytes(
      SatAdd(elements, SatMul(canonical.nnz(), source_form.block_size())), form.sparse_rank)));
  ASSIGN_OR_RETURN(const Buffer matches, Match(CoordinatesOf(canonical, source_form),
                                               CoordinatesOf(target, form), reserve));
  return Gathered(lowering, canonical.values, matches, target.values.shape());
}

}  // namespace matlane::graph
