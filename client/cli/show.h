#ifndef MATLANE_CLIENT_CLI_SHOW_H_
#define MATLANE_CLIENT_CLI_SHOW_H_

#include <ostream>

#include "matlane/tensor.h"

namespace matlane::cli {

// Prints a local tensor's summary, statistics and pattern. The cost follows its data, not its
// shape.
absl::Status Show(const Tensor& tensor, std::ostream& out);

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_SHOW_H_
