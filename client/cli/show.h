#ifndef MATLANE_CLIENT_CLI_SHOW_H_
#define MATLANE_CLIENT_CLI_SHOW_H_

#include <ostream>

#include "matlane/tensor.h"
#include "tensor/io/tensor_file.h"
#include "tensor/reserve.h"

namespace matlane::cli {

// Prints a local tensor's summary, statistics and pattern. The cost follows its data, not its
// shape.
absl::Status Show(const Tensor& tensor, std::ostream& out);

// Shows the tensor that the file's bare name means, if any, and then lists a file of named tensors
// from their headers alone. A damaged one is an error, but only after the others are listed.
absl::Status Show(io::TensorFile& file, const Reserve& reserve, std::ostream& out);

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_SHOW_H_
