// Brings the operands of a product with a sparse b into the form that its steps read.

#ifndef MATLANE_GRAPH_OPS_SPARSE_FACTORS_H_
#define MATLANE_GRAPH_OPS_SPARSE_FACTORS_H_

#include "absl/status/statusor.h"
#include "graph/lowering.h"
#include "graph/ops/patterns.h"

namespace matlane::graph {

struct Factor {
  OrderedPattern ordered;
  // Already in the pattern's order.
  DenseTensor values;
};

struct Factors {
  Factor a;
  Factor b;
};

// Every sparse operand here is a canonical batch of matrices. What a resident b needs is kept with
// it, its rearranged values too.

// Without blocks, for Spgemm. If b's shape has far more rows than it has entries, its empty ones
// become one, and a's columns are renumbered to match.
absl::StatusOr<Factors> FactorsOf(Lowering& lowering, const SparseTensor& a, const SparseTensor& b,
                                  bool trans_a);

// Without blocks. A dense x, which must not be empty, has an entry at every position.
absl::StatusOr<Factor> FactorOf(Lowering& lowering, const char* name, const Tensor& x);

// With its blocks, for Spmm.
absl::StatusOr<Factor> TransposedFactorOf(Lowering& lowering, const char* name,
                                          const SparseTensor& b);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_SPARSE_FACTORS_H_
