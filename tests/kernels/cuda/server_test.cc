// A real server on the emulated device: the server suite, and the device's faults as callers and
// supervisors see them.

#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <optional>
#include <thread>

#include "server/run_server.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/server/gated_backend.h"
#include "tests/server/server_suite.h"
#include "tests/server/test_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

using kernels::NewEmulatedBackend;

INSTANTIATE_TEST_SUITE_P(Emulated, ServerTest,
                         testing::Values(kernels::BackendFactory{
                             "cuda", [] { return NewEmulatedBackend(); }}),
                         kernels::NameOf);

// Every element of the side x side result is `value`.
PendingReply OuterProduct(const Client& client, int64_t side, double value = 1) {
  return client.async().Gemm(Filled({side, 1}, value), Filled({1, side}, 1));
}

TEST(CudaServerTest, APoisonedDeviceFailsWhatIsInFlightAndEndsServing) {
  const TestServer server(NewEmulatedBackend());
  std::optional<emulation::Stall> stall(std::in_place);
  std::vector<PendingReply> calls;
  for (int stream = 1; stream <= kernels::kEmulatedOptions.streams; ++stream) {
    calls.push_back(OuterProduct(server.client(), 4));
    stall->AwaitSleepers(stream);
  }
  calls.push_back(OuterProduct(server.client(), 4));
  server.AwaitMetric("matlane_queue_depth", 1);
  EXPECT_GT(server.Metric("matlane_memory_in_use_bytes{memory=\"device\"}"), 0);
  EXPECT_TRUE(server.IsServing());

  emulation::PoisonNextExecution(cudaErrorIllegalAddress);
  stall.reset();
  for (const PendingReply& call : calls) {
    EXPECT_THAT(call.Wait(), HasError(absl::StatusCode::kUnavailable, "illegal memory access"));
  }
  EXPECT_FALSE(server.IsServing());
  EXPECT_TRUE(server.device_failed());
}

TEST(CudaServerTest, RunningOutOfMemoryFailsOneCallOfABatch) {
  // The stream's workspace leaves one mebibyte of the card, far less than admission allows.
  auto backend = std::make_unique<GatedBackend>(
      NewEmulatedBackend({.streams = 1, .staging_bytes = 1 << 16}, {.card_bytes = 33 << 20}));
  GatedBackend& gate = *backend;
  const TestServer server(std::move(backend));
  gate.SetOpen(false);
  const PendingReply first = OuterProduct(server.client(), 2);
  gate.AwaitBatchAtGate();
  const PendingReply before = OuterProduct(server.client(), 2, 3);
  const PendingReply large = OuterProduct(server.client(), 600);
  const PendingReply after = OuterProduct(server.client(), 2, 5);
  server.AwaitMetric("matlane_queue_depth", 3);
  gate.SetOpen(true);

  EXPECT_THAT(large.Wait(), IsExhausted("out of memory"));
  EXPECT_EQ(ValuesOf(before.Wait().value().result()), Numbers(4, 3));
  EXPECT_EQ(ValuesOf(after.Wait().value().result()), Numbers(4, 5));
  EXPECT_EQ(after.Wait().value().batch_size, 3);
  EXPECT_TRUE(server.IsServing());
}

TEST(CudaServerTest, RefusesToServeIfTheSelfCheckFails) {
  auto backend = NewEmulatedBackend();
  emulation::PoisonNextExecution(cudaErrorMisalignedAddress);
  EXPECT_THAT(Server::Start(LoopbackConfig(), std::move(backend)).status().ToString(),
              testing::HasSubstr("Gemm float64"));
}

// Serves one call, and then is either poisoned by it or asked to stop.
[[noreturn]] void ServeAndExit(bool poison) {
  alarm(60);
  Config config = LoopbackConfig();
  const std::string socket = testing::TempDir() + "matlane-cuda-" + std::to_string(getpid());
  config.listen = "unix:" + socket;
  std::thread caller([&] {
    absl::StatusOr<Client> client;
    while (!std::filesystem::exists(socket) || !(client = Client::Connect(config.listen)).ok()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    if (poison) emulation::PoisonNextExecution(cudaErrorIllegalAddress);
    if (OuterProduct(*client, 4).Wait().ok()) std::raise(SIGTERM);
  });
  const int exit_code = RunServer(config, NewEmulatedBackend());
  caller.join();
  std::filesystem::remove(socket);
  std::_Exit(exit_code);
}

TEST(CudaServerDeathTest, ExitsWithOneOnlyIfTheDeviceIsPoisoned) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(ServeAndExit(/*poison=*/false), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(ServeAndExit(/*poison=*/true), testing::ExitedWithCode(1), "");
}

}  // namespace
}  // namespace matlane::server
