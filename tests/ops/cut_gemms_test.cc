#include "graph/passes/cut_gemms.h"

#include "kernels/check/samples.h"
#include "kernels/reference/reference_backend.h"
#include "tests/support/status_matchers.h"

namespace matlane::graph {
namespace {

using kernels::Gemm;
using kernels::GemmSample;

std::vector<std::byte> ResultOf(kernels::Trial& trial) {
  trial.Poison();
  EXPECT_OK(kernels::RunAlone(*kernels::NewReferenceBackend(), trial.work()));
  const auto bytes = trial.work().outputs.at(0).as<const std::byte>();
  return {bytes.begin(), bytes.end()};
}

TEST(CutGemmsTest, ShortStepsGiveTheSameBits) {
  constexpr double kMostProducts = 3 * 512 * 512;
  for (GemmSample sample :
       {GemmSample{.m = 1100, .n = 700, .k = 3},
        {.m = 100, .n = 9000, .k = 3, .a = DType::kInt8, .y = DType::kFloat16, .trans_b = true},
        {.m = 300, .n = 400, .k = 3, .count = 7, .interleaved_y = true}}) {
    sample.beta = 2;
    sample.bias = sample.scale = true;
    kernels::Trial trial = kernels::GemmTrial(sample, 0);
    const std::vector<std::byte> whole = ResultOf(trial);
    ASSERT_OK(CutGemms(kMostProducts, NoLimit, trial.work()));
    EXPECT_GE(trial.work().steps.size(), 3);
    for (const kernels::Step& step : trial.work().steps) {
      double products = 0;
      for (const auto& g : std::get<Gemm>(step).groups) products += g.count * g.m * g.n * g.k;
      EXPECT_LE(products, kMostProducts);
    }
    EXPECT_TRUE(ResultOf(trial) == whole);
  }
}

TEST(CutGemmsTest, OnlyALongGemmIsCutAndItsStepsAreBoundedAndPaidFor) {
  const Gemm huge = {{{.m = 1 << 20, .n = 1 << 20, .k = 1 << 20}}};
  const Reserve full = [](int64_t) { return absl::ResourceExhaustedError("full"); };
  kernels::Work work = {.steps = {huge}};
  EXPECT_OK(CutGemms(0x1p60, full, work));
  EXPECT_EQ(work.steps.size(), 1);
  EXPECT_OK(CutGemms(1, NoLimit, work));
  EXPECT_EQ(work.steps.size(), 256);
  EXPECT_THAT(CutGemms(1, full, work), IsExhausted("full"));
}

}  // namespace
}  // namespace matlane::graph
