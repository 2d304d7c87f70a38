#include <csignal>
#include <filesystem>
#include <future>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "bench/process.h"
#include "bench/soak/soak.h"
#include "tensor/io/tensor_file.h"

namespace matlane::bench {

using namespace std::chrono_literals;

absl::Status Restarts(bool lanes) {
  constexpr auto kDuration = 24s;
  ASSIGN_OR_RETURN(const load::Workload small,
                   load::Workload::Create({.m = 16, .n = 256, .k = 256}));
  // Its operand and its result are too large for a message.
  ASSIGN_OR_RETURN(const load::Workload large,
                   load::Workload::Create({.m = 40'000, .n = 16, .k = 16}));
  std::string folder = std::filesystem::temp_directory_path() / "matlane-soak-XXXXXX";
  RETURN_IF_ERROR(Expect(mkdtemp(folder.data()) != nullptr, "there is a temporary folder"));
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder); };
  RETURN_IF_ERROR(io::WriteTensors(std::array{folder + "/b.npy"}, std::array{small.b()}));

  std::vector<std::string> flags = {"--preload=" + folder, "--shutdown-grace=200ms",
                                    "--max-message-size=1MiB", "--threads=1"};
  if (!lanes) flags.emplace_back("--max-lanes=0");
  std::array<std::unique_ptr<ServerProcess>, 3> replicas;
  std::vector<std::string> addresses;
  addresses.reserve(replicas.size());
  for (auto& replica : replicas) {
    ASSIGN_OR_RETURN(replica, ServerProcess::StartMatlane(flags));
    addresses.push_back(replica->address());
  }
  ASSIGN_OR_RETURN(const Client client, Client::Connect("ipv4:" + absl::StrJoin(addresses, ",")));
  ASSIGN_OR_RETURN(const Handle preloaded, client.Preloaded("b"));
  const CallOptions call = {.timeout = 30s};
  std::vector<std::pair<const char*, std::future<load::Report>>> loads;
  const auto start = [&](const char* name, auto run) {
    loads.emplace_back(name, std::async(std::launch::async, run));
  };
  start("blocking, inline",
        [&] { return load::RunThreads(4, kDuration, small.Blocking(client, small.b(), call)); });
  start("streamed, preloaded", [&] {
    return load::RunClosedLoop(64, kDuration, small.Streamed(client, preloaded, call));
  });
  start("larger than a message",
        [&] { return load::RunThreads(2, kDuration, large.Blocking(client, large.b(), call)); });

  bool clean_exits = true;
  for (auto& replica : replicas) {
    std::this_thread::sleep_for(3s);
    clean_exits = replica->End(SIGTERM) == 0 && clean_exits;
    ASSIGN_OR_RETURN(replica, ServerProcess::StartMatlane(flags, replica->port()));
  }
  std::this_thread::sleep_for(4s);
  replicas[1]->End(SIGKILL);

  int64_t failed = 0;
  for (auto& [name, pending] : loads) {
    const load::Report report = pending.get();
    absl::PrintF("  %s: %d right, %d failed, the slowest %.0f ms\n", name, report.succeeded,
                 report.failed(), report.latencies.Quantile(1) / 1ms);
    PrintFailures(report);
    failed += report.failed();
  }
  RETURN_IF_ERROR(Expect(clean_exits, "a server exits 0 on SIGTERM"));
  return Expect(failed == 0, "no call fails through three restarts and a SIGKILL");
}

}  // namespace matlane::bench
