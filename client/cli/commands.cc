#include "client/cli/commands.h"

#include <string_view>

#include "client/cli/packed_form.h"

namespace matlane::cli {

const std::vector<Command>& Commands() {
  static const std::vector<Command> commands = [] {
    std::vector<Command> all = OperatorCommands();
    for (Command& command : all) {
      if (command.name == std::string_view("strided-batch-matmul")) AddPackedForm(command);
    }
    return all;
  }();
  return commands;
}

}  // namespace matlane::cli
