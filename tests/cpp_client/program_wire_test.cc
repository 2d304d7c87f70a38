// What the client sends for a program, as a fake server sees it.

#include <array>
#include <vector>

#include "tests/cpp_client/fake_program_server.h"
#include "tests/server/test_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

using testing::ElementsAre;
using Mode = FakeProgramServer::Mode;

const DenseTensor kSmall = Filled({2, 2}, 1);

// The parameter is whether calls are asynchronous.
class ProgramWireTest : public testing::TestWithParam<bool> {
 protected:
  absl::Status Run(const Client& client, const Program& program, const std::vector<Tensor>& inputs,
                   const std::vector<Tensor>& outputs) const {
    return (GetParam() ? client.async().Run(program, inputs, outputs).Wait()
                       : client.Run(program, inputs, outputs))
        .status();
  }

  // Gives the number of steps in each request that the run took.
  std::vector<int> StepsSent(const Program& program, const std::vector<Tensor>& inputs,
                             const std::vector<Tensor>& outputs) {
    EXPECT_OK(Run(client_, program, inputs, outputs));
    std::vector<int> steps;
    for (const v1::RunProgramRequest& request : requests_ = server_.TakeRequests()) {
      EXPECT_EQ(request.prepared_program().empty(), !request.steps().empty());
      EXPECT_EQ(request.prepared_program().empty(), !request.outputs().empty());
      steps.push_back(request.steps_size());
    }
    return steps;
  }

  FakeProgramServer server_;
  const Client client_ = Client::Connect(server_.address(), kNoRetries).value();
  std::vector<v1::RunProgramRequest> requests_;
};

INSTANTIATE_TEST_SUITE_P(Streamed, ProgramWireTest, testing::Bool());

TEST_P(ProgramWireTest, StepsGoOnceForEachStateOfAProgramAndChoiceOfOutputs) {
  Program program;
  const Tensor y = program.Gelu(program.Input());
  const Tensor z = program.Relu(y);
  for (const int steps : {2, 0}) {
    EXPECT_THAT(StepsSent(program, {kSmall}, {z}), ElementsAre(steps));
    EXPECT_THAT(StepsSent(program, {kSmall}, {y, z}), ElementsAre(steps));
  }
  program.Gelu(z);
  EXPECT_THAT(StepsSent(program, {kSmall}, {z}), ElementsAre(3));
  EXPECT_THAT(StepsSent(program, {kSmall}, {z}), ElementsAre(0));
}

TEST_P(ProgramWireTest, GoesWholeAgainIfTheServerHasLostIt) {
  Program program;
  const Tensor y = program.Gelu(kSmall);
  EXPECT_THAT(StepsSent(program, {}, {y}), ElementsAre(1));
  for (const Mode mode : {Mode::kKeepsPrograms, Mode::kHasNoRoom, Mode::kPredatesNames}) {
    server_.Reset(mode);
    const std::vector<int> steps = StepsSent(program, {}, {y});
    EXPECT_EQ(steps.front(), 0);
    EXPECT_EQ(steps.back(), 1);
    EXPECT_THAT(StepsSent(program, {}, {y}), ElementsAre(mode == Mode::kKeepsPrograms ? 0 : 1));
    server_.Reset();
    StepsSent(program, {}, {y});
  }
}

TEST_P(ProgramWireTest, AServerThatRefusesTheWholeProgramTooEndsTheCall) {
  Program program;
  const Tensor y = program.Gelu(kSmall);
  StepsSent(program, {}, {y});
  server_.FailWith(absl::FailedPreconditionError("never"));
  EXPECT_THAT(Run(client_, program, {}, {y}),
              HasError(absl::StatusCode::kFailedPrecondition, "never"));
}

TEST_P(ProgramWireTest, AClientOfAnotherServerLeavesTheNameAlone) {
  FakeProgramServer old;
  old.Reset(Mode::kPredatesNames);
  const Client other = Client::Connect(old.address(), kNoRetries).value();
  Program program;
  const Tensor y = program.Gelu(kSmall);
  for (const int steps : {1, 0}) {
    EXPECT_THAT(StepsSent(program, {}, {y}), ElementsAre(steps));
    EXPECT_OK(Run(other, program, {}, {y}));
    EXPECT_EQ(old.TakeRequests().size(), 1);
  }
}

TEST_P(ProgramWireTest, EveryReplicaLearnsIt) {
  std::array<FakeProgramServer, 2> replicas;
  const Client client =
      Client::Connect("ipv4:" + replicas[0].address() + "," + replicas[1].address()).value();
  Program program;
  const Tensor y = program.Gelu(kSmall);
  std::array<bool, 2> learnt = {};
  std::array<bool, 2> used_name = {};
  Await([&] {
    EXPECT_OK(Run(client, program, {}, {y}));
    for (int i = 0; i < 2; ++i) {
      for (const v1::RunProgramRequest& request : replicas[i].TakeRequests())
        request.steps().empty() ? used_name[i] = learnt[i] : learnt[i] = true;
    }
    return used_name[0] && used_name[1];
  });
}

TEST_P(ProgramWireTest, WhatMayChangeTravelsOnceAfterTheDeclaredInputs) {
  const Handle weights = {.token = "weights"};
  const DenseTensor large = Filled({200, 100}, 1);
  const DenseTensor lent = Filled({1}, 1);
  Program program;
  Tensor y = program.Input();
  for (int i = 0; i < 3; ++i) {
    y = program.Gemm(y, weights, {.c = large, .bias = kSmall});
    y = program.Add(y, lent, {.lend_operands = true});
  }
  for (const int declared : {1, 2}) {
    const std::vector<Tensor> inputs(declared, kSmall);
    ASSERT_THAT(StepsSent(program, inputs, {y}), ElementsAre(6));
    const v1::RunProgramRequest whole = requests_[0];
    EXPECT_EQ(whole.steps(4).gemm().b().input(), declared);
    EXPECT_EQ(whole.steps(4).gemm().c().input(), declared + 1);
    EXPECT_TRUE(whole.steps(4).gemm().bias().has_dense());
    EXPECT_EQ(whole.steps(5).elementwise().b().input(), declared + 2);
    ASSERT_THAT(StepsSent(program, inputs, {y}), ElementsAre(0));
    ASSERT_EQ(requests_[0].inputs_size(), declared + 3);
    EXPECT_EQ(requests_[0].inputs(declared).resident().handle(), "weights");
    program.Input();
  }
}

TEST_P(ProgramWireTest, ProgramsThatDifferOnlyInTheirHandlesHaveOneName) {
  std::vector<std::string> names;
  for (const Handle& weights : {Handle{.token = "a"}, Handle{.name = "b", .version = "1"}}) {
    Program program;
    const Tensor y = program.Gemm(kSmall, weights);
    StepsSent(program, {}, {y});
    ASSERT_THAT(StepsSent(program, {}, {y}), ElementsAre(0));
    names.push_back(requests_[0].prepared_program());
  }
  EXPECT_EQ(names[0], names[1]);
}

TEST_P(ProgramWireTest, TakesTheMostStepsAndInputs) {
  constexpr int kSteps = 16'384;
  Program program;
  std::vector<Tensor> inputs;
  Tensor y;
  for (int i = 0; i < kSteps; ++i) {
    inputs.insert(inputs.end(), 3, kSmall);
    y = program.Gemm(program.Input(), Handle{.token = std::to_string(i)},
                     {.c = program.Input(), .bias = program.Input()});
  }
  EXPECT_THAT(StepsSent(program, inputs, {y}), ElementsAre(kSteps));
  ASSERT_THAT(StepsSent(program, inputs, {y}), ElementsAre(0));
  EXPECT_EQ(requests_[0].inputs_size(), 4 * kSteps);
}

TEST_P(ProgramWireTest, AnErrorAboutAnExtraInputNamesItsStepAndOperand) {
  Program program;
  const Tensor y =
      program.Gemm(program.Gelu(program.Input()), Handle{.token = "w"}, {}, {.name = "head"});
  for (const auto& [sent, shown] : std::vector<std::pair<std::string, std::string>>{
           {"inputs[1] is odd", "step 1 (Gemm \"head\"): b is odd"},
           {"call \"c\": inputs[1].values", "call \"c\": step 1 (Gemm \"head\"): b.values"},
           {"inputs[0] is odd", "inputs[0] is odd"},
           {"inputs[2] is odd", "inputs[2] is odd"},
           {"call \"inputs[1]\": odd", "call \"inputs[1]\": odd"}}) {
    server_.FailWith(absl::InvalidArgumentError(sent));
    EXPECT_EQ(Run(client_, program, {kSmall}, {y}), absl::InvalidArgumentError(shown));
  }
}

}  // namespace
}  // namespace matlane::server
