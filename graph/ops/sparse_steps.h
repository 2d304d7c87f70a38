// Steps on sparse tensors that operators compose. Values go in and come out in the order of the
// tensor that the pattern came from.

#ifndef MATLANE_GRAPH_OPS_SPARSE_STEPS_H_
#define MATLANE_GRAPH_OPS_SPARSE_STEPS_H_

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "graph/lowering.h"
#include "graph/ops/patterns.h"

namespace matlane::graph {

// The tensor in canonical form. Its indices are checked, unless they are resident. If its values
// are to be cast to `target`, any that need sorting come back as from WidenedToSum.
absl::StatusOr<SparseTensor> Sorted(Lowering& lowering, const char* name,
                                    const SparseTensor& tensor, const SparseForm& form,
                                    std::optional<DType> target = {});

// On the host: values that will be cast to `target`, in a dtype in which the sums of their
// duplicates lose nothing that `target` could hold. Bools stay, and so combine by "or".
absl::StatusOr<DenseTensor> WidenedToSum(Lowering& lowering, const DenseTensor& given,
                                         DType target);

// result[i] = x[order[i]], for each of the sets of rows that x holds end to end. Rows have `width`
// elements. An empty order changes nothing.
absl::StatusOr<DenseTensor> Reordered(Lowering& lowering, const DenseTensor& x, const Buffer& order,
                                      int64_t width = 1);
// The inverse.
absl::StatusOr<DenseTensor> Restored(Lowering& lowering, const DenseTensor& x, const Buffer& order,
                                     int64_t width = 1);

using kernels::Ties;

// How a product's terms become its result.
struct Scaling {
  double alpha = 1;
  double beta = 0;
  // Read if beta is not 0, and by a sampled product with ties.
  DenseTensor c;
  // For SparseProduct.
  Reduction reduce = Reduction::kSum;
  Ties ties;
};

// alpha * a b^T + beta * c at the pattern's positions, as values of `shape`. a and b are batches of
// matrices, of which one may be shared, and so may the pattern and c.
absl::StatusOr<DenseTensor> SampledProduct(Lowering& lowering, const OrderedPattern& pattern,
                                           const DenseTensor& a, const DenseTensor& b,
                                           const Scaling& scaling, Shape shape);

// alpha * A b + beta * c, of `shape`, to which c broadcasts. `values` are the pattern's, once or
// for each member that shares it; or they are empty, and all count as 1.
absl::StatusOr<DenseTensor> SparseProduct(Lowering& lowering, const OrderedPattern& pattern,
                                          const DenseTensor& values, const DenseTensor& b,
                                          const Scaling& scaling, Shape shape);

inline SparseTensor WithValues(SparseTensor tensor, DenseTensor values) {
  tensor.values = std::move(values);
  return tensor;
}

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_SPARSE_STEPS_H_
