#include "tensor/io/numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace matlane::io {
namespace {

constexpr size_t kNone = absl::string_view::npos;
// Fortran writes its exponents with a D.
constexpr char kExponentMarks[] = "eEdD";

}  // namespace

bool ParseNumber(absl::string_view text, int64_t& value) {
  if (absl::SimpleAtoi(text, &value)) return true;

  // A double would round, so the point is moved within the text.
  const bool negative = absl::ConsumePrefix(&text, "-");
  if (!negative) absl::ConsumePrefix(&text, "+");
  const size_t mark = text.find_first_of(kExponentMarks);
  int32_t exponent = 0;
  if (mark != kNone && !absl::SimpleAtoi(text.substr(mark + 1), &exponent)) return false;
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(text.substr(0, mark), absl::MaxSplits('.', 1));
  std::string digits = absl::StrCat(parts.first, parts.second);
  if (digits.empty() || !std::all_of(digits.begin(), digits.end(), absl::ascii_isdigit)) {
    return false;
  }
  const size_t last = digits.find_last_not_of('0');
  if (last == kNone) {
    value = 0;
    return true;
  }
  digits.resize(last + 1);
  const int64_t zeros = std::ssize(parts.first) + exponent - std::ssize(digits);
  if (zeros < 0 || zeros > std::numeric_limits<int64_t>::digits10) return false;
  return absl::SimpleAtoi(absl::StrCat(negative ? "-" : "", digits, std::string(zeros, '0')),
                          &value);
}

bool ParseNumber(absl::string_view text, double& value) {
  if (!absl::SimpleAtod(text, &value) &&
      !absl::SimpleAtod(absl::StrReplaceAll(text, {{"d", "e"}, {"D", "e"}}), &value)) {
    return false;
  }
  if (value != 0 && !std::isinf(value)) return true;
  return text.substr(0, text.find_first_of(kExponentMarks)).find_first_of("123456789") == kNone;
}

}  // namespace matlane::io
