// Loads the emulated backend as a module.

#include "kernels/cuda/loader.h"

#include <cstdlib>

#include "kernels/check/samples.h"
#include "kernels/cuda/module.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_allocator.h"

namespace matlane::kernels {
namespace {

// What dlopen takes for the running program.
constexpr char kThisProgram[] = "";

auto IsUnusable(const char* reason) {
  return HasError(absl::StatusCode::kFailedPrecondition, reason);
}

TEST(LoaderTest, GivesAWorkingBackendWithTheOptionsAskedFor) {
  const auto backend = LoadCudaBackendFrom(FAKE_DRIVER, EMULATED_MODULE, kEmulatedOptions);
  ASSERT_OK(backend);
  EXPECT_EQ((*backend)->info().streams, kEmulatedOptions.streams);
  Trial trial = GemmTrial({.m = 4, .n = 4, .k = 4}, 0);
  EXPECT_OK(RunTrials((*backend)->stream(0), {&trial, 1}));
}

TEST(LoaderTest, TheModuleKnowsResidentBuffersThatTheProgramMade) {
  const auto backend = LoadCudaBackendFrom(FAKE_DRIVER, EMULATED_MODULE, kEmulatedOptions).value();
  const auto allocator = std::make_shared<TestAllocator>(*backend);
  Trial trial = SpmmTrial({{3, 500, 4, PatternSample::Fill::kSkewed}, 4}, 0);
  allocator->MakeOperandsResident(trial.work());
  const int operands = allocator->made_resident();
  for (int stream = 0; stream < 2; ++stream) {
    EXPECT_OK(allocator->Run(backend->stream(stream), {&trial, 1}, /*keep=*/true));
    EXPECT_EQ(allocator->made_resident(), operands + 1) << "the pattern's pieces";
  }
}

TEST(LoaderTest, AsksTheDriverBeforeItLooksForTheModule) {
  EXPECT_THAT(LoadCudaBackendFrom("libabsent.so", "absent", {}), IsUnusable("no NVIDIA driver"));
  EXPECT_THAT(LoadCudaBackendFrom(kThisProgram, "absent", {}), IsUnusable("not an NVIDIA driver"));
  EXPECT_THAT(LoadCudaBackendFrom(FAKE_DRIVER, "absent", {.device = 1}),
              IsUnusable("no CUDA device 1: the driver sees 1"));
  setenv("FAKE_DRIVER_ERROR", "100", /*replace=*/1);
  EXPECT_THAT(LoadCudaBackendFrom(FAKE_DRIVER, "absent", {}), IsUnusable("the driver sees 0"));
  setenv("FAKE_DRIVER_ERROR", "803", /*replace=*/1);
  EXPECT_THAT(LoadCudaBackendFrom(FAKE_DRIVER, "absent", {}), IsUnusable("CUDA error 803"));
  unsetenv("FAKE_DRIVER_ERROR");
  EXPECT_THAT(LoadCudaBackendFrom(FAKE_DRIVER, "absent", {}), IsUnusable("cannot load"));
}

TEST(LoaderTest, RefusesAModuleOfAnotherVersion) {
  EXPECT_THAT(LoadCudaBackendFrom(FAKE_DRIVER, FAKE_DRIVER, {}), IsUnusable("another version"));
  EXPECT_FALSE(MatlaneNewCudaBackend("another", nullptr, nullptr));
}

TEST(LoaderTest, RefusesADeviceThatNoMachineHas) {
  EXPECT_EQ(LoadCudaBackend({.device = -1}).status().code(), absl::StatusCode::kFailedPrecondition);
}

}  // namespace
}  // namespace matlane::kernels
