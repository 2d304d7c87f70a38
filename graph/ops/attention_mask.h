// Which pairs an attention mask lets attend: those at which its dense form is not zero.

#ifndef MATLANE_GRAPH_OPS_ATTENTION_MASK_H_
#define MATLANE_GRAPH_OPS_ATTENTION_MASK_H_

#include <memory>

#include "absl/status/statusor.h"
#include "graph/lowering.h"
#include "kernels/pattern.h"
#include "tensor/sparse_form.h"

namespace matlane::graph {

// The pattern of a canonical mask's non-zero elements. It is transposed if the layout compresses
// columns. A resident mask keeps it. One whose entries are all zero is refused.
absl::StatusOr<std::shared_ptr<const Pattern>> AttendedPattern(Lowering& lowering,
                                                               const SparseTensor& mask,
                                                               const SparseForm& form);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_ATTENTION_MASK_H_
