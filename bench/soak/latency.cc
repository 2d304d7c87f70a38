#include <future>

#include "base/status.h"
#include "bench/process.h"
#include "bench/soak/soak.h"

namespace matlane::bench {

using namespace std::chrono_literals;

absl::Status SmallCallsBehindLargeOnes() {
  ASSIGN_OR_RETURN(const auto server, ServerProcess::StartMatlane({}));
  ASSIGN_OR_RETURN(const Client heavy, Client::Connect(server->address()));
  ASSIGN_OR_RETURN(const Client light, Client::Connect(server->address()));
  ASSIGN_OR_RETURN(const Handle square,
                   heavy.Put(*DenseTensor::Zeros(DType::kFloat32, {4096, 4096})));
  const auto large_gemm = [&](const CallOptions& call) -> load::Outcome {
    ASSIGN_OR_RETURN(const Reply reply, heavy.Gemm(square, square, {}, call));
    return reply.batch_size;
  };
  // Two callers, so that the next is always waiting.
  auto large = std::async(std::launch::async, [&] {
    return load::RunThreads(2, 21s,
                            [&](int64_t) { return large_gemm({.timeout = 60s, .keep = true}); });
  });
  ASSIGN_OR_RETURN(const load::Workload workload, load::Workload::Create({}));
  const load::Report small =
      load::RunOpenLoop(500, 10'000, 20s, workload.Streamed(light, workload.b(), {.timeout = 10s}));
  const load::Report background = large.get();
  const double p99 = small.latencies.Quantile(0.99) / 1ms;
  absl::PrintF("  %d Gemms of 32^3 beside %d of 4096^3: p50 %.1f ms, p99 %.1f ms\n",
               small.succeeded, background.succeeded, small.latencies.Quantile(0.5) / 1ms, p99);
  PrintFailures(small);
  PrintFailures(background);

  // A call's memory goes back when its work has stopped.
  const ServerInfo idle = light.GetInfo().value();
  const int64_t packed = idle.memory_in_use_bytes - idle.resident_bytes;
  const auto in_calls = [&] {
    return light.GetInfo().value().memory_in_use_bytes > packed + (96 << 20);
  };
  load::Seconds slowest{};
  for (int i = 0; i < 5; ++i) {
    large_gemm({.timeout = 100ms, .keep = true}).IgnoreError();
    const auto gave_up_at = std::chrono::steady_clock::now();
    while (in_calls() && std::chrono::steady_clock::now() - gave_up_at < 10s) continue;
    slowest = std::max<load::Seconds>(slowest, std::chrono::steady_clock::now() - gave_up_at);
  }
  absl::PrintF("  an expired 4096^3 stopped within %.0f ms\n", slowest / 1ms);
  RETURN_IF_ERROR(Expect(small.failed() + background.failed() == 0, "no call fails"));
  RETURN_IF_ERROR(Expect(slowest < 100ms, "a long call stops within 100 ms"));
  return Expect(p99 < 20, "the p99 of small calls is under 20 ms");
}

}  // namespace matlane::bench
