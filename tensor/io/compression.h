// gzip, and the limit on what any compressed file may expand to.

#ifndef MATLANE_TENSOR_IO_COMPRESSION_H_
#define MATLANE_TENSOR_IO_COMPRESSION_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tensor/io/input.h"

namespace matlane::io {

// Deflate reaches 1,032 to 1, but at most 229 to 1 at the level that we write with. So what we
// write always reads back.
inline constexpr int kDeflateLevel = 1;
inline constexpr int64_t kMaxExpansion = 250;

// Refuses a decompression bomb: more than `allowance` bytes, at more than kMaxExpansion to 1.
absl::Status CheckExpansion(int64_t compressed, int64_t expanded, int64_t allowance);

// Appends the next piece of a text, or nothing at its end.
using TextSource = std::function<absl::Status(std::string& text)>;

// The input's bytes, decompressed if they are gzip's.
TextSource TextOf(const Input& input);

absl::StatusOr<std::string> Gzip(absl::string_view text);

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_COMPRESSION_H_
