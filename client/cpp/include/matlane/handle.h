#ifndef MATLANE_HANDLE_H_
#define MATLANE_HANDLE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "matlane/tensor.h"

namespace matlane {

namespace internal {
class Lease;
}

// A tensor that stays on a server. Its client renews it for as long as a copy of this lives, and
// releases it when the last one goes.
struct Handle {
  // The tensor holds a copy of the handle, which Tensor::handle gives back.
  operator Tensor() const;

  // Lets another client borrow the tensor, so it is a secret. Empty if the tensor is preloaded.
  std::string token;
  // A preloaded tensor's.
  std::string name;
  Layout layout = Layout::kDense;
  DType dtype = DType::kFloat32;
  Shape shape;
  // 0 unless it is sparse.
  int64_t nnz = 0;
  int64_t bytes = 0;
  std::shared_ptr<internal::Lease> lease;
  // A preloaded tensor's: the contents that this handle goes on meaning. Empty means the newest.
  std::string version;
};

}  // namespace matlane

#endif  // MATLANE_HANDLE_H_
