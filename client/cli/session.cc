#include "client/cli/session.h"

#include "base/status.h"

namespace matlane::cli {

absl::StatusOr<const Client*> Session::client() {
  if (!client_) {
    ASSIGN_OR_RETURN(client_, Client::Connect(address, connect));
  }
  return &*client_;
}

}  // namespace matlane::cli
