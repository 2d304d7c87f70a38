#ifndef MATLANE_KERNELS_REFERENCE_REFERENCE_BACKEND_H_
#define MATLANE_KERNELS_REFERENCE_REFERENCE_BACKEND_H_

#include <memory>

#include "kernels/backend.h"

namespace matlane::kernels {

// The primitives as plain loops in double precision: the oracle for the other backends.
std::unique_ptr<Backend> NewReferenceBackend();

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_REFERENCE_REFERENCE_BACKEND_H_
