// MaskedMatmul, SparseSoftmax, SparseMatmul and SparseAttention.

#include <cmath>

#include "graph/ops/checks.h"
#include "tests/ops/oracle.h"

namespace matlane::graph {
namespace {

using enum DType;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

constexpr int64_t kHuge = int64_t{1} << 40;

TEST_P(OperatorTest, MaskedMatmulWorkedExample) {
  const DenseTensor x = Dense({3, 2}, {1, 2, 3, 4, 5, 6});
  const DenseTensor y = Dense({2, 3}, {1, 0, 2, 0, 1, 3});
  const SparseTensor mask = Csr({3, 3}, {0, 2, 2, 3}, {0, 2, 1}, {10, 0, 30});
  EXPECT_THAT(ValuesOf(Result(PlanMaskedMatmul(x, y, mask, {}))), ElementsAre(1, 8, 6));
  EXPECT_THAT(ValuesOf(Result(PlanMaskedMatmul(x, y, mask, {.beta = 1}))), ElementsAre(11, 8, 36));
  const SparseTensor unsorted = Csr({3, 3}, {0, 3, 3, 4}, {2, 0, 2, 1}, {1, 1, 1, 1}, kBool);
  EXPECT_TRUE(Identical(Result(PlanMaskedMatmul(x, y, unsorted, {})),
                        Csr({3, 3}, {0, 2, 2, 3}, {0, 2, 1}, {1, 8, 6})));
}

TEST_P(OperatorTest, MaskedMatmulInEveryLayout) {
  ForEachKind([&](Layout layout, DType dtype) {
    // Alone; a batch of unequal nnz; one mask for the batch; no inner dimension; nothing at all.
    for (const auto& [shape, mask_shape, k] :
         std::vector<std::tuple<Shape, Shape, int64_t>>{{{6, 9}, {6, 9}, 19},
                                                        {{2, 2, 6, 6}, {2, 2, 6, 6}, 5},
                                                        {{2, 3, 6, 3}, {6, 3}, 3},
                                                        {{2, 6, 6}, {6, 6}, 0},
                                                        {{0, 6, 6}, {6, 6}, 2},
                                                        {{0, 3}, {0, 3}, 2}}) {
      const MaskedMatmulOptions o = {k % 2 == 1 && k > 3, 2, -0.5};
      const Shape batch = BatchShape(shape);
      const DenseTensor x = Random(WithMatrix(batch, shape.rbegin()[1], k), dtype);
      const DenseTensor y = Random(
          o.trans_y ? WithMatrix(batch, shape.back(), k) : WithMatrix(batch, k, shape.back()),
          dtype);
      const SparseTensor mask = RandomSparse(mask_shape, layout, dtype);
      const Tensor result = Result(PlanMaskedMatmul(x, y, mask, o));
      const Numbers stored = Expanded(StoredPositions(mask), mask_shape, shape);
      EXPECT_EQ(result.layout(), layout);
      EXPECT_EQ(result.shape(), shape);
      EXPECT_EQ(StoredPositions(*result.sparse()), stored);
      ExpectElements(result, Times(stored, Axpby(2, Product(x, false, y, o.trans_y, shape), -0.5,
                                                 Expanded(mask, shape))));
    }
  });
}

TEST_P(OperatorTest, MaskedMatmulWithNoInnerDimensionAppliesBeta) {
  const MaskedMatmulOptions o = {.alpha = 3, .beta = 0.25};
  EXPECT_THAT(ValuesOf(Result(PlanMaskedMatmul(Dense({1, 0}, {}), Dense({0, 2}, {}),
                                               Csr({1, 2}, {0, 2}, {0, 1}, {4, 8}), o))),
              ElementsAre(1, 2));
  EXPECT_THAT(ValuesOf(Result(PlanMaskedMatmul(Dense({kHuge, 0}, {}), Dense({0, kHuge}, {}),
                                               Coo({kHuge, kHuge}, {5, 7}, {4}), o))),
              ElementsAre(1));
}

TEST_P(OperatorTest, SoftmaxOfPaddlesExample) {
  const Numbers columns = {0, 1, 3, 0, 2, 3, 0, 1, 2, 3};
  const Numbers x = {0.83438963, 0.70008713, 0.88831252, 0.02200012, 0.75432241,
                     0.65136462, 0.96088767, 0.82938021, 0.35367414, 0.86653489};
  const Numbers y = {0.34132850, 0.29843223, 0.36023921, 0.20176248, 0.41964680,
                     0.37859070, 0.30015594, 0.26316854, 0.16354506, 0.27313042};
  Numbers indices = {0, 0, 0, 1, 1, 1, 2, 2, 2, 2};
  indices.insert(indices.end(), columns.begin(), columns.end());
  for (const SparseTensor& input :
       {Csr({3, 4}, {0, 3, 6, 10}, columns, x), Coo({3, 4}, indices, x)}) {
    EXPECT_THAT(ValuesOf(Result(PlanSoftmax(input, -1))), Pointwise(DoubleNear(2e-7), y));
  }
}

TEST_P(OperatorTest, SoftmaxAlongEveryAxisOfEveryLayout) {
  ForEachKind([&](Layout layout, DType dtype) {
    for (int dense_dim : {0, 2}) {
      const Shape shape = dense_dim == 0 ? Shape{3, 6, 9} : Shape{2, 4, 6, 2, 3};
      const SparseTensor x = RandomSparse(shape, layout, dtype, dense_dim);
      const int rank = static_cast<int>(shape.size());
      for (int axis = 0; axis < rank; ++axis) {
        const Tensor y = Result(PlanSoftmax(x, axis % 2 == 0 ? axis : axis - rank));
        EXPECT_EQ(y.layout(), layout);
        ExpectElements(y, MaskedSoftmax(ElementsOf(x), StoredPositions(x), shape, axis), kInexact);
      }
    }
  });
  const DenseTensor dense = Random({2, 3, 5}, kFloat32);
  for (int axis = 0; axis < 3; ++axis) {
    ExpectElements(Result(PlanSoftmax(dense, axis)),
                   MaskedSoftmax(ValuesOf(dense), Numbers(30, 1), dense.shape(), axis), kInexact);
  }
}

TEST_P(OperatorTest, SoftmaxEdges) {
  EXPECT_EQ(Result(PlanSoftmax(Csr({2, 3}, {0, 0, 0}, {}, {}), -1)).sparse()->nnz(), 0);
  EXPECT_THAT(ValuesOf(Result(PlanSoftmax(Csr({2, 3}, {0, 0, 1}, {2}, {9}), -1))), ElementsAre(1));
  ExpectElements(
      Result(PlanSoftmax(Csr({2, 2}, {0, 2, 3}, {0, 1, 0}, {-INFINITY, 5, -INFINITY}), 1)),
      {0, 1, NAN, 0});
  EXPECT_THAT(ValuesOf(Result(PlanSoftmax(Coo({4}, {3, 1}, {2, 2}), 0))), ElementsAre(0.5, 0.5));
  // Paddle's flat batch: one entry, then two.
  EXPECT_THAT(ValuesOf(Result(PlanSoftmax(Csr({2, 1, 2}, {0, 1, 0, 2}, {1, 0, 1}, {7, 3, 3}), -1))),
              ElementsAre(1, 0.5, 0.5));
}

TEST_P(OperatorTest, SoftmaxCostFollowsTheEntriesNotTheShape) {
  const SparseTensor x = Coo({kHuge, kHuge}, {kHuge - 1, 3, 3, 0, kHuge - 1, 8}, {1, 1, 1});
  EXPECT_THAT(ValuesOf(Result(PlanSoftmax(x, 1))), ElementsAre(0.5, 0.5, 1));
  EXPECT_THAT(ValuesOf(Result(PlanSoftmax(x, 0))), ElementsAre(1, 1, 1));
}

TEST_P(OperatorTest, SparseMatmulInEveryLayout) {
  struct Case {
    Shape a, b, c, y;
    bool trans_a = false;
  };
  ForEachKind([&](Layout layout, DType dtype) {
    for (const Case& s : std::vector<Case>{{{6, 9}, {9, 19}, {6, 19}, {6, 19}},
                                           {{6, 9}, {2, 6, 3}, {3}, {2, 9, 3}, true},
                                           {{2, 2, 4, 6}, {6, 5}, {2, 1, 4, 1}, {2, 2, 4, 5}},
                                           {{3, 4, 6}, {3, 4, 2}, {3, 1, 2}, {3, 6, 2}, true},
                                           {{4, 0}, {0, 3}, {}, {4, 3}},
                                           {{4, 6}, {6, 0}, {}, {4, 0}}}) {
      const SparseTensor a = RandomSparse(s.a, layout, dtype);
      const DenseTensor b = Random(s.b, dtype);
      const DenseTensor c = Random(s.c, dtype);
      const Tensor y = Result(PlanSparseMatmul(a, b, {c, 2, 0.5, s.trans_a}));
      EXPECT_EQ(y.shape(), s.y);
      ExpectElements(y, Axpby(2, Product(a, s.trans_a, b, false, s.y), 0.5, Expanded(c, s.y)));
    }
  });
}

TEST_P(OperatorTest, SparseMatmulOnInputsThatBrokeOtherLibraries) {
  const auto times = [&](const SparseTensor& a, const DenseTensor& b,
                         const SparseMatmulOptions& o = {}) {
    return ValuesOf(Result(PlanSparseMatmul(a, b, o)));
  };
  const auto csr_of = [&](const Shape& shape, const Numbers& elements) {
    return *Result(PlanConvert(Dense(shape, elements), {.layout = Layout::kCsr})).sparse();
  };
  EXPECT_EQ(times(Csr({2, 0}, {0, 0, 0}, {}, {}), Dense({0, 3}, {})), Numbers(6));
  EXPECT_EQ(times(Csr({2, 2}, {0, 0, 0}, {}, {}), Filled({2, 3}, NAN)), Numbers(6));
  EXPECT_THAT(times(Csr({1, 2}, {0, 3}, {1, 1, 1}, {1, 2, 4}), Dense({2, 1}, {10, 1})),
              ElementsAre(7));
  SparseTensor blocks = Csr({4, 6}, {0, 1, 1}, {1}, {});
  blocks.layout = Layout::kBsr;
  blocks.values = Dense({1, 2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(times(blocks, Filled({6}, 1)), ElementsAre(6, 15, 0, 0));
  EXPECT_THAT(times(blocks, Filled({6}, 1), {.c = Vector({1, 2, 3, 4})}), ElementsAre(7, 17, 3, 4));
  EXPECT_THAT(times(csr_of({2, 2, 2}, {1, 0, 0, 0, 2, 3, 0, 4}), Dense({2, 1}, {1, 10})),
              ElementsAre(1, 0, 32, 40));
  const Numbers staggered = {1, 2, 0, 0, 0, 0, 3, 4};
  EXPECT_EQ(times(csr_of({2, 2, 2}, staggered), Dense({2, 2}, {1, 0, 0, 1})), staggered);
  EXPECT_THAT(
      times(csr_of({1, 1}, {2}), Dense({1, 1}, {3}), {.c = Dense({1, 1}, {8}), .beta = 0.5}),
      ElementsAre(10));
  const Tensor ones = Result(PlanConvert(Filled({1, 3000}, 1, kFloat16), {.layout = Layout::kCsr}));
  EXPECT_THAT(times(*ones.sparse(), Filled({3000, 1}, 1, kFloat16)), ElementsAre(3000));

  constexpr int64_t kWide = 1'048'561;
  Numbers rows(kWide, 2);
  rows.resize(2 * kWide, 3);
  EXPECT_TRUE(times(csr_of({2, 2}, {2, 0, 0, 3}), Filled({2, kWide}, 1)) == rows);
}

// [batch, tokens, heads * depth] as [batch, heads, tokens, depth].
DenseTensor ByHead(const Tensor& x, int64_t heads) {
  const Shape split = {x.shape()[0], x.shape()[1], heads, x.shape()[2] / heads};
  const Shape shape = {split[0], heads, split[1], split[3]};
  const Numbers from = ElementsOf(x);
  Numbers to(from.size());
  for (int64_t i = 0; i < std::ssize(to); ++i) {
    const Shape at = PositionOf(i, shape);
    to[i] = from[IndexOf({at[0], at[2], at[1], at[3]}, split)];
  }
  return Dense(shape, to, x.dtype());
}

TEST_P(OperatorTest, AttentionInEveryLayout) {
  const Shape scores = {2, 2, 6, 9};
  ForEachKind([&](Layout layout, DType dtype) {
    // Each form of the mask, and how it broadcasts over [batch, heads, queries, keys].
    for (const auto& [mask_shape, spread] : std::vector<std::pair<Shape, Shape>>{
             {{6, 9}, {6, 9}}, {{2, 6, 9}, {2, 1, 6, 9}}, {{4, 6, 9}, scores}}) {
      const DenseTensor q = Random({2, 6, 10}, dtype);
      const DenseTensor k = Random({2, 9, 10}, dtype);
      const DenseTensor v = Random({2, 9, 6}, dtype);
      const SparseTensor mask = RandomSparse(mask_shape, layout, kInt8);
      Numbers stored = Expanded(ElementsOf(mask), spread, scores);
      for (double& x : stored) x = x != 0 ? 1 : 0;
      SparseAttentionOptions o = {.heads = 2};
      if (spread != scores) {
        o.key_keep =
            Result(PlanConvert(Result(PlanRelu(Random({2, 9}, dtype), 0)), {.dtype = kBool}));
        o.attn_keep = Random({6, 9}, kBool).CastTo(dtype).value();
        stored = Times(stored, Expanded(*o.attn_keep, scores));
        stored = Times(stored, Expanded(ElementsOf(*o.key_keep), {2, 1, 1, 9}, scores));
      }
      const Numbers s = Product(ByHead(q, 2), false, ByHead(k, 2), true, scores);
      const DenseTensor p = Dense(
          scores, MaskedSoftmax(Axpby(1 / std::sqrt(5), s, 0, s), stored, scores, 3), kFloat64);
      const Numbers expected = Product(p, false, ByHead(v, 2), false, {2, 2, 6, 3});
      ExpectElements(ByHead(Result(PlanSparseAttention(q, k, v, mask, o)), 2), expected, kInexact);
      if (spread.size() == 4 && spread != scores) continue;
      // Paddle's form, with the heads as a dimension.
      o.heads.reset();
      ExpectElements(Result(PlanSparseAttention(ByHead(q, 2), ByHead(k, 2), ByHead(v, 2), mask, o)),
                     expected, kInexact);
    }
  });
}

TEST_P(OperatorTest, AttentionOfAWhollyMaskedQueryIsZero) {
  const DenseTensor q = Dense({2, 1}, {0, 0});
  const DenseTensor k = Dense({2, 1}, {1, 2});
  const DenseTensor v = Dense({2, 1}, {10, 20});
  const SparseTensor mask = Csr({2, 2}, {0, 2, 2}, {0, 1}, {1, 1});
  ExpectElements(Result(PlanSparseAttention(q, k, v, mask, {})), {15, 0});
  ExpectElements(Result(PlanSparseAttentionGrad(q, k, v, mask, Filled({2, 1}, 1), {})), {2.5, 0});
}

TEST_P(OperatorTest, AttentionsMemoryDoesNotGrowWithScoresTimesHeads) {
  const Tensor mask = Result(PlanConvert(Filled({64, 64}, 1), {.layout = Layout::kCsr}));
  const DenseTensor x = Random({64, 32}, kFloat32);
  Work work;
  ASSERT_OK(Prepare(PlanSparseAttention(x, x, x, mask, {.heads = 32}).value(), NoLimit, work));
  EXPECT_TRUE(work.scratch.empty());
  EXPECT_EQ(std::get<Attention>(work.steps.at(0)).pattern->entries(), 64 * 64);
}

}  // namespace
}  // namespace matlane::graph
