// What the backend does when the device fails or runs short.

#include <cublas_v2.h>
#include <sanitizer/lsan_interface.h>

#include <atomic>
#include <chrono>
#include <optional>
#include <thread>
#include <vector>

#include "kernels/check/samples.h"
#include "kernels/cuda/runtime/health.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using absl::StatusCode;
using emulation::BreakCall;
using emulation::Calls;
using emulation::FailCall;
using std::chrono::milliseconds;

constexpr int64_t kMebibyte = 1 << 20;

// A copy that needs a little more than `bytes` on the device.
Trial Needing(int64_t bytes) { return MapTrial({.shape = {bytes / 8}}, bytes); }

absl::Status Outcome(Trial& trial) {
  return trial.work().status.ok() ? trial.CompareWithReference() : trial.work().status;
}

absl::Status RunOne(Backend& backend, Trial trial) {
  RunBatch(backend.stream(0), {&trial, 1});
  return Outcome(trial);
}

// Runs one trial on each of two streams, on two threads.
class TwoCallers {
 public:
  TwoCallers(Backend& backend, int64_t bytes) : trials_{Needing(bytes), Needing(bytes)} {
    for (int i = 0; i < 2; ++i) {
      threads_[i] = std::jthread([&, i] { RunBatch(backend.stream(i), {&trials_[i], 1}); });
    }
  }

  absl::Status Join(int caller) {
    threads_[caller].join();
    return Outcome(trials_[caller]);
  }

 private:
  Trial trials_[2];
  std::jthread threads_[2];
};

class FaultTest : public testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(emulation::LiveObjects(), 0); }

  static void ExpectOnlyTheMiddleWorkRunsOut(Backend& backend, const char* reason) {
    Trial trials[] = {Needing(800), Needing(8000), Needing(2 * kMebibyte), Needing(80),
                      Needing(80'000)};
    RunBatch(backend.stream(0), trials);
    EXPECT_THAT(Outcome(trials[2]), IsExhausted(reason));
    for (const int neighbour : {0, 1, 3, 4}) EXPECT_OK(Outcome(trials[neighbour]));
    EXPECT_OK(backend.health());
    EXPECT_EQ(backend.memory_in_use(), 0);
  }
};

TEST_F(FaultTest, WorkAboveTheLimitFailsAlone) {
  const auto backend = NewEmulatedBackend({.streams = 1, .memory_limit = kMebibyte});
  ExpectOnlyTheMiddleWorkRunsOut(*backend, "but the limit is 1");
}

TEST_F(FaultTest, WorkThatTheCardCannotHoldFailsAlone) {
  // With the stream's workspace, that is all but one mebibyte.
  const auto backend = NewEmulatedBackend({.streams = 1}, {.card_bytes = 41 * kMebibyte});
  const auto taken = TakeFromCard(8 * kMebibyte);
  ExpectOnlyTheMiddleWorkRunsOut(*backend, "out of memory");
}

TEST_F(FaultTest, ABatchAboveTheLimitRunsInParts) {
  const auto backend = NewEmulatedBackend({.streams = 1, .memory_limit = 100'000});
  Trial trials[] = {Needing(40'000), Needing(40'008), Needing(40'016), Needing(40'024)};
  EXPECT_OK(RunTrials(backend->stream(0), trials));
  EXPECT_EQ(Calls("download"), 2);
}

TEST_F(FaultTest, StreamsOverlapAndCountTheirMemory) {
  const auto backend = NewEmulatedBackend();
  std::optional<emulation::Stall> stall(std::in_place);
  TwoCallers callers(*backend, 60'000);
  stall->AwaitSleepers(2);
  EXPECT_GE(backend->memory_in_use(), 120'000);
  stall.reset();
  EXPECT_OK(callers.Join(0));
  EXPECT_OK(callers.Join(1));
  EXPECT_EQ(backend->memory_in_use(), 0);
}

TEST_F(FaultTest, AStreamWaitsForMemoryThatAnotherHolds) {
  const auto backend = NewEmulatedBackend({.streams = 2, .memory_limit = 100'000});
  std::optional<emulation::Stall> stall(std::in_place);
  TwoCallers callers(*backend, 60'000);
  stall->AwaitSleepers(1);
  // The second stream has found no memory free, and its next step is to wait for some.
  while (Calls("range plan") < 2) std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_EQ(Calls("cudaMallocFromPoolAsync"), 1);
  stall.reset();
  EXPECT_OK(callers.Join(0));
  EXPECT_OK(callers.Join(1));
}

TEST_F(FaultTest, CusparseGetsALargeBufferFromThePool) {
  const auto backend = NewRefusableBackend(EmulatedOptionsWith(SparseKernels::kCusparse),
                                           {.sparse_buffer_bytes = 33 * kMebibyte});
  const ProductSample sample = {.pattern = {9, 9}, .width = 4};
  EXPECT_OK(RunOne(*backend, SpmmTrial(sample, 0)));
  EXPECT_EQ(Calls("cudaMallocFromPoolAsync"), 2);
  FailCall("cudaMallocFromPoolAsync", cudaErrorMemoryAllocation, /*skip=*/1);
  EXPECT_OK(RunOne(*backend, SpmmTrial(sample, 0)));
  EXPECT_EQ(Calls("range spmm_lean"), 1);
  EXPECT_EQ(backend->memory_in_use(), 0);
}

TEST_F(FaultTest, AnErrorThatDoesNotPoisonFailsOneCall) {
  const auto backend = NewRefusableBackend(EmulatedOptionsWith(SparseKernels::kCusparse));
  const auto run = [&] {
    Trial trial = SpmmTrial({.pattern = {9, 9}, .width = 4}, 0);
    const absl::Status status = RunOne(*backend, std::move(trial));
    return status.ok() ? RunOne(*backend, GemmTrial({.m = 4, .n = 4, .k = 4}, 0)) : status;
  };
  struct Case {
    const char* call;
    int error;
    StatusCode code;
  };
  for (const Case& c : std::vector<Case>{
           {"cudaMallocFromPoolAsync", cudaErrorInvalidValue, StatusCode::kInternal},
           {"upload", cudaErrorInvalidValue, StatusCode::kInternal},
           {"launch", cudaErrorLaunchOutOfResources, StatusCode::kInternal},
           {"download", cudaErrorInvalidValue, StatusCode::kInternal},
       }) {
    FailCall(c.call, c.error);
    EXPECT_EQ(run().code(), c.code) << c.call;
    EXPECT_OK(run()) << c.call;
    EXPECT_OK(backend->health());
  }
}

TEST_F(FaultTest, APoisoningFaultFailsAllStreamsForGood) {
  const auto failed = HasError(StatusCode::kUnavailable, "an illegal memory access");
  const auto backend = NewEmulatedBackend();
  std::optional<emulation::Stall> stall(std::in_place);
  TwoCallers callers(*backend, 8000);
  stall->AwaitSleepers(2);
  emulation::PoisonNextExecution(cudaErrorIllegalAddress);
  stall.reset();
  EXPECT_THAT(callers.Join(0), failed);
  EXPECT_THAT(callers.Join(1), failed);
  EXPECT_THAT(backend->health(), failed);

  emulation::Reset();
  EXPECT_THAT(RunOne(*backend, Needing(80)), failed);
  EXPECT_EQ(Calls("cudaSetDevice"), 0);
  EXPECT_EQ(backend->memory_in_use(), 0);
}

TEST_F(FaultTest, EveryPoisoningErrorIsKnownInAnInnocentCall) {
  for (const int error : {214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911}) {
    const auto backend = NewEmulatedBackend({.streams = 1, .staging_bytes = 4096});
    FailCall("cudaMallocFromPoolAsync", error);
    EXPECT_EQ(RunOne(*backend, Needing(80)).code(), StatusCode::kUnavailable) << error;
    EXPECT_FALSE(backend->health().ok()) << error;
  }
}

TEST_F(FaultTest, PoisoningIsFoundBehindALibrarysError) {
  const auto backend = NewEmulatedBackend();
  FailCall("cublasGemmStridedBatchedEx", CUBLAS_STATUS_EXECUTION_FAILED);
  emulation::PoisonNextExecution(cudaErrorUnknown);
  EXPECT_THAT(RunOne(*backend, GemmTrial({}, 0)),
              HasError(StatusCode::kUnavailable, "cudaEventQuery"));
  EXPECT_FALSE(backend->health().ok());
}

TEST_F(FaultTest, CancelledWorkIsLeftOut) {
  const auto backend = NewEmulatedBackend();
  const std::atomic<bool> cancelled = true;
  Trial trials[] = {GemmTrial({}, 0), Needing(80)};
  trials[0].work().cancel_flag = &cancelled;
  RunBatch(backend->stream(0), trials);
  EXPECT_EQ(Outcome(trials[0]).code(), StatusCode::kCancelled);
  EXPECT_OK(Outcome(trials[1]));
  EXPECT_EQ(Calls("cuBLAS members"), 0);
}

TEST_F(FaultTest, AFailedStartSaysWhyAndLeavesNothingBehind) {
  for (const char* call :
       {"cudaStreamCreateWithFlags", "cudaMalloc", "cublasCreate", "cublasLtCreate",
        "cusparseCreate", "cudaHostAlloc", "cudaEventCreateWithFlags"}) {
    emulation::Reset();
    FailCall(call, 3, /*skip=*/1);
    EXPECT_THAT(NewCudaBackend(kEmulatedOptions).status().ToString(), testing::HasSubstr(call));
  }
  EXPECT_THAT(NewCudaBackend({.device = 1}), HasError(StatusCode::kInternal, "CUDA device 1"));
  EXPECT_THAT(NewCudaBackend({.streams = 0}), IsInvalid("streams is 0"));
  EXPECT_THAT(NewCudaBackend({.memory_limit = -1}), IsInvalid("limit"));
  EXPECT_THAT(NewCudaBackend({.hang_timeout = {}}), IsInvalid("hang timeout"));
  emulation::Reset({.compute_capability = 70});
  EXPECT_THAT(NewCudaBackend({}), HasError(StatusCode::kFailedPrecondition, "7.5 or later"));
}

TEST_F(FaultTest, TheLimitIsAShareOfWhatIsFree) {
  const emulation::Settings card = {.card_bytes = 1000 * kMebibyte};
  emulation::Reset(card);
  // With two streams' workspaces, that leaves 100 MiB.
  const auto taken = TakeFromCard(836 * kMebibyte);
  EXPECT_EQ(NewEmulatedBackend(kEmulatedOptions, card)->info().memory_limit, 80 * kMebibyte);
  EXPECT_EQ(
      NewEmulatedBackend({.streams = 2, .memory_limit = 500 * kMebibyte, .staging_bytes = 64}, card)
          ->info()
          .memory_limit,
      100 * kMebibyte);
  EXPECT_THAT(NewCudaBackend({.streams = 6}), IsExhausted("only 164 MiB of its memory is free"));
}

TEST_F(FaultTest, ThePoolHasRoomForFragmentation) {
  constexpr int64_t kGibibyte = 1024 * kMebibyte;
  for (const auto& [limit, slack] :
       {std::pair{kMebibyte, 256 * kMebibyte}, {60 * kGibibyte, 12 * kGibibyte}}) {
    const auto backend = NewEmulatedBackend(
        {.streams = 1, .memory_limit = limit, .staging_bytes = 64}, {.card_bytes = 80 * kGibibyte});
    EXPECT_GE(Calls("pool cap bytes"), limit + slack);
    EXPECT_LE(Calls("pool cap bytes"), limit + slack + 32 * kMebibyte);
  }
}

// The backend leaks what a hung card may still use.
class HangTest : public testing::Test {
 protected:
  static constexpr CudaOptions kImpatient = {.streams = 2,
                                             .memory_limit = 100'000,
                                             .staging_bytes = 4096,
                                             .hang_timeout = milliseconds(200)};

  void TearDown() override { emulation::Reset(); }

  const __lsan::ScopedDisabler leaks_are_expected_;
  const testing::Matcher<absl::Status> hangs_ = HasError(StatusCode::kUnavailable, "the GPU hangs");
};

TEST_F(HangTest, FailsWhatRunsAndWhatWaitsForMemoryAndLetsTheBackendBeDestroyed) {
  for (const char* call : {"upload", "launch", "download"}) {
    const auto backend = NewEmulatedBackend(kImpatient);
    const auto copy = backend->AllocateOnDevice(8).value();
    BreakCall(call, "hang");
    TwoCallers callers(*backend, 60'000);
    EXPECT_THAT(callers.Join(0), hangs_) << call;
    EXPECT_THAT(callers.Join(1), hangs_) << call;
    EXPECT_THAT(backend->health(), hangs_) << call;
  }
}

TEST_F(HangTest, FailsAnAllocationOrTransferOfAResidentBuffer) {
  for (const char* call : {"cudaMallocFromPoolAsync", "upload", "download"}) {
    const auto backend = NewEmulatedBackend(kImpatient);
    const auto copy = backend->AllocateOnDevice(8).value();
    std::byte host[8] = {};
    BreakCall(call, "hang");
    absl::Status status = backend->AllocateOnDevice(8).status();
    if (status.ok()) status = copy->Upload(host);
    if (status.ok()) status = copy->Download(host);
    EXPECT_THAT(status, hangs_) << call;
    EXPECT_THAT(backend->health(), hangs_) << call;
  }
}

TEST_F(HangTest, IsFoundBeforeAnythingIsFreedIfItBeganWhileIdle) {
  auto backend = NewEmulatedBackend(kImpatient);
  BreakCall("cudaSetDevice", "hang");
  backend.reset();
  EXPECT_GT(Calls("cudaEventQuery"), 1);
  EXPECT_EQ(Calls("cudaFree") + Calls("cudaFreeHost") + Calls("cublasDestroy"), 0);
}

TEST_F(HangTest, ALongKernelIsNoHangForItselfOrForAStreamThatWaitsBehindIt) {
  const auto backend = NewEmulatedBackend({.streams = 2, .hang_timeout = milliseconds(200)});
  // On the slowest card it may need 100 s, but the emulation never gets to run it.
  Trial large = GemmTrial({}, 0);
  GemmGroup& group = std::get<Gemm>(large.work().steps[0]).groups[0];
  group.k = 1'000'000'000;
  group.a.col_stride = group.b.row_stride = 0;
  Trial small = Needing(80);
  std::optional<emulation::Stall> stall(std::in_place);
  const std::jthread first([&] { RunBatch(backend->stream(0), {&large, 1}); });
  stall->AwaitSleepers(1);
  const std::jthread second([&] { RunBatch(backend->stream(1), {&small, 1}); });
  stall->AwaitSleepers(2);
  std::this_thread::sleep_for(milliseconds(600));
  EXPECT_OK(backend->health());
  emulation::PoisonNextExecution(cudaErrorIllegalAddress);
  stall.reset();
}

TEST_F(HangTest, TimeForWhichTheProcessDidNotRunDoesNotCount) {
  cuda::Health health(milliseconds(1100));
  const cuda::Health::Deadline deadline(health);
  std::this_thread::sleep_for(milliseconds(1200));
  EXPECT_OK(health.Get());
  std::this_thread::sleep_for(milliseconds(200));
  EXPECT_THAT(health.Get(), hangs_);
}

}  // namespace
}  // namespace matlane::kernels
