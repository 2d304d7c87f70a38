#ifndef MATLANE_CLIENT_CPP_RETRY_AFTER_H_
#define MATLANE_CLIENT_CPP_RETRY_AFTER_H_

#include "absl/status/status.h"

namespace matlane::internal {

// Adds what RetryAfter reads, if `seconds` is positive.
absl::Status WithRetryAfter(absl::Status status, double seconds);

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_RETRY_AFTER_H_
