// A part of the server that stops working shows as NOT_SERVING.

#include "server/observe/watchdog.h"
#include "tests/server/cpu_server.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

TEST(WatchdogTest, APartFailsOnlyAfterItsPatienceAndMayRecover) {
  bool advanced = false;
  Watchdog watchdog;
  watchdog.Watch("patchy", 2 * Watchdog::kInterval, [&] { return advanced; });
  watchdog.Watch("sound", {}, [] { return true; });
  for (int round = 0; round < 2; ++round) {
    advanced = false;
    EXPECT_TRUE(watchdog.Check());
    EXPECT_TRUE(watchdog.Check());
    EXPECT_FALSE(watchdog.Check());
    EXPECT_FALSE(watchdog.Check());
    advanced = true;
    EXPECT_TRUE(watchdog.Check());
  }
}

TEST(StalledServerTest, AStuckNetworkThreadIsAFault) {
  auto* gate = new GatedBackend(NewCpu());
  // So a tiny call runs on the thread that polled it.
  gate->mutable_info().never_waits = true;
  Config config = LoopbackConfig();
  config.thread_patience = std::chrono::milliseconds(500);
  const TestServer server(std::unique_ptr<kernels::Backend>(gate), config);
  server.AwaitMetric("matlane_healthy", 1);

  gate->SetOpen(false);
  const PendingReply stuck = server.client().async().Gemm(Filled({1, 1}, 1), Filled({1, 1}, 1));
  server.AwaitMetric("matlane_healthy", 0);
  gate->SetOpen(true);
  EXPECT_OK(stuck.Wait());
  server.AwaitMetric("matlane_healthy", 1);
  Await([&] { return server.IsServing(); });
}

TEST(StalledServerTest, AStuckWorkerIsNotServingUntilItGoesOn) {
  Config config = LoopbackConfig();
  config.worker_patience = std::chrono::milliseconds(500);
  const BusyServer busy(config);
  Await([&] { return !busy.server.IsServing(); });
  EXPECT_FALSE(busy.server.IsServing("matlane.v1.TensorService"));
  busy.gate->SetOpen(true);
  Await([&] { return busy.server.IsServing(); });
}

}  // namespace
}  // namespace matlane::server
