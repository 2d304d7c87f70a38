#include "client/cli/session.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "tensor/status.h"

namespace matlane::cli {
namespace {

// More than gRPC takes as metadata.
constexpr int kLongestTokenFile = 8192;

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  std::string text(kLongestTokenFile, '\0');
  std::ifstream file(path);
  file.read(text.data(), kLongestTokenFile);
  if (!file && !file.eof()) return Invalid(path, ": ", std::strerror(errno));
  text.resize(file.gcount());
  const std::string token(absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF")));
  if (!file.eof() || token.empty() || token.find_first_of(" \t\r\n") != std::string::npos) {
    return Invalid(path, ": it must hold one token and nothing else");
  }
  return token;
}

}  // namespace

absl::StatusOr<const Client*> Session::client() {
  if (client_) return &*client_;
  ConnectOptions options = connect;
  if (!token_file.empty()) {
    ASSIGN_OR_RETURN(options.token, ReadToken(token_file));
  } else if (const char* token = std::getenv("MATLANE_TOKEN")) {
    options.token = std::string(absl::StripAsciiWhitespace(token));
  }
  ASSIGN_OR_RETURN(client_, Client::Connect(address, options));
  return &*client_;
}

}  // namespace matlane::cli
