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
                .beta = scaling.beta,
                .ties = scaling.ties};
  if (scaling.beta != 0 || scaling.ties.use != Ties::Use::kNone) {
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
               .values_stride = ordered.size() <= value_count ? 0 : value_count,
               .b = MatricesOf(lowering, b),
               .y = lowering.RefTo(y),
               .alpha = scaling.alpha,
               .beta = scaling.beta,
               .reduce = scaling.reduce,
               .ties = scaling.ties};
  if (scaling.beta != 0) {
    ASSIGN_OR_RETURN(step.c, AddendView(lowering, scaling.c, y.shape()));
  }
  lowering.Add(std::move(step));
  return y;
}

}  // namespace matlane::graph
