// Building sparse tensors from elements, and conversions to and from dense. All on the host.

#ifndef MATLANE_TENSOR_SPARSE_CONVERT_H_
#define MATLANE_TENSOR_SPARSE_CONVERT_H_

#include <string>

#include "absl/status/statusor.h"
#include "tensor/coordinates.h"
#include "tensor/reserve.h"
#include "tensor/sparse_form.h"

namespace matlane {

// The canonical tensor of `form` whose elements are at `coordinates`, in any order. `values` holds
// a dense slice for each. Duplicates are summed, or refused if the dtype cannot hold their sum.
// Blocks are filled up with zeros. The result is flat if members differ in nnz, and has int64
// indices if int32 cannot hold them. The caller reserves SortingBytes.
absl::StatusOr<SparseTensor> Assemble(const SparseForm& form, Coordinates coordinates,
                                      const DenseTensor& values, const Reserve& reserve);

// Stores a checked tensor of form `from` in form `to`, canonically.
absl::StatusOr<SparseTensor> Reform(const SparseTensor& tensor, const SparseForm& from,
                                    const SparseForm& to, const Reserve& reserve);

// Checks the indices. Returns the tensor itself if it is canonical, and a canonical copy if not.
absl::StatusOr<SparseTensor> Canonical(const std::string& name, const SparseTensor& tensor,
                                       const SparseForm& form, const Reserve& reserve);

// Keeps each dense slice that has an element other than zero. NaN is not zero.
absl::StatusOr<SparseTensor> DenseToSparse(const DenseTensor& dense, const SparseForm& form,
                                           const Reserve& reserve);

absl::StatusOr<DenseTensor> SparseToDense(const std::string& name, const SparseTensor& tensor,
                                          const Reserve& reserve = NoLimit);

}  // namespace matlane

#endif  // MATLANE_TENSOR_SPARSE_CONVERT_H_
