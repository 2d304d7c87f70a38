// The server's own behaviour, through real connections.

#include <thread>

#include "matlane/v1/service.pb.h"
#include "proto/codec.h"
#include "tests/server/cpu_server.h"
#include "tests/server/server_suite.h"
#include "tests/server/test_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

constexpr char kGemm[] = "/matlane.v1.TensorService/Gemm";

INSTANTIATE_TEST_SUITE_P(Host, ServerTest, testing::Values(kernels::BackendFactory{"cpu", NewCpu}),
                         kernels::NameOf);

const DenseTensor kOne = Filled({1, 1}, 1);

absl::StatusOr<v1::OperatorReply> GemmFromJson(const TestServer& server, const std::string& json) {
  const absl::StatusOr<std::string> bytes = server.RawCall(kGemm, FromJson<v1::GemmRequest>(json));
  if (!bytes.ok()) return bytes.status();
  v1::OperatorReply reply;
  EXPECT_TRUE(reply.ParseFromString(*bytes));
  return reply;
}

// As a stock client would send it.
std::string GemmBytes(const Tensor& a, const Tensor& b) {
  WireWriter request;
  request.Message(v1::GemmRequest::kAFieldNumber, [&] { Encode(a, request); });
  request.Message(v1::GemmRequest::kBFieldNumber, [&] { Encode(b, request); });
  return request.ToString();
}

std::string WithA(const std::string& dense) {
  return R"({"options": {"numbers": true}, "a": {"dense": {)" + dense +
         R"(}}, "b": {"dense": {"dtype": "DTYPE_FLOAT32", "shape": [1, 1], "numbers": [3]}}})";
}

TEST(WireTest, AlphaDefaultsToOneInARawRequest) {
  const TestServer server(NewCpu());
  const auto reply =
      GemmFromJson(server, WithA(R"("dtype": "DTYPE_FLOAT32", "shape": [1, 1], "numbers": [2])"));
  ASSERT_OK(reply);
  EXPECT_THAT(reply->results(0).dense().numbers(), ElementsAre(6));
  EXPECT_EQ(reply->stats().batch_size(), 1);
}

TEST(WireTest, MalformedRequestsAreNamed) {
  const TestServer server(NewCpu());
  for (const auto& [dense, message] : std::vector<std::pair<std::string, std::string>>{
           {R"("dtype": 2, "shape": [4294967296, 4294967296, 4])",
            "a: the size of shape [4294967296, 4294967296, 4] overflows"},
           {R"("dtype": 2, "shape": [1, -1])", "a: shape [1, -1] has a negative dimension"},
           {R"("dtype": 2, "shape": [1, 1], "data": "AAA=")", "needs 4 bytes, but the data has 2"},
           {R"("dtype": 2, "shape": [1, 1], "numbers": [1, 2])",
            "a has shape [1, 1], but 2 numbers"},
           {R"("dtype": 2, "numbers": [1], "data": "AAAAAA==")", "a has both data and numbers"},
           {R"("dtype": 5, "numbers": [1.5])", "a.numbers[0] is 1.5, which is not an exact int8"},
           {R"("dtype": 9, "data": "Ag==")", "a bool is 0 or 1"},
           {R"("numbers": [1])", "a.dtype is missing"},
           {R"("dtype": 77)", "a.dtype is 77"},
           {R"("dtype": 2, "shape": [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1])", "a has rank 11"}}) {
    EXPECT_THAT(GemmFromJson(server, WithA(dense)), IsInvalid(message));
  }
  EXPECT_THAT(GemmFromJson(server, "{}"), IsInvalid(" is missing"));
  EXPECT_THAT(server.RawCall(kGemm, "\xff\xff"), IsInvalid("not a valid matlane.v1.GemmRequest"));
  EXPECT_THAT(server.RawCall(kGemm, std::string(1 << 20, 0x7b)), IsInvalid("not a valid"));
  EXPECT_THAT(server.RawCall(kGemm, "", "-1"), IsInvalid("matlane-request-bytes"));
  EXPECT_THAT(server.client().Gemm(kOne, kOne, {}, {.priority = 11}),
              IsInvalid("options.priority is 11"));
  EXPECT_THAT(server.client().Gemm(kOne, kOne, {}, {.name = std::string(257, 'x')}),
              IsInvalid("options.name"));
  EXPECT_THAT(server.client().Gemm(kOne, Vector({1, 2}), {}, {.name = "two\nlines"}),
              IsInvalid("call \"two\\nlines\": a has shape [1, 1] and b has shape [2]"));
}

TEST(WireTest, EveryRpcOfTheProtoIsServed) {
  const TestServer server(NewCpu());
  const ServerInfo info = server.client().GetInfo().value();
  const auto* service = v1::GetInfoReply::descriptor()->file()->service(0);
  std::vector<std::string> declared;
  declared.reserve(service->method_count());
  const google::protobuf::Descriptor* call = v1::OperatorCall::descriptor();
  for (int i = 0; i < service->method_count(); ++i) {
    const auto* rpc = service->method(i);
    const std::string name(rpc->name());
    EXPECT_THAT(server.RawCall("/matlane.v1.TensorService/" + name, "\xff"),
                IsInvalid(std::string(rpc->input_type()->name())));
    if (i >= call->field_count()) continue;
    declared.push_back(name);
    EXPECT_EQ(call->FindFieldByNumber(i + 1)->message_type(), rpc->input_type());
    EXPECT_EQ(rpc->input_type()->field(0)->message_type(), v1::CallOptions::descriptor());
  }
  EXPECT_EQ(info.operators, declared);
  EXPECT_EQ(info.backend, "cpu");
  EXPECT_EQ(info.max_message_bytes, 16 << 20);
  EXPECT_TRUE(server.IsServing());
  EXPECT_TRUE(server.IsServing("matlane.v1.TensorService"));
  // A reflection request whose field 7 asks for the list of services.
  EXPECT_THAT(server
                  .RawCall("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
                           std::string("\x3a\x00", 2))
                  .value(),
              testing::HasSubstr("matlane.v1.TensorService"));
}

TEST(LimitTest, TooLargeIsRefusedWithWhatIsAllowed) {
  Config config = LoopbackConfig();
  config.memory_limit = 24 << 20;
  config.max_message_size = 8 << 20;
  const TestServer server(NewCpu(), config);
  const Client& client = server.client();
  EXPECT_THAT(client.Gemm(Filled({1'000'000, 1}, 1), Filled({1, 1'000'000}, 1)),
              IsExhausted("needs 3.638 TiB of memory, but the server's limit is 24 MiB"));
  EXPECT_THAT(
      server.RawCall(kGemm, GemmBytes(Filled({1'000'000, 1}, 1), Filled({1, 1'000'000}, 1))),
      IsExhausted("the result would be 3.638 TiB, but the limit on a message is 8 MiB"));
  EXPECT_THAT(server.RawCall(kGemm, "", std::to_string(12 << 20)),
              IsExhausted("the request is 12 MiB"));
  EXPECT_THAT(server.RawCall(kGemm, "", std::to_string((8 << 20) + 1)), IsExhausted("1 B less"));
  EXPECT_THAT(server.RawCall(kGemm, std::string(9 << 20, 'x')), IsExhausted("larger than max"));
  EXPECT_THAT(server.RawCall(kGemm, std::string(9 << 20, 'x'), "1"),
              IsExhausted("larger than max"));
  // Only the data shows that this must be sorted, and what that takes.
  EXPECT_THAT(client.SparseCooTensor(Filled({1, 400'000}, 0, DType::kInt32), Filled({400'000}, 1)),
              IsExhausted("but the server's limit is 24 MiB"));
  EXPECT_EQ(ValuesOf(client.Relu(Filled({1 << 20}, 2)).value().result()), Numbers(1 << 20, 2));
  server.AwaitMetric(kHostMemory, 0);
}

TEST(LimitTest, ABurstOfUndeclaredRequestsWaitsItsTurn) {
  Config config = LoopbackConfig();
  config.memory_limit = 64 << 20;  // Room for three messages of the largest size.
  const TestServer server(NewCpu(), config);
  const std::string bytes = GemmBytes(Filled({1, 20'000}, 1), Filled({20'000, 1}, 1));
  std::vector<std::jthread> callers(64);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] {
      for (int i = 0; i < 4; ++i) EXPECT_OK(server.RawCall(kGemm, bytes));
    });
  }
  callers.clear();
  server.AwaitMetric(kHostMemory, 0);
}

TEST(LimitTest, ASmallRequestMayTurnOutToNeedMuchPreparing) {
  Config config = LoopbackConfig();
  config.memory_limit = 64 << 20;
  const TestServer server(NewCpu(), config);
  const Tensor blocks = server.client()
                            .Convert(Coo({640, 640}, {0, 100, 200, 300, 0, 0, 0, 0}, {1, 2, 3, 4}),
                                     {Layout::kBsr, {{64, 64}}}, {.reproducible = true})
                            .value()
                            .result();
  EXPECT_THAT(blocks.stored_values().shape(), ElementsAre(4, 64, 64));
  EXPECT_EQ(ElementsOf(blocks)[300 * 640], 4);
  EXPECT_THAT(server.client().Convert(Coo({15'000, 15'000}, {0, 0}, {1}),
                                      {Layout::kBsr, {{15'000, 15'000}}}),
              IsExhausted("needs 858.3 MiB"));

  server.AwaitMetric(kHostMemory, 0);
}

class BusyServerTest : public testing::Test, protected BusyServer {
 protected:
  static Config SmallBudget() {
    Config config = LoopbackConfig();
    config.memory_limit = 8 << 20;
    return config;
  }

  BusyServerTest() : BusyServer(SmallBudget()) {}

  PendingReply Start(const CallOptions& call = {}) {
    return server.client().async().Gemm(kOne, kOne, {}, call);
  }
};

TEST_F(BusyServerTest, AFullBudgetRefusesNewCallsAndKeepsAcceptedOnes) {
  const DenseTensor large = Filled({1 << 19}, 1);
  const PendingReply accepted = server.client().async().Relu(large);
  server.AwaitMetric("matlane_device_queue_depth", 1);
  EXPECT_GE(server.Metric(kHostMemory), 4 << 20);
  EXPECT_THAT(server.client().Relu(large), IsExhausted("but other calls hold"));
  gate->SetOpen(true);
  EXPECT_OK(accepted.Wait());
  server.AwaitMetric(kHostMemory, 0);
  EXPECT_OK(server.client().Relu(large));
  EXPECT_EQ(server.Metric(R"(matlane_calls_total{operator="Elementwise",status="OK"})"), 2);
  EXPECT_EQ(
      server.Metric(R"(matlane_calls_total{operator="Elementwise",status="RESOURCE_EXHAUSTED"})"),
      1);
  EXPECT_EQ(server.Metric(R"(matlane_queue_seconds_count{operator="Elementwise"})"), 2);
  EXPECT_EQ(server.Metric(R"(matlane_compute_seconds_count{operator="Gemm"})"), 1);
}

TEST_F(BusyServerTest, CancelledAndExpiredCallsLeaveTheQueue) {
  const PendingReply cancelled = Start();
  server.AwaitMetric("matlane_device_queue_depth", 1);
  cancelled.Cancel();
  EXPECT_THAT(cancelled.Wait(), HasError(StatusCode::kCancelled, ""));
  EXPECT_THAT(Start({.timeout = std::chrono::milliseconds(20)}).Wait(),
              HasError(StatusCode::kDeadlineExceeded, ""));
  server.AwaitMetric("matlane_device_queue_depth", 0);
  EXPECT_FALSE(first->ready());
}

TEST_F(BusyServerTest, DestroyingAClientCancelsItsCalls) {
  std::optional<Client> client = Client::Connect(server.address()).value();
  std::optional<StatusCode> outcome;
  client->async().Gelu(kOne).Then(
      [&](const absl::StatusOr<Reply>& reply) { outcome = reply.status().code(); });
  client.reset();
  EXPECT_EQ(outcome, StatusCode::kCancelled);
}

TEST_F(BusyServerTest, ADeviceFaultFailsEverythingAndEndsServing) {
  const PendingReply queued = Start();
  server.AwaitMetric("matlane_device_queue_depth", 1);
  gate->Fail(absl::InternalError("illegal address"));
  gate->SetOpen(true);
  const auto failed = HasError(StatusCode::kUnavailable, "the device has failed: illegal address");
  EXPECT_THAT(first->Wait(), failed);
  EXPECT_THAT(queued.Wait(), failed);
  EXPECT_THAT(Start().Wait(), failed);
  EXPECT_FALSE(server.IsServing());
  EXPECT_FALSE(server.IsServing("matlane.v1.TensorService"));
  EXPECT_TRUE(server.device_failed());
}

TEST(LimitTest, DeviceMemoryIsCheckedBeforeQueueing) {
  auto backend = std::make_unique<GatedBackend>(NewCpu());
  backend->mutable_info().memory_limit = 1024;
  const TestServer server(std::move(backend));
  EXPECT_OK(server.client().Relu(Filled({128}, 1)));
  EXPECT_THAT(server.client().Relu(Filled({129}, 1)), IsExhausted("--device-memory-limit"));
}

TEST(StartTest, AnAddressInUseIsAnError) {
  const TestServer server(NewCpu());
  Config config = LoopbackConfig();
  config.listen = server.address();
  EXPECT_THAT(Server::Start(config, NewCpu()),
              HasError(StatusCode::kUnavailable, "cannot listen on " + config.listen));
  config = LoopbackConfig();
  config.metrics_listen = server.address();
  EXPECT_THAT(Server::Start(config, NewCpu()),
              HasError(StatusCode::kUnavailable, "cannot serve metrics"));
}

TEST(StartTest, ServesOnAUnixSocket) {
  Config config = {.listen = "unix:" + testing::TempDir() + "matlane-" + std::to_string(getpid()),
                   .metrics_listen = "off"};
  EXPECT_OK(TestServer(NewCpu(), config).client().Gemm(kOne, kOne));
  EXPECT_THAT(Client::Connect(config.listen),
              HasError(StatusCode::kUnavailable, "server at " + config.listen));
}

}  // namespace
}  // namespace matlane::server
