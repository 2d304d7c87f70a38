// Each file format, as a parser of bytes and an encoder to them.

#ifndef MATLANE_TENSOR_IO_FORMATS_H_
#define MATLANE_TENSOR_IO_FORMATS_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/string_view.h"
#include "matlane/tensor.h"
#include "tensor/io/archive.h"
#include "tensor/io/input.h"

namespace matlane::io {

// NumPy's format, versions 1 to 3, in either order and either endianness. Holds dense tensors of
// any dtype but bfloat16.
absl::StatusOr<DenseTensor> ParseNpy(const Input& input);
absl::StatusOr<std::string> EncodeNpy(const Tensor& tensor);

// Matrix Market. A coordinate file gives COO and an array file a dense matrix, of float64, or int64
// if the file says integer. Holds matrices only.
absl::StatusOr<Tensor> ParseMatrixMarket(absl::string_view text);
absl::StatusOr<std::string> EncodeMatrixMarket(const Tensor& tensor);

// Holds any tensor without loss.
absl::StatusOr<std::unique_ptr<Archive>> OpenSafetensors(const Input& input);
absl::StatusOr<std::string> EncodeSafetensors(const Tensor& tensor);

// A piece of a file, made safe and short for a message.
inline std::string Quoted(absl::string_view text) {
  constexpr size_t kLongest = 60;
  return "\"" + absl::CHexEscape(text.substr(0, kLongest)) +
         (text.size() > kLongest ? "...\"" : "\"");
}

inline absl::string_view BytesOf(const DenseTensor& array) {
  const auto bytes = array.buffer().as<const char>();
  return {bytes.data(), bytes.size()};
}

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_FORMATS_H_
