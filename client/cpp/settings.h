// Where and how a client connects, once the environment has had its say. docs/clients.md gives the
// rules, which client/python/matlane/_transport/settings.py follows too.

#ifndef MATLANE_CLIENT_CPP_SETTINGS_H_
#define MATLANE_CLIENT_CPP_SETTINGS_H_

#include <string>

#include "absl/status/statusor.h"
#include "matlane/client.h"

namespace matlane::internal {

struct Settings {
  std::string address;
  // `tls` is set if anything implies it, and `token` holds the token wherever that came from.
  ConnectOptions options;
  // The environment has a token, but for another address.
  bool token_withheld = false;
};

absl::StatusOr<Settings> ResolveSettings(const std::string& address, const ConnectOptions& given);

// An error if the token would cross a network in plain text, and the caller has not allowed that.
absl::Status CheckTokenIsProtected(const Settings& settings);

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_SETTINGS_H_
