// How a long batch shares its stream, and the host's memory.

#include <atomic>
#include <vector>

#include "base/status.h"
#include "kernels/check/edge_samples.h"
#include "kernels/check/samples.h"
#include "kernels/cuda/plan/batch_plan.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/support/status_matchers.h"

extern "C" size_t __sanitizer_get_current_allocated_bytes();  // NOLINT: AddressSanitizer's name.

namespace matlane::kernels {
namespace {

using emulation::Calls;
using enum DType;

constexpr int kSteps = 1200;

// Negates its input kSteps times. Its tables take about 900 kB.
Trial LongProgram() {
  Trial trial("negations", 0);
  InputRef x = trial.Input(kFloat32, 8);
  const OutputRef buffers[] = {trial.Scratch(kFloat32, 8), trial.Output(kFloat32, 8, {})};
  for (int step = 0; step < kSteps; x = buffers[step++ % 2]) {
    trial.work().steps.emplace_back(Map{.shape = {8},
                                        .a = {x, kFloat32, {1}},
                                        .chain = {{MapFunction::kScale, -1}},
                                        .y = {buffers[step % 2], kFloat32, {1}}});
  }
  return trial;
}

TEST(TurnsTest, OtherCallsRunBetweenTheStepsOfALongProgram) {
  const auto backend = NewEmulatedBackend({.streams = 1, .memory_limit = 1'500'000});
  Trial program = LongProgram();
  Work* const batch[] = {&program.work()};
  int pauses = 0;
  backend->stream(0).Run(batch, [&] {
    ++pauses;
    Trial small = GemmTrial({.m = 4, .n = 4, .k = 4}, pauses);
    EXPECT_OK(RunTrials(backend->stream(0), {&small, 1}));
    // It cannot wait for the memory of the program that it interrupts.
    Trial large = MapTrial({.shape = {150'000}}, 0);
    const absl::Status refusal = RunAlone(*backend, large.work());
    EXPECT_THAT(refusal, IsExhausted("long calls"));
    EXPECT_TRUE(IsTemporary(refusal));
  });
  EXPECT_EQ(pauses, 2);
  ASSERT_OK(program.work().status);
  EXPECT_OK(program.CompareWithReference());
}

TEST(TurnsTest, EachLargeStepIsATurnOfItsOwn) {
  const auto backend = NewEmulatedBackend();
  // The emulation would take minutes for them.
  emulation::BreakCall("launch", "drop");
  Trial trial = GemmTrial({}, 0);
  trial.work().reproducible = true;  // So that they are launches, and not calls to cuBLAS.
  std::get<Gemm>(trial.work().steps[0]).groups[0].k = 1'000'000'000;
  trial.work().steps.resize(5, trial.work().steps[0]);
  Work* const batch[] = {&trial.work()};
  int pauses = 0;
  backend->stream(0).Run(batch, [&] { ++pauses; });
  EXPECT_EQ(pauses, 4);
}

TEST(TurnsTest, ACancelledProgramStopsAtItsNextPause) {
  const auto backend = NewEmulatedBackend();
  Trial program = LongProgram();
  std::atomic<bool> cancelled = false;
  program.work().cancel_flag = &cancelled;
  Work* const batch[] = {&program.work()};
  backend->stream(0).Run(batch, [&] { cancelled = true; });
  EXPECT_EQ(program.work().status.code(), absl::StatusCode::kCancelled);
  EXPECT_LT(Calls("launch"), kSteps);
  EXPECT_EQ(backend->memory_in_use(), 0);
}

// All that planning a batch holds, without any device memory.
class OffCardPlan {
 public:
  OffCardPlan(std::span<Work* const> batch, SparseKernels kernels)
      : layout_(batch), memory_(layout_, /*keeps_derived=*/true) {
    memory_.Start([](int64_t /*bytes*/) { return nullptr; }, {}, /*later_room=*/1 << 20);
    stages_ = PlanStages(layout_, {kernels}, memory_);
  }

  int64_t device_bytes() const {
    return layout_.size() + memory_.room_used().uploaded + memory_.room_used().temporaries;
  }

 private:
  cuda::BatchLayout layout_;
  cuda::BatchMemory memory_;
  std::vector<cuda::Stage> stages_;
};

TEST(HostMemoryTest, APlanHoldsAtMostHalfOfWhatIsDeclaredWhichLeavesRoomToGrowIt) {
  using Fill = PatternSample::Fill;
  const PatternSample members = {300, 300, 100, Fill::kBanded, /*members=*/2};
  Trial groups = GemmTrial({.m = 2, .n = 8, .k = 8, .count = 63}, 0);
  std::vector<GemmGroup>& list = std::get<Gemm>(groups.work().steps[0]).groups;
  list.resize(200, list[0]);
  for (size_t i = 0; i < list.size(); ++i) list[i].alpha = 1 + static_cast<double>(i);
  const auto backend = NewEmulatedBackend(EmulatedOptionsWith(SparseKernels::kCusparse));
  for (Trial trial : {LongProgram(), groups, SpmmTrial({members, 4}, 0),
                      SddmmTrial({.pattern = {4, 4}, .width = 4, .repeat = 500}, 0),
                      AttentionTrial({{2, 50'000, 1, Fill::kSkewed}}, 0),
                      EdgeTrial({{{2, 50'000, 1, Fill::kSkewed}}}, 0),
                      SumTrial({.outer = 2000, .length = 33, .inner = 2, .dtype = kFloat64}, 0)}) {
    Work* const batch[] = {&trial.work()};
    const size_t before = __sanitizer_get_current_allocated_bytes();
    const OffCardPlan plan(batch, SparseKernels::kCusparse);
    const auto held = static_cast<int64_t>(__sanitizer_get_current_allocated_bytes() - before);
    EXPECT_GT(held, 0) << trial.name();
    EXPECT_LE(2 * held, backend->HostBytesToRun(trial.work())) << trial.name();
  }
}

// Every row and column is just long enough to be cut, which takes the most partial sums.
TEST(DeviceMemoryTest, AttentionGradTakesSixteenBytesForEachEdge) {
  constexpr int64_t kNodes = 257;
  const PatternSample full = {kNodes, kNodes, 2 * kNodes, PatternSample::Fill::kBanded};
  for (const int64_t depth : {16, 32}) {
    Trial trial = EdgeTrial({{.pattern = full, .depth = depth, .value_depth = depth}}, 0);
    Work* const batch[] = {&trial.work()};
    int64_t bytes = OffCardPlan(batch, SparseKernels::kOwn).device_bytes();
    for (const Buffer& input : trial.work().inputs) bytes -= input.size();
    EXPECT_LE(bytes - trial.work().outputs[0].size(), 16 * kNodes * kNodes);
  }
}

}  // namespace
}  // namespace matlane::kernels
