// Memory that the card reads and writes in place, and the server's blocks of it.

#include <algorithm>
#include <chrono>
#include <vector>

#include "kernels/check/samples.h"
#include "server/store/pinned_buffers.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

using emulation::Calls;
using kernels::Trial;

constexpr int64_t kMebibyte = 1 << 20;
constexpr char kPins[] = "cudaHostRegister";

class PinnedTest : public testing::Test {
 protected:
  void TearDown() override {
    buffers_.reset();
    EXPECT_EQ(budget_.in_use(), 0);
    backend_.reset();
    EXPECT_EQ(emulation::LiveObjects(), 0);
  }

  Buffer Allocate(int64_t bytes) { return buffers_->Allocate(bytes).value(); }

  // Moves its input and its output into the server's blocks.
  Trial CopyOf(int64_t bytes) {
    Trial trial = kernels::MapTrial({.shape = {bytes / 4}}, bytes);
    for (Buffer* buffer : {&trial.work().inputs[0], &trial.work().outputs[0]}) {
      const Buffer given = std::exchange(*buffer, Allocate(bytes));
      std::copy_n(given.data(), bytes, buffer->data());
    }
    trial.work().Bind();
    return trial;
  }

  std::unique_ptr<kernels::GpuBackend> backend_ = kernels::NewEmulatedBackend(
      {.streams = 1, .staging_bytes = 4096, .pinned_limit = 4 * kMebibyte});
  MemoryBudget budget_{16 * kMebibyte};
  std::shared_ptr<PinnedBuffers> buffers_ = std::make_shared<PinnedBuffers>(*backend_, budget_);
};

TEST_F(PinnedTest, LargeBuffersTravelInPlaceAmongSmallOnesThatAreStaged) {
  for (const bool ends_large : {false, true}) {
    std::vector<Trial> trials = {CopyOf(400), CopyOf(300'000), CopyOf(404), CopyOf(300'004)};
    if (!ends_large) trials.push_back(CopyOf(408));
    emulation::ClearCounts();
    EXPECT_OK(RunTrials(backend_->stream(0), trials));
    // Staged, each large one would be 74 copies.
    EXPECT_EQ(Calls("download"), std::ssize(trials));
    EXPECT_LE(Calls("upload"), 6);
  }
}

TEST_F(PinnedTest, ABlockIsPinnedOnceForTensorsOfSimilarSizesAndPaidForWhileIdle) {
  const std::byte* first = Allocate(kMebibyte - 1000).data();
  EXPECT_EQ(budget_.in_use(), kMebibyte);
  {
    const Buffer second = Allocate(kMebibyte - 5000);
    EXPECT_EQ(second.data(), first);
    EXPECT_EQ(second.size(), kMebibyte - 5000);
    EXPECT_EQ(budget_.in_use(), 5000) << "its user pays for the rest";
    EXPECT_NE(Allocate(kMebibyte).data(), first);
  }
  EXPECT_EQ(Calls(kPins), 2);
  buffers_->DropUnused();
  EXPECT_EQ(budget_.in_use(), 2 * kMebibyte);
  buffers_->DropUnused(Clock::now() + std::chrono::seconds(3));
  EXPECT_EQ(budget_.in_use(), 0);
  EXPECT_EQ(Calls("cudaHostUnregister"), 2);
}

TEST_F(PinnedTest, AnotherTeamNeverGetsABlockThatHeldThisOnesBytes) {
  std::ranges::fill(Allocate(kMebibyte).as<char>(), 'x');
  const Buffer other =
      std::make_shared<PinnedBuffers>(*backend_, budget_)->Allocate(kMebibyte).value();
  EXPECT_EQ(Calls(kPins), 2);
  EXPECT_EQ(std::ranges::count(other.as<char>(), 'x'), 0);
}

TEST_F(PinnedTest, IdleBlocksGiveWayAndNoneIsKeptWithoutRoom) {
  Allocate(kMebibyte);
  Buffer lent = Allocate(2 * kMebibyte);
  MemoryBudget::Reservation all(budget_);
  EXPECT_OK(all.Resize(budget_.limit()));
  lent = {};
  EXPECT_EQ(Calls("cudaHostUnregister"), 2);
  Allocate(kMebibyte);
  EXPECT_EQ(Calls(kPins), 2);
}

TEST_F(PinnedTest, PastTheLimitOrIfTheDriverDeclinesMemoryIsPlain) {
  {
    const Buffer held = Allocate(3 * kMebibyte);
    Allocate(2 * kMebibyte);
    EXPECT_EQ(Calls(kPins), 1);
  }
  emulation::BreakCall(kPins, std::to_string(cudaErrorMemoryAllocation));
  Trial trial = CopyOf(300'000);
  EXPECT_OK(RunTrials(backend_->stream(0), {&trial, 1}));
  EXPECT_EQ(Calls("download"), 74);
}

}  // namespace
}  // namespace matlane::server
