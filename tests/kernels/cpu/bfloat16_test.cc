// The bfloat16 instruction's kernels: on an emulation of it, and as this processor runs them.

#include <bit>
#include <cmath>
#include <vector>

#include "kernels/check/samples.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/simd/bfloat16_products.h"
#include "tensor/scalar.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/status_matchers.h"

#define MATLANE_PAIRS

namespace matlane::kernels::cpu::pairs {

static int64_t instructions = 0;

// VDPBF16PS: the upper pair and then the lower, each fused, with subnormal numbers as zeros.
static void AddPairProducts(const PairVector& a, const PairVector& b, FloatVector& sums) {
  const auto flushed = [](float x) { return std::fpclassify(x) == FP_SUBNORMAL ? 0 : x; };
  for (int lane = 0; lane < 16; ++lane) {
    for (const int shift : {16, 0}) {
      const auto factor = [&](uint32_t pair) {
        return flushed(std::bit_cast<float>(pair >> shift << 16));
      };
      sums[lane] = flushed(std::fma(factor(a[lane]), factor(b[lane]), flushed(sums[lane])));
    }
  }
  ++instructions;
}

}  // namespace matlane::kernels::cpu::pairs

#include "kernels/cpu/simd/bfloat16_products-inl.h"

namespace matlane::kernels {
namespace {

using enum DType;

// The parameter is whether to emulate.
class BFloat16Test : public testing::TestWithParam<bool> {
 protected:
  BFloat16Test() {
    cpu::UseBFloat16KernelsForTest(GetParam() ? &cpu::pairs::kKernels : nullptr);
    cpu::pairs::instructions = 0;
  }
  ~BFloat16Test() override { cpu::UseBFloat16KernelsForTest(nullptr); }

  std::unique_ptr<Backend> backend_ = NewCpuBackend(1);
};

TEST_P(BFloat16Test, ProductsWithEveryRemainder) {
  std::vector<GemmSample> samples = {{.m = 50, .n = 65, .k = 3, .specials = true},
                                     {.m = 7, .n = 33, .k = 301, .y = kFloat32},
                                     {.m = 35, .n = 80, .k = 33, .trans_a = true, .beta = 1},
                                     {.m = 8, .n = 47, .k = 258, .trans_b = true, .skip = 1}};
  for (GemmSample& sample : samples) {
    sample.a = kBFloat16;
    Trial trial = GemmTrial(sample, 1);
    EXPECT_OK(RunTrials(backend_->stream(0), {&trial, 1}));
    EXPECT_EQ(std::exchange(cpu::pairs::instructions, 0) > 0, GetParam()) << trial.name();
  }
}

// Only one row of a and one column of b are not zero, so the result is one exact product.
TEST_P(BFloat16Test, KeepsSubnormalFactorsAndSums) {
  constexpr int64_t kRows = 54;
  constexpr int64_t kCols = 32;
  for (const auto& [x, y] :
       {std::pair(0x1p-130, 0x1p20), {0x1p20, 0x1p-130}, {0x1p-70, 0x1p-70}, {0x1p-56, 0x1p-56}}) {
    Trial trial = GemmTrial({.m = kRows, .n = kCols, .k = 2, .a = kBFloat16, .y = kFloat32}, 1);
    const GemmGroup& g = std::get<Gemm>(trial.work().steps[0]).groups[0];
    const auto keep_last = [](const MatrixView& view, int64_t size, double value) {
      for (int64_t i = 0; i < size; ++i)
        StoreScalar(view.data.address, kBFloat16, i, i + 1 < size ? 0 : value);
    };
    keep_last(g.a, kRows * 2, x);
    keep_last(g.b, 2 * kCols, y);
    EXPECT_OK(RunTrials(backend_->stream(0), {&trial, 1}));
    EXPECT_EQ(LoadScalar<double>(g.y.data.address, kFloat32, kRows * kCols - 1), x * y);
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, BFloat16Test, testing::Bool());

}  // namespace
}  // namespace matlane::kernels
