// Tensors in files. The extension picks the format: .npy, .mtx or .safetensors.

#ifndef MATLANE_TENSOR_IO_TENSOR_FILE_H_
#define MATLANE_TENSOR_IO_TENSOR_FILE_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "matlane/tensor.h"

namespace matlane::io {

// FILE.safetensors/KEY picks one tensor from a file of several. Errors start with the path.
absl::StatusOr<Tensor> ReadTensor(const std::string& path);

// What can be known before there is a tensor: that the format is known and the folder exists.
absl::Status CheckWritable(const std::string& path);

// Writes each tensor to its path. A failure leaves no partial file, and the old files as they were.
absl::Status WriteTensors(std::span<const std::string> paths, std::span<const Tensor> tensors);

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_TENSOR_FILE_H_
