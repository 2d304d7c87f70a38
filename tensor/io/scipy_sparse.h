// Sparse tensors as the named arrays of scipy.sparse.save_npz.

#ifndef MATLANE_TENSOR_IO_SCIPY_SPARSE_H_
#define MATLANE_TENSOR_IO_SCIPY_SPARSE_H_

#include <functional>
#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "matlane/tensor.h"
#include "tensor/reserve.h"

namespace matlane::io {

using ArrayByKey = std::function<absl::StatusOr<DenseTensor>(const std::string& key)>;

// Checks the indices. `format` is csr, csc, bsr, coo or dia; dia and a csr vector become COO.
// `has_coords` tells COO of any rank from the older form, with row and col.
absl::StatusOr<SparseTensor> FromSciPy(const std::string& format, bool has_coords,
                                       const ArrayByKey& array, const Reserve& reserve);

// All the arrays but `format`, which is the layout's name.
absl::StatusOr<std::map<std::string, DenseTensor>> ToSciPy(const SparseTensor& tensor);

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_SCIPY_SPARSE_H_
