// The Execute stream, as a stock client and as ours use it.

#include <sys/mman.h>

#include "matlane/v1/service.pb.h"
#include "proto/wire.h"
#include "tests/server/cpu_server.h"
#include "tests/server/raw_stream.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

// ReLU of one number.
std::string Relu(int id, const std::string& more = "") {
  return R"({"id": )" + std::to_string(id) + more + R"(, "call": {"elementwise": {"function": 3,
      "options": {"numbers": true}, "a": {"dense": {"dtype": 2, "numbers": [)" +
         std::to_string(id) + "]}}}}}";
}

std::string Calls(const std::string& calls) {
  return FromJson<v1::ExecuteRequest>(R"({"calls": [)" + calls + "]}");
}

std::map<int, v1::CallOutcome> ReadOutcomes(RawStream& stream, size_t count) {
  std::map<int, v1::CallOutcome> outcomes;
  while (outcomes.size() < count) {
    const v1::ExecuteReply reply = stream.Read<v1::ExecuteReply>().value();
    for (const v1::CallOutcome& outcome : reply.outcomes()) {
      EXPECT_TRUE(outcomes.emplace(outcome.id(), outcome).second);
    }
  }
  return outcomes;
}

absl::Status StatusOfOutcome(const v1::CallOutcome& outcome) {
  return {static_cast<StatusCode>(outcome.code()), outcome.message()};
}

TEST(ExecuteTest, EachCallHasItsOwnStatusAndDeadline) {
  BusyServer busy;
  RawStream stream(busy.server, "Execute");
  stream.Write(Calls(Relu(1) + "," + Relu(2, R"(, "timeout_seconds": 0.01)") + "," + Relu(3) + "," +
                     Relu(4) + R"(, {"id": 5}, {"id": 6, "call": {"gemm": {}}})"));
  stream.Write(FromJson<v1::ExecuteRequest>(R"({"cancel": [3, 99]})"));
  // These are answered while the earlier ones wait.
  auto outcomes = ReadOutcomes(stream, 4);
  EXPECT_THAT(StatusOfOutcome(outcomes[2]), HasError(StatusCode::kDeadlineExceeded, ""));
  EXPECT_THAT(StatusOfOutcome(outcomes[3]), HasError(StatusCode::kCancelled, ""));
  EXPECT_THAT(StatusOfOutcome(outcomes[5]), IsInvalid("no operator"));
  EXPECT_THAT(StatusOfOutcome(outcomes[6]), IsInvalid("is missing"));
  stream.CloseWriting();
  busy.gate->SetOpen(true);
  outcomes = ReadOutcomes(stream, 2);
  for (const int id : {1, 4}) {
    EXPECT_THAT(outcomes[id].reply().results(0).dense().numbers(), ElementsAre(id));
    EXPECT_EQ(outcomes[id].reply().stats().batch_size(), 2);
  }
  EXPECT_OK(stream.Finish());
}

TEST(ExecuteTest, CallsOfOneMessageShareABatchOnAnIdleServer) {
  const TestServer server(NewCpu());
  RawStream stream(server, "Execute");
  stream.Write(Calls(Relu(1) + "," + Relu(2) + "," + Relu(3)));
  EXPECT_EQ(ReadOutcomes(stream, 3)[1].reply().stats().batch_size(), 3);
}

TEST(ExecuteTest, ABrokenRuleEndsTheStreamAfterItsAcceptedCalls) {
  const TestServer server(NewCpu());
  RawStream twice(server, "Execute");
  twice.Write(Calls(Relu(1) + "," + Relu(1)));
  EXPECT_OK(StatusOfOutcome(ReadOutcomes(twice, 1)[1]));
  EXPECT_THAT(twice.Finish(), IsInvalid("call id 1 is already in use"));
  RawStream garbled(server, "Execute");
  garbled.Write("\xff");
  EXPECT_THAT(garbled.Finish(), IsInvalid("not a valid matlane.v1.ExecuteRequest"));
  server.AwaitMetric(kHostMemory, 0);
}

TEST(ExecuteTest, ACancelledStreamFreesItsCalls) {
  const BusyServer busy;
  RawStream stream(busy.server, "Execute");
  stream.Write(Calls(Relu(1) + "," + Relu(2)));
  busy.server.AwaitMetric("matlane_device_queue_depth", 2);
  stream.Cancel();
  busy.server.AwaitMetric("matlane_device_queue_depth", 0);
}

TEST(ExecuteTest, AFloodWaitsOnTheClientInsteadOfBeingRefused) {
  Config config = LoopbackConfig();
  config.memory_limit = 8 << 20;
  BusyServer busy(config);
  const Handle row = busy.server.client().Put(Filled({1, 2048}, 1)).value();
  std::vector<PendingReply> calls;
  calls.reserve(2000);
  // Small requests whose results together take twice the budget.
  for (int i = 0; i < 2000; ++i)
    calls.push_back(busy.server.client().async().Gemm(Filled({1, 1}, i), row));
  Await([&] { return busy.server.Metric("matlane_queue_depth") > 50; });
  busy.gate->SetOpen(true);
  for (int i = 0; i < 2000; ++i) {
    const absl::StatusOr<Reply> reply = calls[i].Wait();
    ASSERT_OK(reply);
    ASSERT_EQ(reply->result().dense()->elements<float>().back(), i);
  }
}

TEST(ExecuteTest, ACallThatFillsTheWindowHoldsUpNoOther) {
  Config config = LoopbackConfig();
  config.memory_limit = 16 << 20;
  const BusyServer busy(config);
  const AsyncClient client = busy.server.client().async();
  const PendingReply large = client.Gemm(Filled({1200, 1}, 1), Filled({1, 1200}, 1));
  busy.server.AwaitMetric("matlane_device_queue_depth", 1);
  const PendingReply small = client.Relu(Filled({1}, 1));
  busy.server.AwaitMetric("matlane_device_queue_depth", 2);
  large.Cancel();
  busy.server.AwaitMetric("matlane_device_queue_depth", 1);
}

TEST(AsyncClientTest, LentOperandsAreNotReadOnceTheOutcomeIsKnown) {
  const TestServer server(NewCpu());
  constexpr int64_t kBytes = 8 << 20;
  for (int i = 0; i < 10; ++i) {
    void* memory = mmap(nullptr, kBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const DenseTensor x =
        DenseTensor::Create(DType::kFloat32, {kBytes / 4}, {nullptr, memory, kBytes}).value();
    const PendingReply lent = server.client().async().Relu(x, 0, {.lend_operands = true});
    // It may share the stream, which a failed write would break.
    const PendingReply next = server.client().async().Relu(Filled({1}, 1));
    lent.Cancel();
    lent.Wait().IgnoreError();
    munmap(memory, kBytes);
    ASSERT_OK(next.Wait());
  }
}

TEST(AsyncClientTest, AnOperandMayChangeOnceTheCallHasStarted) {
  const TestServer server(NewCpu());
  // One that shares a stream, one that widens it, and one that is uploaded.
  for (const int64_t size : {8, 1 << 18, 5 << 20}) {
    DenseTensor x = DenseTensor::FromVector(std::vector<float>(size, 1));
    const PendingReply pending = server.client().async().Relu(x);
    std::fill_n(x.mutable_elements<float>().data(), size, 2);
    const Reply reply = pending.Wait().value();
    const auto y = reply.result().dense()->elements<float>();
    EXPECT_EQ(std::count(y.begin(), y.end(), 1), size);
  }
}

TEST(AsyncClientTest, AResultOwnsThePatternThatCameBackAsValuesAlone) {
  const TestServer server(NewCpu());
  SparseTensor x = Csr({1, 4}, {0, 2}, {1, 3}, {-1, 5});
  const Tensor y = server.client().Relu(x).value().result();
  x.plain_indices.mutable_elements<int64_t>()[1] = 2;
  EXPECT_THAT(ElementsOf(y), ElementsAre(0, 0, 0, 5));

  const auto reply_to = [&](const std::string& columns) {
    const std::string request = R"({"options": {"omit_known_pattern": true}, "x": {"sparse": {
        "layout": 2, "shape": [4], "values": {"dtype": 2, "shape": [2], "numbers": [1, 1]},
        "indices": {"dtype": 8, "shape": [1, 2], "numbers": )" +
                                columns + "}}}}";
    v1::OperatorReply reply;
    const auto bytes = server.RawCall("/matlane.v1.TensorService/SparseSoftmax",
                                      FromJson<v1::SparseSoftmaxRequest>(request));
    EXPECT_TRUE(reply.ParseFromString(bytes.value()));
    return reply.results(0).sparse();
  };
  EXPECT_EQ(reply_to("[1, 3]").pattern_from(), "x");
  EXPECT_FALSE(reply_to("[1, 3]").has_indices());
  EXPECT_TRUE(reply_to("[3, 1]").has_indices());
}

TEST(AsyncClientTest, WhatACancelledCallKeptIsReleased) {
  const TestServer server(NewCpu());
  for (int i = 0; i < 200; ++i)
    server.client().async().Relu(Filled({1}, 1), 0, {.keep = true}).Cancel();
  EXPECT_OK(server.client().async().Relu(Filled({1}, 1)).Wait());
  server.AwaitMetric(kHostMemory, 0);
  EXPECT_EQ(server.Metric("matlane_lapsed_leases_total"), 0);
}

TEST(AsyncClientTest, APendingReplyMayOutliveItsClient) {
  const BusyServer busy;
  std::optional<Client> client = Client::Connect(busy.server.address()).value();
  const PendingReply pending =
      client->async().Relu(Filled({1}, 1), 0, {.timeout = std::chrono::hours(1)});
  const PendingReply traced = client->async().Relu(Filled({1}, 1), 0, {.traceparent = "00"});
  busy.server.AwaitMetric("matlane_device_queue_depth", 2);
  client.reset();
  pending.Cancel();
  EXPECT_THAT(pending.Wait(), HasError(StatusCode::kCancelled, ""));
  EXPECT_THAT(traced.Wait(), HasError(StatusCode::kCancelled, ""));
}

}  // namespace
}  // namespace matlane::server
