// How the CLI reads operands from files.

#ifndef MATLANE_CLIENT_CLI_FILES_H_
#define MATLANE_CLIENT_CLI_FILES_H_

#include <vector>

#include "client/cli/commands.h"
#include "tensor/io/tensor_file.h"
#include "tensor/reserve.h"

namespace matlane::cli {

// Every command takes these, and they hold for each edge list that it reads.
std::vector<Flag> EdgeListFlags();

io::ReadOptions ReadOptionsOf(Arguments& in);

// Refuses more than the machine has in all, so that a small compressed file cannot exhaust it.
Reserve MachineMemory();

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_FILES_H_
