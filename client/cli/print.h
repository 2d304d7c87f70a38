#ifndef MATLANE_CLIENT_CLI_PRINT_H_
#define MATLANE_CLIENT_CLI_PRINT_H_

#include <ostream>
#include <string>

#include "matlane/client.h"

namespace matlane::cli {

// "csr float32 [3, 4], nnz 5"
std::string Summary(const Tensor& tensor);

// The summary, then the first rows or entries.
absl::Status Print(const Tensor& tensor, std::ostream& out);

void Print(const ServerInfo& info, std::ostream& out);

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_PRINT_H_
