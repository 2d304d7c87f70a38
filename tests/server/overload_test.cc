// The budget against clients that are greedy, slow or careless.

#include "matlane/v1/service.pb.h"
#include "proto/codec.h"
#include "proto/wire.h"
#include "tests/server/cpu_server.h"
#include "tests/server/raw_stream.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;

// A small request for a result of 4 MiB.
std::string OuterProduct() {
  WireWriter request;
  request.Message(v1::GemmRequest::kAFieldNumber, [&] { Encode(Filled({1024, 1}, 1), request); });
  request.Message(v1::GemmRequest::kBFieldNumber, [&] { Encode(Filled({1, 1024}, 1), request); });
  return request.ToString();
}

TEST(OverloadTest, AFullServerSaysWhenToTryAgain) {
  Config config = LoopbackConfig();
  config.memory_limit = 8 << 20;
  const BusyServer busy(config);
  const Client& client = busy.server.client();
  const DenseTensor column = Filled({1024, 1}, 1);
  const PendingReply accepted = client.async().Gemm(column, column, {.trans_b = true});
  busy.server.AwaitMetric("matlane_device_queue_depth", 1);

  RawStream stock(busy.server, "Gemm", {{kRequestBytesKey, "9000"}});
  stock.Write(OuterProduct());
  EXPECT_THAT(stock.Finish(), IsExhausted("but other calls hold"));
  EXPECT_GE(std::stoi(stock.Trailer(kRetryAfterKey)), 10);
  EXPECT_EQ(stock.Trailer(kRequestIdKey).size(), 16);
  EXPECT_GE(RetryAfter(client.Gemm(column, column, {.trans_b = true}).status()), 10ms);
  const Client other = Client::Connect(busy.server.address()).value();
  EXPECT_GE(RetryAfter(other.async().Gemm(column, column, {.trans_b = true}).Wait().status()),
            10ms);
  // Waiting cannot help this one.
  const absl::Status too_large =
      client.Gemm(Filled({4096, 1}, 1), column, {.trans_b = true}).status();
  EXPECT_THAT(too_large, IsExhausted("--memory-limit"));
  EXPECT_EQ(RetryAfter(too_large), std::nullopt);
}

TEST(OverloadTest, ARequestInFlightAndAnUnreadReplyAreCharged) {
  const TestServer server(NewCpu());
  const RawStream silent(server, "Gemm", {{kRequestBytesKey, "1048576"}});
  Await([&] { return server.Metric(kHostMemory) >= 1 << 20; });
  RawStream deaf(server, "Gemm");
  deaf.Write(OuterProduct());
  server.AwaitMetric(R"(matlane_calls_total{operator="Gemm",status="OK"})", 1);
  EXPECT_GE(server.Metric(kHostMemory), 5 << 20);
}

TEST(OverloadTest, AClientThatStallsLosesItsCall) {
  Config config = LoopbackConfig();
  config.stall_timeout = 500ms;
  const TestServer server(NewCpu(), config);
  RawStream silent(server, "Gemm");
  RawStream silent_upload(server, "Upload");
  RawStream idle(server, "Execute");
  RawStream deaf(server, "Gemm");
  deaf.Write(OuterProduct());
  RawStream deaf_stream(server, "Execute");
  v1::ExecuteRequest calls;
  ASSERT_TRUE(calls.add_calls()->mutable_call()->mutable_gemm()->ParseFromString(OuterProduct()));
  deaf_stream.Write(calls.SerializeAsString());
  server.AwaitMetric(R"(matlane_calls_total{operator="Gemm",status="OK"})", 2);
  server.AwaitMetric(kHostMemory, 0);
  EXPECT_THAT(idle.Finish(), HasError(absl::StatusCode::kUnavailable, "idle"));
  for (RawStream* stalled : {&silent, &silent_upload, &deaf, &deaf_stream}) {
    EXPECT_THAT(stalled->Finish(), HasError(absl::StatusCode::kCancelled, ""));
  }
}

TEST(OverloadTest, AMessageOfTinyFieldsIsChargedWhatParsingTakes) {
  Config config = LoopbackConfig();
  config.memory_limit = 32 << 20;
  const TestServer server(NewCpu(), config);
  std::string empty_steps;
  for (int i = 0; i < 1 << 20; ++i) empty_steps.append("\x1a\x00", 2);
  EXPECT_THAT(server.RawCall("/matlane.v1.TensorService/RunProgram", empty_steps),
              IsExhausted("but the server's limit is 32 MiB"));
  EXPECT_THAT(server.RawCall("/matlane.v1.TensorService/Release", empty_steps),
              IsExhausted("one without tensors may take 64 KiB"));
}

TEST(OverloadTest, NumbersCountTowardsTheMessageLimit) {
  const TestServer server(NewCpu());
  v1::RunProgramRequest request;
  request.mutable_options()->set_numbers(true);
  v1::ReshapeRequest& step = *request.add_steps()->mutable_reshape();
  WireWriter x;
  Encode(Filled({1 << 16}, 1, DType::kInt8), x);
  ASSERT_TRUE(step.mutable_x()->ParseFromString(x.ToString()));
  step.add_shape(-1);
  for (int i = 0; i < 255; ++i) request.add_outputs()->mutable_step_result();
  EXPECT_THAT(server.RawCall("RunProgram", request.SerializeAsString()),
              IsExhausted("the result would be 127.5 MiB"));
}

TEST(OverloadTest, ARunningCallStopsWhenItsCallerGivesUp) {
  const TestServer server(NewCpu());
  // Many minutes of work, from little memory.
  const Handle square =
      server.client().Put(DenseTensor::Zeros(DType::kFloat32, {4096, 4096}).value()).value();
  Program program;
  Tensor y = square;
  for (int i = 0; i < 1024; ++i) y = program.Gemm(y, square);
  for (const bool streamed : {false, true}) {
    const CallOptions call = {.timeout = 300ms, .keep = true};
    EXPECT_THAT(streamed ? server.client().async().Run(program, {}, {y}, call).Wait()
                         : server.client().Run(program, {}, {y}, call),
                HasError(absl::StatusCode::kDeadlineExceeded, ""));
    Await([&] {
      const double cached =
          server.Metric(kProgramCache) + server.Metric("matlane_packed_weight_bytes");
      return server.Metric(kHostMemory) - cached < 65 << 20;
    });
  }
}

}  // namespace
}  // namespace matlane::server
