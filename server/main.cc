// matlane-server: flags, the choice of device, and process-wide settings.

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/loader.h"
#include "kernels/reference/reference_backend.h"
#include "server/run_server.h"
#include "tensor/allocator.h"
#include "tensor/status.h"

namespace matlane::server {
namespace {

constexpr int64_t kMiB = 1 << 20;

struct Flags {
  Config config;
  std::string device = "auto";
  int threads = AvailableCores();
  kernels::CudaOptions cuda;
  std::string log_level = "info";
};

// Adds --NAME, which MATLANE_NAME also sets.
template <typename T>
CLI::Option* AddFlag(CLI::App& app, const std::string& name, T& value, const std::string& help) {
  return app.add_option("--" + name, value, help)
      ->envname("MATLANE_" + absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}})));
}

void AddSizeFlag(CLI::App& app, const std::string& name, int64_t& bytes, int64_t least,
                 int64_t most, const std::string& help) {
  AddFlag(app, name, bytes, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(least, most).description(""))
      ->type_name("SIZE");
}

// Returns an exit code if the program should not go on.
std::optional<int> ParseFlags(int argc, char** argv, Flags& flags) {
  CLI::App app("Serves dense and sparse tensor operators over gRPC.", "matlane-server");
  app.set_version_flag("--version", MATLANE_VERSION);
  Config& config = flags.config;
  AddFlag(app, "listen", config.listen, "HOST:PORT or unix:PATH")->capture_default_str();
  AddFlag(app, "metrics-listen", config.metrics_listen, "HOST:PORT, or off")->capture_default_str();
  AddFlag(app, "device", flags.device, "auto, cpu, cuda, cuda:N or reference")
      ->capture_default_str();
  AddFlag(app, "threads", flags.threads, "Threads that compute on the CPU")
      ->check(CLI::Range(1, 4096))
      ->capture_default_str();
  AddSizeFlag(app, "memory-limit", config.memory_limit, kMiB, kTooLarge,
              "Host memory for calls, as 2GiB; half of what there is by default");
  AddSizeFlag(app, "device-memory-limit", flags.cuda.memory_limit, kMiB, kTooLarge,
              "GPU memory for calls; 80% of the card by default");
  // Protobuf cannot encode 2 GiB.
  AddSizeFlag(app, "max-message-size", config.max_message_size, 1024, 2000 * kMiB,
              "The largest request or result; 16MiB by default");
  AddFlag(app, "max-batch", config.batching.max_jobs, "The most calls in one batch")
      ->check(CLI::Range(1, 65'535))
      ->capture_default_str();
  std::string delay = "0";
  AddFlag(app, "max-batch-delay", delay, "How long a batch waits to fill, as 500us or 2ms")
      ->capture_default_str()
      ->each([&](const std::string& text) {
        absl::Duration duration;
        if (!absl::ParseDuration(text, &duration) || duration < absl::ZeroDuration() ||
            duration > absl::Minutes(1)) {
          throw CLI::ValidationError(text +
                                     " is not a time from 0 to 60s with a unit, such as 2ms");
        }
        config.batching.max_delay = absl::ToChronoNanoseconds(duration);
      });
  AddFlag(app, "cuda-streams", flags.cuda.streams, "Batches in flight on a GPU")
      ->check(CLI::Range(1, 32))
      ->capture_default_str();
  const std::map<std::string, kernels::SparseKernels> sparse_kernels = {
      {"auto", kernels::SparseKernels::kAuto},
      {"own", kernels::SparseKernels::kOwn},
      {"cusparse", kernels::SparseKernels::kCusparse}};
  std::string sparse = "auto";
  AddFlag(app, "cuda-sparse-kernels", sparse, "Which kernels run sparse products on a GPU")
      ->check(CLI::IsMember(sparse_kernels))
      ->capture_default_str();
  AddFlag(app, "log-level", flags.log_level, "debug logs every call")
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}))
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  flags.cuda.sparse_kernels = sparse_kernels.at(sparse);
  return std::nullopt;
}

absl::StatusOr<std::unique_ptr<kernels::Backend>> OpenDevice(const Flags& flags) {
  if (flags.device == "cpu") return kernels::NewCpuBackend(flags.threads);
  if (flags.device == "reference") return kernels::NewReferenceBackend();
  kernels::CudaOptions cuda = flags.cuda;
  if (flags.device == "auto") {
    auto gpu = kernels::LoadCudaBackend(cuda);
    if (gpu.ok()) return gpu;
    spdlog::info("no GPU to use: {}", std::string(gpu.status().message()));
    return kernels::NewCpuBackend(flags.threads);
  }
  absl::string_view index = flags.device;
  if (index == "cuda" || (absl::ConsumePrefix(&index, "cuda:") &&
                          absl::SimpleAtoi(index, &cuda.device) && cuda.device >= 0)) {
    return kernels::LoadCudaBackend(cuda);
  }
  return Invalid("expected auto, cpu, cuda, cuda:N or reference");
}

int Main(int argc, char** argv) {
  Flags flags;
  if (const std::optional<int> exit_code = ParseFlags(argc, argv, flags)) return *exit_code;
  spdlog::set_default_logger(spdlog::stderr_logger_mt("matlane"));
  spdlog::set_level(spdlog::level::from_str(flags.log_level));
  PoolFreedMemory();
  // Debian builds Abseil with this debugging aid on. It is slow, and aborts.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  auto backend = OpenDevice(flags);
  if (!backend.ok()) {
    spdlog::critical("cannot use --device {}: {}", flags.device,
                     std::string(backend.status().message()));
    return 1;
  }
  return RunServer(flags.config, *std::move(backend));
}

}  // namespace
}  // namespace matlane::server

int main(int argc, char** argv) { return matlane::server::Main(argc, argv); }
