// What `matlane show` and `matlane run` do with saved programs.

#ifndef MATLANE_CLIENT_CLI_SAVED_PROGRAMS_H_
#define MATLANE_CLIENT_CLI_SAVED_PROGRAMS_H_

#include <ostream>

#include "client/cli/arguments.h"
#include "client/cli/commands.h"
#include "tensor/io/archive.h"
#include "tensor/reserve.h"

namespace matlane::cli {

// Prints its signature, and a summary of its steps and weights. It reads the whole file first, so a
// damaged one is an error.
absl::Status ShowSavedProgram(io::Archive& file, const Reserve& reserve, std::ostream& out);

Command RunCommand();

// Runs a preloaded program on the inputs that RunCommand's arguments name.
absl::StatusOr<Reply> RunSavedProgram(Arguments& arguments, Session& session);

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_SAVED_PROGRAMS_H_
