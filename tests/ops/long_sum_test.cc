// Sums of very many equal terms, whose rounding errors all fall the same way. One running sum of
// 20,000 such terms is already further off than these tests allow.

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "tests/ops/operator_suite.h"

namespace matlane::graph {
namespace {

using enum DType;

constexpr float kTenth = 0.1F;
constexpr int64_t kVeryLong = 500'003;

void ExpectAllNear(const Tensor& actual, double expected, double tolerance = 1e-4) {
  const Numbers values = ValuesOf(actual);
  ASSERT_FALSE(values.empty());
  for (double value : values) ASSERT_NEAR(value, expected, tolerance * std::fabs(expected));
}

// `rows` rows of `length` entries, in every `step`th column.
SparseTensor LongRows(int64_t rows, int64_t length, int64_t step, double value) {
  Numbers offsets(rows + 1);
  for (int64_t i = 0; i <= rows; ++i) offsets[i] = static_cast<double>(i * length);
  Numbers columns(rows * length);
  for (int64_t e = 0; e < rows * length; ++e) columns[e] = static_cast<double>(e % length * step);
  return Csr({rows, length * step}, offsets, columns, Numbers(columns.size(), value));
}

// Rows that kernels take in different ways: one by one, in pieces, and together as a band.
struct RowShape {
  int64_t rows;
  int64_t length;
  int64_t step;
};
constexpr RowShape kRowShapes[] = {{2, 30'000, 2}, {1, kVeryLong, 1}, {4, 40'000, 1}};

TEST_P(OperatorTest, LongRowsOfSparseMatmul) {
  for (const RowShape& s : kRowShapes) {
    SCOPED_TRACE(s.length);
    const SparseTensor a = LongRows(s.rows, s.length, s.step, kTenth);
    const DenseTensor b = Filled({a.shape[1], 2}, 1);
    ExpectAllNear(Result(PlanSparseMatmul(a, b, {})), double{kTenth} * s.length);
  }
  const Tensor block = Result(PlanConvert(Filled({2, 40'000}, kTenth),
                                          {.layout = Layout::kBsr, .blocksize = {{2, 40'000}}}));
  ExpectAllNear(Result(PlanSparseMatmul(block, Filled({40'000}, 1), {})), 40'000.0 * kTenth);
}

TEST_P(OperatorTest, LongRowsOfAttention) {
  for (const RowShape& s : kRowShapes) {
    SCOPED_TRACE(s.length);
    const SparseTensor mask = LongRows(s.rows, s.length, s.step, 1);
    // A late key scores highest, so the others' weights are not 1, and earlier sums must shrink.
    const int64_t keys = mask.shape[1];
    Numbers k(keys, 0);
    Numbers v(keys, kTenth);
    k[(s.length - 100) * s.step] = 2;
    v[(s.length - 100) * s.step] = 1000;
    const double others = static_cast<double>(s.length - 1);
    ExpectAllNear(Result(PlanSparseAttention(Filled({s.rows, 1}, 1), Dense({keys, 1}, k),
                                             Dense({keys, 1}, v), mask, {})),
                  (others * kTenth + std::exp(2) * 1000) / (others + std::exp(2)));
  }
}

TEST_P(OperatorTest, LongDotsOfMaskedMatmul) {
  const SparseTensor mask = Csr({1, 2}, {0, 2}, {0, 1}, {1, 1});
  for (int64_t k : {int64_t{250'001}, kVeryLong}) {
    ExpectAllNear(Result(PlanMaskedMatmul(Filled({1, k}, kTenth), Filled({2, k}, 1), mask,
                                          {.trans_y = true})),
                  double{kTenth} * k);
  }
}

TEST_P(OperatorTest, LongGroupsOfSoftmaxAndItsGradient) {
  for (const Shape& shape : {Shape{65'000, 1}, Shape{kVeryLong, 1}, Shape{kVeryLong / 2, 2}}) {
    SCOPED_TRACE(FormatShape(shape));
    const int64_t length = shape[0];
    Numbers x(SatProduct(shape), 0);
    std::fill_n(x.begin(), shape[1], 2.25);
    const double total = static_cast<double>(length - 1) + std::exp(2.25);
    EXPECT_NEAR(ValuesOf(Result(PlanSoftmax(Dense(shape, x), 0))).back() * total, 1, 1e-4);
    ExpectAllNear(Result(PlanSoftmaxGrad(Filled(shape, kTenth), Filled(shape, 1), 0)),
                  kTenth * (1 - double{kTenth} * length));
  }
}

TEST_P(OperatorTest, LongDepthsOfGemm) {
  struct Case {
    int64_t m, n, k;
    bool trans_b;
  };
  for (const Case& c : {Case{1, 1, kVeryLong, true}, Case{1, 2, kVeryLong, false},
                        Case{9, 9, 40'000, false}, Case{2, 3, 100'000, false}}) {
    SCOPED_TRACE(testing::Message() << c.m << " x " << c.n << " x " << c.k);
    const DenseTensor a = Filled({c.m, c.k}, kTenth);
    const DenseTensor b = Filled(c.trans_b ? Shape{c.n, c.k} : Shape{c.k, c.n}, 1);
    ExpectAllNear(Result(PlanGemm(a, b, {.trans_b = c.trans_b})), double{kTenth} * c.k);
  }
  // Members that share b, and a result that is rounded on its way out.
  ExpectAllNear(Result(PlanGemm(Filled({3, 1, 200'000}, kTenth), Filled({200'000, 2}, 1), {})),
                200'000.0 * kTenth);
  ExpectElements(
      Result(PlanGemm(Filled({2, 17, 9000}, 0.5, kFloat16), Filled({2, 9000, 2}, 1, kFloat16), {})),
      Numbers(68, 4500));
}

TEST_P(OperatorTest, LongSumsOfGradients) {
  const SparseTensor column = Coo({kVeryLong, 1}, {0, 0}, {1});
  for (int64_t width : {1, 2}) {
    const DenseTensor grad = Filled({kVeryLong, width}, kTenth);
    const SparseMatmulOptions options = {.c = Filled({width}, 0)};
    ExpectAllNear(
        Run(PlanSparseMatmulGrad(column, Filled({1, width}, 1), grad, options)).value()[2],
        double{kTenth} * kVeryLong);
  }
}

TEST_P(OperatorTest, LongRunsOfDuplicates) {
  const SparseTensor x = Coo({1}, Numbers(100'000, 0), Numbers(100'000, kTenth));
  ExpectAllNear(Result(PlanConvert(x, {})), 100'000.0 * kTenth);
}

TEST_P(OperatorTest, LayerNormOfEqualElementsIsZero) {
  for (DType dtype : kFloatDTypes) {
    for (int64_t width : {3, 768, 4096, 4097, 100'003}) {
      SCOPED_TRACE(absl::StrCat(DTypeName(dtype), " ", width));
      ExpectElements(Result(PlanLayerNorm(Filled({2, width}, 1000.1, dtype), {})),
                     Numbers(2 * width, 0));
    }
  }
}

TEST_P(OperatorTest, LayerNormOfNeighbouringNumbers) {
  // Their mean lies between two float32 numbers.
  const float low = 1000.1F;
  for (int64_t width : {2, 4096, 100'000}) {
    Numbers x(width);
    Numbers expected(width);
    for (int64_t i = 0; i < width; ++i) {
      x[i] = i % 2 == 0 ? low : std::nextafter(low, 2 * low);
      expected[i] = i % 2 == 0 ? -1 : 1;
    }
    ExpectElements(Result(PlanLayerNorm(Vector(x), {.epsilon = 0})), expected, kInexact);
  }
}

TEST_P(OperatorTest, LayerNormOfElementsWhoseSquaresLeaveTheRange) {
  struct Row {
    DType dtype;
    double size;
    double epsilon;
  };
  for (const auto [dtype, size, epsilon] : {Row{kFloat32, 1e20, 1e-5},
                                            {kFloat32, 3e38, 1e-5},
                                            {kFloat32, 1e-30, 0},
                                            {kBFloat16, 1e30, 1e-5},
                                            {kFloat64, 1e308, 1e-5},
                                            {kFloat64, 1e-200, 0}}) {
    for (int64_t width : {2, 100, 5000}) {
      SCOPED_TRACE(absl::StrCat(DTypeName(dtype), " ", size, " ", width));
      Numbers x(width);
      Numbers expected(width);
      for (int64_t i = 0; i < width; ++i) {
        x[i] = i % 2 == 0 ? 0 : size;
        expected[i] = i % 2 == 0 ? -1 : 1;
      }
      ExpectElements(Result(PlanLayerNorm(Vector(x, dtype), {.epsilon = epsilon})), expected,
                     kInexact);
      ExpectElements(Result(PlanLayerNorm(Filled({width}, size, dtype), {})), Numbers(width, 0));
    }
  }
}

}  // namespace
}  // namespace matlane::graph
