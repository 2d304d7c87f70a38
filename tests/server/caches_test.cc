// What the server keeps only to save time is charged, bounded, and gives way.

#include <fstream>

#include "matlane/v1/service.pb.h"
#include "tests/server/cpu_server.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

constexpr int64_t kMiB = 1 << 20;

Config WithMemory(int64_t bytes) {
  Config config = LoopbackConfig();
  config.memory_limit = bytes;
  return config;
}

absl::StatusOr<Reply> AddNumber(const Client& client, double number) {
  Program program;
  const Tensor y = program.Add(program.Input(), Filled({}, number));
  return client.Run(program, {Filled({2}, 1)}, {y});
}

TEST(ProgramCacheTest, ItIsChargedAndBoundedAndGivesWayToACall) {
  const TestServer server(NewCpu(), WithMemory(4 * kMiB));
  for (int i = 0; i < 200; ++i)
    ASSERT_EQ(ValuesOf(AddNumber(server.client(), i)->result()), Numbers(2, i + 1));
  const double cached = server.Metric(kProgramCache);
  EXPECT_GT(cached, 200 << 10);
  EXPECT_LE(cached, 256 << 10);
  server.AwaitMetric(kHostMemory, cached);

  // With its result, it takes all the memory but 150 KiB.
  const Handle x = server.client().Put(Filled({(4 * kMiB - (150 << 10)) / 8}, 1)).value();
  EXPECT_OK(server.client().Relu(x));
  EXPECT_LT(server.Metric(kProgramCache), 150 << 10);
}

TEST(ProgramCacheTest, AProgramTooLargeForItStillRuns) {
  const TestServer server(NewCpu(), WithMemory(4 * kMiB));
  Program program;
  Tensor y = program.Input();
  for (int i = 0; i < 300; ++i) y = program.Add(y, Filled({}, 1));
  for (int run = 0; run < 2; ++run) {
    EXPECT_EQ(ValuesOf(server.client().Run(program, {Filled({2}, run)}, {y})->result()),
              Numbers(2, 300 + run));
  }
  server.AwaitMetric(kHostMemory, 0);
}

TEST(ProgramCacheTest, ANameServesOnlyTheTeamThatSentTheSteps) {
  const ScratchFolder folder;
  std::ofstream(folder / "tokens.json") << R"({"teams": [
      {"name": "vision", "tokens": ["vision-token-0123456789"]},
      {"name": "speech", "tokens": ["speech-token-0123456789"]}]})";
  Config config = LoopbackConfig();
  config.token_file = folder / "tokens.json";
  const TestServer server(NewCpu(), config, {.token = "vision-token-0123456789"});
  const auto run = [&](const v1::RunProgramRequest& request, const std::string& team) {
    return server.RawCall("/matlane.v1.TensorService/RunProgram", request.SerializeAsString(), "",
                          team + "-token-0123456789");
  };

  v1::RunProgramRequest by_name;
  v1::DenseTensor& x = *by_name.add_inputs()->mutable_dense();
  x.set_dtype(v1::DTYPE_FLOAT32);
  x.add_numbers(1);
  v1::RunProgramRequest whole = by_name;
  whole.add_steps()->mutable_reshape()->mutable_x()->set_input(0);
  whole.add_outputs()->mutable_step_result();
  v1::OperatorReply reply;
  ASSERT_TRUE(reply.ParseFromString(run(whole, "vision").value()));
  by_name.set_prepared_program(reply.prepared_program());

  EXPECT_OK(run(by_name, "vision"));
  EXPECT_THAT(run(by_name, "speech"),
              HasError(absl::StatusCode::kFailedPrecondition, "send its steps"));
  EXPECT_EQ(server.Metric(R"(matlane_team_program_cache_bytes{team="speech"})"), 0);
  whole.set_prepared_program(reply.prepared_program());
  EXPECT_THAT(run(whole, "vision"), IsInvalid("also a prepared_program"));
  by_name.clear_inputs();
  EXPECT_THAT(run(by_name, "vision"), IsInvalid("takes 1 inputs, but was given 0"));
}

class PackedWeightsTest : public testing::Test {
 protected:
  // Gives what packed weights then hold, in whole mebibytes.
  int64_t MultiplyBy(const Handle& weights, const CallOptions& call = {}) const {
    const auto reply =
        server_.client().Gemm(Filled({16, 1024}, 1), weights, {.trans_b = true}, call);
    EXPECT_EQ(ValuesOf(reply.value().result()), Numbers(16 * 1024, 2048));
    return static_cast<int64_t>(server_.Metric("matlane_packed_weight_bytes")) / kMiB;
  }

  Handle PutFourMiB() const { return server_.client().Put(Filled({1024, 1024}, 2)).value(); }

  // Resident tensors may take 15 MiB.
  const TestServer server_{NewCpu(), WithMemory(20 * kMiB)};
};

TEST_F(PackedWeightsTest, TheyAreMadeOnceAtTheSecondUseAndGoWithTheirTensor) {
  const Handle weights = PutFourMiB();
  for (int use = 0; use < 2; ++use) EXPECT_EQ(MultiplyBy(weights, {.reproducible = true}), 0);
  for (const int expected : {0, 4, 4}) EXPECT_EQ(MultiplyBy(weights), expected);
  server_.AwaitMetric(kHostMemory, server_.Metric("matlane_resident_bytes") +
                                       server_.Metric("matlane_packed_weight_bytes"));
  EXPECT_OK(server_.client().Release(weights));
  server_.AwaitMetric(kHostMemory, 0);
}

TEST_F(PackedWeightsTest, TheyGiveWayToATensorAndComeBackWhenThereIsRoom) {
  const Handle weights = PutFourMiB();
  for (const int expected : {0, 4}) EXPECT_EQ(MultiplyBy(weights), expected);
  const Handle others[] = {PutFourMiB(), PutFourMiB()};
  EXPECT_EQ(MultiplyBy(weights), 0);
  for (const Handle& other : others) EXPECT_OK(server_.client().Release(other));
  EXPECT_EQ(MultiplyBy(weights), 4);
}

}  // namespace
}  // namespace matlane::server
