#ifndef MATLANE_TESTS_SUPPORT_STATUS_MATCHERS_H_
#define MATLANE_TESTS_SUPPORT_STATUS_MATCHERS_H_

#include <string>

#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace matlane {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }

template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& value) {
  return value.status();
}

// Matches a Status or StatusOr with `code` whose message holds `text`.
MATCHER_P2(HasError, code, text, "") {
  const absl::Status& status = StatusOf(arg);
  *result_listener << "which is " << status;
  return status.code() == code && std::string(status.message()).find(text) != std::string::npos;
}

inline auto IsInvalid(const std::string& text) {
  return HasError(absl::StatusCode::kInvalidArgument, text);
}

inline auto IsNotFound(const std::string& text) {
  return HasError(absl::StatusCode::kNotFound, text);
}

inline auto IsExhausted(const std::string& text) {
  return HasError(absl::StatusCode::kResourceExhausted, text);
}

}  // namespace matlane

#define EXPECT_OK(...) EXPECT_EQ(::matlane::StatusOf(__VA_ARGS__), absl::OkStatus())
#define ASSERT_OK(...) ASSERT_EQ(::matlane::StatusOf(__VA_ARGS__), absl::OkStatus())

#endif  // MATLANE_TESTS_SUPPORT_STATUS_MATCHERS_H_
