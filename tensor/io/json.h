#ifndef MATLANE_TENSOR_IO_JSON_H_
#define MATLANE_TENSOR_IO_JSON_H_

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "base/status.h"
#include "tensor/reserve.h"

namespace matlane::io {

using Json = nlohmann::json;

// The safetensors format's own limit.
inline constexpr int64_t kLongestJson = 100'000'000;

// Calls `read`, which throws where the JSON, called `what`, has the wrong structure.
template <typename Read>
auto Guarded(const char* what, Read read) -> decltype(read()) {
  try {
    return read();
  } catch (const Json::exception& error) {
    constexpr size_t kLongest = 200;
    return Invalid(what, " is damaged: ",
                   absl::CHexEscape(absl::string_view(error.what()).substr(0, kLongest)));
  }
}

// Reserves the document and a few copies of its keys. Throws if the text is not JSON.
inline absl::StatusOr<Json> ParseJson(const std::string& text, const Reserve& reserve) {
  constexpr int64_t kBytesPerValue = 128;
  constexpr int64_t kCopies = 4;
  const int64_t values = std::count_if(text.begin(), text.end(), [](char c) {
    return c == '[' || c == '{' || c == ',' || c == ':';
  });
  RETURN_IF_ERROR(reserve(values * kBytesPerValue + std::ssize(text) * kCopies));
  return absl::StatusOr<Json>(absl::in_place, Json::parse(text));
}

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_JSON_H_
