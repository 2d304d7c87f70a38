#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <thread>
#include <vector>

#include "absl/strings/str_replace.h"
#include "matlane/v1/service.pb.h"
#include "tensor/io/tensor_file.h"
#include "tests/cpp_client/environment.h"
#include "tests/cpp_client/fake_service.h"
#include "tests/cpp_client/relay.h"
#include "tests/server/cpu_server.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;
using testing::ElementsAre;

const DenseTensor kOne = Filled({1, 1}, 1);

TEST(ConnectTest, ProxyVariablesDivertNothing) {
  const TestServer server(NewCpu());
  const Relay proxy(server.address());
  const std::string url = "http://" + proxy.address();
  const Environment environment = {{"grpc_proxy", url},
                                   {"https_proxy", url},
                                   {"http_proxy", url},
                                   {"no_proxy", ""},
                                   {"no_grpc_proxy", ""},
                                   {"GRPC_ADDRESS_HTTP_PROXY", proxy.address()},
                                   {"GRPC_ADDRESS_HTTP_PROXY_ENABLED_ADDRESSES", "127.0.0.0/8"}};
  EXPECT_OK(Client::Connect(server.address(), {.timeout = 30s, .token = "secret"}));
  EXPECT_EQ(proxy.connections(), 0);
}

TEST(ConnectTest, ATokenIsRefusedBeforeConnecting) {
  const TestServer server(NewCpu());
  const Relay relay(server.address());
  // This spelling of 127.0.0.1 is not among those that count as local.
  const std::string mapped =
      absl::StrReplaceAll(relay.address(), {{"127.0.0.1", "ipv6:[::ffff:127.0.0.1]"}});
  EXPECT_THAT(Client::Connect(mapped, {.token = "secret"}),
              HasError(StatusCode::kInvalidArgument, "plain text"));
  EXPECT_EQ(relay.connections(), 0);
}

TEST(ConnectTest, WithNoServerTheErrorSaysHowToGetOne) {
  const ScratchFolder folder;
  EXPECT_THAT(Client::Connect("unix:" + std::string(folder / "none")),
              HasError(StatusCode::kUnavailable, "the matlane-server wheel"));
}

TEST(OperandsTest, AreReadWhenTheyArePassedUnlessLent) {
  const TestServer server(NewCpu());
  const DenseTensor buffer = Filled({1, 1}, 0);
  Program program;
  std::vector<Tensor> outputs;
  std::vector<PendingReply> pending;
  for (int i = 1; i <= 3; ++i) {
    buffer.buffer().as<float>()[0] = static_cast<float>(i);
    outputs.push_back(program.Gemm(buffer, kOne));
    pending.push_back(server.client().async().Gemm(buffer, kOne));
  }
  outputs.push_back(program.Gemm(buffer, kOne, {}, {.lend_operands = true}));
  buffer.buffer().as<float>()[0] = 9;
  for (const Reply& reply : {server.client().Run(program, {}, outputs).value(),
                             server.client().async().Run(program, {}, outputs).Wait().value()}) {
    std::vector<double> values;
    values.reserve(reply.results.size());
    for (const Tensor& result : reply.results) values.push_back(ValuesOf(result)[0]);
    EXPECT_THAT(values, ElementsAre(1, 2, 3, 9));
  }
  for (int i = 0; i < 3; ++i) EXPECT_EQ(ValuesOf(pending[i].Wait().value().result())[0], i + 1);
}

class FullServerTest : public testing::Test {
 protected:
  static Config Small() {
    Config config = LoopbackConfig();
    config.memory_limit = 68 << 20;
    return config;
  }

  Client Connect(std::chrono::nanoseconds retry_for) const {
    return Client::Connect(busy_.server.address(), {.retry_for = retry_for}).value();
  }

  // Its result takes 40 MiB.
  PendingReply Large(const Client& client, const CallOptions& call = {}) const {
    return client.async().Gemm(column_, column_, {.trans_b = true}, call);
  }

  BusyServer busy_{Small()};
  const DenseTensor column_ = Filled({3240, 1}, 1);
};

TEST_F(FullServerTest, CallsWaitForRoomWithinRetryFor) {
  const PendingReply occupant = Large(busy_.server.client());
  Await([&] { return busy_.server.Metric(kHostMemory) > 40e6; });
  EXPECT_TRUE(RetryAfter(Large(busy_.server.client()).Wait().status()));

  const Client brief = Connect(300ms);
  const Clock::time_point start = Clock::now();
  EXPECT_TRUE(RetryAfter(brief.Gemm(column_, column_, {.trans_b = true}).status()));
  EXPECT_TRUE(RetryAfter(Large(brief).Wait().status()));
  EXPECT_GT(Clock::now() - start, 500ms);

  const Client patient = Connect(1h);
  const absl::Status never = patient.Gemm(Filled({9000, 1}, 1), Filled({1, 9000}, 1)).status();
  EXPECT_THAT(never, HasError(StatusCode::kResourceExhausted, ""));
  EXPECT_FALSE(RetryAfter(never));

  const PendingReply cancelled = Large(patient);
  const PendingReply streamed = Large(patient);
  const std::jthread unary([&] { EXPECT_OK(patient.Gemm(column_, column_, {.trans_b = true})); });
  const std::jthread upload([&] { EXPECT_OK(patient.Reshape(Filled({7 << 20}, 1), {-1})); });
  std::this_thread::sleep_for(300ms);
  cancelled.Cancel();
  EXPECT_THAT(cancelled.Wait(), HasError(StatusCode::kCancelled, ""));
  EXPECT_FALSE(streamed.ready());
  busy_.gate->SetOpen(true);
  EXPECT_EQ(ValuesOf(streamed.Wait().value().result()).back(), 1);
}

TEST(BlockingCallsTest, ShareAStreamOnceSeveralAreUnderWay) {
  std::atomic<bool> streamed = false;
  const FakeService service(
      [&](const std::string& method, const std::string&) -> absl::StatusOr<std::string> {
        if (method == "GetInfo") {
          v1::GetInfoReply info;
          info.set_max_message_bytes(1 << 20);
          return info.SerializeAsString();
        }
        if (method == "Execute") streamed = true;
        // A call is tried again, and so stays under way, until then.
        return streamed ? absl::InvalidArgumentError("refused") : absl::UnavailableError("not yet");
      });
  const Client client = Client::Connect(service.address()).value();
  std::array<std::jthread, 5> callers;
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] { EXPECT_FALSE(client.Gemm(kOne, kOne).ok()); });
  }
  callers = {};
  EXPECT_TRUE(streamed);
}

TEST(BlockingCallsTest, ThatShareAStreamGetTheirOwnResultsErrorsAndDeadlines) {
  Config config = LoopbackConfig();
  config.max_lanes = 0;
  BusyServer busy(config);
  const Client& client = busy.server.client();
  constexpr int kCallers = 12;
  std::vector<std::jthread> callers;
  callers.reserve(kCallers);
  for (int i = 0; i < kCallers; ++i) {
    callers.emplace_back([&client, i] {
      EXPECT_THAT(ValuesOf(client.Gemm(Filled({1, 1}, i), kOne).value().result()), ElementsAre(i));
    });
  }
  busy.server.AwaitMetric("matlane_device_queue_depth", kCallers);
  EXPECT_THAT(client.Gemm(kOne, Filled({2, 1}, 1)), HasError(StatusCode::kInvalidArgument, ""));
  EXPECT_THAT(client.Gemm(kOne, kOne, {}, {.timeout = 50ms}),
              HasError(StatusCode::kDeadlineExceeded, ""));
  busy.gate->SetOpen(true);
}

TEST(VersionTest, AHandleFindsTheReplicaThatHasItsVersion) {
  const std::array<ScratchFolder, 2> folders;
  std::array<std::optional<TestServer>, 2> replicas;
  for (int i = 0; i < 2; ++i) {
    ASSERT_OK(io::WriteTensors(std::array{folders[i] / "w.npy"},
                               std::array{Tensor(Filled({1, 1}, i + 1))}));
    Config config = LoopbackConfig();
    config.preload = folders[i] / "";
    replicas[i].emplace(NewCpu(), config);
  }
  const Client client =
      Client::Connect("ipv4:" + replicas[0]->address() + "," + replicas[1]->address()).value();
  const Handle first = client.Preloaded("w").value();
  Handle second;
  Await([&] { return (second = client.Preloaded("w").value()).version != first.version; });
  const double value = ValuesOf(client.Get(first).value())[0];
  for (int i = 0; i < 6; ++i) {
    EXPECT_EQ(ValuesOf(client.Gemm(kOne, first).value().result())[0], value);
    EXPECT_EQ(ValuesOf(client.async().Gemm(kOne, second).Wait().value().result())[0], 3 - value);
  }
}

TEST(SilenceTest, ASuspendedReplicaIsLeftOutAndKeepsItsHandles) {
  // A relay cannot freeze a lane.
  const std::array<TestServer, 2> replicas = {TestServer(NewCpu(), WithoutLanes()),
                                              TestServer(NewCpu(), WithoutLanes())};
  std::array<Relay, 2> relays = {Relay(replicas[0].address()), Relay(replicas[1].address())};
  const Client client =
      Client::Connect("ipv4:" + relays[0].address() + "," + relays[1].address()).value();
  Await([&] {
    EXPECT_OK(client.Gemm(kOne, kOne));
    return std::all_of(replicas.begin(), replicas.end(), [](const TestServer& replica) {
      return replica.Metric(R"(matlane_calls_total{operator="Gemm",status="OK"})") > 0;
    });
  });
  const Handle handle = client.Put(kOne).value();
  Relay& holder = relays[replicas[0].Metric("matlane_resident_tensors") > 0 ? 0 : 1];
  holder.SetFrozen(true);
  // Calls take turns, so some of these reach the silent replica. Half a lease is ample.
  const Clock::time_point half_a_lease = After(30s);
  for (int i = 0; i < 20; ++i) {
    const CallOptions call = {.timeout = half_a_lease - Clock::now()};
    ASSERT_OK(i < 10 ? client.Gemm(kOne, kOne, {}, call)
                     : client.async().Gemm(kOne, kOne, {}, call).Wait());
  }
  holder.SetFrozen(false);
  EXPECT_EQ(ValuesOf(client.Get(handle).value())[0], 1);
}

TEST(SilenceTest, AClientThatStaysConnectedKeepsItsHandlesPastTheirLease) {
  Config config = LoopbackConfig();
  config.lease = 200ms;
  const TestServer server(NewCpu(), config);
  Relay relay(server.address());
  const Client client = Client::Connect(relay.address()).value();
  // This opens the client's hold. Nothing shows when it has arrived, so a try may come too soon.
  const Handle first = client.Put(kOne).value();
  Await([&] {
    const Handle handle = client.Put(kOne).value();
    relay.SetFrozen(true);
    std::this_thread::sleep_for(5 * config.lease);
    relay.SetFrozen(false);
    return client.Get(handle).ok();
  });
}

}  // namespace
}  // namespace matlane::server
