// The invariants of a sparse tensor that only its indices can show.

#ifndef MATLANE_TENSOR_SPARSE_CHECK_H_
#define MATLANE_TENSOR_SPARSE_CHECK_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tensor/sparse_form.h"

namespace matlane {

// Checks offsets and ranges, and says whether the tensor is canonical: sorted, with no duplicates.
// With `strict`, a compressed tensor that is not is an error. Allocates nothing.
absl::StatusOr<bool> CheckIndices(const std::string& name, const SparseTensor& tensor,
                                  const SparseForm& form, bool strict = false);

// A checked compressed tensor's offsets, running on through all members instead of restarting.
std::vector<int64_t> JoinedOffsets(const SparseTensor& tensor, const SparseForm& form);

}  // namespace matlane

#endif  // MATLANE_TENSOR_SPARSE_CHECK_H_
