// Counts what resident buffers spare the device, and what happens when they fill it.

#include <cublas_v2.h>

#include <future>
#include <optional>
#include <vector>

#include "base/status.h"
#include "kernels/check/samples.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_allocator.h"

namespace matlane::kernels {
namespace {

using absl::StatusCode;
using emulation::Calls;
using emulation::FailCall;
using enum DType;

constexpr int64_t kKibibyte = 1024;
constexpr char kStrided[] = "cublasGemmStridedBatchedEx";
constexpr char kListed[] = "cublasGemmBatchedEx";
constexpr char kMembers[] = "cuBLAS members";

class ResidentTest : public testing::Test {
 protected:
  void Start(const CudaOptions& options = kEmulatedOptions) {
    backend_.reset();
    backend_ = NewEmulatedBackend(options);
    allocator_ = std::make_shared<TestAllocator>(*backend_);
  }

  void StartWith100KiB() {
    Start({.streams = 2, .memory_limit = 100 * kKibibyte, .staging_bytes = 4096});
  }

  void TearDown() override {
    EXPECT_EQ(backend_->memory_in_use(), 0);
    backend_.reset();
    EXPECT_EQ(emulation::LiveObjects(), 0);
  }

  // Counts only this batch.
  absl::Status Run(std::span<Trial> trials, bool keep = false) {
    emulation::ClearCounts();
    return allocator_->Run(backend_->stream(0), trials, keep);
  }

  // Gemms whose b are resident.
  std::vector<Trial> Gemms(int count, GemmSample sample, int64_t extra_rows = 0) {
    std::vector<Trial> trials;
    for (int i = 0; i < count; ++i, sample.m += extra_rows) {
      Buffer& b = trials.emplace_back(GemmTrial(sample, i)).work().inputs[1];
      b = allocator_->MakeResident(b).value();
    }
    return trials;
  }

  // Runs a copy that needs a little more than `bytes` on the device.
  std::future<absl::Status> Launch(int stream, int64_t bytes) {
    return std::async(std::launch::async, [=, this] {
      Trial trial = MapTrial({.shape = {bytes / 8}}, 0);
      return RunTrials(backend_->stream(stream), {&trial, 1});
    });
  }

  std::unique_ptr<Backend> backend_;
  std::shared_ptr<TestAllocator> allocator_;
};

TEST_F(ResidentTest, AGemmOfKeptResultsMovesAndAllocatesNothing) {
  Start();
  Trial trial = GemmTrial({.m = 8, .n = 8, .k = 8}, 0);
  Work first = trial.work();
  first.outputs[0] = allocator_->Keep(first.outputs[0]);
  ASSERT_OK(RunAlone(*backend_, first));
  EXPECT_EQ(Calls("downloaded bytes"), 0);

  Trial square("square", 0);
  const MatrixView x = {square.Input(first.outputs[0]), kFloat32, 8};
  const OutputRef y = square.Output(kFloat32, 64, {8, 512});
  square.work().steps.emplace_back(
      Gemm{{{.m = 8, .n = 8, .k = 8, .a = x, .b = x, .y = {y, kFloat32, 8}}}});
  square.work().outputs[0] = allocator_->Keep(square.work().outputs[0]);
  emulation::ClearCounts();
  ASSERT_OK(RunAlone(*backend_, square.work()));
  EXPECT_EQ(Calls("upload") + Calls("download") + Calls("cudaMallocFromPoolAsync"), 0);

  ASSERT_OK(Download(first.outputs[0]));
  ASSERT_OK(Download(square.work().outputs[0]));
  EXPECT_OK(square.CompareWithReference());
  EXPECT_OK(trial.CompareWithReference());
}

TEST_F(ResidentTest, ASecondSparseCallUploadsOnlyItsLaunchTables) {
  for (const SparseKernels kernels : {SparseKernels::kOwn, SparseKernels::kCusparse}) {
    Start(EmulatedOptionsWith(kernels));
    std::vector<int64_t> uploaded;
    for (const int64_t scale : {1, 8}) {
      const PatternSample pattern = {.rows = 10 * scale,
                                     .cols = 200 * scale,
                                     .fill = PatternSample::Fill::kSkewed,
                                     .members = 2};
      Trial trials[] = {SddmmTrial({pattern, 4}, 0), SpmmTrial({pattern, 4}, 1),
                        SoftmaxTrial({.pattern = pattern, .width = 2}, 2),
                        AttentionTrial({pattern, 2}, 3)};
      int64_t result_bytes = 0;
      for (Trial& trial : trials) {
        allocator_->MakeOperandsResident(trial.work());
        result_bytes += trial.work().outputs[0].size();
      }
      const int operands = allocator_->made_resident();
      ASSERT_OK(Run(trials, /*keep=*/true));
      // Each one's pieces, or for cuSPARSE's two their 32-bit offsets and joined columns.
      const int derived = kernels == SparseKernels::kOwn ? 4 : 6;
      EXPECT_EQ(allocator_->made_resident(), operands + derived);
      ASSERT_OK(Run(trials, /*keep=*/true));
      EXPECT_EQ(allocator_->made_resident(), operands + derived);
      EXPECT_EQ(Calls("downloaded bytes"), result_bytes) << "only the fetches";
      uploaded.push_back(Calls("uploaded bytes"));
    }
    EXPECT_EQ(uploaded[0], uploaded[1]);
  }
}

TEST_F(ResidentTest, WhatCannotStayTravelsWithItsBatch) {
  Start();
  Trial trial = SpmmTrial({{.rows = 3, .cols = 500, .fill = PatternSample::Fill::kSkewed}, 4}, 0);
  allocator_->MakeOperandsResident(trial.work());
  allocator_->set_full(true);
  EXPECT_OK(Run({&trial, 1}));
  const int64_t with_pieces = Calls("uploaded bytes");
  allocator_->set_full(false);
  EXPECT_OK(Run({&trial, 1}));
  EXPECT_OK(Run({&trial, 1}));
  EXPECT_LT(Calls("uploaded bytes"), with_pieces);
}

TEST_F(ResidentTest, GemmsThatShareAResidentBAreOneTallerProduct) {
  Start();
  struct Case {
    const char* name;
    int64_t extra_rows;
    bool keep;
    // The copies of rows together and apart.
    int launches;
  };
  for (const Case& c : {Case{"regular", 0, false, 0}, Case{"kept results", 0, true, 2},
                        Case{"unequal rows", 1, false, 2}}) {
    auto trials = Gemms(8, {.m = 1, .n = 64, .k = 64}, c.extra_rows);
    ShareB(trials);
    EXPECT_OK(Run(trials, c.keep));
    EXPECT_EQ(Calls(kMembers), 1) << c.name;
    EXPECT_EQ(Calls("launch"), c.launches) << c.name;
    EXPECT_LT(Calls("uploaded bytes"), trials[0].work().inputs[1].size()) << c.name;
  }
}

TEST_F(ResidentTest, EachOfSeveralResidentBGetsItsOwnTallerProduct) {
  Start();
  auto trials = Gemms(12, {.m = 2, .n = 32, .k = 32});
  ShareB(std::span(trials).first(6));
  ShareB(std::span(trials).last(6));
  for (const int i : {1, 2, 4}) std::swap(trials[i], trials[6 + i]);
  EXPECT_OK(Run(trials));
  EXPECT_EQ(Calls(kMembers), 2);
}

TEST_F(ResidentTest, LargeGemmsWithAnEpilogueStackToo) {
  Start();
  auto trials = Gemms(2, {.m = 8, .n = 512, .k = 512, .a = kFloat16, .bias = true}, 1);
  ShareB(trials);
  for (Trial& trial : trials) trial.work().inputs[2] = trials[0].work().inputs[2];
  for (Trial& trial : trials) trial.work().Bind();
  EXPECT_OK(Run(trials, /*keep=*/true));
  EXPECT_EQ(Calls("cublasLtMatmul"), 1);
  for (Trial& trial : trials) {
    std::get<Gemm>(trial.work().steps[0]).groups[0].activation = Activation::kRelu;
  }
  EXPECT_OK(Run(trials, /*keep=*/true));
  EXPECT_EQ(Calls(kMembers), 1);
}

TEST_F(ResidentTest, EqualGemmsInSeparateAllocationsAreOneCall) {
  Start();
  for (const GemmSample& sample :
       {GemmSample{.m = 6, .n = 5, .k = 8},
        GemmSample{.m = 6, .n = 5, .k = 8, .a = kFloat16, .y = kFloat32}}) {
    auto trials = Gemms(100, sample);
    EXPECT_OK(Run(trials, /*keep=*/true));
    EXPECT_EQ(Calls(kListed), 1);
    EXPECT_EQ(Calls(kMembers), 100);
    EXPECT_EQ(Calls(kStrided) + Calls("launch"), 0);
  }
}

TEST_F(ResidentTest, ABatchThatRunsAgainInHalvesKeepsTheRightResults) {
  Start();
  std::vector<Trial> trials = Gemms(4, {.m = 6, .n = 5, .k = 8});
  trials.insert(trials.begin(), SpmmTrial({{3, 500, 4, PatternSample::Fill::kSkewed}, 4}, 0));
  allocator_->MakeOperandsResident(trials[0].work());
  ASSERT_OK(Run(trials, /*keep=*/false));
  // Five results are allocated and the tables uploaded. Then the wait for the kernels fails.
  FailCall("cudaEventRecord", cudaErrorInvalidValue, /*skip=*/6);
  EXPECT_OK(Run(trials, /*keep=*/true));
  EXPECT_EQ(Calls("range plan"), 3);
}

TEST_F(ResidentTest, ResidentsTakeNoMoreThanTheirShare) {
  StartWith100KiB();
  auto first = backend_->AllocateOnDevice(50 * kKibibyte).value();
  EXPECT_EQ(backend_->memory_in_use(), 50 * kKibibyte);
  EXPECT_THAT(backend_->AllocateOnDevice(26 * kKibibyte),
              IsExhausted("cannot keep 26 KiB on the device: resident tensors hold 50 KiB, and may "
                          "take 75 KiB of the limit of 100 KiB (--device-memory-limit)"));
  EXPECT_THAT(backend_->AllocateOnDevice(INT64_MAX), IsExhausted("may take"));
  EXPECT_OK(backend_->AllocateOnDevice(25 * kKibibyte));
  EXPECT_THAT(Launch(0, 60 * kKibibyte).get(), IsExhausted("but resident tensors hold 50 KiB"));
  EXPECT_OK(Launch(0, 40 * kKibibyte).get());
  first.reset();
  EXPECT_OK(Launch(0, 60 * kKibibyte).get());
}

TEST_F(ResidentTest, ARefusalIsTemporaryOnlyIfOthersCauseIt) {
  StartWith100KiB();
  Trial copy = MapTrial({.shape = {15 * kKibibyte}}, 0);
  allocator_->MakeOperandsResident(copy.work());
  const absl::Status beside_its_own = RunAlone(*backend_, copy.work());
  EXPECT_THAT(beside_its_own, IsExhausted("beside its resident operands' 60 KiB"));
  EXPECT_FALSE(IsTemporary(beside_its_own));
  EXPECT_FALSE(IsTemporary(Launch(0, 101 * kKibibyte).get()));
  EXPECT_FALSE(IsTemporary(backend_->AllocateOnDevice(76 * kKibibyte).status()));
  EXPECT_TRUE(IsTemporary(Launch(0, 60 * kKibibyte).get()));
  EXPECT_TRUE(IsTemporary(backend_->AllocateOnDevice(20 * kKibibyte).status()));
}

TEST_F(ResidentTest, AWaitingBatchIsRefusedOnceResidentsLeaveItNoRoom) {
  StartWith100KiB();
  std::optional<emulation::Stall> stall(std::in_place);
  auto running = Launch(0, 30 * kKibibyte);
  stall->AwaitSleepers(1);
  auto waiting = Launch(1, 80 * kKibibyte);
  EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  const auto copy = backend_->AllocateOnDevice(30 * kKibibyte).value();
  EXPECT_THAT(waiting.get(), IsExhausted("but resident tensors hold 30 KiB"));
  stall.reset();
  EXPECT_OK(running.get());
}

TEST_F(ResidentTest, ACopyWaitsOnlyBrieflyForRunningBatches) {
  StartWith100KiB();
  std::optional<emulation::Stall> stall(std::in_place);
  auto running = Launch(0, 80 * kKibibyte);
  stall->AwaitSleepers(1);
  EXPECT_THAT(backend_->AllocateOnDevice(50 * kKibibyte),
              IsExhausted("just now: running calls hold"));
  auto copy =
      std::async(std::launch::async, [&] { return backend_->AllocateOnDevice(50 * kKibibyte); });
  EXPECT_EQ(copy.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
  stall.reset();
  EXPECT_OK(running.get());
  EXPECT_OK(copy.get());
}

TEST_F(ResidentTest, AnErrorThatDoesNotPoisonFailsOneAllocationOrTransfer) {
  StartWith100KiB();
  FailCall("cudaMallocFromPoolAsync", cudaErrorMemoryAllocation);
  EXPECT_THAT(backend_->AllocateOnDevice(75 * kKibibyte), IsExhausted("out of memory"));
  const auto copy = backend_->AllocateOnDevice(75 * kKibibyte).value();
  std::vector<std::byte> host(75 * kKibibyte);
  FailCall("upload", cudaErrorInvalidValue, /*skip=*/9);
  EXPECT_EQ(copy->Upload(host).code(), StatusCode::kInternal);
  EXPECT_OK(copy->Upload(host));
  FailCall("download", cudaErrorInvalidValue, /*skip=*/1);
  EXPECT_EQ(copy->Download(host).code(), StatusCode::kInternal);
  EXPECT_OK(copy->Download(host));
  host.emplace_back();
  EXPECT_THAT(copy->Upload(host), HasError(StatusCode::kInternal, "76801 bytes"));
  EXPECT_OK(backend_->health());
}

TEST_F(ResidentTest, APoisoningFaultInAnAllocationOrTransferFailsTheDevice) {
  const auto failed = HasError(StatusCode::kUnavailable, "an illegal memory access");
  for (const char* call : {"cudaMallocFromPoolAsync", "upload", "download"}) {
    StartWith100KiB();
    const auto copy = backend_->AllocateOnDevice(8).value();
    std::byte host[8] = {};
    FailCall(call, cudaErrorIllegalAddress);
    absl::Status status = backend_->AllocateOnDevice(8).status();
    if (status.ok()) status = copy->Upload(host);
    if (status.ok()) status = copy->Download(host);
    EXPECT_THAT(status, failed) << call;
    EXPECT_THAT(backend_->health(), failed) << call;
    EXPECT_THAT(backend_->AllocateOnDevice(8), failed) << call;
    EXPECT_THAT(copy->Download(host), failed) << call;
  }
}

}  // namespace
}  // namespace matlane::kernels
