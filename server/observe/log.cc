#include "server/observe/log.h"

#include <google/protobuf/stubs/common.h>
#include <grpc/support/log.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <nlohmann/json.hpp>

// Protobuf from 22 on and gRPC from 1.65 on log through Abseil. Before, each has a hook of its own.
#if GOOGLE_PROTOBUF_VERSION < 4'022'000
#include <google/protobuf/stubs/logging.h>
#else
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#endif
#if __has_include(<grpcpp/version_info.h>)
#include <grpcpp/version_info.h>
#endif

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

// Protobuf's errors are mostly the callers', such as text that is not UTF-8.
void TakeOverLibraryLogs() {
#if GRPC_CPP_VERSION_MAJOR <= 1 && GRPC_CPP_VERSION_MINOR < 65
  gpr_set_log_function([](gpr_log_func_args* entry) {
    Log(entry->severity == GPR_LOG_SEVERITY_ERROR ? Level::kWarning : Level::kDebug, "gRPC",
        {{"detail", entry->message}});
  });
#endif
#if GOOGLE_PROTOBUF_VERSION < 4'022'000
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel level, const char*, int, const std::string& message) {
        Log(level == google::protobuf::LOGLEVEL_FATAL ? Level::kCritical : Level::kDebug,
            "protobuf", {{"detail", message}});
      });
#else
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      const bool protobuf = entry.source_filename().find("google/protobuf") != std::string::npos;
      const bool warns = !protobuf && entry.log_severity() == absl::LogSeverity::kError;
      const Level level = warns ? Level::kWarning : Level::kDebug;
      Log(entry.log_severity() == absl::LogSeverity::kFatal ? Level::kCritical : level,
          protobuf ? "protobuf" : "gRPC", {{"detail", std::string(entry.text_message())}});
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(new Sink);
#endif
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
  TakeOverLibraryLogs();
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
