#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <future>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "bench/process.h"
#include "bench/soak/soak.h"

namespace matlane::bench {
namespace {

using namespace std::chrono_literals;

constexpr char kUrgentToken[] = "the-urgent-team-of-the-soak";
constexpr char kBulkToken[] = "the-bulk-team-of-the-soak";

DenseTensor Filled(const Shape& shape, float value) {
  DenseTensor tensor = *DenseTensor::Zeros(DType::kFloat32, shape);
  std::fill_n(tensor.mutable_elements<float>().data(), tensor.size(), value);
  return tensor;
}

// A checked Gemm at priority 10, whose time is in proportion to `depth`.
absl::StatusOr<load::BlockingCall> UrgentGemm(const Client& client, int64_t depth) {
  constexpr int64_t kSide = 512;
  ASSIGN_OR_RETURN(const Handle a, client.Put(Filled({kSide, depth}, 1)));
  ASSIGN_OR_RETURN(const Handle b, client.Put(Filled({depth, kSide}, 1)));
  const Buffer expected = Filled({kSide, kSide}, depth).buffer();
  return [&client, a, b, expected](int64_t) -> load::Outcome {
    ASSIGN_OR_RETURN(const Reply reply, client.Gemm(a, b, {}, {.timeout = 10s, .priority = 10}));
    const Buffer& y = reply.result().stored_values().buffer();
    if (y.size() != expected.size() || std::memcmp(y.data(), expected.data(), y.size()) != 0) {
      return absl::DataLossError("a product is wrong");
    }
    return reply.batch_size;
  };
}

// Cancels the call unless it ends within `patience`.
load::Outcome GiveUpAfter(const PendingReply& pending, load::Seconds patience) {
  for (const auto end = std::chrono::steady_clock::now() + patience;
       !pending.ready() && std::chrono::steady_clock::now() < end;) {
    std::this_thread::sleep_for(20ms);
  }
  pending.Cancel();
  ASSIGN_OR_RETURN(const Reply reply, pending.Wait());
  return reply.batch_size;
}

// 1,000 large Gemms, which are always cancelled.
absl::StatusOr<load::BlockingCall> LongProgram(const Client& client) {
  ASSIGN_OR_RETURN(const Handle square, client.Put(Filled({2048, 2048}, 0)));
  const auto program = std::make_shared<Program>();
  Tensor y = square;
  for (int i = 0; i < 1000; ++i) y = program->Gemm(y, square);
  return [&client, program, y](int64_t n) {
    return GiveUpAfter(client.async().Run(*program, {}, {y}, {.keep = true}), 1s + n % 4 * 700ms);
  };
}

// Of millions of coordinates. Every other one is cancelled early.
absl::StatusOr<load::BlockingCall> Sort(const Client& client) {
  constexpr int64_t kCount = 4 << 20;
  DenseTensor coordinates = *DenseTensor::Zeros(DType::kInt32, {2, kCount});
  std::minstd_rand random(1);
  for (int32_t& i : coordinates.mutable_elements<int32_t>()) i = random() % 1'000'000;
  ASSIGN_OR_RETURN(const Handle indices, client.Put(coordinates));
  ASSIGN_OR_RETURN(const Handle values, client.Put(Filled({kCount}, 1)));
  return [&client, indices, values](int64_t n) {
    return GiveUpAfter(client.async().SparseCooTensor(indices, values, {}, {.keep = true}),
                       n % 2 == 0 ? 200ms : 60s);
  };
}

int64_t Cancelled(const load::Report& report) {
  const auto found = report.failures.find(absl::StatusCode::kCancelled);
  return found != report.failures.end() ? found->second.count : 0;
}

}  // namespace

absl::Status TwoTeams(load::Seconds duration) {
  const std::filesystem::path token_file =
      std::filesystem::temp_directory_path() / absl::StrCat("matlane-soak-teams-", getpid());
  const absl::Cleanup remove = [&] { std::filesystem::remove(token_file); };
  std::ofstream(token_file) << absl::StrFormat(
      R"({"teams": [{"name": "urgent", "tokens": ["%s"]}, {"name": "bulk", "tokens": ["%s"]}]})",
      kUrgentToken, kBulkToken);
  ASSIGN_OR_RETURN(const auto server,
                   ServerProcess::StartMatlane(
                       {"--token-file", token_file, "--threads", "2", "--memory-limit", "3GiB"}));
  ASSIGN_OR_RETURN(const Client urgent,
                   Client::Connect(server->address(), {.token = kUrgentToken}));
  ASSIGN_OR_RETURN(const Client bulk, Client::Connect(server->address(), {.token = kBulkToken}));

  // Finds the depth at which a call takes 30 ms on the idle server.
  int64_t depth = 4096;
  load::BlockingCall gemm;
  load::Seconds alone{};
  for (int attempt = 0; attempt < 3; ++attempt) {
    if (attempt > 0) depth = std::max<int64_t>(depth * (30ms / alone), 1);
    ASSIGN_OR_RETURN(gemm, UrgentGemm(urgent, depth));
    alone = load::RunThreads(1, 500ms, gemm).latencies.Quantile(0.5);
    RETURN_IF_ERROR(Expect(alone > 0s, "a call on the idle server succeeds"));
  }

  ASSIGN_OR_RETURN(const load::BlockingCall program, LongProgram(bulk));
  ASSIGN_OR_RETURN(const load::BlockingCall sort, Sort(bulk));
  auto running_programs = std::async(std::launch::async, load::RunThreads, 2, duration, program);
  auto running_sorts = std::async(std::launch::async, load::RunThreads, 4, duration, sort);
  const load::Report calls = load::RunThreads(1, duration, gemm);
  const load::Report programs = running_programs.get();
  const load::Report sorts = running_sorts.get();

  const double p99 = calls.latencies.Quantile(0.99) / 1ms;
  absl::PrintF("  %d calls at priority 10, of %.0f ms alone: p50 %.0f ms, p99 %.0f ms\n",
               calls.succeeded, alone / 1ms, calls.latencies.Quantile(0.5) / 1ms, p99);
  absl::PrintF("  the other team cancelled %d programs and %d sorts, and finished %d sorts\n",
               Cancelled(programs), Cancelled(sorts), sorts.succeeded);
  if (calls.failed() + programs.failed() + sorts.failed() >
      Cancelled(programs) + Cancelled(sorts)) {
    for (const load::Report* report : {&calls, &programs, &sorts}) PrintFailures(*report);
    return Expect(false, "only cancelled calls fail");
  }
  RETURN_IF_ERROR(Expect(Cancelled(programs) > 0 && Cancelled(sorts) > 0 && sorts.succeeded > 0,
                         "the other team both cancels calls and is served"));
  return Expect(p99 < 150, "the p99 of the urgent team's calls is under 150 ms");
}

}  // namespace matlane::bench
