// Numbers as text files spell them.

#ifndef MATLANE_TENSOR_IO_NUMBERS_H_
#define MATLANE_TENSOR_IO_NUMBERS_H_

#include <cstdint>

#include "absl/strings/string_view.h"

namespace matlane::io {

// Takes any spelling of a whole number that fits, such as 3, 3.0 or 1e+05, and never rounds.
bool ParseNumber(absl::string_view text, int64_t& value);

// Takes inf and nan too, but not digits that are too large or too small for a double.
bool ParseNumber(absl::string_view text, double& value);

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_NUMBERS_H_
