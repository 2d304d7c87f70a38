// Stopping, and clients of several replicas.

#include <thread>

#include "absl/strings/str_join.h"
#include "tests/server/cpu_server.h"
#include "tests/server/raw_stream.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;

const DenseTensor kTwo = Filled({1, 1}, 2);

TEST(StopTest, TurnsUnreadyServesOnAndAnswersWhatItAccepted) {
  Config config = LoopbackConfig();
  config.shutdown_grace = 2s;
  config.drain_timeout = 5min;
  BusyServer busy(config);
  RawStream idle(busy.server, "Execute");
  RawStream watch(busy.server, "/grpc.health.v1.Health/Watch");
  watch.Write("");
  EXPECT_EQ(watch.ReadBytes(), "\x08\x01");
  std::jthread stopping([&] { busy.server.Stop(); });
  Await([&] { return !busy.server.IsServing(); });
  const PendingReply in_grace = busy.server.client().async().Gemm(kTwo, kTwo);
  EXPECT_EQ(watch.ReadBytes(), "\x08\x02");
  EXPECT_THAT(watch.Finish(), HasError(StatusCode::kUnavailable, "the server is stopping"));
  // An open stream is ended, and not waited for.
  EXPECT_FALSE(idle.ReadBytes());
  EXPECT_THAT(idle.Finish(), HasError(StatusCode::kUnavailable, "the server is stopping"));
  busy.gate->SetOpen(true);
  EXPECT_OK(busy.first->Wait());
  EXPECT_OK(in_grace.Wait());
  stopping.join();
  busy.gate = nullptr;
  EXPECT_THAT(busy.server.client().Gemm(kTwo, kTwo),
              HasError(StatusCode::kUnavailable, busy.server.address()));
}

TEST(StopTest, WaitsForARunningCallWhoseClientHasGone) {
  Config config = LoopbackConfig();
  config.drain_timeout = {};
  config.metrics_listen = "off";
  BusyServer busy(config);
  std::atomic<bool> stopped = false;
  std::jthread stopping([&] {
    busy.server.Stop();
    stopped = true;
  });
  EXPECT_THAT(busy.first->Wait(), HasError(StatusCode::kUnavailable, ""));
  // Time for a server that did not wait to take its transport apart.
  std::this_thread::sleep_for(300ms);
  EXPECT_FALSE(stopped);
  std::exchange(busy.gate, nullptr)->SetOpen(true);
}

TEST(HealthTest, KnowsNoOtherService) {
  const TestServer server(NewCpu());
  EXPECT_THAT(server.RawCall("/grpc.health.v1.Health/Check", "\x0a\x01x"), IsNotFound(""));
  RawStream watch(server, "/grpc.health.v1.Health/Watch");
  watch.Write("\x0a\x01x");
  EXPECT_EQ(watch.ReadBytes(), "\x08\x03");
}

class ReplicasTest : public testing::Test {
 protected:
  static constexpr char kGemms[] = R"(matlane_calls_total{operator="Gemm",status="OK"})";

  ReplicasTest() {
    for (auto& replica : replicas_) addresses_.push_back(replica.emplace(NewCpu()).address());
    client_ = Client::Connect("ipv4:" + absl::StrJoin(addresses_, ","), {.retry_for = 3s}).value();
  }

  void Restart(int index) {
    Config config = LoopbackConfig();
    config.listen = addresses_[index];
    replicas_[index]->Stop();
    replicas_[index].emplace(NewCpu(), config);
  }

  int Holder() const { return replicas_[0]->Metric("matlane_resident_tensors") > 0 ? 0 : 1; }

  std::array<std::optional<TestServer>, 2> replicas_;
  std::vector<std::string> addresses_;
  std::optional<Client> client_;
};

TEST_F(ReplicasTest, CallsAreSpreadAndHandlesStayOnOne) {
  for (const bool streamed : {false, true}) {
    const std::array before = {replicas_[0]->Metric(kGemms), replicas_[1]->Metric(kGemms)};
    Await([&] {
      EXPECT_OK(streamed ? client_->async().Gemm(kTwo, kTwo).Wait() : client_->Gemm(kTwo, kTwo));
      return replicas_[0]->Metric(kGemms) > before[0] && replicas_[1]->Metric(kGemms) > before[1];
    });
  }
  std::vector<Tensor> held = {client_->Put(kTwo).value()};
  for (int i = 0; i < 4; ++i) {
    held.push_back(client_->async().Relu(kTwo, 0, {.keep = true}).Wait().value().result());
    held.push_back(client_->Add(held.back(), held.front(), {.keep = true}).value().result());
    EXPECT_EQ(ValuesOf(client_->async().Gemm(held.back(), held.front()).Wait()->result())[0], 8);
    EXPECT_OK(client_->Get(client_->Borrow(held.back().handle()->token).value()));
    // Results too large for a message are fetched from whichever replica has them.
    EXPECT_OK(client_->Gemm(Filled({2100, 1}, 1), Filled({1, 2100}, 1)));
  }
  EXPECT_EQ(replicas_[Holder()]->Metric("matlane_resident_tensors"), held.size());
}

TEST_F(ReplicasTest, ANewClientsHandlesWorkBeforeItHasSeenEveryReplica) {
  const Handle two = client_->Put(kTwo).value();
  for (int i = 0; i < 50; ++i)
    ASSERT_OK(i % 2 == 0 ? client_->Gemm(two, two) : client_->async().Gemm(two, two).Wait());
}

TEST_F(ReplicasTest, ARollingRestartFailsNoCall) {
  std::atomic<int> calls = 0;
  const Handle restored = client_->Put(kTwo, {.restore = true}).value();
  const auto keep_calling = [&](const std::stop_token& stop, bool streamed, const Tensor& b) {
    for (; !stop.stop_requested(); ++calls) {
      const auto reply = streamed ? client_->async().Gemm(kTwo, b).Wait() : client_->Gemm(kTwo, b);
      ASSERT_OK(reply);
      ASSERT_EQ(ValuesOf(reply->result())[0], 4);
    }
  };
  std::vector<std::jthread> callers;
  for (const bool streamed : {false, true}) {
    callers.emplace_back(keep_calling, streamed, kTwo);
    callers.emplace_back(keep_calling, streamed, restored);
  }
  for (const int index : {0, 1}) {
    Restart(index);
    const int before = calls;
    Await([&] { return calls > before + 100; });
  }
}

TEST_F(ReplicasTest, ALostHandleIsADistinctErrorUnlessItIsRestored) {
  const Handle plain = client_->Put(kTwo).value();
  const Handle restored = client_->Put(kTwo, {.restore = true}).value();
  const int holder = Holder();
  Restart(holder);
  EXPECT_THAT(client_->Gemm(kTwo, plain), IsNotFound("before this server restarted"));
  EXPECT_EQ(ValuesOf(client_->Get(restored).value())[0], 2);
  const Handle doomed = client_->Put(kTwo).value();
  replicas_[Holder()]->Stop();
  EXPECT_OK(client_->async().Gemm(kTwo, restored).Wait());
  EXPECT_THAT(client_->Gemm(kTwo, doomed), IsNotFound("lost with its replica"));
  EXPECT_OK(client_->Release(restored));
  EXPECT_THAT(client_->Gemm(kTwo, restored), IsNotFound("released"));
}

TEST(ConnectionAgeTest, CallsAndHandlesOutliveTheirConnections) {
  Config config = LoopbackConfig();
  config.max_connection_age = 100ms;
  const TestServer server(NewCpu(), config, {});
  const Handle two = server.client().Put(kTwo).value();
  for (const auto end = Clock::now() + 1s; Clock::now() < end;) {
    ASSERT_OK(server.client().Gemm(two, two));
    ASSERT_OK(server.client().async().Gemm(two, two).Wait());
  }
}

}  // namespace
}  // namespace matlane::server
