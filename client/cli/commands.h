// The operator commands: their operands, their flags, and the call that each makes.

#ifndef MATLANE_CLIENT_CLI_COMMANDS_H_
#define MATLANE_CLIENT_CLI_COMMANDS_H_

#include <functional>
#include <vector>

#include "client/cli/arguments.h"
#include "matlane/client.h"

namespace matlane::cli {

struct Flag {
  const char* name;
  // What --help shows for its value. Null for a switch.
  const char* value;
  const char* help;
};

// A call with its files read, ready to be sent.
using Invocation = std::function<absl::StatusOr<Reply>(const Client&, const CallOptions&)>;

struct Command {
  const char* name;
  const char* help;
  // In order. A final "?" marks an optional one.
  std::vector<const char*> operands;
  std::vector<Flag> flags;
  // The invocation is of no use if it leaves an error in the arguments.
  Invocation (*bind)(Arguments&);
};

const std::vector<Command>& Commands();

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_COMMANDS_H_
