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

  std::string address = "127.0.0.1:50051";
  ConnectOptions connect;
  // Holds the token. Without it, MATLANE_TOKEN does.
  std::string token_file;
  CallOptions call;

 private:
  std::optional<Client> client_;
};

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_SESSION_H_
