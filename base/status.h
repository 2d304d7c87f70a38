// Shorthand for making and passing on absl::Status.

#ifndef MATLANE_BASE_STATUS_H_
#define MATLANE_BASE_STATUS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace matlane {

template <typename... Pieces>
[[gnu::cold]] absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

template <typename... Pieces>
[[gnu::cold]] absl::Status Exhausted(const Pieces&... pieces) {
  return absl::ResourceExhaustedError(absl::StrCat(pieces...));
}

inline constexpr char kTemporaryPayload[] = "matlane/temporary";

// Marks a refusal that other calls cause, so that the same request may pass once they are done.
inline absl::Status Temporary(absl::Status refusal) {
  refusal.SetPayload(kTemporaryPayload, absl::Cord());
  return refusal;
}

inline bool IsTemporary(const absl::Status& status) {
  return status.GetPayload(kTemporaryPayload).has_value();
}

// Puts "context: " before an error's message, keeping its code and payloads.
inline absl::Status WithContext(absl::string_view context, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status longer(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](absl::string_view type, const absl::Cord& payload) { longer.SetPayload(type, payload); });
  return longer;
}

template <typename T>
absl::StatusOr<T> WithContext(absl::string_view context, absl::StatusOr<T> value) {
  if (value.ok()) return value;
  return WithContext(context, value.status());
}

// Keeps the first error and gives a placeholder for a bad value, so that a list of fields or
// arguments can be read in one expression.
class FirstError {
 public:
  template <typename T>
  T Check(absl::StatusOr<T> value) {
    if (value.ok()) return *std::move(value);
    status_.Update(value.status());
    return T();
  }

  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

}  // namespace matlane

#define RETURN_IF_ERROR(expression)                                   \
  do {                                                                \
    if (absl::Status error = (expression); !error.ok()) return error; \
  } while (false)

#define MATLANE_JOIN_EXPANDED(a, b) a##b
#define MATLANE_JOIN(a, b) MATLANE_JOIN_EXPANDED(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define MATLANE_ASSIGN_OR_RETURN(outcome, target, ...) \
  auto outcome = (__VA_ARGS__);                        \
  if (!outcome.ok()) return outcome.status();          \
  target = *std::move(outcome)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, ...) \
  MATLANE_ASSIGN_OR_RETURN(MATLANE_JOIN(outcome_, __COUNTER__), target, __VA_ARGS__)

#endif  // MATLANE_BASE_STATUS_H_
