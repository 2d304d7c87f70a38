// The client's lanes, against real servers.

#include <array>
#include <filesystem>
#include <fstream>
#include <future>
#include <optional>
#include <sstream>
#include <thread>
#include <vector>

#include "tests/cpp_client/relay.h"
#include "tests/server/cpu_server.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;

constexpr char kLanes[] = R"(matlane_connections{port="lanes"})";
constexpr char kQueued[] = "matlane_device_queue_depth";
constexpr char kRelus[] = R"(matlane_calls_total{operator="Elementwise",status="OK"})";

const DenseTensor kSmall = Filled({1}, 2);
const DenseTensor kLarge = Filled({1 << 18}, 2);

// Without it, a call that went over a frozen relay would be sent again for long.
const CallOptions kPatient = {.timeout = 10s};

Config WithLanes(int lanes = 1024) {
  Config config = LoopbackConfig();
  config.max_lanes = lanes;
  return config;
}

// For an operand with no negative element.
void ExpectSame(const absl::StatusOr<Reply>& relu, const Tensor& operand) {
  ASSERT_OK(relu);
  EXPECT_TRUE(Identical(relu->result(), operand));
}

// A client that has a lane, and whose gRPC connection passes nothing any more.
struct LaneOnly {
  explicit LaneOnly(const TestServer& server)
      : relay(server.address()), client(Client::Connect(relay.address(), kNoRetries).value()) {
    EXPECT_OK(client.Relu(kSmall));
    relay.SetFrozen(true);
  }

  Relay relay;
  Client client;
};

TEST(LaneTest, GivesTheSameResultsAsGrpc) {
  const TestServer plain(NewCpu(), WithLanes(0));
  const TestServer server(NewCpu(), WithLanes());
  const LaneOnly lane(server);
  std::mt19937 random(1);
  Program program;
  const Tensor in = program.Input();
  const Tensor y = program.Add(in, program.Gelu(in));
  const std::vector<Tensor> outputs = {y, program.Relu(y), y};
  const auto expect_same = [&](const auto& call) {
    const Reply expected = call(plain.client()).value();
    const absl::StatusOr<Reply> reply = call(lane.client);
    ASSERT_OK(reply);
    ASSERT_EQ(reply->results.size(), expected.results.size());
    for (size_t i = 0; i < expected.results.size(); ++i)
      EXPECT_TRUE(Identical(reply->results[i], expected.results[i]));
  };
  // Inline, shared, in larger memories, and in the same ones again.
  for (const int n : {3, 130, 400, 200}) {
    const DenseTensor x = Random({n, 33}, DType::kFloat32, random);
    const DenseTensor square = Random({n, n}, DType::kFloat32, random);
    const Tensor mask = plain.client().Convert(square, {Layout::kCsr}).value().result();
    expect_same([&](const Client& c) { return c.Convert(square, {Layout::kCoo}, kPatient); });
    expect_same([&](const Client& c) { return c.Softmax(mask, {}, kPatient); });
    expect_same([&](const Client& c) {
      return c.MaskedMatmulGrad(x, x, mask, square, {.trans_y = true}, kPatient);
    });
    expect_same([&](const Client& c) { return c.Run(program, {square}, outputs, kPatient); });
  }
  // More than the socket holds, in both directions.
  const DenseTensor wide = Random({1 << 20}, DType::kFloat32, random);
  expect_same([&](const Client& c) { return c.async().Gelu(wide, kPatient).Wait(); });
  EXPECT_EQ(plain.Metric(R"(matlane_calls_total{operator="OpenLane",status="OK"})"), 0);
}

TEST(LaneTest, TensorsPastTheMessageLimitNeedNoTransferAndStillReportProgress) {
  Config config = WithLanes();
  config.max_message_size = 64 << 10;
  const TestServer server(NewCpu(), config);
  const LaneOnly lane(server);
  std::vector<std::pair<bool, int64_t>> seen;
  CallOptions call = kPatient;
  call.on_progress = [&](const Progress& now) { seen.emplace_back(now.uploading, now.done_bytes); };
  ExpectSame(lane.client.Relu(kLarge, 0, call), kLarge);
  ExpectSame(lane.client.Relu(kSmall, 0, call), kSmall);
  EXPECT_THAT(seen, testing::ElementsAre(std::pair(true, 1 << 20), std::pair(false, 1 << 20)));
  ExpectSame(lane.client.async().Relu(kLarge, 0, kPatient).Wait(), kLarge);
}

TEST(LaneTest, ResultsOutliveLaterCallsAndTheClientWhichLeavesNothingBehind) {
  const TestServer server(NewCpu(), WithLanes());
  std::optional<LaneOnly> lane(server);
  const absl::StatusOr<Reply> first = lane->client.Relu(kLarge, 0, kPatient);
  EXPECT_OK(lane->client.Relu(Filled(kLarge.shape(), 5), 0, kPatient));
  EXPECT_OK(lane->client.async().Relu(kSmall, 0, kPatient).Wait());
  const auto is_mapped = [] {
    std::ostringstream maps;
    maps << std::ifstream("/proc/self/maps").rdbuf();
    return maps.str().find("memfd:matlane-lane") != std::string::npos;
  };
  EXPECT_TRUE(is_mapped());
  lane.reset();
  server.AwaitMetric(kLanes, 0);
  Await([&] { return !is_mapped(); });
  ExpectSame(first, kLarge);
}

TEST(LaneTest, MemoryThatWasTakenBackIsAskedForAgain) {
  const TestServer server(NewCpu(), WithLanes());
  const LaneOnly lane(server);
  ExpectSame(lane.client.Relu(kLarge, 0, kPatient), kLarge);
  server.AwaitMetric(kHostMemory, 0);
  ExpectSame(lane.client.Relu(kLarge, 0, kPatient), kLarge);
}

TEST(LaneTest, WhatTheMemoriesCannotHoldGoesOverGrpc) {
  Config config = WithLanes();
  config.memory_limit = 32 << 20;
  config.max_message_size = 1 << 20;
  const TestServer server(NewCpu(), config);
  const DenseTensor huge = Filled({1280, 1024}, 4);
  ExpectSame(server.client().Relu(huge), huge);
  ExpectSame(server.client().Gemm(Filled({1280, 1}, 2), Filled({1, 1024}, 2)), huge);
  EXPECT_EQ(server.Metric(kLanes), 1);
}

TEST(LaneTest, EachThreadInACallHasALaneUntilTheServerHasNoMore) {
  const BusyServer busy(WithLanes(4));
  std::vector<std::jthread> callers;
  for (int i = 1; i <= 6; ++i) {
    callers.emplace_back([&] { ExpectSame(busy.server.client().Relu(kLarge), kLarge); });
    busy.server.AwaitMetric(kQueued, i);
    EXPECT_EQ(busy.server.Metric(kLanes), std::min(1 + i, 4));
  }
  const PendingReply streamed = busy.server.client().async().Relu(kSmall);
  busy.gate->SetOpen(true);
  ExpectSame(streamed.Wait(), kSmall);
}

TEST(LaneTest, ACallThatExpiresOrIsCancelledLeavesTheQueue) {
  const BusyServer busy(WithLanes());
  const Client& client = busy.server.client();
  EXPECT_THAT(client.Relu(kLarge, 0, {.timeout = 100ms}),
              HasError(StatusCode::kDeadlineExceeded, ""));
  busy.server.AwaitMetric(kQueued, 0);
  // A traced call is a blocking one, on a helper thread.
  for (const char* traceparent : {"", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}) {
    const PendingReply pending = client.async().Relu(kLarge, 0, {.traceparent = traceparent});
    busy.server.AwaitMetric(kQueued, 1);
    pending.Cancel();
    EXPECT_THAT(pending.Wait(), HasError(StatusCode::kCancelled, ""));
    busy.server.AwaitMetric(kQueued, 0);
  }
  busy.gate->SetOpen(true);
  ExpectSame(client.Relu(kLarge), kLarge);
}

TEST(LaneTest, AWithdrawnTokenEndsTheCallAndSaysWhy) {
  const ScratchFolder folder;
  Config config = WithLanes();
  config.token_file = folder / "tokens.json";
  const auto accept_only = [&](const std::string& token) {
    std::ofstream(folder / "next")
        << R"({"teams": [{"name": "a", "tokens": [")" << token << "\"]}]}";
    std::filesystem::rename(folder / "next", config.token_file);
  };
  accept_only("first-token-0123456789");
  const BusyServer busy(config, {.token = "first-token-0123456789"});
  auto blocked = std::async(std::launch::async, [&] { return busy.server.client().Relu(kLarge); });
  busy.server.AwaitMetric(kQueued, 1);
  EXPECT_EQ(busy.server.Metric(kLanes), 2);
  accept_only("second-token-0123456789");
  EXPECT_THAT(blocked.get(), HasError(StatusCode::kUnauthenticated, "not accepted"));
  EXPECT_THAT(busy.first->Wait(), HasError(StatusCode::kUnauthenticated, "not accepted"));
}

TEST(LaneTest, ALaneThatHasEndedIsReplaced) {
  Config config = WithLanes();
  config.stall_timeout = 200ms;
  const TestServer server(NewCpu(), config);
  const Relay relay(server.address());
  const Client client = Client::Connect(relay.address()).value();
  ExpectSame(client.Relu(kLarge), kLarge);
  server.AwaitMetric(kLanes, 0);
  ExpectSame(client.Relu(kLarge), kLarge);
  EXPECT_LT(relay.bytes_from_clients(), kLarge.buffer().size());
}

TEST(LaneTest, AReplicaThatComesLaterIsFoundAndGetsItsShare) {
  for (const int later_lanes : {1024, 0}) {
    const TestServer first(NewCpu(), WithLanes());
    const TestServer later(NewCpu(), WithLanes(later_lanes));
    std::array<Relay, 2> relays = {Relay(first.address()), Relay(later.address())};
    relays[1].SetFrozen(true);
    const Client client =
        Client::Connect("ipv4:" + relays[0].address() + "," + relays[1].address()).value();
    for (int i = 0; i < 50; ++i) ASSERT_OK(client.Relu(kSmall));
    EXPECT_EQ(first.Metric(kLanes), 1);
    relays[1].SetFrozen(false);
    Await([&] { return client.Relu(kSmall).ok() && later.Metric(kRelus) > 0; });
    const std::array before = {first.Metric(kRelus), later.Metric(kRelus)};
    for (int i = 0; i < 40; ++i) ASSERT_OK(client.Relu(kSmall));
    EXPECT_GE(first.Metric(kRelus) - before[0], 10);
    EXPECT_GE(later.Metric(kRelus) - before[1], 10);
    if (later_lanes > 0) {
      EXPECT_EQ(later.Metric(kLanes), 1);
    }
  }
}

}  // namespace
}  // namespace matlane::server
