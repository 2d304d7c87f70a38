// The shared suites on a real card, through the module that the server loads.

#include <cstdlib>
#include <iostream>
#include <memory>

#include "kernels/check/self_check.h"
#include "kernels/cuda/loader.h"
#include "tests/kernels/backend_suite.h"
#include "tests/kernels/cuda/no_refusals.h"
#include "tests/ops/operator_suite.h"
#include "tests/server/server_suite.h"

namespace matlane::kernels {
namespace {

using graph::OperatorTest;

BackendFactory OnGpu(const char* name, const CudaOptions& options) {
  return {name, [options] {
            auto backend = LoadCudaBackend(options);
            if (!backend.ok()) {
              std::cerr << backend.status() << "\n";
              std::_Exit(EXIT_FAILURE);
            }
            return std::make_unique<NoRefusals>(*std::move(backend));
          }};
}

auto EveryWay() {
  return testing::Values(
      OnGpu("own", {.streams = 1, .sparse_kernels = SparseKernels::kOwn}),
      OnGpu("cusparse", {.streams = 1, .sparse_kernels = SparseKernels::kCusparse}),
      OnGpu("small_staging", {.streams = 2, .staging_bytes = 4000}));
}

// The log then says which routes this card has.
TEST(RoutesTest, EveryRouteRunsAndIsRight) {
  const auto backend = OnGpu("defaults", {}).make();
  EXPECT_EQ(SelfCheck(*backend), absl::OkStatus());
  for (const RouteStats& route : backend->routes()) {
    std::cout << "route " << route.name << ": " << route.launches << " launches\n";
    EXPECT_GT(route.launches, 0) << route.name;
  }
}

using server::ServerTest;

INSTANTIATE_TEST_SUITE_P(Gpu, BackendTest, EveryWay(), NameOf);
INSTANTIATE_TEST_SUITE_P(Gpu, OperatorTest, EveryWay(), NameOf);
INSTANTIATE_TEST_SUITE_P(Gpu, ServerTest, testing::Values(OnGpu("defaults", {})), NameOf);

}  // namespace
}  // namespace matlane::kernels
