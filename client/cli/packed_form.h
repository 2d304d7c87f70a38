#ifndef MATLANE_CLIENT_CLI_PACKED_FORM_H_
#define MATLANE_CLIENT_CLI_PACKED_FORM_H_

#include "client/cli/commands.h"

namespace matlane::cli {

// Gives strided-batch-matmul its second form, in which --packed fills in the lists.
void AddPackedForm(Command& command);

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_PACKED_FORM_H_
