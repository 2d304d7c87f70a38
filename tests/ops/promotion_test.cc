// Operands of different dtypes, sums of duplicates, and the zeros of an attention mask.

#include <cmath>

#include "absl/strings/str_cat.h"
#include "tests/ops/operator_suite.h"

namespace matlane::graph {
namespace {

using enum DType;
using enum Layout;

DenseTensor Number(double value) { return Dense({}, {value}, kFloat64); }

// A 1 x 1 matrix, with a duplicate for each value after the first.
SparseTensor OneEntry(const Numbers& values, DType dtype) {
  return Csr({1, 1}, {0, static_cast<double>(values.size())}, Numbers(values.size(), 0), values,
             dtype);
}

Tensor As(const Tensor& x, DType dtype) {
  if (x.dense() != nullptr) return x.dense()->CastTo(dtype).value();
  SparseTensor cast = *x.sparse();
  cast.values = cast.values.CastTo(dtype).value();
  return cast;
}

void ExpectResult(const Tensor& y, DType dtype, const Numbers& expected) {
  EXPECT_EQ(y.dtype(), dtype);
  ExpectElements(y, expected);
}

// Zeros and ones are exact in every dtype, so each result must be that of the float64 call.
TEST_P(OperatorTest, EveryDTypeBesideEveryFloat) {
  const SparseTensor sparse = Csr({2, 2}, {0, 2, 3}, {1, 0, 1}, {1, 1, 1});
  const DenseTensor dense = Dense({2, 2}, {1, 0, 1, 1});
  const auto plans = [&](DType lead, DType other) {
    const Tensor x = As(dense, lead);
    const Tensor s = As(sparse, other);
    const Tensor c = As(dense, other);
    const Tensor row = Vector({0, 1}, other);
    // Dense floats of two dtypes do not mix.
    const Tensor y = IsFloat(other) ? x : c;
    const StridedBatchMatmulOptions strided = {{2}, {2}, {2}, {2}, {2}, {2}, {4}, {4}, {4}};
    return std::vector{PlanGemm(x, y, {.c = c, .bias = row, .scale = row}),
                       PlanGemm(y, x, {.c = Result(PlanConvert(c, {.layout = kNz}))}),
                       PlanStridedBatchMatmul(y, x, strided),
                       PlanSparseMatmul(s, x, {.c = c}),
                       PlanSparseMatmul(As(sparse, lead), y, {}),
                       PlanSparseMatmulGrad(s, x, s, {.c = c}),
                       PlanMaskedMatmul(y, x, s, {.beta = 2}),
                       PlanMaskedMatmulGrad(x, y, s, s, {.beta = 2}),
                       PlanSparseAttention(y, x, y, s, {.scale = 0}),
                       PlanSparseAttentionGrad(x, y, y, s, y, {.scale = 0}),
                       PlanSoftmaxGrad(s, x, -1),
                       PlanSoftmaxGrad(x, s, -1),
                       PlanAdd(y, x),
                       PlanAdd(x, Dense({}, {1}, other)),
                       PlanMultiply(Dense({}, {1}, other), As(sparse, lead)),
                       PlanMultiply(c, x, lead),
                       PlanLayerNorm(As(Dense({2}, {0, 2}), lead), {row, row, 0})};
  };
  std::vector<std::vector<Tensor>> expected;
  for (const auto& plan : plans(kFloat64, kFloat64)) expected.push_back(Run(plan).value());
  for (DType lead : kFloatDTypes) {
    for (DType other : kAllDTypes) {
      int call = 0;
      for (const auto& plan : plans(lead, other)) {
        SCOPED_TRACE(absl::StrCat("call ", call, ": ", DTypeName(other), " by ", DTypeName(lead)));
        const Results results = Run(plan);
        ASSERT_OK(results);
        for (size_t i = 0; i < results->size(); ++i) {
          ExpectResult((*results)[i], lead, ElementsOf(expected[call][i]));
        }
        ++call;
      }
    }
  }
}

TEST_P(OperatorTest, WhatStandsBesideAHalfTypeTakesPartInFloat32) {
  const DenseTensor half = Dense({1, 1}, {0.5}, kFloat16);
  const DenseTensor low = Dense({1, 1}, {-60000}, kFloat16);
  const DenseTensor one = Dense({1, 1}, {1}, kFloat16);
  for (DType dtype : {kFloat64, kFloat32, kInt32, kInt64}) {
    const SparseTensor sparse = OneEntry({70000}, dtype);
    const DenseTensor large = Dense({1}, {70000}, dtype);
    const DenseTensor scalar = Dense({}, {70000}, dtype);
    for (const auto& plan :
         {PlanSparseMatmul(sparse, half, {}), PlanMultiply(scalar, half),
          PlanMultiply(OneEntry({0.5}, kFloat16), scalar), PlanGemm(half, one, {.scale = large})}) {
      ExpectResult(Result(plan), kFloat16, {35008});
    }
    for (const auto& plan : {PlanAdd(low, scalar), PlanGemm(low, one, {.c = large}),
                             PlanGemm(low, one, {.bias = large}),
                             PlanSparseMatmul(OneEntry({1}, kFloat16), low, {.c = large}),
                             PlanMaskedMatmul(low, one, sparse, {.beta = 1})}) {
      ExpectResult(Result(plan), kFloat16, {10000});
    }
    ExpectResult(Run(PlanSparseMatmulGrad(sparse, one, half, {})).value()[1], kFloat16, {35008});
    ExpectResult(Result(PlanMaskedMatmulGrad(one, half, sparse, sparse, {})), kFloat16, {35008});
  }
  ExpectResult(Result(PlanMultiply(low, Number(0x1p-30))), kFloat16, {-60000 * 0x1p-30});
}

TEST_P(OperatorTest, GemmNeverRoundsIntegersToAHalfType) {
  const DenseTensor a = Dense({1, 2}, {70000, 2049}, kInt32);
  for (DType b : {kInt32, kInt8, kFloat16, kBFloat16}) {
    ExpectResult(Result(PlanGemm(a, Dense({2, 1}, {0, 1}, b), {.dst_dtype = kFloat32})), kFloat32,
                 {2049});
  }
}

TEST_P(OperatorTest, SparseIntegersAloneAreComputedInFloat64) {
  const SparseTensor x = OneEntry({3}, kInt32);
  ExpectResult(Result(PlanSoftmax(x, -1)), kFloat64, {1});
  ExpectResult(Result(PlanRelu(x, 0)), kFloat64, {3});
  ExpectResult(Result(PlanAdd(x, x)), kFloat64, {6});
  ExpectResult(Result(PlanSparseMatmul(x, Vector({5}, kInt64), {})), kFloat64, {15});
}

TEST_P(OperatorTest, ACastThatWouldDestroyAValueIsRefused) {
  const DenseTensor x = Filled({2, 2}, 1);
  const DenseTensor half = Filled({2, 2}, 1, kFloat16);
  const DenseTensor bytes = Filled({2, 2}, 1, kInt8);
  const SparseTensor eye = Csr({2, 2}, {0, 1, 2}, {0, 1}, {1, 1});
  for (const double bad : {1e-50, -1e40}) {
    const SparseTensor s = Csr({2, 2}, {0, 0, 2}, {1, 0}, {1, bad}, kFloat64);
    const DenseTensor row = Vector({1, bad}, kFloat64);
    for (const auto& [what, plan] : std::vector<std::pair<const char*, absl::StatusOr<Plan>>>{
             {"a[1, 0]", PlanSparseMatmul(s, x, {})},
             {"a[1, 0]", PlanSparseMatmulGrad(s, half, half, {})},
             {"grad[1, 0]", PlanSparseAttentionGrad(x, x, x, eye, s, {})},
             {"mask[1, 0]", PlanMaskedMatmul(x, x, s, {.beta = 1})},
             {"c[1]", PlanSparseMatmul(eye, x, {.c = row})},
             {"c[1]", PlanGemm(x, x, {.c = row})},
             {"bias[1]", PlanGemm(half, half, {.bias = row})},
             {"scale[1]", PlanGemm(x, x, {.scale = row})},
             {"weight[1]", PlanLayerNorm(x, {.weight = row})},
             {"b", PlanAdd(x, Number(bad))},
             {"a", PlanMultiply(Number(bad), half)},
             {"scale", PlanGemm(x, x, {.scale = Number(bad)})},
             {"alpha", PlanGemm(x, x, {.alpha = bad})},
             {"beta", PlanGemm(x, x, {.c = x, .beta = bad})},
             {"alpha", PlanSparseMatmul(eye, x, {.alpha = bad})},
             {"beta", PlanSparseMatmulGrad(eye, x, x, {.c = x, .beta = bad})},
             {"alpha", PlanMaskedMatmulGrad(x, x, eye, eye, {.alpha = bad})},
             {"beta", PlanMaskedMatmul(x, x, eye, {.beta = bad})},
             {"scale", PlanSparseAttention(x, x, x, eye, {.scale = bad})},
             {"negative_slope", PlanRelu(half, bad)}}) {
      EXPECT_THAT(Run(plan), IsInvalid(absl::StrCat(what, " is ", bad, ", which float32 cannot")));
    }
    // What is not read is not cast.
    EXPECT_OK(Run(PlanMaskedMatmul(x, x, s, {})));
    EXPECT_OK(Run(PlanSparseMatmul(eye, x, {.c = row, .beta = 0})));
  }
  EXPECT_THAT(Run(PlanLayerNorm(x, {.epsilon = 1e-50})), IsInvalid("epsilon is 1e-50"));
  EXPECT_THAT(Run(PlanGemm(x, x, {.alpha = 1e30, .scale = Number(1e30)})),
              IsInvalid("alpha times scale is 1e+60"));
  EXPECT_THAT(Run(PlanAdd(half, Vector({1, 70000}, kInt32))),
              IsInvalid("b[1] is 70000, which float16 cannot hold; cast the float operands to "
                        "float32, or cast b to float16"));
  EXPECT_THAT(Run(PlanGemm(bytes, bytes, {.bias = Vector({1, 0.5}), .dst_dtype = kInt32})),
              IsInvalid("bias[1] is 0.5, which int32 cannot hold"));
  ExpectElements(Result(PlanAdd(Vector({1, 1, 1}), Vector({INFINITY, NAN, 0}, kFloat64), kFloat32)),
                 {INFINITY, NAN, 1});
}

TEST_P(OperatorTest, DuplicatesAreSummedAfterAWideningCast) {
  const SparseTensor bytes = OneEntry({200, 100}, kUInt8);
  const SparseTensor halves = OneEntry({40000, 40000}, kFloat16);
  const SparseTensor flags = OneEntry({1, 1}, kBool);
  for (Layout layout : {kCsr, kCoo, kDense, kNz}) {
    ExpectResult(Result(PlanConvert(bytes, {.layout = layout, .dtype = kInt32})), kInt32, {300});
    ExpectResult(Result(PlanConvert(halves, {.layout = layout, .dtype = kFloat32})), kFloat32,
                 {80000});
    ExpectResult(Result(PlanConvert(flags, {.layout = layout, .dtype = kInt32})), kInt32, {1});
    EXPECT_THAT(Run(PlanConvert(bytes, {.layout = layout})),
                IsInvalid("a sum that uint8 cannot hold"));
    EXPECT_THAT(Run(PlanConvert(halves, {.layout = layout})),
                IsInvalid("a sum that float16 cannot hold"));
  }
  const DenseTensor half = Dense({1, 1}, {0.5}, kFloat16);
  ExpectResult(Result(PlanSparseMatmul(bytes, half, {})), kFloat16, {150});
  ExpectResult(Result(PlanSparseMatmul(halves, half, {})), kFloat16, {40000});
  ExpectResult(Result(PlanSparseMatmul(flags, half, {})), kFloat16, {0.5});
  ExpectResult(Result(PlanMaskedMatmul(half, half, bytes, {})), kFloat16, {0.25});
}

TEST_P(OperatorTest, AnAttentionMasksZerosExclude) {
  const DenseTensor zeros = Filled({4, 1}, 0);
  const DenseTensor v = Dense({4, 1}, {10, 20, 30, 40});
  const Numbers causal = {1, 0, 0, 0, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 1, 1};
  for (DType dtype : kAllDTypes) {
    const Tensor blocks = Result(PlanConvert(Dense({4, 4}, causal, dtype), {kBsr, {{2, 2}}}));
    for (Layout layout : kSparseLayouts) {
      SCOPED_TRACE(absl::StrCat(LayoutName(layout), " ", DTypeName(dtype)));
      const Tensor mask = Result(PlanConvert(blocks, {.layout = layout}));
      ASSERT_EQ(mask.stored_values().size(), 8);
      ExpectElements(Result(PlanSparseAttention(zeros, zeros, v, mask, {})), {10, 15, 30, 35});
      ExpectElements(
          Run(PlanSparseAttentionGrad(zeros, zeros, v, mask, Filled({4, 1}, 1), {})).value()[2],
          {1.5, 0.5, 1.5, 0.5});
    }
  }
}

TEST_P(OperatorTest, AnAttentionMaskMeansWhatItsSumsMean) {
  const auto attend = [&](const Numbers& values, DType dtype) {
    const SparseTensor mask = Csr({1, 2}, {0, 3}, {0, 1, 1}, values, dtype);
    return PlanSparseAttention(Filled({1, 1}, 0), Filled({2, 1}, 0), Dense({2, 1}, {10, 20}), mask,
                               {});
  };
  ExpectElements(Result(attend({1, 1, -1}, kFloat32)), {10});
  ExpectElements(Result(attend({1, 128, 128}, kUInt8)), {15});
  ExpectElements(Result(attend({1e-300, NAN, 0}, kFloat64)), {15});
  ExpectElements(Result(attend({-0.0, 0, 1}, kFloat16)), {20});
  EXPECT_THAT(Run(attend({0, 0, 0}, kBool)), IsInvalid("mask has entries, but all are zero"));
}

}  // namespace
}  // namespace matlane::graph
