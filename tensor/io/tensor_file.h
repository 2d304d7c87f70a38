// Tensors in files. The extension picks the format: .npy, .npz, .mtx, .mtx.gz or .safetensors.

#ifndef MATLANE_TENSOR_IO_TENSOR_FILE_H_
#define MATLANE_TENSOR_IO_TENSOR_FILE_H_

#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "matlane/tensor.h"

namespace matlane::io {

// FILE.npz/KEY or FILE.safetensors/KEY picks one array from a file of several. Errors start with
// the path.
absl::StatusOr<Tensor> ReadTensor(const std::string& path);

// Whether the name ends in the extension of one of the formats, in any letter case.
bool IsTensorFile(const std::string& path);

// All of a file's tensors, in aligned memory of their own. A file's one tensor is named after the
// file, without folder and extension: "w". Unrelated arrays in a file are "w/KEY", and if there is
// only one it is also "w", sharing its elements. Errors start with the path.
absl::StatusOr<std::map<std::string, Tensor>> ReadNamedTensors(const std::string& path);

// What can be known before there is a tensor: that the format is known and the folder exists.
absl::Status CheckWritable(const std::string& path);

// Writes each tensor, which must be local, to its path. A failure leaves no partial file, and the
// old files as they were.
absl::Status WriteTensors(std::span<const std::string> paths, std::span<const Tensor> tensors);

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_TENSOR_FILE_H_
