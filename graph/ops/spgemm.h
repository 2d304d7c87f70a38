// The steps of products of two sparse matrices.

#ifndef MATLANE_GRAPH_OPS_SPGEMM_H_
#define MATLANE_GRAPH_OPS_SPGEMM_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/lowering.h"
#include "graph/ops/sparse_factors.h"

namespace matlane::graph {

struct SparseProductSpec {
  Shape shape;
  DType dtype;
  // It is widened if it cannot count the entries.
  DType index_dtype;
  double alpha = 1;
  std::optional<int64_t> top_k;

  // The size of the product, if it has so many entries.
  int64_t Bytes(int64_t entries) const;
};

// For an operator's `lower` to return. It takes up to three parts: to count each row's entries
// unless bounds on them will do, to compute them, and to put the CSR tensor together. That is the
// operator's result; or, if there is a `then`, it goes to that, after the `carried` tensors.
//
// The factors' values have one dtype. They need no patterns if the shape has no elements.
Results MultiplySparse(Lowering& lowering, const SparseProductSpec& spec, const Factors& factors,
                       std::vector<Tensor> carried, Continuation then);

// How many products of two entries a b adds up.
absl::StatusOr<int64_t> TermsOf(Lowering& lowering, const Factors& factors);

// The values of `shape`, in their tensor's order, of a product at the positions of `sampled`. If
// the members share that, they are added up. No pattern may be empty.
absl::StatusOr<DenseTensor> SampledSparseProduct(Lowering& lowering, Spgemm::Mode mode,
                                                 const Factors& factors, double alpha,
                                                 int64_t terms, const OrderedPattern& sampled,
                                                 const Shape& shape);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_SPGEMM_H_
