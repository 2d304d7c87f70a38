#ifndef MATLANE_KERNELS_CHECK_SELF_CHECK_H_
#define MATLANE_KERNELS_CHECK_SELF_CHECK_H_

#include "absl/status/status.h"
#include "kernels/backend.h"

namespace matlane::kernels {

// Runs every primitive in every float dtype on each stream, from the calling thread, and compares
// it with the reference. That also loads lazily loaded kernels. An error names the primitive.
absl::Status SelfCheck(Backend& backend);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_CHECK_SELF_CHECK_H_
