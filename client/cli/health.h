#ifndef MATLANE_CLIENT_CLI_HEALTH_H_
#define MATLANE_CLIENT_CLI_HEALTH_H_

#include "client/cli/session.h"

namespace matlane::cli {

// Asks the standard health service, once and with no token. OK only if Matlane is SERVING.
absl::Status CheckHealth(const Session& session);

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_HEALTH_H_
