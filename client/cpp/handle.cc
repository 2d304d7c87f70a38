#include "matlane/handle.h"

namespace matlane {

Handle::operator Tensor() const { return Tensor(RemoteTensor{layout, dtype, shape, *this}); }

const Handle* Tensor::handle() const { return reference<Handle>(); }

}  // namespace matlane
