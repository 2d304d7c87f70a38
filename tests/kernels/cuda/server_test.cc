// A real server on the emulated device: the server suite, and the device's faults as callers and
// supervisors see them.

#include <cublas_v2.h>
#include <sanitizer/lsan_interface.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <iostream>
#include <optional>
#include <thread>

#include "server/observe/log.h"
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
  server.AwaitMetric("matlane_device_queue_depth", 1);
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
  auto backend = std::make_unique<GatedBackend>(
      NewEmulatedBackend({.streams = 1, .staging_bytes = 1 << 16}, {.card_bytes = 41 << 20}));
  // With the stream's workspace, that leaves one mebibyte, far less than admission allows.
  const auto taken = kernels::TakeFromCard(8 << 20);
  GatedBackend& gate = *backend;
  const TestServer server(std::move(backend));
  gate.SetOpen(false);
  const PendingReply first = OuterProduct(server.client(), 2);
  gate.AwaitBatchAtGate();
  const PendingReply before = OuterProduct(server.client(), 2, 3);
  const PendingReply large = OuterProduct(server.client(), 600);
  const PendingReply after = OuterProduct(server.client(), 2, 5);
  server.AwaitMetric("matlane_device_queue_depth", 3);
  gate.SetOpen(true);

  EXPECT_THAT(large.Wait(), IsExhausted("out of memory"));
  EXPECT_EQ(ValuesOf(before.Wait().value().result()), Numbers(4, 3));
  EXPECT_EQ(ValuesOf(after.Wait().value().result()), Numbers(4, 5));
  EXPECT_EQ(after.Wait().value().batch_size, 3);
  EXPECT_TRUE(server.IsServing());
}

TEST(CudaServerTest, WhatLivesOnlyOnTheCardCostsNoHostMemory) {
  Config config = LoopbackConfig();
  config.memory_limit = 1 << 20;
  const TestServer server(NewEmulatedBackend(), config);
  const Client& client = server.client();
  std::vector<Handle> uploaded(8);
  for (int i = 0; i < 8; ++i) uploaded[i] = client.Put(Filled({512, 128}, i)).value();

  // A kept result and two intermediates, one across a cut, are each larger than the host's limit.
  const DenseTensor column = Filled({600, 1}, 1);
  const Tensor kept =
      client.Gemm(column, column, {.trans_b = true}, {.keep = true}).value().result();
  Program program;
  const Tensor doubled = program.Add(kept, kept);
  const Tensor two = program.Add(Filled({}, 1), Filled({}, 1));
  const Tensor sums = program.Gemm(program.Add(doubled, doubled), column, {.scale = two});
  emulation::ClearCounts();
  EXPECT_EQ(ValuesOf(client.Run(program, {}, {sums}).value().result()), Numbers(600, 4800));
  EXPECT_LT(emulation::Calls("downloaded bytes"), 4 << 10);

  EXPECT_LT(server.Metric("matlane_resident_bytes"), 32 << 10);
  EXPECT_GT(server.Metric(R"(matlane_team_memory_in_use_bytes{team="default"})"), 3 << 20);
  EXPECT_EQ(ValuesOf(client.Get(uploaded[7]).value()), Numbers(512 * 128, 7));
  EXPECT_THAT(client.Get(*kept.handle()), IsExhausted("--memory-limit"));
}

TEST(CudaServerTest, LargeOperandsAndResultsAreNotStaged) {
  constexpr int64_t kElements = 1 << 18;
  Config uploading = WithoutLanes();
  uploading.max_message_size = kElements;
  for (const Config& config : {LoopbackConfig(), WithoutLanes(), uploading}) {
    const TestServer server(NewEmulatedBackend({.streams = 1, .staging_bytes = 4096}), config);
    for (const double value : {3, 5}) {
      emulation::ClearCounts();
      const auto reply = server.client().Relu(Filled({kElements}, value, DType::kFloat32));
      EXPECT_EQ(ValuesOf(reply.value().result()), Numbers(kElements, value));
      EXPECT_EQ(emulation::Calls("upload"), 2) << "the operand, and the launch's tables";
      EXPECT_EQ(emulation::Calls("download"), 1);
    }
  }
}

TEST(CudaServerTest, ALargeMessageMayHoldAProgramsInputsOrASparseOperand) {
  constexpr int64_t kSide = 300;
  const TestServer server(NewEmulatedBackend(), WithoutLanes());
  const Client& client = server.client();
  Program program;
  const Tensor x = program.Input();
  const Tensor y = program.Subtract(x, program.Input());
  for (const double value : {3, 5}) {
    const auto reply = client.Run(program, {Filled({kSide, kSide}, value), Filled({}, 1)}, {y});
    EXPECT_EQ(ValuesOf(reply.value().result()), Numbers(kSide * kSide, value - 1));
  }
  const Tensor full =
      client.Convert(Filled({kSide, kSide}, 2), {.layout = Layout::kCsr}).value().result();
  EXPECT_EQ(ValuesOf(client.SparseMatmul(full, Filled({kSide, 1}, 1)).value().result()),
            Numbers(kSide, 2 * kSide));
}

TEST(CudaServerTest, APinnedBlockGoesOnceItIsIdle) {
  const TestServer server(NewEmulatedBackend({.streams = 1, .staging_bytes = 4096}),
                          WithoutLanes());
  emulation::ClearCounts();
  EXPECT_EQ(ValuesOf(OuterProduct(server.client(), 300, 2).Wait().value().result()),
            Numbers(300 * 300, 2));
  EXPECT_EQ(emulation::Calls("download"), 1);
  Await([] { return emulation::Calls("cudaHostUnregister") == 1; });
}

TEST(CudaServerTest, APreparedProgramGetsMeasuredRoutesAPlanAndAGraphThatTheMetricsShow) {
  const emulation::Settings card = {.milliseconds = {{"gemm_dot", 2}, {"cublas_strided", 1}}};
  const TestServer server(NewEmulatedBackend({.streams = 1, .staging_bytes = 1 << 16}, card));
  const Client& client = server.client();
  const Handle weights = client.Put(Filled({512, 1024}, 1, DType::kFloat32)).value();
  Program program;
  const Tensor y = program.Sum(program.Gemm(program.Input(), weights));
  const std::string graphs = R"(matlane_route_launches_total{route="cuda_graph/uint8"})";
  const std::string reuses = R"(matlane_route_plans_total{plan="reused"})";
  const double earlier_graphs = server.Metric(graphs);
  const double earlier_reuses = server.Metric(reuses);
  for (const double value : {1, 2, 3, 4}) {
    const auto reply = client.Run(program, {Filled({8, 512}, value, DType::kFloat32)}, {y});
    EXPECT_EQ(ValuesOf(reply.value().result()), Numbers{value * 8 * 512 * 1024});
  }
  EXPECT_EQ(server.Metric(graphs), earlier_graphs + 2);
  EXPECT_EQ(server.Metric(reuses), earlier_reuses + 2);
  EXPECT_EQ(server.Metric(R"(matlane_route_choices_total{route="cublas_strided/float32"})"), 1);
}

TEST(CudaServerTest, RefusesToServeIfTheSelfCheckFails) {
  auto backend = NewEmulatedBackend();
  emulation::PoisonNextExecution(cudaErrorMisalignedAddress);
  EXPECT_THAT(Server::Start(LoopbackConfig(), std::move(backend)).status().ToString(),
              testing::HasSubstr("Gemm float64"));
}

TEST(CudaServerTest, ARefusedRouteIsCountedAndItsCallStillSucceeds) {
  const TestServer server(kernels::NewRefusableBackend());
  emulation::BreakCall("cublasGemmStridedBatchedEx", std::to_string(CUBLAS_STATUS_NOT_SUPPORTED));
  for (const double value : {3, 5}) {
    const DenseTensor a = Filled({4, 1}, value, DType::kFloat32);
    const auto reply = server.client().async().Gemm(a, Filled({1, 4}, 1, DType::kFloat32)).Wait();
    EXPECT_EQ(ValuesOf(reply.value().result()), Numbers(16, value));
  }
  EXPECT_EQ(server.Metric(R"(matlane_route_refusals_total{route="cublas_strided/float32"})"), 1);
  EXPECT_EQ(server.Metric(R"(matlane_route_enabled{route="cublas_strided/float32"})"), 0);
  EXPECT_TRUE(server.IsServing());
}

std::unique_ptr<kernels::Backend> NewImpatientBackend() {
  kernels::CudaOptions options = kernels::kEmulatedOptions;
  options.hang_timeout = std::chrono::seconds(2);
  return kernels::NewRefusableBackend(options);
}

// Serves one call, in which `call` does `action`, and is asked to stop if that succeeds.
[[noreturn]] void ServeAndExit(const char* call, const char* action) {
  alarm(60);
  Config config = LoopbackConfig();
  // An RPC that arrives as the server stops holds it up this long, and a failed device has 5 s.
  config.drain_timeout = std::chrono::seconds(1);
  const std::string socket = testing::TempDir() + "matlane-cuda-" + std::to_string(getpid());
  config.listen = "unix:" + socket;
  std::thread caller([&] {
    absl::StatusOr<Client> client;
    while (!std::filesystem::exists(socket) || !(client = Client::Connect(config.listen)).ok()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    emulation::BreakCall(call, action);
    if (!OuterProduct(*client, 4).Wait().ok()) return;
    // Time for the server to log what happened.
    std::this_thread::sleep_for(std::chrono::seconds(2));
    std::raise(SIGTERM);
  });
  SetUpLog(Level::kWarning, LogFormat::kText);
  const int exit_code = RunServer(config, NewImpatientBackend());
  std::cerr << "RunServer returned\n";
  std::_Exit(exit_code);
}

class CudaServerDeathTest : public testing::Test {
 protected:
  CudaServerDeathTest() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
};

TEST_F(CudaServerDeathTest, LogsARefusalAndServesOn) {
  EXPECT_EXIT(ServeAndExit("cublasGemmStridedBatchedEx", "15"), testing::ExitedWithCode(0),
              "cublas_strided/float.. was refused.*switched off");
}

TEST_F(CudaServerDeathTest, ExitsWithOneIfTheDeviceIsPoisoned) {
  EXPECT_EXIT(ServeAndExit("upload", "poison"), testing::ExitedWithCode(1),
              "illegal memory access");
}

TEST_F(CudaServerDeathTest, ExitsWithOneIfTheCardHangsWithoutWaitingInADestructor) {
  EXPECT_EXIT(ServeAndExit("upload", "hang"), testing::ExitedWithCode(1),
              "the GPU hangs.*RunServer returned");
}

TEST_F(CudaServerDeathTest, ExitsWithOneIfAWorkerIsStuckInTheDriver) {
  EXPECT_EXIT(ServeAndExit("upload", "block"), testing::ExitedWithCode(1), "the GPU hangs");
}

TEST(CudaServerTest, AHungCardFailsWhatIsInFlightAndEndsServing) {
  {
    auto backend = [] {
      const __lsan::ScopedDisabler the_card_keeps_its_memory;
      return NewImpatientBackend();
    }();
    const TestServer server(std::move(backend));
    emulation::BreakCall("upload", "hang");
    std::vector<PendingReply> calls;
    for (int size : {4, 5, 6, 7, 8}) calls.push_back(OuterProduct(server.client(), size));
    for (const PendingReply& call : calls) {
      EXPECT_THAT(call.Wait(), HasError(absl::StatusCode::kUnavailable, "the GPU hangs"));
    }
    EXPECT_FALSE(server.IsServing());
    EXPECT_TRUE(server.device_failed());
  }
  emulation::Reset();
}

}  // namespace
}  // namespace matlane::server
