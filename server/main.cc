// matlane-server: flags, the choice of device, and process-wide settings.

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/allocator.h"
#include "base/spare_threads.h"
#include "base/status.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/loader.h"
#include "kernels/reference/reference_backend.h"
#include "server/observe/log.h"
#include "server/private_mode.h"
#include "server/run_server.h"

namespace matlane::server {
namespace {

constexpr int64_t kMiB = 1 << 20;

struct Flags {
  Config config;
  std::string private_folder;
  bool owned = false;
  std::string device = "auto";
  int threads = AvailableCores();
  kernels::CudaOptions cuda;
  Level log_level = Level::kInfo;
  LogFormat log_format = LogFormat::kText;
};

std::string VariableFor(const CLI::Option& flag) {
  return "MATLANE_" +
         absl::AsciiStrToUpper(absl::StrReplaceAll(flag.get_single_name(), {{"-", "_"}}));
}

// A shell leaves an empty value where a variable is unset. Taking that for "off" would open a
// guard.
constexpr char kEmptyValue[] = "its value is empty";

template <typename T>
CLI::Option* AddFlag(CLI::App& app, const std::string& name, T& value, const std::string& help) {
  return app.add_option("--" + name, value, help);
}

void AddSizeFlag(CLI::App& app, const std::string& name, int64_t& bytes, int64_t least,
                 int64_t most, const std::string& help) {
  AddFlag(app, name, bytes, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(least, most).description(""))
      ->type_name("SIZE");
}

// Adds a flag that `parse` reads, and whose default is `shown`.
CLI::Option* AddParsedFlag(CLI::App& app, const std::string& name, const std::string& shown,
                           const std::string& help,
                           const std::function<void(const std::string&)>& parse) {
  return app.add_option_function<std::string>("--" + name, parse, help)->default_str(shown);
}

void AddTimeFlag(CLI::App& app, const std::string& name, Clock::duration& value,
                 absl::Duration least, absl::Duration most, const std::string& help) {
  const auto parse = [=, &value](const std::string& text) {
    absl::Duration duration;
    if (!absl::ParseDuration(text, &duration) || duration < least || duration > most) {
      throw CLI::ValidationError(
          "--" + name,
          absl::StrCat(text, " is not a time from ", absl::FormatDuration(least), " to ",
                       absl::FormatDuration(most), " with a unit, such as 2ms or 30s"));
    }
    value = absl::ToChronoNanoseconds(duration);
  };
  AddParsedFlag(app, name, absl::FormatDuration(absl::FromChrono(value)), help, parse)
      ->type_name("TIME");
}

template <typename T>
void AddChoiceFlag(CLI::App& app, const std::string& name, T& value,
                   const std::map<std::string, T>& choices, const std::string& help) {
  const auto shown = std::find_if(choices.begin(), choices.end(),
                                  [&](const auto& choice) { return choice.second == value; });
  AddParsedFlag(app, name, shown->first, help, [choices, &value](const std::string& text) {
    value = choices.at(text);
  })->check(CLI::IsMember(choices));
}

void AddOperationFlags(CLI::App& app, Config& config) {
  const absl::Duration none = absl::ZeroDuration();
  const absl::Duration day = absl::Hours(24);
  AddFlag(app, "preload", config.preload, "A folder of tensor files that calls may name")
      ->type_name("DIR");
  AddTimeFlag(app, "lease", config.lease, absl::Milliseconds(100), day,
              "How long a resident tensor lives unless it is renewed");
  AddTimeFlag(app, "stall-timeout", config.stall_timeout, absl::Milliseconds(100), day,
              "How long a client may take to send or read one message");
  AddTimeFlag(app, "max-connection-age", config.max_connection_age, none, day,
              "How often clients reconnect, and so find new replicas; 0 for never");
  AddFlag(app, "max-connections", config.max_connections,
          "The most open connections; at most three quarters of the descriptor limit")
      ->check(CLI::Range(1, 1'000'000))
      ->capture_default_str();
  AddFlag(app, "max-lanes", config.max_lanes,
          "The most shared-memory lanes for clients on this machine; 0 for none")
      ->check(CLI::Range(0, 16'384))
      ->capture_default_str();
  AddTimeFlag(app, "shutdown-grace", config.shutdown_grace, none, day,
              "How long to serve on after SIGTERM, while not ready");
  AddTimeFlag(app, "drain-timeout", config.drain_timeout, none, day,
              "How long calls under way then have to finish");
  AddFlag(app, "health-listen", config.health_listen,
          "HOST:PORT or unix:PATH for health checks without TLS")
      ->capture_default_str();
  AddFlag(app, "tls-cert", config.tls_cert, "The server's PEM certificate chain")
      ->type_name("FILE");
  AddFlag(app, "tls-key", config.tls_key, "Its PEM key")->type_name("FILE");
  AddFlag(app, "tls-client-ca", config.tls_client_ca, "Clients need a certificate from this CA")
      ->type_name("FILE");
  AddFlag(app, "token-file", config.token_file, "The teams that may call, and their tokens")
      ->type_name("FILE");
}

// Sets each flag that was not given from its variable. CLI11's own way passes over a variable that
// is empty and, in later versions, one that is invalid.
void ReadVariables(const std::vector<CLI::Option*>& flags) {
  for (CLI::Option* flag : flags) {
    const std::string variable = VariableFor(*flag);
    const char* value = std::getenv(variable.c_str());
    if (value == nullptr || flag->count() > 0) continue;
    try {
      flag->add_result(std::string(value))->run_callback();
    } catch (const CLI::ParseError& error) {
      throw CLI::ValidationError(variable, error.what());
    }
  }
}

void Parse(CLI::App& app, int argc, char** argv) {
  const std::vector<CLI::Option*> flags =
      app.get_options([](CLI::Option* option) { return option->get_expected_min() > 0; });
  for (CLI::Option* flag : flags) {
    flag->description(absl::StrCat(flag->get_description(), " (Env:", VariableFor(*flag), ")"));
    flag->transform([](const std::string& value) {
      return value.empty() ? throw CLI::ValidationError(kEmptyValue) : value;
    });
    // CLI11 would take the next argument for the value.
    if (std::find(argv + 1, argv + argc, flag->get_name() + "=") != argv + argc) {
      throw CLI::ValidationError(flag->get_name(), kEmptyValue);
    }
  }
  app.parse(argc, argv);
  ReadVariables(flags);
}

void RefuseAccessFlags(const CLI::App& app) {
  for (const char* flag : {"--listen", "--metrics-listen", "--health-listen", "--tls-cert",
                           "--tls-key", "--tls-client-ca", "--token-file"}) {
    if (app.count(flag) > 0) {
      throw CLI::ValidationError(flag, "a private server is reached only through its own socket");
    }
  }
}

// Returns an exit code if the program should not go on.
std::optional<int> ParseFlags(int argc, char** argv, Flags& flags) {
  CLI::App app("Serves dense and sparse tensor operators over gRPC.", "matlane-server");
  app.set_version_flag("--version", MATLANE_VERSION);
  Config& config = flags.config;
  AddFlag(app, "listen", config.listen, "HOST:PORT or unix:PATH")->capture_default_str();
  AddFlag(app, "metrics-listen", config.metrics_listen, "HOST:PORT, unix:PATH, or off")
      ->capture_default_str();
  AddFlag(app, "private", flags.private_folder,
          "For matlane.serve(): listen only in this new folder, and end with the owner")
      ->type_name("DIR");
  app.add_flag("--owned", flags.owned, "For matlane.ray: end with the owner, as --private does")
      ->excludes("--private");
  AddFlag(app, "device", flags.device, "auto, cpu, cuda, cuda:N or reference")
      ->capture_default_str();
  AddFlag(app, "threads", flags.threads, "Threads that compute on the CPU")
      ->check(CLI::Range(1, 4096))
      ->capture_default_str();
  AddSizeFlag(app, "memory-limit", config.memory_limit, kMiB, kTooLarge,
              "Host memory for calls and tensors, as 2GiB; half of what there is by default");
  AddSizeFlag(app, "device-memory-limit", flags.cuda.memory_limit, kMiB, kTooLarge,
              "GPU memory for calls and tensors; 80% of what is free by default");
  // Protobuf cannot encode 2 GiB.
  AddSizeFlag(app, "max-message-size", config.max_message_size, 1024, 2000 * kMiB,
              "The largest message; 16MiB by default");
  AddFlag(app, "max-batch", config.batching.max_jobs, "The most calls in one batch")
      ->check(CLI::Range(1, 65'535))
      ->capture_default_str();
  AddTimeFlag(app, "max-batch-delay", config.batching.max_delay, absl::ZeroDuration(),
              absl::Minutes(1), "How long a batch waits to fill");
  AddOperationFlags(app, config);
  AddFlag(app, "cuda-streams", flags.cuda.streams, "Batches in flight on a GPU")
      ->check(CLI::Range(1, 32))
      ->capture_default_str();
  AddTimeFlag(app, "cuda-hang-timeout", flags.cuda.hang_timeout, absl::Milliseconds(100),
              absl::Hours(24),
              "How long past the time that its work could need the GPU may stay silent");
  using kernels::SparseKernels;
  AddChoiceFlag(app, "cuda-sparse-kernels", flags.cuda.sparse_kernels,
                {{"auto", SparseKernels::kAuto},
                 {"own", SparseKernels::kOwn},
                 {"cusparse", SparseKernels::kCusparse}},
                "Which kernels run sparse products on a GPU");
  AddChoiceFlag(app, "log-level", flags.log_level,
                {{"debug", Level::kDebug},
                 {"info", Level::kInfo},
                 {"warning", Level::kWarning},
                 {"error", Level::kError}},
                "debug logs every call");
  AddChoiceFlag(app, "log-format", flags.log_format,
                {{"text", LogFormat::kText}, {"json", LogFormat::kJson}},
                "json gives an object per line");
  try {
    Parse(app, argc, argv);
    if (!flags.private_folder.empty()) RefuseAccessFlags(app);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  return std::nullopt;
}

absl::StatusOr<std::unique_ptr<kernels::Backend>> OpenDevice(const Flags& flags) {
  // A GPU's server sorts and checks on the host too.
  SetThreadLimit(flags.threads);
  if (flags.device == "cpu") return kernels::NewCpuBackend(flags.threads);
  if (flags.device == "reference") return kernels::NewReferenceBackend();
  kernels::CudaOptions cuda = flags.cuda;
  if (flags.device == "auto") {
    auto gpu = kernels::LoadCudaBackend(cuda);
    if (gpu.ok()) return gpu;
    Log(Level::kInfo, absl::StrCat("no GPU to use: ", gpu.status().message()));
    return kernels::NewCpuBackend(flags.threads);
  }
  absl::string_view index = flags.device;
  if (index == "cuda" || (absl::ConsumePrefix(&index, "cuda:") &&
                          absl::SimpleAtoi(index, &cuda.device) && cuda.device >= 0)) {
    return kernels::LoadCudaBackend(cuda);
  }
  return Invalid("expected auto, cpu, cuda, cuda:N or reference");
}

int Serve(const Flags& flags, const OnReady& on_ready = nullptr) {
  auto backend = OpenDevice(flags);
  if (!backend.ok()) {
    Log(Level::kCritical,
        absl::StrCat("cannot use --device ", flags.device, ": ", backend.status().message()));
    return 1;
  }
  return RunServer(flags.config, *std::move(backend), on_ready);
}

int ServePrivately(Flags flags) {
  if (const absl::Status status = EnterPrivateMode(flags.private_folder, flags.config);
      !status.ok()) {
    Log(Level::kCritical, absl::StrCat("--private: ", status.message()));
    return 1;
  }
  const int exit_code = Serve(flags, [](const std::string&) { TellOwnerReady("ready"); });
  RemovePrivateFolder(flags.private_folder);
  return exit_code;
}

int ServeOwner(const Flags& flags) {
  if (const absl::Status status = EnterOwnedMode(); !status.ok()) {
    Log(Level::kCritical, absl::StrCat("--owned: ", status.message()));
    return 1;
  }
  return Serve(flags, [](const std::string& address) { TellOwnerReady("ready " + address); });
}

int Main(int argc, char** argv) {
  Flags flags;
  if (const std::optional<int> exit_code = ParseFlags(argc, argv, flags)) return *exit_code;
  SetUpLog(flags.log_level, flags.log_format);
  PoolFreedMemory();
  // Debian builds Abseil with this debugging aid on. It is slow, and aborts.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  const int exit_code = flags.owned                    ? ServeOwner(flags)
                        : flags.private_folder.empty() ? Serve(flags)
                                                       : ServePrivately(flags);
  // The exit handlers of a failed GPU's driver may hang.
  if (exit_code != 0) std::_Exit(exit_code);
  return 0;
}

}  // namespace
}  // namespace matlane::server

int main(int argc, char** argv) { return matlane::server::Main(argc, argv); }
