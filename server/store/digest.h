#ifndef MATLANE_SERVER_STORE_DIGEST_H_
#define MATLANE_SERVER_STORE_DIGEST_H_

#include <string>

#include "absl/status/statusor.h"
#include "matlane/tensor.h"
#include "tensor/reserve.h"

namespace matlane::server {

// The 32 bytes of the SHA-256 of a host tensor's outline and bytes. It asks `reserve` for nothing
// after each chunk, so that it can be paused or stopped.
absl::StatusOr<std::string> DigestOf(const Tensor& tensor, const Reserve& reserve);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_DIGEST_H_
