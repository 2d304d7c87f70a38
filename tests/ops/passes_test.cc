// What the passes make of a graph. random_program_test.cc holds them to the right results.

#include <algorithm>
#include <array>

#include "graph/passes/map_axes.h"
#include "graph/program.h"
#include "kernels/stages.h"
#include "tests/ops/operator_suite.h"

namespace matlane::graph {
namespace {

using enum DType;
using testing::ElementsAre;

// Lowers one operator after another into one graph.
class PassesTest : public testing::Test {
 protected:
  Tensor Then(const absl::StatusOr<Plan>& plan, int result = 0) {
    return plan.value().lower(lowering_).value()[result];
  }

  Work Optimized(std::vector<Tensor> results) {
    Graph graph = lowering_.Finish(std::move(results));
    EXPECT_OK(Optimize(graph, {}, reserve_));
    return std::move(graph.work);
  }

  const Reserve reserve_ = NoLimit;
  Lowering lowering_{reserve_};
  const DenseTensor x_ = Filled({4, 4}, 1);
  const DenseTensor row_ = Filled({4}, 2);
  const SparseTensor graph_ = Csr({4, 4}, {0, 1, 1, 2, 2}, {3, 0}, {1, 2});
};

template <typename View>
std::vector<MapFunction> FunctionsOf(const Chain<View>& chain) {
  std::vector<MapFunction> functions;
  for (const Link<View>& link : chain) functions.push_back(link.function);
  return functions;
}

TEST_F(PassesTest, ABiasAnActivationAndALaterResidualJoinAGemm) {
  const Tensor activated = Then(PlanGelu(Then(PlanAdd(Then(PlanGemm(x_, x_, {})), row_))));
  const Tensor residual = Then(PlanSoftmax(x_, -1));
  const Work work = Optimized({Then(PlanAdd(residual, activated))});
  ASSERT_EQ(work.steps.size(), 2);
  EXPECT_THAT(FunctionsOf(std::get<Gemm>(work.steps[1]).groups[0].chain),
              ElementsAre(MapFunction::kAdd, MapFunction::kGelu, MapFunction::kAdd));
}

TEST_F(PassesTest, MapsJoinASparseProduct) {
  const Tensor product = Then(PlanSparseMatmul(graph_, x_, {}));
  const Work work = Optimized({Then(PlanRelu(Then(PlanAdd(product, row_)), 0))});
  ASSERT_EQ(work.steps.size(), 1);
  EXPECT_THAT(FunctionsOf(std::get<Spmm>(work.steps[0]).chain),
              ElementsAre(MapFunction::kAdd, MapFunction::kRelu));
  EXPECT_TRUE(work.scratch.empty());
}

TEST_F(PassesTest, AChainKeepsItsRoundingsAcrossAReshape) {
  const Tensor half = Then(PlanConvert(Then(PlanAdd(x_, row_)), {.dtype = kFloat16}));
  const Work work = Optimized({Then(PlanGelu(Then(PlanReshape(half, {2, 8}))))});
  ASSERT_EQ(work.steps.size(), 1);
  EXPECT_THAT(FunctionsOf(std::get<Map>(work.steps[0]).chain),
              ElementsAre(MapFunction::kAdd, MapFunction::kRoundToFloat16, MapFunction::kGelu));
}

TEST_F(PassesTest, AChainGoesOnThroughAnyOperandAndThroughBools) {
  using enum MapFunction;
  const Tensor zero = Dense({}, {0}, kFloat64);
  const Tensor positive =
      Then(PlanMap(kGreater, Then(PlanMap(kSubtract, row_, {Then(PlanGelu(x_))})), {zero}));
  const Tensor negative = Then(PlanMap(kLogicalNot, positive));
  const Work work = Optimized({Then(PlanMap(kWhere, x_, {.b = zero, .condition = negative}))});
  ASSERT_EQ(work.steps.size(), 1);
  const Chain<StridedView>& chain = std::get<Map>(work.steps[0]).chain;
  ASSERT_THAT(FunctionsOf(chain), ElementsAre(kGelu, kSubtract, kGreater, kLogicalNot, kWhere));
  EXPECT_EQ(chain[1].position, 1);
  EXPECT_EQ(chain[4].position, 2);
}

TEST_F(PassesTest, IntegersJoinOnlyWhereNothingWrapsOrRounds) {
  using enum MapFunction;
  const auto squared_twice = [&](DType dtype) {
    return Then(PlanMap(kSquare, Then(PlanMap(kSquare, Dense({1}, {300}, dtype)))));
  };
  const Tensor ids = Then(PlanMap(kNegative, Dense({1}, {1}, kInt64)));
  const Work work =
      Optimized({squared_twice(kInt64), squared_twice(kInt32), Then(PlanMap(kExp, ids))});
  EXPECT_EQ(work.steps.size(), 1 + 2 + 2);
}

TEST_F(PassesTest, NumbersBoolsAndSeedsCutNoProgram) {
  using enum MapFunction;
  const Tensor half = Then(PlanConvert(x_, {.dtype = kFloat16}));
  const Tensor mask = Then(PlanMap(kLess, half, {Dense({}, {0.1}, kFloat64)}));
  const Tensor count = Then(PlanSum(mask, {}));
  const DenseTensor seed = Dense({}, {7}, kInt64);
  Tensor y = Then(PlanMap(kDivide, Then(PlanMultiply(half, mask)), {count}));
  y = Then(PlanMap(kWhere, y, {.b = Dense({}, {-1e9}, kFloat64), .condition = mask}));
  Then(PlanDropout(Then(PlanDropout(y, {.seed = count})), {.seed = seed}));
  EXPECT_FALSE(lowering_.blocked());
  EXPECT_EQ(std::ranges::count(lowering_.inspected(), IdentityOf(seed.buffer())), 0);
}

TEST_F(PassesTest, WhatIsReadTwiceOrBroadcastOrWantedStaysAStep) {
  const Tensor twice = Then(PlanGelu(x_));
  const Tensor broadcast = Then(PlanGelu(row_));
  const Tensor wanted = Then(PlanMultiply(twice, twice));
  Then(PlanSoftmax(x_, 0));  // Nobody reads it.
  EXPECT_EQ(Optimized({wanted, Then(PlanAdd(wanted, broadcast))}).steps.size(), 4);
}

TEST_F(PassesTest, ReadersThatTakeStridesNeedNoTransposedCopy) {
  const Tensor transposed = Then(PlanMaskedMatmulGrad(x_, x_, graph_, graph_, {}), 1);
  const Work work = Optimized({Then(PlanGemm(transposed, x_, {})), Then(PlanGelu(transposed))});
  // The gradient's own product, and the two readers.
  const auto steps = std::span(work.steps).last(3);
  EXPECT_TRUE(std::holds_alternative<Spmm>(steps[0]));
  EXPECT_EQ(std::get<Gemm>(steps[1]).groups[0].a.row_stride, 1);
  EXPECT_EQ(std::get<Map>(steps[2]).a.strides[0], 1);
}

TEST_F(PassesTest, AttentionReadsSlicesOfOneProjectionInPlace) {
  const Shape shapes[] = {{2, 3, 4}, {1, 3, 4}, {2, 1, 4}, {3, 4}, {1, 4}};
  std::vector<Tensor> results;
  for (const Shape& shape : shapes) {
    const Tensor qkv = Then(PlanGemm(Filled(shape, 1), Filled({4, 12}, 1), {}));
    const auto part = [&](int64_t i) { return Then(PlanSlice(qkv, {-1, 4 * i, 4 * i + 4})); };
    results.push_back(Then(PlanAttention(part(0), part(1), part(2), {.heads = 2})));
  }
  EXPECT_EQ(Optimized(results).steps.size(), 2 * std::size(shapes));
}

TEST_F(PassesTest, ScratchIsAsLargeAsWhatIsLiveTogether) {
  Tensor y = Filled({64, 64}, 1);
  for (int i = 0; i < 100; ++i) y = Then(PlanSoftmax(y, -1));
  const Work work = Optimized({y});
  ASSERT_EQ(work.scratch.size(), 1);
  EXPECT_EQ(work.scratch[0].size(), 2 * 64 * 64 * 4);
  EXPECT_EQ(work.scratch[0].data(), nullptr);
}

TEST(WalkTest, NamesTheElementsThatTheWriterRead) {
  std::mt19937 random(1);
  const auto index_at = [](int64_t flat, int rank, const Extents& shape, const Extents& strides) {
    int64_t index = 0;
    for (int axis = rank - 1; axis >= 0; flat /= shape[axis--])
      index += flat % shape[axis] * strides[axis];
    return index;
  };
  int described = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    Map writer = {.rank = 3, .a = {InputRef({ValueId::Role::kInput, 0}), kInt8}};
    std::array order = {0, 1, 2};
    std::shuffle(order.begin(), order.end(), random);
    int64_t size = 1;
    for (const int axis : order) {
      writer.y.strides[axis] = size;
      size *= writer.shape[axis] = 1 + random() % 6;
      writer.a.strides[axis] = random() % 100;
    }
    std::vector<int64_t> sources(size);
    for (int64_t i = 0; i < size; ++i) {
      sources[index_at(i, 3, writer.shape, writer.y.strides)] =
          index_at(i, 3, writer.shape, writer.a.strides);
    }
    Extents shape = {};
    Extents strides = {};
    for (int axis = 0; axis < 2; ++axis) {
      shape[axis] = 1 + random() % 12;
      strides[axis] = random() % 7;
    }
    const int64_t first = random() % 2 * (random() % size);
    const int64_t count = shape[0] * shape[1];
    if (first + index_at(count - 1, 2, shape, strides) >= size) continue;
    const std::optional<Walk> walk = Walk::Of(writer, std::span(shape).first(2), strides, first);
    if (!walk) continue;
    ++described;
    const StridedView through = walk->Through(writer.a);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t read = index_at(i, 2, shape, strides);
      ASSERT_EQ(index_at(i, walk->rank(), walk->shape(), walk->Split(strides)), read) << trial;
      ASSERT_EQ(through.data.offset + index_at(i, walk->rank(), walk->shape(), through.strides),
                sources[first + read])
          << trial;
    }
  }
  EXPECT_GT(described, 1000);
}

TEST(StagesTest, RunsOfAProgramStayInStepThoughOneHasMoreSteps) {
  Work longer = {.steps = {Map(), Gemm(), Gemm()}, .origins = {0, 0, 1}};
  Work shorter = {.steps = {Gemm(), Gemm()}, .origins = {0, 1}};
  Work* const batch[] = {&longer, &shorter};
  std::vector<size_t> sizes;
  kernels::ForEachStage(batch, [&](auto tasks) { sizes.push_back(tasks.size()); });
  EXPECT_THAT(sizes, ElementsAre(1, 1, 1, 2));
}

TEST(ProgramRunTest, AStepAfterACutIsCheckedBeforeAnythingRuns) {
  using In = std::span<const Tensor>;
  const Program::Value x = {.index = 0};
  const Program::Value scale = {.index = 1};
  const Program program(
      {Filled({3, 3}, 1)},
      {{"step 0", {scale}, [](In in) { return PlanRelu(in[0], 0); }},
       {"step 1", {x, {0}}, [](In in) { return PlanGemm(in[0], in[0], {.scale = in[1]}); }},
       {"step 2",
        {{1}, {Program::Value::kConstant}},
        [](In in) { return PlanGemm(in[0], in[1], {}); }}},
      {{2}});
  const Reserve reserve = NoLimit;
  const auto first_part = [&](int64_t side) {
    Lowering lowering(reserve);
    return ProgramRun(program, {Filled({side, side}, 1), Filled({}, 2)}).LowerNext(lowering);
  };
  EXPECT_FALSE(first_part(3).value().last);
  EXPECT_THAT(first_part(2), IsInvalid("step 2: a has shape [2, 2]"));
}

}  // namespace
}  // namespace matlane::graph
