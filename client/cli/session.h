#ifndef MATLANE_CLIENT_CLI_SESSION_H_
#define MATLANE_CLIENT_CLI_SESSION_H_

#include <optional>
#include <string>

#include "matlane/client.h"

namespace matlane::cli {

// How a command reaches the server, which it does only if and when it needs to.
class Session {
 public:
  // Connects on first use.
  absl::StatusOr<const Client*> client();

  // The client takes what these two leave unset from the environment.
  std::string address;
  ConnectOptions connect;
  CallOptions call;

 private:
  std::optional<Client> client_;
};

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_SESSION_H_
