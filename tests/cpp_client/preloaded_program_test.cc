// The saved program has hidden = x @ w, and y = relu(graph @ hidden + 1).

#include "tests/server/cpu_server.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class PreloadedProgramTest : public testing::Test {
 protected:
  static Config Preloading() {
    Config config = LoopbackConfig();
    config.preload = SAVED_PROGRAMS;
    return config;
  }

  const TestServer server_{NewCpu(), Preloading()};
  const Client& client_ = server_.client();
  const PreloadedProgram program_ = client_.DescribeProgram("version_1").value();
  const Tensor ones_ = DenseTensor::FromVector<float>({3, 4}, std::vector<float>(12, 1)).value();
};

TEST_F(PreloadedProgramTest, IsListedAndDescribed) {
  EXPECT_THAT(client_.GetInfo().value().preloaded_programs, ElementsAre("version_1"));
  ASSERT_EQ(program_.inputs.size(), 1);
  const TensorSpec& x = program_.inputs[0];
  EXPECT_EQ(x.name, "x");
  EXPECT_EQ(x.dtype, DType::kFloat32);
  const std::vector<TensorSpec::Dimension> shape =
      x.shape.value_or(std::vector<TensorSpec::Dimension>());
  ASSERT_EQ(shape.size(), 2);
  EXPECT_EQ(shape[0].size, std::nullopt);
  EXPECT_EQ(shape[0].name, "nodes");
  EXPECT_EQ(shape[0].max, 3);
  EXPECT_EQ(shape[1].size, 4);
  EXPECT_TRUE(absl::IsNotFound(client_.DescribeProgram("other").status()));
}

TEST_F(PreloadedProgramTest, GivesAndKeepsOutputsByName) {
  const CallOptions call = {.keep_outputs = {"hidden"}};
  for (const auto& reply : {client_.Run(program_, {{"x", ones_}}, call),
                            client_.async().Run(program_, {{"x", ones_}}, call).Wait()}) {
    ASSERT_OK(reply);
    ASSERT_THAT(reply->output_names, ElementsAre("y", "hidden"));
    EXPECT_EQ(reply->program_version, program_.version);
    EXPECT_THAT(ValuesOf(*reply->output("y")),
                ElementsAre(0, 0, 0, 5, 13, 1, 1, 1, 1, 1, 0, 0, 0, 7, 19));
    ASSERT_NE(reply->output("hidden")->handle(), nullptr);
    EXPECT_EQ(ValuesOf(client_.Get(*reply->output("hidden")->handle()).value())[0], -10);
    EXPECT_EQ(reply->output("z"), nullptr);
  }
}

TEST_F(PreloadedProgramTest, NamesAnInputThatDoesNotFit) {
  const Tensor vector = DenseTensor::FromVector<float>({1, 2});
  EXPECT_THAT(std::string(client_.Run(program_, {{"x", vector}}).status().message()),
              HasSubstr("the input x is float32 [2], but must be"));
}

TEST_F(PreloadedProgramTest, ReusesItsGraph) {
  for (int i = 0; i < 4; ++i) ASSERT_OK(client_.Run(program_, {{"x", ones_}}));
  EXPECT_EQ(server_.Metric(R"(matlane_team_program_runs_total{graph="cached",team="default"})"), 3);
}

}  // namespace
}  // namespace matlane::server
