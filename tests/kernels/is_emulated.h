#ifndef MATLANE_TESTS_KERNELS_IS_EMULATED_H_
#define MATLANE_TESTS_KERNELS_IS_EMULATED_H_

#include "kernels/backend.h"

namespace matlane::kernels {

// An emulated GPU is far too slow for some sizes, which a real one must still be given.
inline bool IsEmulated(const Backend& backend) {
  return backend.info().description.starts_with("Emulated GPU");
}

}  // namespace matlane::kernels

#endif  // MATLANE_TESTS_KERNELS_IS_EMULATED_H_
