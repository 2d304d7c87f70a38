// Repeated runs of a program on real servers.

#include <array>
#include <optional>
#include <thread>
#include <vector>

#include "tests/cpp_client/relay.h"
#include "tests/server/cpu_server.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

using testing::ElementsAre;

DenseTensor Scalar(double value) { return Filled({1, 1}, value); }

// The parameter is whether calls are asynchronous.
class RepeatedRunTest : public testing::TestWithParam<bool> {
 protected:
  static absl::StatusOr<Reply> Run(const Client& client, const Program& program,
                                   const std::vector<Tensor>& inputs, const Tensor& output) {
    return GetParam() ? client.async().Run(program, inputs, {output}).Wait()
                      : client.Run(program, inputs, {output});
  }

  // The output's first element, or -1 after a failure.
  static double First(const Client& client, const Program& program,
                      const std::vector<Tensor>& inputs, const Tensor& output) {
    const absl::StatusOr<Reply> reply = Run(client, program, inputs, output);
    EXPECT_OK(reply);
    return reply.ok() ? ValuesOf(reply->result())[0] : -1;
  }

  static void Restart(std::optional<TestServer>& server, Config config = LoopbackConfig()) {
    config.listen = server->address();
    server->Stop();
    server.emplace(NewCpu(), config);
  }
};

INSTANTIATE_TEST_SUITE_P(Streamed, RepeatedRunTest, testing::Bool());

TEST_P(RepeatedRunTest, SendsItsStepsOncePerServerWhateverTheInputsShape) {
  constexpr int kSteps = 2000;
  // A relay sees nothing of a lane.
  std::optional<TestServer> server(std::in_place, NewCpu(), WithoutLanes());
  const Relay relay(server->address());
  const Client client = Client::Connect(relay.address()).value();
  Program program;
  Tensor sum = program.Input();
  const Handle one = client.Put(Scalar(1), {.restore = true}).value();
  for (int i = 0; i < kSteps; ++i) sum = program.Add(sum, one);
  for (int run = 0; run < 6; ++run) {
    if (run == 3) Restart(server, WithoutLanes());
    const int64_t before = relay.bytes_from_clients();
    EXPECT_EQ(First(client, program, {Filled({run + 1, 1}, run)}, sum), kSteps + run);
    // A step takes more than four bytes.
    EXPECT_EQ(relay.bytes_from_clients() - before > 4 * kSteps, run % 3 == 0) << "run " << run;
  }
}

TEST_P(RepeatedRunTest, SurvivesARestartWithItsRestoredHandles) {
  std::optional<TestServer> server(NewCpu());
  const Client client = Client::Connect(server->address()).value();
  Program program;
  const Tensor x = program.Input();
  const Tensor constant = program.Gemm(x, Scalar(2));
  Program with_handles;
  const Tensor restored =
      with_handles.Gemm(with_handles.Input(), client.Put(Scalar(3), {.restore = true}).value());
  Program doomed;
  const Tensor lost = doomed.Gemm(Scalar(1), client.Put(Scalar(5)).value(), {}, {.name = "head"});
  EXPECT_EQ(First(client, doomed, {}, lost), 5);
  for (int i = 1; i <= 6; ++i) {
    if (i == 3 || i == 5) Restart(server);
    EXPECT_EQ(First(client, program, {Scalar(i)}, constant), 2 * i);
    EXPECT_EQ(First(client, with_handles, {Scalar(i)}, restored), 3 * i);
  }
  EXPECT_THAT(Run(client, doomed, {}, lost), IsNotFound("step 0 (Gemm \"head\"): b: "));
}

TEST_P(RepeatedRunTest, ManyThreadsRunOneProgramOnSeveralClientsAndReplicas) {
  const std::array<TestServer, 2> replicas = {TestServer(NewCpu()), TestServer(NewCpu())};
  const std::string address = "ipv4:" + replicas[0].address() + "," + replicas[1].address();
  const std::array<Client, 2> clients = {Client::Connect(address, kNoRetries).value(),
                                         Client::Connect(address, kNoRetries).value()};
  Program program;
  std::vector<Tensor> sums = {program.Input()};
  for (int i = 0; i < 3; ++i) sums.push_back(program.Add(sums.back(), Scalar(1)));
  std::array<std::jthread, 4> threads;
  for (int t = 0; t < 4; ++t) {
    threads[t] = std::jthread([&, t] {
      for (int i = 0; i < 30; ++i)
        EXPECT_EQ(First(clients[t % 2], program, {Scalar(t)}, sums[1 + i % 3]), t + 1 + i % 3);
    });
  }
}

TEST_P(RepeatedRunTest, ReadsLentOperandsAnewAndCopiedOnesAsTheyWere) {
  const TestServer server(NewCpu());
  // Too large to stay in a step.
  DenseTensor buffer = Filled({20'000}, 1);
  float& first = buffer.mutable_elements<float>()[0];
  Program program;
  const Tensor early = program.Relu(buffer);
  first = 10;
  const Tensor copied = program.Add(early, buffer);
  const Tensor sum = program.Add(copied, buffer, {.lend_operands = true});
  for (const float value : {100.F, 200.F, 300.F}) {
    first = value;
    EXPECT_EQ(First(server.client(), program, {}, sum), 11 + value);
  }
}

TEST_P(RepeatedRunTest, UploadsConstantsThatTogetherExceedAMessage) {
  Config config = LoopbackConfig();
  config.max_message_size = 64 << 10;
  const TestServer server(NewCpu(), config);
  Program program;
  Tensor sum = program.Relu(Filled({20, 1000}, 1));
  for (int i = 1; i <= 40; ++i) sum = program.Add(sum, Filled({1000}, i));
  for (int run = 0; run < 2; ++run) EXPECT_EQ(First(server.client(), program, {}, sum), 821);
}

TEST_P(RepeatedRunTest, KeepsNoReleasedHandleAlive) {
  const TestServer server(NewCpu());
  const Handle weights = server.client().Put(Dense({1, 2}, {2, 3})).value();
  Program program;
  const Tensor y = program.Gemm(Scalar(2), weights);
  EXPECT_THAT(ValuesOf(Run(server.client(), program, {}, y).value().result()), ElementsAre(4, 6));
  ASSERT_OK(server.client().Release(weights));
  EXPECT_THAT(Run(server.client(), program, {}, y), IsNotFound("step 0 (Gemm): b: "));
}

}  // namespace
}  // namespace matlane::server
