#ifndef MATLANE_CLIENT_CLI_LOAD_TEST_H_
#define MATLANE_CLIENT_CLI_LOAD_TEST_H_

#include <ostream>
#include <vector>

#include "client/cli/commands.h"

namespace matlane::cli {

std::vector<Flag> LoadTestFlags();

// Prints the report. Fails if any result was wrong, or no call succeeded.
absl::Status LoadTest(Arguments& in, Session& session, std::ostream& out);

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_LOAD_TEST_H_
