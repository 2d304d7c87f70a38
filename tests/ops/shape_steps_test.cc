// Which steps the shape operators leave. tests/operators holds them to the right results.

#include "graph/passes/pack_weights.h"
#include "graph/program.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/ops/operator_suite.h"
#include "tests/support/test_allocator.h"

namespace matlane::graph {
namespace {

class ShapeStepsTest : public testing::Test {
 protected:
  Tensor Then(const absl::StatusOr<Plan>& plan) { return plan.value().lower(lowering_).value()[0]; }

  Work Optimized(const Tensor& result) {
    Graph graph = lowering_.Finish({result});
    EXPECT_OK(Optimize(graph, {}, reserve_));
    EXPECT_OK(BindOnHost(graph, reserve_));
    return std::move(graph.work);
  }

  const Reserve reserve_ = NoLimit;
  Lowering lowering_{reserve_};
};

TEST_F(ShapeStepsTest, BytesThatStayAsTheyAreTakeNoStep) {
  const DenseTensor x = Filled({3, 1, 4}, 1);
  Tensor y = Then(PlanPermuteDims(x, {1, 0, 2}));
  y = Then(PlanSlice(y, {.axis = 2, .stop = 99}));
  y = Then(PlanSlice(y, {.axis = 0, .step = -1}));
  y = Then(PlanConcat({Filled({1, 0, 4}, 1), y}, 1));
  y = Then(PlanBroadcastTo(y, {1, 1, -1, 4}));
  y = Then(PlanMax(y, {.axis = Shape{0, 1}}));
  EXPECT_TRUE(Optimized(y).steps.empty());
  EXPECT_EQ(y.dense()->buffer().data(), x.buffer().data());
}

// The clients refuse it themselves.
TEST_F(ShapeStepsTest, ConcatRefusesAnEmptyList) {
  EXPECT_THAT(PlanConcat({}, 0), IsInvalid("tensors is empty"));
}

TEST_F(ShapeStepsTest, AGemmReadsTransposedAndSlicedOperandsWhereTheyLie) {
  const Tensor activation = Then(PlanSoftmax(Filled({6, 24}, 1), -1));
  const Tensor a = Then(PlanSlice(activation, {.axis = 1, .start = 8, .stop = 16}));
  const Tensor rows = Then(PlanSlice(Filled({30, 8}, 1), {.start = 10, .step = 2}));
  const Work work = Optimized(Then(PlanGemm(a, Then(PlanPermuteDims(rows, {1, 0})), {})));
  ASSERT_EQ(work.steps.size(), 2);
  const GemmGroup& g = std::get<Gemm>(work.steps[1]).groups[0];
  EXPECT_EQ(g.a.row_stride, 24);
  EXPECT_EQ(g.b.col_stride, 16);
  EXPECT_EQ(g.b.data.offset, 10 * 8 * sizeof(float));
}

TEST_F(ShapeStepsTest, AGemmReadsHeadsWhereTheyLie) {
  const Tensor heads = Then(PlanReshape(Then(PlanSoftmax(Filled({6, 32}, 1), -1)), {6, 4, 8}));
  const Tensor q = Then(PlanPermuteDims(heads, {1, 0, 2}));
  const Tensor k = Then(PlanPermuteDims(heads, {1, 2, 0}));
  EXPECT_EQ(Optimized(Then(PlanGemm(q, k, {}))).steps.size(), 2);
}

TEST_F(ShapeStepsTest, AMapReadsThroughABroadcastAndWritesIntoAConcat) {
  const Tensor wide = Then(PlanBroadcastTo(Filled({4}, 1), {5, 4}));
  const Tensor sum = Then(PlanAdd(wide, Filled({5, 4}, 2)));
  const Work work = Optimized(Then(PlanConcat({Filled({9, 4}, 3), sum}, 0)));
  EXPECT_EQ(work.steps.size(), 2);
  EXPECT_TRUE(work.scratch.empty());
}

TEST_F(ShapeStepsTest, ATransposedResidentWeightIsPacked) {
  const auto backend = kernels::NewCpuBackend(1);
  const auto allocator = std::make_shared<kernels::TestAllocator>(*backend);
  const Buffer resident = allocator->MakeResident(Filled({512, 256}, 1).buffer()).value();
  const DenseTensor weight = DenseTensor::Create(DType::kFloat32, {512, 256}, resident).value();
  Work work =
      Optimized(Then(PlanGemm(Filled({16, 256}, 1), Then(PlanPermuteDims(weight, {1, 0})), {})));
  for (int use = 0; use < 2; ++use) {
    ASSERT_OK(PackWeights(work, *backend, nullptr, [] { return absl::OkStatus(); }));
  }
  ASSERT_EQ(work.steps.size(), 1);
  EXPECT_TRUE(std::get<Gemm>(work.steps[0]).groups[0].packed_b.present());
}

TEST_F(ShapeStepsTest, TakeNeitherCutsAProgramNorReadsItsIndicesOnTheHost) {
  using In = std::span<const Tensor>;
  const Program program(
      {},
      {{"step 0", {{.index = 0}}, [](In in) { return PlanArgmax(in[0], {.axis = 1}); }},
       {"step 1", {{.index = 0}, {0}}, [](In in) { return PlanTake(in[0], in[1], 0); }},
       {"step 2", {{1}, {.index = 1}}, [](In in) { return PlanTake(in[0], in[1], 1); }}},
      {{2}});
  const Graph graph =
      ProgramRun(program, {Filled({3, 3}, 1), Indices({2, 0})}).LowerNext(lowering_).value();
  EXPECT_TRUE(graph.last);
  EXPECT_EQ(graph.work.checks.size(), 2);
  EXPECT_TRUE(lowering_.inspected().empty());
}

}  // namespace
}  // namespace matlane::graph
