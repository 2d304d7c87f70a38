// Each file format, as a parser of bytes and an encoder to them.

#ifndef MATLANE_TENSOR_IO_FORMATS_H_
#define MATLANE_TENSOR_IO_FORMATS_H_

#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/string_view.h"
#include "matlane/tensor.h"
#include "tensor/io/archive.h"
#include "tensor/io/input.h"
#include "tensor/status.h"

namespace matlane::io {

// NumPy's format, versions 1 to 3, in either order and either endianness. Holds dense tensors of
// any dtype but bfloat16.
absl::StatusOr<DenseTensor> ParseNpy(const Input& input);
absl::StatusOr<std::string> EncodeNpy(const Tensor& tensor);

// A .npy file of one short string. Parsing gives nothing if the file holds something else.
absl::StatusOr<std::optional<std::string>> ParseNpyWord(const Input& input);
std::string EncodeNpyWord(absl::string_view word);

// A zip archive of .npy files: the parts of a SciPy sparse tensor, or unrelated arrays.
absl::StatusOr<std::unique_ptr<Archive>> OpenNpz(const Input& input);
absl::StatusOr<std::string> EncodeNpz(const Tensor& tensor);

// Matrix Market, plain or gzip. A coordinate file gives COO and an array file a dense matrix, of
// float64, or int64 if the file says integer. Holds matrices only.
absl::StatusOr<Tensor> ParseMatrixMarket(const Input& input);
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

// A COO matrix's indices, as int32 if that spans the shape.
inline absl::StatusOr<DenseTensor> CooIndices(const Shape& shape, std::vector<int64_t> rows,
                                              const std::vector<int64_t>& cols) {
  rows.insert(rows.end(), cols.begin(), cols.end());
  ASSIGN_OR_RETURN(const DenseTensor wide,
                   DenseTensor::FromVector({2, std::ssize(cols)}, std::move(rows)));
  const bool narrow = std::max(shape[0], shape[1]) <= std::numeric_limits<int32_t>::max();
  return wide.CastTo(narrow ? DType::kInt32 : DType::kInt64);
}

inline absl::string_view BytesOf(const DenseTensor& array) {
  const auto bytes = array.buffer().as<const char>();
  return {bytes.data(), bytes.size()};
}

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_FORMATS_H_
