#include <algorithm>
#include <csignal>
#include <numeric>
#include <thread>

#include "base/periodic.h"
#include "base/status.h"
#include "bench/process.h"
#include "bench/soak/soak.h"
#include "tensor/sizes.h"

namespace matlane::bench {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;

constexpr int64_t kBudget = 256 << 20;
constexpr int kClients = 8;
constexpr auto kTimeout = 20s;

// Every tenth call is malformed, cancelled or soon expired, in turn. One that ends as it should is
// reported as ABORTED, which nothing else gives.
void StartBadCall(const Client& client, const load::Workload& workload, const Tensor& b, int64_t n,
                  const load::Done& done) {
  const int64_t kind = n / 10 % 3;
  const CallOptions call = {.timeout = kind == 2 ? 1ms : kTimeout, .lend_operands = true};
  const PendingReply pending = client.async().Gemm(workload.a(n), b, {.trans_a = kind == 0}, call);
  if (kind == 1) pending.Cancel();
  pending.Then([&workload, kind, n, done](const absl::StatusOr<Reply>& reply) {
    constexpr StatusCode kDue[] = {StatusCode::kInvalidArgument, StatusCode::kCancelled,
                                   StatusCode::kDeadlineExceeded};
    done(reply.status().code() == kDue[kind] ? absl::AbortedError("a bad call ended as it should")
                                             : workload.Check(n, reply));
  });
}

double Mean(std::span<const int64_t> samples) {
  return std::accumulate(samples.begin(), samples.end(), 0.0) / samples.size();
}

}  // namespace

absl::Status Overload(load::Seconds duration) {
  ASSIGN_OR_RETURN(const auto server,
                   ServerProcess::StartMatlane({absl::StrCat("--memory-limit=", kBudget)}));
  std::vector<Client> clients;
  for (int i = 0; i < kClients; ++i) {
    // A replay would hide a call that got no answer.
    ASSIGN_OR_RETURN(Client client, Client::Connect(server->address(), {.retry_for = {}}));
    clients.push_back(std::move(client));
  }
  ASSIGN_OR_RETURN(const load::Workload workload,
                   load::Workload::Create({.m = 24, .n = 4096, .k = 2048}));
  ASSIGN_OR_RETURN(const Handle b, clients[0].Put(workload.b()));
  std::vector<load::StartCall> good;
  good.reserve(kClients);
  for (const Client& client : clients)
    good.push_back(workload.Streamed(client, b, {.timeout = kTimeout, .lend_operands = true}));
  const auto measure_peak = [&] {
    return load::RunClosedLoop(
               32, 8s, [&](int64_t n, load::Done done) { good[n % kClients](n, std::move(done)); })
        .calls_per_second();
  };
  const double peak = measure_peak();

  std::vector<int64_t> resident;
  std::jthread sampler =
      RunPeriodically(100ms, [&] { resident.push_back(server->StatusBytes("VmRSS")); });
  const load::Report report =
      load::RunOpenLoop(2 * peak, 100'000, duration, [&](int64_t n, load::Done done) {
        const int64_t caller = n / 10 % kClients;
        n % 10 == 9 ? StartBadCall(clients[caller], workload, b, n, done)
                    : good[n % kClients](n, std::move(done));
      });
  sampler = {};
  const int64_t highest = server->StatusBytes("VmHWM");
  const size_t quarter = resident.size() / 4;
  const double early = Mean(std::span(resident).subspan(quarter, quarter));
  const double late = Mean(std::span(resident).last(quarter));
  // The machine's speed drifts, so the peak is measured on both sides, and the higher counts.
  const double peak_after = measure_peak();
  const double goodput = report.calls_per_second() / std::max(peak, peak_after);
  absl::PrintF(
      "  peak %.0f calls/s before and %.0f after; %.0f offered for %.0f s; goodput %.0f, %.0f%% of "
      "peak\n",
      peak, peak_after, 2 * peak, duration.count(), report.calls_per_second(), 100 * goodput);
  absl::PrintF("  %d right\n", report.succeeded);
  PrintFailures(report);
  absl::PrintF(
      "  resident memory %s in the second quarter, %s in the last, %s at most; budget %s\n",
      FormatBytes(early), FormatBytes(late), FormatBytes(highest), FormatBytes(kBudget));

  for (const auto& [code, failures] : report.failures) {
    RETURN_IF_ERROR(Expect(code == StatusCode::kAborted || code == StatusCode::kResourceExhausted,
                           "every call is right, refused, or fails for its own fault"));
  }
  RETURN_IF_ERROR(Expect(report.unsent == 0, "the whole load is offered"));
  RETURN_IF_ERROR(Expect(goodput >= 0.8, "goodput is at least 80% of peak"));
  RETURN_IF_ERROR(Expect(highest <= kBudget * 5 / 4, "memory stays within the budget plus 25%"));
  RETURN_IF_ERROR(Expect(late <= early * 1.05, "memory is flat to within 5%"));
  clients.clear();
  return Expect(server->End(SIGTERM) == 0, "the server exits 0");
}

}  // namespace matlane::bench
