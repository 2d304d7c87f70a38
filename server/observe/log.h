// The server's log, on standard error. Handles and tokens must never be passed to it.

#ifndef MATLANE_SERVER_OBSERVE_LOG_H_
#define MATLANE_SERVER_OBSERVE_LOG_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace matlane::server {

enum class Level { kDebug, kInfo, kWarning, kError, kCritical };
enum class LogFormat { kText, kJson };

using LogFields = std::vector<std::pair<const char*, std::string>>;

// Call it before any other thread logs. It also takes over gRPC's and protobuf's messages.
void SetUpLog(Level least, LogFormat format);

bool IsLogged(Level level);

// Always one line, whatever the text holds. Fields that are empty are left out.
void Log(Level level, const std::string& message, const LogFields& fields = {});

}  // namespace matlane::server

#endif  // MATLANE_SERVER_OBSERVE_LOG_H_
