// When the specialised kernels are taken, and what their planning derives.

#include <vector>

#include "kernels/check/dense_attention_samples.h"
#include "kernels/check/samples.h"
#include "kernels/check/self_check.h"
#include "kernels/cuda/device/divisor.h"
#include "kernels/cuda/plan/pattern_tiles.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/kernels/cuda/routes_taken.h"

namespace matlane::kernels {
namespace {

using enum DType;
using Fill = PatternSample::Fill;

constexpr PatternSample kFull = {.rows = 16, .cols = 32, .global_cols = 32};

std::vector<Trial> WorkForTiles(DType dtype) {
  const DenseAttentionSample dense = {.keys = 4, .depth = 8, .value_depth = 8, .dtype = dtype};
  return {GemmTrial({.m = 2, .n = 16, .k = 64, .a = dtype, .b = kInt8}, 0),
          SddmmTrial({kFull, 8, dtype}, 1),
          AttentionTrial({.pattern = kFull, .depth = 8, .value_depth = 8, .dtype = dtype}, 2),
          DenseAttentionTrial(dense, 3), DenseAttentionGradTrial(dense, 4)};
}

TEST(CandidatesTest, TensorCoresNeedAHalfTypeAndAmpere) {
  const Methods without = {"attention_lean",          "dense_attention", "dense_attention_keys",
                           "dense_attention_queries", "gemm_dot",        "sddmm_lean"};
  auto backend = NewEmulatedBackend(kEmulatedOptions, {.compute_capability = 80});
  EXPECT_EQ(KernelsTaken(*backend, WorkForTiles(kFloat16)),
            (Methods{"attention_mma", "dense_attention_grad_mma", "dense_attention_mma",
                     "gemm_thin_mma", "sddmm_mma"}));
  EXPECT_EQ(KernelsTaken(*backend, WorkForTiles(kFloat32)), without);
  backend.reset();
  backend =
      NewEmulatedBackend({.streams = 1, .staging_bytes = 1 << 16}, {.compute_capability = 75});
  EXPECT_EQ(KernelsTaken(*backend, WorkForTiles(kFloat16)), without);
  EXPECT_FALSE(HasMethod(*backend, "sddmm_mma"));
  EXPECT_OK(SelfCheck(*backend));
}

TEST(CandidatesTest, OtherShapesKeepTheGeneralKernels) {
  const auto backend = NewEmulatedBackend();
  const auto dense = [](int64_t depth, int64_t padding) {
    return DenseAttentionTrial(
        {.keys = 2, .depth = depth, .value_depth = 8, .dtype = kFloat16, .padding = padding}, 0);
  };
  EXPECT_EQ(
      KernelsTaken(*backend, {dense(136, 0), dense(12, 0), dense(8, 1),
                              GemmTrial({.m = 2, .n = 16, .k = 65, .a = kFloat16}, 0),
                              GemmTrial({.m = 2, .n = 16, .k = 64, .a = kFloat16, .skip = 1}, 0)}),
      (Methods{"dense_attention", "gemm_dot"}));
}

TEST(CandidatesTest, TilesMustBeAnEighthFull) {
  const auto backend = NewEmulatedBackend();
  const auto taken = [&](const PatternSample& pattern) {
    return KernelsTaken(*backend, {SddmmTrial({pattern, 8, kFloat16}, 0)});
  };
  EXPECT_EQ(taken({.rows = 8, .cols = 32, .global_cols = 32}), Methods{"sddmm_mma"});
  EXPECT_EQ(taken({.rows = 8, .cols = 31, .global_cols = 31}), Methods{"sddmm_lean"});
  // Enough windows that a sample of them decides.
  EXPECT_EQ(taken({2100, 100'000, 2}), Methods{"sddmm_lean"});
}

TEST(CandidatesTest, AnInlinePatternIsPackedOnlyIfItsEntriesServeManyElements) {
  const auto backend = NewEmulatedBackend(EmulatedOptionsWith(SparseKernels::kOwn));
  const auto taken = [&](const PatternSample& pattern) {
    return MethodsTaken(*backend, {SddmmTrial({pattern, 8, kFloat16}, 0)});
  };
  EXPECT_EQ(taken(kFull), Methods{"sddmm_lean"});
  EXPECT_EQ(taken({2, 4, 4, Fill::kBanded, 1, 8, 8}), Methods{"sddmm_mma"});
}

TEST(CandidatesTest, TheBoundOnHostMemoryCoversTheTiles) {
  const auto backend = NewEmulatedBackend();
  // No two rows of blocks share a column, and blocks lie across the windows' edges.
  const Trial trial = SddmmTrial({{9, 9, 1, Fill::kBanded, 1, 65, 64}, 8, kFloat16}, 0);
  Trial copy = trial;
  const Pattern& pattern = *std::get<Sddmm>(copy.work().steps[0]).pattern;
  int64_t inputs = 0;
  for (const Buffer& input : copy.work().inputs) inputs += input.size();
  emulation::ClearCounts();
  EXPECT_EQ(KernelsTaken(*backend, {trial}), Methods{"sddmm_mma"});
  // Beside the tiles there are only a few small tables, and their padding.
  const int64_t tiles = emulation::Calls("uploaded bytes") - inputs - 2048;
  EXPECT_GT(cuda::HostBytesForTiles(pattern), tiles);
  EXPECT_LT(cuda::HostBytesForTiles(pattern), 2 * tiles);
}

TEST(DivisorTest, IsExactAtTheEdgesOfItsRange) {
  constexpr uint32_t kMost = 0x7fffffff;
  for (const uint32_t value : {1, 2, 3, 7, 64, 641, 65'537, (1 << 30) - 1, 1 << 30}) {
    const cuda::Divisor divisor(value);
    const uint32_t last_multiple = kMost / value * value;
    for (const uint32_t n : {0U, value - 1, value, last_multiple - 1, last_multiple, kMost}) {
      EXPECT_EQ(divisor.Divide(n).quotient, n / value) << n << " / " << value;
      EXPECT_EQ(divisor.Divide(n).remainder, n % value) << n << " % " << value;
    }
  }
}

}  // namespace
}  // namespace matlane::kernels
