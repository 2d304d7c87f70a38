// nvcc's PTX: the shared suites on it, the self-check's reach, and faults planted in it.

#include "tests/kernels/cuda/ptx/ptx.h"

#include <string>
#include <string_view>

#include "kernels/check/samples.h"
#include "kernels/check/self_check.h"
#include "tests/kernels/backend_suite.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/support/status_matchers.h"

namespace matlane::emulation::ptx {

// Made by plant_faults.py and translate.py.
std::vector<Kernel> FaultyKernels();

}  // namespace matlane::emulation::ptx

namespace matlane::kernels {
namespace {

namespace ptx = emulation::ptx;

std::unique_ptr<Backend> NewPtxBackend() {
  return NewEmulatedBackend(EmulatedOptionsWith(SparseKernels::kOwn),
                            {emulation::ThreadOrder::kShuffled});
}

INSTANTIATE_TEST_SUITE_P(Ptx, BackendTest, testing::Values(BackendFactory{"own", NewPtxBackend}),
                         NameOf);

TEST(PtxTest, TheSelfCheckExecutesEveryKernelThatNvccEmits) {
  const auto before = ptx::Executions();
  const auto backend = NewPtxBackend();
  ASSERT_OK(SelfCheck(*backend));
  for (const auto& [name, count] : ptx::Executions()) EXPECT_GT(count, before.at(name)) << name;
  // So each kernel is also a route, which the server counts.
  size_t own_routes = 0;
  for (const RouteStats& route : backend->routes()) {
    own_routes += route.name.starts_with("cublas") || route.name.starts_with("cuda_graph") ? 0 : 1;
  }
  EXPECT_EQ(own_routes, before.size());
}

class PlantedFaultTest : public testing::Test {
 protected:
  void TearDown() override {
    for (const ptx::Kernel& kernel : ptx::ShippedKernels()) ptx::Substitute(kernel.name, kernel);
  }

  static absl::Status Run(Trial trial) {
    trial.work().reproducible = true;
    return RunTrials(NewPtxBackend()->stream(0), {&trial, 1});
  }

  // The trial must pass until then.
  static void Plant(const std::string& fault, const Trial& trial) {
    ASSERT_OK(Run(trial));
    const std::string prefix = fault + "__";
    for (const ptx::Kernel& kernel : ptx::FaultyKernels()) {
      if (std::string_view(kernel.name).starts_with(prefix)) {
        return ptx::Substitute(kernel.name + prefix.size(), kernel);
      }
    }
    FAIL() << "there is no fault " << fault;
  }

  void ExpectCaught(const std::string& fault, const Trial& trial, const char* report) {
    Plant(fault, trial);
    EXPECT_DEATH(Run(trial).IgnoreError(), report) << fault;
    TearDown();
  }

  const Trial tiled_ = GemmTrial({.m = 20, .n = 20, .k = 40}, 0);
  const Trial tensor_cores_ = GemmTrial({.m = 16, .n = 16, .k = 64, .a = DType::kFloat16}, 0);
  const Trial one_block_ = GatherTrial({.count = 9, .width = 4}, 0);
  const Trial two_blocks_ = GatherTrial({.count = 200, .width = 4}, 0);
};

TEST_F(PlantedFaultTest, ARemovedBarrier) {
  ExpectCaught("removed_barrier", tiled_, "a race in shared memory");
}

TEST_F(PlantedFaultTest, ABarrierThatOneThreadSkips) {
  ExpectCaught("divergent_barrier", one_block_, "deadlock");
}

TEST_F(PlantedFaultTest, ABrokenShuffle) {
  const Trial dot = GemmTrial({.m = 2, .n = 2, .k = 500, .trans_b = true}, 0);
  Plant("broken_shuffle", dot);
  EXPECT_THAT(Run(dot), HasError(absl::StatusCode::kInternal, "but the reference gives"));
}

TEST_F(PlantedFaultTest, FragmentsInTheWrongLayout) {
  for (const char* fault : {"untransposed_matrices", "swapped_fragments"}) {
    Plant(fault, tensor_cores_);
    EXPECT_THAT(Run(tensor_cores_),
                HasError(absl::StatusCode::kInternal, "but the reference gives"))
        << fault;
    TearDown();
  }
}

TEST_F(PlantedFaultTest, AsynchronousCopiesThatAreReadTooEarly) {
  ExpectCaught("copies_not_awaited", tensor_cores_, "shared memory");
  ExpectCaught("copies_without_a_barrier", tensor_cores_, "a race in shared memory");
}

TEST_F(PlantedFaultTest, RacesInGlobalMemoryThatChangeNoResult) {
  ExpectCaught("race_in_a_block", one_block_, "a race in global memory");
  ExpectCaught("race_between_blocks", two_blocks_, "a race in global memory");
  ExpectCaught("write_to_read_only", one_block_, "through the read-only cache");
}

TEST_F(PlantedFaultTest, AStoreThatABarrierOrdersIsNoRace) {
  Plant("ordered_store", one_block_);
  EXPECT_OK(Run(one_block_));
}

TEST_F(PlantedFaultTest, AccessesOutOfPlace) {
  ExpectCaught("store_out_of_bounds", one_block_, "past the end of a buffer");
  ExpectCaught("store_outside_the_device", one_block_, "outside device memory");
  ExpectCaught("misaligned_store", one_block_, "a misaligned access");
  ExpectCaught("shared_out_of_bounds", tiled_, "outside shared memory");
}

}  // namespace
}  // namespace matlane::kernels
