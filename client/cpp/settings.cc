#include "client/cpp/settings.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "base/status.h"

namespace matlane::internal {
namespace {

constexpr char kDefaultAddress[] = "127.0.0.1:50051";
constexpr std::chrono::seconds kDefaultRetryFor(10);
// More than gRPC takes as metadata.
constexpr int kLongestTokenFile = 8192;

// Empty if it is not set.
std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void FillFrom(const char* name, std::string& option) {
  if (option.empty()) option = Variable(name);
}

absl::Status SwitchOnFrom(const char* name, bool& option) {
  const std::string value = absl::AsciiStrToLower(Variable(name));
  if (value == "1" || value == "true" || value == "yes" || value == "on") {
    option = true;
  } else if (!value.empty() && value != "0" && value != "false" && value != "no" &&
             value != "off") {
    return Invalid(name, " must be 1 or 0");
  }
  return absl::OkStatus();
}

absl::Status ReadEnvironment(Settings& settings) {
  ConnectOptions& options = settings.options;
  FillFrom("MATLANE_SERVER", settings.address);
  RETURN_IF_ERROR(SwitchOnFrom("MATLANE_TLS", options.tls));
  FillFrom("MATLANE_TLS_CA", options.tls_ca);
  FillFrom("MATLANE_TLS_SERVER_NAME", options.tls_server_name);
  // Without CLIENT these would be the server's variables, and clients often run in its container.
  FillFrom("MATLANE_CLIENT_TLS_CERT", options.tls_cert);
  FillFrom("MATLANE_CLIENT_TLS_KEY", options.tls_key);

  if (const std::string text = Variable("MATLANE_RETRY_FOR");
      !text.empty() && options.retry_for == ConnectOptions::kUnset) {
    absl::Duration time;
    if (!absl::ParseDuration(text, &time) || time < absl::ZeroDuration()) {
      return Invalid("MATLANE_RETRY_FOR must be a time with a unit, such as 30s");
    }
    options.retry_for = absl::ToChronoNanoseconds(time);
  }

  bool plaintext = false;
  RETURN_IF_ERROR(SwitchOnFrom("MATLANE_ALLOW_PLAINTEXT_TOKEN", plaintext));
  const std::string server = Variable("MATLANE_SERVER");
  const bool meant = server.empty() || server == settings.address;
  if (meant && plaintext) options.allow_plaintext_token = true;
  if (!options.token.empty() || !options.token_file.empty()) return absl::OkStatus();
  const std::string file = Variable("MATLANE_CLIENT_TOKEN_FILE");
  const std::string token = Variable("MATLANE_TOKEN");
  if (!meant) {
    settings.token_withheld = !file.empty() || !token.empty();
  } else if (!file.empty()) {
    options.token_file = file;
  } else {
    options.token = token;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  std::string text(kLongestTokenFile, '\0');
  std::ifstream file(path);
  file.read(text.data(), kLongestTokenFile);
  if (!file && !file.eof()) return Invalid(path, ": ", std::strerror(errno));
  text.resize(file.gcount());
  std::string token(absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF")));
  if (!file.eof() || token.empty() || token.find_first_of(" \t\r\n") != std::string::npos) {
    return Invalid(path, ": it must hold one token and nothing else");
  }
  return token;
}

// A connection to the unspecified address, which a server's log may show, stays on this machine.
bool IsLocalHost(absl::string_view host_and_port) {
  const absl::string_view bracketed = host_and_port.substr(0, host_and_port.rfind(':'));
  const std::string host(absl::StripSuffix(absl::StripPrefix(bracketed, "["), "]"));
  if (in_addr ip; inet_pton(AF_INET, host.c_str(), &ip) == 1) {
    return ntohl(ip.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET || ip.s_addr == INADDR_ANY;
  }
  if (in6_addr ip; inet_pton(AF_INET6, host.c_str(), &ip) == 1) {
    return IN6_IS_ADDR_LOOPBACK(&ip) || IN6_IS_ADDR_UNSPECIFIED(&ip);
  }
  return absl::EqualsIgnoreCase(host, "localhost");
}

// Each HOST:PORT of an address. A Unix socket has none.
std::vector<absl::string_view> Endpoints(absl::string_view address) {
  if (absl::StartsWith(address, "unix:") || absl::StartsWith(address, "unix-abstract:")) return {};
  for (const char* scheme : {"dns:///", "dns:", "ipv4:", "ipv6:"}) {
    if (absl::ConsumePrefix(&address, scheme)) break;
  }
  return absl::StrSplit(address, ',');
}

// By its text alone: what another name resolves to can change while the client runs.
bool IsLocal(absl::string_view address) {
  return std::ranges::all_of(Endpoints(address), [](absl::string_view endpoint) {
    return !absl::StrContains(endpoint, '/') && IsLocalHost(endpoint);
  });
}

// gRPC 1.51 reads a port's leading digits modulo 65536, so a typing error reaches another service.
absl::Status CheckPorts(absl::string_view address) {
  for (const absl::string_view endpoint : Endpoints(address)) {
    const size_t last = endpoint.find_last_of(":]/");
    if (last == absl::string_view::npos || endpoint[last] != ':') continue;
    const absl::string_view port = endpoint.substr(last + 1);
    if (uint32_t number; !absl::SimpleAtoi(port, &number) || number > UINT16_MAX) {
      return Invalid("the address has the port \"", absl::CHexEscape(port),
                     "\", but a port is a number up to 65535");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Settings> ResolveSettings(const std::string& address, const ConnectOptions& given) {
  Settings settings = {address, given};
  ConnectOptions& options = settings.options;
  if (options.use_environment) RETURN_IF_ERROR(ReadEnvironment(settings));
  if (settings.address.empty()) settings.address = kDefaultAddress;
  RETURN_IF_ERROR(CheckPorts(settings.address));
  if (options.retry_for == ConnectOptions::kUnset) options.retry_for = kDefaultRetryFor;

  if (options.tls_cert.empty() != options.tls_key.empty())
    return Invalid("tls_cert and tls_key go together");
  options.tls = options.tls || !options.tls_ca.empty() || !options.tls_cert.empty() ||
                !options.tls_server_name.empty();

  if (options.token.empty() && !options.token_file.empty()) {
    ASSIGN_OR_RETURN(options.token, ReadToken(options.token_file));
  }
  absl::StripAsciiWhitespace(&options.token);
  // gRPC aborts on metadata with any other character.
  if (!std::all_of(options.token.begin(), options.token.end(), absl::ascii_isgraph))
    return Invalid("the token has a space, or a character that is not printable ASCII");
  return settings;
}

absl::Status CheckTokenIsProtected(const Settings& settings) {
  const ConnectOptions& options = settings.options;
  if (options.token.empty() || options.tls || options.allow_plaintext_token ||
      IsLocal(settings.address))
    return absl::OkStatus();
  return Invalid("the token would go to ", settings.address,
                 " in plain text: use TLS or, if the network is trusted, set "
                 "allow_plaintext_token or MATLANE_ALLOW_PLAINTEXT_TOKEN=1");
}

}  // namespace matlane::internal
