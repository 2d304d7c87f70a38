#include "client/cpp/retry_after.h"

#include "absl/strings/cord.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "matlane/reply.h"

namespace matlane {
namespace {

constexpr char kRetryAfterPayload[] = "matlane/retry-after-seconds";

}  // namespace

std::optional<std::chrono::nanoseconds> RetryAfter(const absl::Status& status) {
  const auto payload = status.GetPayload(kRetryAfterPayload);
  double seconds = 0;
  if (!payload || !absl::SimpleAtod(std::string(*payload), &seconds)) return std::nullopt;
  return std::chrono::round<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
}

absl::Status internal::WithRetryAfter(absl::Status status, double seconds) {
  if (seconds > 0) status.SetPayload(kRetryAfterPayload, absl::Cord(absl::StrCat(seconds)));
  return status;
}

}  // namespace matlane
