// The operator commands: their operands, their flags, and the call that each makes.

#ifndef MATLANE_CLIENT_CLI_COMMANDS_H_
#define MATLANE_CLIENT_CLI_COMMANDS_H_

#include <functional>
#include <vector>

#include "client/cli/arguments.h"
#include "matlane/client.h"

namespace matlane::cli {

struct Operand {
  const char* name;
  const char* help;
  bool required = true;
  // It takes any number of files.
  bool repeated = false;
};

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
  // In order.
  std::vector<Operand> operands;
  std::vector<Flag> flags;
  // The invocation is of no use if it leaves an error in the arguments.
  std::function<Invocation(Arguments&)> bind;
};

// One for each operator and map function, generated from the schema.
std::vector<Command> OperatorCommands();

// Those, with what only the CLI offers.
const std::vector<Command>& Commands();

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_COMMANDS_H_
