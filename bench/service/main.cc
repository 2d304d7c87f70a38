// matlane-bench-service: the server and the C++ client beside their peers.

#include <CLI/CLI.hpp>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/synchronization/mutex.h"
#include "base/allocator.h"
#include "base/status.h"
#include "bench/service/rows.h"
#include "tensor/sizes.h"

namespace matlane::bench {
namespace {

constexpr char kHelp[] =
    "Times Matlane's server beside its peers, each in a process of its own on loopback, in turns.\n"
    "A ratio is the fastest peer's median time over Matlane's, so above 1 Matlane is faster.\n"
    "Matlane uses gRPC as its peers do, except in the lane rows, where that is the peer.\n"
    "MATLANE_* variables reach Matlane's servers.";

// The rows with any of `words` in their names, or all if there are no words.
std::vector<Row> RowsWith(const std::vector<std::string>& words, const Settings& settings) {
  const std::string size = FormatBytes(settings.transfer_bytes);
  std::vector<Row> rows = {
      {"32^3 Gemm, 32 blocking callers", Unit::kCallsPerSecond, 0.8, BlockingCalls},
      {"32^3 Gemm, 32 unary callers", Unit::kCallsPerSecond, 0.8, UnaryCalls},
      {"streamed 32^3 Gemm", Unit::kCallsPerSecond, 15, StreamedCalls},
      {"lone caller's latency", Unit::kMicroseconds, 0.75, LoneCaller},
      {"1x4096x4096, resident B, 32 callers", Unit::kCallsPerSecond, 4, SharedWeights},
      {"upload, " + size, Unit::kGigabytesPerSecond, 0.6, Uploads},
      {"download, " + size, Unit::kGigabytesPerSecond, 0.6, Downloads},
      {"lane: 32^3 Gemm, 32 callers", Unit::kCallsPerSecond, 1, BlockingCallsOnLanes},
      {"lane: 32^3 Gemm, asynchronous", Unit::kCallsPerSecond, 1, StreamedCallsOnLanes},
      {"lane: 32^3 Gemm, lone caller", Unit::kMicroseconds, 1, LoneCallerOnALane}};
  std::erase_if(rows, [&](const Row& row) {
    return !words.empty() && std::none_of(words.begin(), words.end(), [&](const std::string& word) {
      return absl::StrContains(absl::AsciiStrToLower(row.name), absl::AsciiStrToLower(word));
    });
  });
  return rows;
}

absl::Status PrintDevice() {
  ASSIGN_OR_RETURN(const std::shared_ptr<Matlane> matlane, Matlane::Start());
  ASSIGN_OR_RETURN(const ServerInfo info, matlane->client.GetInfo());
  std::cout << "The service on loopback; Matlane on " << info.backend << " (" << info.device
            << ")\n\n";
  return absl::OkStatus();
}

absl::Status Run(const std::vector<Row>& rows, const Settings& settings) {
  if (rows.empty()) return Invalid("no row has such a word in its name");
  RETURN_IF_ERROR(PrintDevice());
  PrintHeading();
  for (const Row& row : rows) RETURN_IF_ERROR(WithContext(row.name, RunRow(row, settings)));
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  Settings settings;
  std::vector<std::string> words;
  CLI::App app(kHelp, "./run bench --service");
  app.option_defaults()->always_capture_default();
  app.add_option("rows", words,
                 "Any of blocking, unary, streamed, latency, resident, upload, download and lane")
      ->default_str("");
  app.add_option("--rounds", settings.rounds, "Timed turns of each contender")
      ->check(CLI::Range(1, 1000));
  app.add_option("--seconds", settings.seconds, "The length of a turn under load")
      ->check(CLI::Range(0.001, 600.0));
  app.add_option("--in-flight", settings.in_flight, "Streamed calls under way")
      ->check(CLI::Range(2, 1 << 16));
  app.add_option("--transfer-size", settings.transfer_bytes, "What is uploaded and downloaded")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(int64_t{1} << 20, int64_t{1} << 36).description(""))
      ->type_name("SIZE");
  app.add_option("--python", settings.python, "An interpreter with grpcio, protobuf and NumPy");
  app.add_flag("--details", settings.details, "Every contender, with its processor time per call");
  CLI11_PARSE(app, argc, argv);

  // As in the server and the CLI. The peers' clients run here too.
  PoolFreedMemory();
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const absl::Status status = Run(RowsWith(words, settings), settings);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}

}  // namespace
}  // namespace matlane::bench

int main(int argc, char** argv) { return matlane::bench::Main(argc, argv); }
