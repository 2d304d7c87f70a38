// What attention's backward pass takes beside its operands and results.

#include <algorithm>
#include <memory>
#include <numeric>

#include "tests/ops/operator_suite.h"
#include "tests/support/test_allocator.h"

namespace matlane::graph {
namespace {

using enum DType;

constexpr int64_t kNodes = 600;
constexpr int64_t kEdges = kNodes * 20;
constexpr int64_t kDepth = 32;

// All that the call reserves on the host, with the intermediates that a GPU would have instead, and
// what the backend needs to run it.
int64_t ExtraBytes(Backend& backend, const absl::StatusOr<Plan>& plan) {
  int64_t reserved = 0;
  const auto reserve = [&](int64_t bytes) {
    reserved += bytes;
    return absl::OkStatus();
  };
  Work work;
  EXPECT_OK(Prepare(plan.value(), reserve, work).status());
  EXPECT_LE(plan->host_bytes, reserved - plan->result_bytes);
  return reserved - plan->result_bytes + backend.HostBytesToRun(work);
}

// Unsorted by either end.
DenseTensor EdgeIndex(int64_t edges) {
  std::mt19937 random(1);
  Numbers nodes(2 * edges);
  for (double& node : nodes) node = static_cast<double>(random() % kNodes);
  return Dense({2, edges}, nodes, kInt64);
}

GraphAttentionOptions WithEveryTerm(int64_t edges, int64_t heads) {
  const DenseTensor features = Filled({edges, heads * kDepth}, 1);
  return {.heads = heads,
          .score = Score::kGatv2,
          .weight = Filled({heads * kDepth}, 1),
          .bias = Filled({edges, heads}, 1),
          .edge_k = features,
          .edge_v = features,
          .dropout = 0.5,
          .seed = Filled({}, 1, kInt64)};
}

absl::StatusOr<Plan> GradientAlong(const Tensor& edges, const GraphAttentionOptions& options) {
  const DenseTensor x = Filled({kNodes, options.heads * kDepth}, 1);
  return PlanGraphAttentionGrad(x, x, x, edges, x, options);
}

TEST_P(OperatorTest, GraphAttentionGradTakesSixteenBytesForEachEdgeAndHead) {
  const DenseTensor edges = EdgeIndex(kEdges);
  EXPECT_LE(ExtraBytes(backend(), GradientAlong(edges, {.heads = 1})), 16 * kEdges);
  for (const int64_t heads : {2, 4}) {
    EXPECT_LE(ExtraBytes(backend(), GradientAlong(edges, WithEveryTerm(kEdges, heads))),
              16 * kEdges * heads);
  }
}

TEST_P(OperatorTest, SparseAttentionGradTakesSixteenBytesForEachPair) {
  // Five blocks of 2 x 3 in each row of blocks.
  Numbers elements(kNodes * kNodes);
  for (int64_t i = 0; i < kNodes * kNodes; ++i) {
    elements[i] = (i / kNodes / 2 + i % kNodes / 3) % 40 == 0 ? 1 : 0;
  }
  const auto pairs = std::accumulate(elements.begin(), elements.end(), 0.0);
  const DenseTensor x = Filled({kNodes, kDepth}, 1);
  for (const Layout layout : kSparseLayouts) {
    ConvertOptions options = {.layout = layout};
    if (IsBlocked(layout)) options.blocksize = {2, 3};
    const Tensor mask = Result(PlanConvert(Dense({kNodes, kNodes}, elements), options));
    EXPECT_LE(ExtraBytes(backend(), PlanSparseAttentionGrad(x, x, x, mask, x, {})), 16 * pairs)
        << LayoutName(layout);
  }
}

TEST_P(OperatorTest, AResidentGraphIsSortedOnce) {
  const auto allocator = std::make_shared<kernels::TestAllocator>(backend());
  const Buffer resident = allocator->MakeResident(EdgeIndex(kEdges).buffer()).value();
  const DenseTensor edges = DenseTensor::CreateUnfilled(kInt64, {2, kEdges}, resident).value();
  const GraphAttentionOptions options = {.bias = Filled({kEdges}, 1)};
  const int64_t first = ExtraBytes(backend(), GradientAlong(edges, options));
  EXPECT_LE(ExtraBytes(backend(), GradientAlong(edges, options)), first - 16 * kEdges);
}

}  // namespace
}  // namespace matlane::graph
