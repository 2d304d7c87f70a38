// The constructors and Convert.

#include <cmath>

#include "tests/ops/operator_suite.h"

namespace matlane::graph {
namespace {

using enum DType;
using enum Layout;
using testing::ElementsAre;

TEST_P(OperatorTest, CompressedTensorInfersItsSize) {
  const DenseTensor offsets = Dense({2, 4}, {0, 1, 2, 2, 0, 0, 1, 2}, kInt32);
  const DenseTensor indices = Dense({2, 2}, {0, 1, 4, 2}, kInt32);
  for (const auto& [layout, size] : std::vector<std::pair<Layout, Shape>>{{kCsr, {2, 3, 5, 5}},
                                                                          {kCsc, {2, 5, 3, 5}},
                                                                          {kBsr, {2, 6, 15, 5}},
                                                                          {kBsc, {2, 10, 9, 5}}}) {
    const DenseTensor values =
        Random(IsBlocked(layout) ? Shape{2, 2, 2, 3, 5} : Shape{2, 2, 5}, kFloat16);
    const SparseTensor expected = {layout, size, {}, offsets, indices, values};
    EXPECT_TRUE(Identical(Result(PlanSparseCompressedTensor(offsets, indices, values, {layout})),
                          expected));
    EXPECT_TRUE(Identical(
        Result(PlanSparseCompressedTensor(offsets, indices, values, {layout, size, {}, true})),
        expected));
  }
  EXPECT_THAT(
      Result(PlanSparseCompressedTensor(Indices({0, 0}), Indices({}), Vector({}), {kCsr})).shape(),
      ElementsAre(1, 0));
}

TEST_P(OperatorTest, LayoutsStoreElementsWhereSpecified) {
  const DenseTensor dense = Dense({2, 4}, {0, 0, 1, 2, 5, 0, 3, 0});
  const auto arrays = [&](Layout layout) {
    ConvertOptions options = {.layout = layout};
    if (IsBlocked(layout)) options.blocksize = {2, 2};
    const SparseTensor t = *Result(PlanConvert(dense, options)).sparse();
    return std::vector{ValuesOf(t.indices), ValuesOf(t.compressed_indices),
                       ValuesOf(t.plain_indices), ValuesOf(t)};
  };
  using Arrays = std::vector<Numbers>;
  EXPECT_EQ(arrays(kCoo), (Arrays{{0, 0, 1, 1, 2, 3, 0, 2}, {}, {}, {1, 2, 5, 3}}));
  EXPECT_EQ(arrays(kCsr), (Arrays{{}, {0, 2, 4}, {2, 3, 0, 2}, {1, 2, 5, 3}}));
  EXPECT_EQ(arrays(kCsc), (Arrays{{}, {0, 1, 1, 3, 4}, {1, 0, 1, 0}, {5, 1, 3, 2}}));
  EXPECT_EQ(arrays(kBsr), (Arrays{{}, {0, 2}, {0, 1}, {0, 0, 5, 0, 1, 2, 3, 0}}));
  EXPECT_EQ(arrays(kBsc), (Arrays{{}, {0, 1, 2}, {0, 0}, {0, 0, 5, 0, 1, 2, 3, 0}}));
}

TEST_P(OperatorTest, ConstructorsSortSumAndTruncate) {
  EXPECT_TRUE(Identical(Result(PlanSparseCompressedTensor(Indices({0, 3, 4}), Indices({2, 0, 2, 1}),
                                                          Vector({1.9, -1.9, 2.9, 0}),
                                                          {.layout = kCsr, .dtype = kInt32})),
                        Csr({2, 3}, {0, 2, 3}, {0, 2, 1}, {-1, 3, 0}, kInt32)));
  EXPECT_TRUE(Identical(
      Result(PlanSparseCooTensor(Dense({2, 3}, {1, 0, 1, 4, 2, 4}, kInt64), Vector({1, 2, 3}), {})),
      Coo({2, 5}, {0, 1, 2, 4}, {2, 4})));
  // A float16 running sum would stick at 2048.
  EXPECT_THAT(ValuesOf(Result(PlanSparseCooTensor(Filled({1, 3000}, 0, kInt32),
                                                  Filled({3000}, 1, kFloat16), {}))),
              ElementsAre(3000));

  // Summing leaves the members with unequal nnz, so the result is flat.
  const Tensor batch = Result(PlanSparseCompressedTensor(Dense({2, 2}, {0, 2, 0, 2}, kInt32),
                                                         Dense({2, 2}, {1, 1, 1, 0}, kInt32),
                                                         Dense({2, 2}, {1, 2, 3, 4}), {kCsr}));
  EXPECT_THAT(batch.sparse()->plain_indices.shape(), ElementsAre(3));
  EXPECT_EQ(batch.sparse()->plain_indices.dtype(), kInt32);
  EXPECT_THAT(ElementsOf(batch), ElementsAre(0, 3, 4, 3));
}

TEST_P(OperatorTest, PaddlesFlatBatchComesBackFlat) {
  const auto build = [&](const Numbers& columns, const Numbers& values) {
    return Result(PlanSparseCompressedTensor(Indices({0, 1, 1, 0, 2, 3}), Indices(columns),
                                             Vector(values), {kCsr, Shape{2, 2, 2}}));
  };
  const SparseTensor expected = Csr({2, 2, 2}, {0, 1, 1, 0, 2, 3}, {0, 0, 1, 1}, {1, 2, 3, 4});
  EXPECT_THAT(ElementsOf(expected), ElementsAre(1, 0, 0, 0, 2, 3, 0, 4));
  EXPECT_TRUE(Identical(build({0, 0, 1, 1}, {1, 2, 3, 4}), expected));
  EXPECT_TRUE(Identical(build({0, 1, 0, 1}, {1, 3, 2, 4}), expected));
}

TEST_P(OperatorTest, EveryConversionRoundTrips) {
  const Layout layouts[] = {kDense, kCoo, kCsr, kCsc, kBsr, kBsc, kNz, kZz, kZn};
  for (const auto& example : std::vector<std::pair<Shape, int64_t>>{{{18, 21}, 0},
                                                                    {{2, 2, 4, 6}, 0},
                                                                    {{2, 4, 6, 2}, 1},
                                                                    {{0, 3}, 0},
                                                                    {{0, 2, 3}, 0},
                                                                    {{2, 3, 0}, 1}}) {
    const int64_t dense_dim = example.second;
    const auto convert = [&](const Tensor& x, Layout layout) {
      ConvertOptions options = {.layout = layout, .dense_dim = IsSparse(layout) ? dense_dim : 0};
      if (IsBlocked(layout)) options.blocksize = {2, 3};
      return Result(PlanConvert(x, options));
    };
    for (Layout from : layouts) {
      for (Layout to : layouts) {
        const DType dtype = kAllDTypes[random_() % std::size(kAllDTypes)];
        SCOPED_TRACE(testing::Message()
                     << LayoutName(from) << " to " << LayoutName(to) << " " << DTypeName(dtype));
        const Tensor dense =
            Tensor(RandomSparse(example.first, kCoo, dtype, dense_dim)).ToDense().value();
        const Tensor source = convert(dense, from);
        const Tensor target = convert(source, to);
        EXPECT_EQ(target.layout(), to);
        EXPECT_TRUE(Identical(convert(target, kDense), dense));
        // Blocks add stored zeros, which stay.
        if (IsBlocked(to) && !IsBlocked(from)) continue;
        EXPECT_TRUE(Identical(convert(target, from), source));
      }
    }
  }
}

TEST_P(OperatorTest, ConvertKeepsWhatItShould) {
  const Tensor kept = Result(PlanConvert(Vector({0, NAN, -0.0, 2}), {.layout = kCoo}));
  EXPECT_THAT(ValuesOf(kept.sparse()->indices), ElementsAre(1, 3));
  EXPECT_TRUE(Identical(Result(PlanConvert(Csr({1, 2}, {0, 1}, {1}, {0}), {.layout = kCoo})),
                        Coo({1, 2}, {0, 1}, {0})));
  EXPECT_THAT(
      ValuesOf(Result(PlanConvert(Vector({0.5, 1.5, -2.6, 300, -300, NAN}), {.dtype = kInt8}))),
      ElementsAre(0, 2, -3, 127, -128, 0));
  EXPECT_TRUE(Identical(Result(PlanConvert(Csr({1, 2}, {0, 1}, {1}, {3}), {.dtype = kBFloat16})),
                        Csr({1, 2}, {0, 1}, {1}, {3}, kBFloat16)));
}

}  // namespace
}  // namespace matlane::graph
