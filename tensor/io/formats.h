// Each file format, as a parser of bytes and an encoder to them. No parser keeps its Reserve.

#ifndef MATLANE_TENSOR_IO_FORMATS_H_
#define MATLANE_TENSOR_IO_FORMATS_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/string_view.h"
#include "matlane/tensor.h"
#include "tensor/io/archive.h"
#include "tensor/io/compression.h"
#include "tensor/io/edge_list_options.h"
#include "tensor/io/input.h"
#include "tensor/reserve.h"

namespace matlane::io {

// NumPy's format, versions 1 to 3, in either order and either endianness. Holds dense tensors of
// any dtype but bfloat16.
absl::StatusOr<DenseTensor> ParseNpy(const Input& input, const Reserve& reserve);
absl::StatusOr<Description> DescribeNpy(const Input& input);
absl::StatusOr<std::string> EncodeNpy(const Tensor& tensor);

// A .npy file of one short string. Parsing gives nothing if the file holds something else.
absl::StatusOr<std::optional<std::string>> ParseNpyWord(const Input& input);
std::string EncodeNpyWord(absl::string_view word);

// A zip archive of .npy files: the parts of a SciPy sparse tensor, or unrelated arrays.
absl::StatusOr<std::unique_ptr<Archive>> OpenNpz(const Input& input, const Reserve& reserve);
absl::StatusOr<std::string> EncodeNpz(const Tensor& tensor);

// A coordinate file gives COO and an array file a dense matrix, of float64, or int64 if the file
// says integer. Holds matrices only.
absl::StatusOr<Tensor> ParseMatrixMarket(TextSource text, const Reserve& reserve);
absl::StatusOr<Description> DescribeMatrixMarket(TextSource text, const Reserve& reserve);
absl::StatusOr<std::string> EncodeMatrixMarket(const Tensor& tensor);

// The .mtx files of a tar archive, plain or gzip, each under its name without folder and extension.
absl::StatusOr<std::unique_ptr<Archive>> OpenTar(const Input& input, const Reserve& reserve);

// Plain or gzip. Gives the adjacency matrix as float64 COO, with a row for each source.
absl::StatusOr<Tensor> ParseEdgeList(const Input& input, const EdgeListOptions& options,
                                     const Reserve& reserve);

// Holds any tensor without loss.
absl::StatusOr<std::unique_ptr<Archive>> OpenSafetensors(const Input& input,
                                                         const Reserve& reserve);
absl::StatusOr<std::string> EncodeSafetensors(const Tensor& tensor);

// A JSON file whose weight_map gives each key's .safetensors file within `folder`.
absl::StatusOr<std::unique_ptr<Archive>> OpenShardIndex(const Input& input,
                                                        const std::string& folder,
                                                        const Reserve& reserve);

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
