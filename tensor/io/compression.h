// gzip.

#ifndef MATLANE_TENSOR_IO_COMPRESSION_H_
#define MATLANE_TENSOR_IO_COMPRESSION_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "tensor/io/input.h"

namespace matlane::io {

// The quickest. Tensors gain little from more.
inline constexpr int kDeflateLevel = 1;

// Appends the next piece of a text, of at most 64 KiB, or nothing at its end.
using TextSource = std::function<absl::Status(std::string& text)>;

// The input's bytes, decompressed if they are gzip's.
TextSource TextOf(const Input& input);

absl::StatusOr<std::string> Gzip(absl::string_view text);

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_COMPRESSION_H_
