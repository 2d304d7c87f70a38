#include "server/log.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

namespace matlane::server {
namespace {

LogFormat log_format = LogFormat::kText;

spdlog::level::level_enum ToSpdlog(Level level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

// In quotes, with control characters and all but ASCII escaped.
std::string Quoted(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void SetUpLog(Level least, LogFormat format) {
  log_format = format;
  spdlog::set_default_logger(spdlog::stderr_logger_mt("matlane"));
  spdlog::set_level(ToSpdlog(least));
  if (format == LogFormat::kJson) {
    spdlog::set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%fZ","level":"%l",%v})",
                        spdlog::pattern_time_type::utc);
  }
  gpr_set_log_function([](gpr_log_func_args* entry) {
    Log(entry->severity == GPR_LOG_SEVERITY_ERROR ? Level::kWarning : Level::kDebug, "gRPC",
        {{"detail", entry->message}});
  });
  // Protobuf complains of text that is not UTF-8, which is the caller's error.
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel level, const char*, int, const std::string& message) {
        Log(level == google::protobuf::LOGLEVEL_FATAL ? Level::kCritical : Level::kDebug,
            "protobuf", {{"detail", message}});
      });
}

bool IsLogged(Level level) { return spdlog::should_log(ToSpdlog(level)); }

void Log(Level level, const std::string& message, const LogFields& fields) {
  if (!IsLogged(level)) return;
  const bool json = log_format == LogFormat::kJson;
  const std::string quoted = Quoted(message);
  std::string line = json ? "\"message\":" + quoted : quoted.substr(1, quoted.size() - 2);
  for (const auto& [key, value] : fields) {
    if (value.empty()) continue;
    line += json ? ",\"" + std::string(key) + "\":" : " " + std::string(key) + "=";
    line += Quoted(value);
  }
  spdlog::log(ToSpdlog(level), "{}", line);
}

}  // namespace matlane::server
