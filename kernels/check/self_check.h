#ifndef MATLANE_KERNELS_CHECK_SELF_CHECK_H_
#define MATLANE_KERNELS_CHECK_SELF_CHECK_H_

#include "absl/status/status.h"
#include "kernels/backend.h"

namespace matlane::kernels {

// Runs every primitive in every float dtype on each stream, from the calling thread, and compares
// it with the reference. An error names the primitive.
//
// It also fails unless each of the backend's routes ran when it should have, which loads lazily
// loaded kernels. A route that is refused is excused, as long as the next gives the right result.
// Nothing else may use the backend meanwhile.
absl::Status SelfCheck(Backend& backend);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_CHECK_SELF_CHECK_H_
