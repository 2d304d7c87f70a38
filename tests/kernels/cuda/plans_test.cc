// How often a batch is planned, and when a plan or its graph serves again.

#include <cublas_v2.h>

#include <functional>
#include <string>
#include <vector>

#include "kernels/check/samples.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/kernels/cuda/routes_taken.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_allocator.h"

namespace matlane::kernels {
namespace {

using emulation::Calls;
using enum DType;

constexpr char kPlans[] = "range plan";
constexpr char kGraph[] = "cuda_graph/uint8";
constexpr PatternSample kLongRow = {.rows = 3, .cols = 500, .fill = PatternSample::Fill::kSkewed};

// Its step twice.
Trial AsProgram(Trial trial) {
  trial.work().steps.push_back(trial.work().steps[0]);
  return trial;
}

// A cuBLAS call and a kernel. Each seed gives other inputs, so that a stale result shows.
Trial Program(uint64_t seed) {
  Trial trial = GemmTrial({.m = 4, .n = 8, .k = 8}, seed);
  const OutputRef scratch = trial.Scratch(kFloat32, 32);
  const OutputRef y =
      std::exchange(std::get<Gemm>(trial.work().steps[0]).groups[0].y.data, scratch);
  trial.work().steps.emplace_back(Map{.shape = {32},
                                      .a = {scratch, kFloat32, {1}},
                                      .chain = {{MapFunction::kScale, -1}},
                                      .y = {y, kFloat32, {1}}});
  return trial;
}

class PlansTest : public testing::Test {
 protected:
  PlansTest() { Start(); }

  void Start(const CudaOptions& options = kEmulatedOptions) {
    backend_.reset();
    backend_ = NewRefusableBackend(options);
    allocator_ = std::make_shared<TestAllocator>(*backend_);
  }

  void TearDown() override {
    EXPECT_EQ(backend_->memory_in_use(), 0);
    backend_.reset();
    EXPECT_EQ(emulation::LiveObjects(), 0);
  }

  // Checks the results, and gives how often the batch was planned.
  int64_t Run(std::vector<Trial> trials) {
    emulation::ClearCounts();
    EXPECT_OK(RunTrials(backend_->stream(0), trials));
    return Calls(kPlans);
  }

  // Afterwards the plan is kept.
  void RunTwice(const Trial& trial) {
    EXPECT_EQ(Run({trial}), 1);
    EXPECT_EQ(Run({trial}), 1);
  }

  std::unique_ptr<GpuBackend> backend_;
  std::shared_ptr<TestAllocator> allocator_;
};

TEST_F(PlansTest, ABatchIsPlannedOnceEvenIfItOutgrowsItsFirstBlock) {
  Trial groups = GemmTrial({.m = 2, .n = 3, .k = 3, .bias = true}, 0);
  std::vector<GemmGroup>& list = std::get<Gemm>(groups.work().steps[0]).groups;
  list.resize(100, list[0]);
  EXPECT_EQ(Run({groups, SpmmTrial({kLongRow, 4}, 0), SumTrial({.length = 5000}, 0)}), 1);
  EXPECT_EQ(Calls("upload"), 2) << "the tables' own block";
  EXPECT_EQ(Calls("cudaMallocFromPoolAsync"), 3) << "and the temporaries'";
}

TEST_F(PlansTest, ABatchThatOnlyJustFitsIsPlannedAgainInOneBlock) {
  Start({.streams = 1, .memory_limit = 30'000, .staging_bytes = 4096});
  EXPECT_EQ(Run({SpmmTrial({kLongRow, 4}, 0)}), 2);
}

TEST_F(PlansTest, AProgramsThirdRunTakesItsPlanAndIsOneGraph) {
  EXPECT_EQ(Run({Program(0), Program(1)}), 1);
  EXPECT_EQ(Run({Program(2), Program(3)}), 1);
  EXPECT_EQ(Run({Program(4), Program(5)}), 0);
  EXPECT_EQ(Calls("cudaGraphInstantiate"), 1);

  const std::vector<std::string> routes = RoutesDuring(*backend_, [&] {
    EXPECT_EQ(Run({Program(6), Program(7)}), 0);
  });
  EXPECT_THAT(routes, testing::IsSupersetOf({kGraph, "cublas_strided/float32"}));
  EXPECT_EQ(Calls("cudaGraphLaunch"), 1);
  for (const char* call : {"launch", "cublasGemmStridedBatchedEx", "cudaGraphInstantiate",
                           "cudaMallocFromPoolAsync"}) {
    EXPECT_EQ(Calls(call), 0) << call;
  }
  EXPECT_EQ(Calls("uploaded bytes"), 4 * 256) << "the inputs, and no tables";
  EXPECT_EQ(backend_->stats().plans_made, 2);
  EXPECT_EQ(backend_->stats().plans_reused, 2);
}

TEST_F(PlansTest, AnyDifferenceThatPlanningSeesGetsAPlanOfItsOwn) {
  const auto group = [](Work& work) -> GemmGroup& {
    return std::get<Gemm>(work.steps[0]).groups[0];
  };
  const std::function<void(Work&)> changes[] = {
      [&](Work& work) { group(work).alpha = 0.5; },
      [&](Work& work) { group(work).k = 7; },
      [&](Work& work) { group(work).a.row_stride = 0; },
      [&](Work& work) { group(work).a.data = group(work).b.data; },
      [&](Work& work) { group(work).activation = Activation::kRelu; },
      [](Work& work) { std::get<Map>(work.steps[1]).chain[0].parameter = 0.5; },
      [](Work& work) { work.reproducible = true; },
      [&](Work& work) { work.inputs[1] = allocator_->MakeResident(work.inputs[1]).value(); },
  };
  RunTwice(Program(0));
  for (const auto& change : changes) {
    Trial changed = Program(1);
    change(changed.work());
    EXPECT_EQ(Run({changed}), 1) << &change - changes;
  }
  EXPECT_EQ(Run({Program(2)}), 0);

  std::vector<Trial> pair = {Program(3), Program(4)};
  for (int run = 0; run < 2; ++run) Run(pair);
  ShareB(pair);
  EXPECT_EQ(Run(pair), 1);
}

TEST_F(PlansTest, OffsetsThatPlanningReadsMustBeTheSame) {
  const auto softmax = [](std::vector<int64_t> offsets, uint64_t seed) {
    Trial trial("softmax", seed);
    const Segments runs = {.count = 2, .offsets = trial.Input(Buffer::Adopt(std::move(offsets)))};
    trial.work().steps.emplace_back(Softmax{runs, kFloat32, trial.Input(kFloat32, 5000),
                                            trial.Output(kFloat32, 5000, {5000, 0, 2})});
    return AsProgram(trial);
  };
  RunTwice(softmax({0, 1, 5000}, 0));
  EXPECT_EQ(Run({softmax({0, 1, 5000}, 1)}), 0);
  EXPECT_EQ(Run({softmax({0, 4999, 5000}, 2)}), 1);
}

TEST_F(PlansTest, AnotherPatternAtTheSameAddressIsNotMistakenForTheFirst) {
  Pattern place;
  const auto spmm = [&](std::vector<int32_t> columns) {
    place = {1,
             2,
             2,
             1,
             1,
             Buffer::Adopt(std::vector<int64_t>{0, 1, 2}),
             Buffer::Adopt(std::move(columns))};
    Trial trial("spmm", 0);
    trial.work().steps.emplace_back(Spmm{.pattern = {std::make_shared<int>(), &place},
                                         .width = 4,
                                         .b = {trial.Input(kFloat32, 8), kFloat32, 4},
                                         .y = trial.Output(kFloat32, 8, {})});
    return AsProgram(trial);
  };
  RunTwice(spmm({0, 1}));
  EXPECT_EQ(Run({spmm({1, 0})}), 1);
}

TEST_F(PlansTest, APatternsArrayIsNotReadFromAnInputThatItOnceWas) {
  const auto columns = [](int32_t first) {
    return Buffer::Adopt(std::vector<int32_t>{first, 1 - first});
  };
  const auto pattern = std::make_shared<const Pattern>(
      Pattern{1, 2, 2, 1, 1, Buffer::Adopt(std::vector<int64_t>{0, 1, 2}), columns(0)});
  const auto spmm = [&](const Buffer& input) {
    Trial trial("spmm", 0);
    trial.Input(input);
    trial.work().steps.emplace_back(Spmm{.pattern = pattern,
                                         .width = 4,
                                         .b = {trial.Input(kFloat32, 8), kFloat32, 4},
                                         .y = trial.Output(kFloat32, 8, {})});
    return AsProgram(trial);
  };
  RunTwice(spmm(pattern->column_buffer));
  EXPECT_EQ(Run({spmm(columns(1))}), 1);
}

TEST_F(PlansTest, APlanKeepsNothingResidentAliveAndGoesWithWhatItDerived) {
  Trial trial = AsProgram(SpmmTrial({kLongRow, 4}, 0));
  allocator_->MakeOperandsResident(trial.work());
  RunTwice(trial);
  EXPECT_EQ(Run({trial}), 0);
  // More keys of one name than a storage remembers push the long row's pieces out.
  Storage& offsets = *std::get<Spmm>(trial.work().steps[0]).pattern->offset_buffer.storage();
  const int64_t with_pieces = backend_->memory_in_use();
  for (int64_t i = 0; i < 8; ++i) offsets.Remember({"cuda pieces", {1, i}}, 0);
  EXPECT_LT(backend_->memory_in_use(), with_pieces);
  EXPECT_EQ(Run({trial}), 1);
}

TEST_F(PlansTest, APlansMemoryGivesWayToABatchOrAResidentTensor) {
  constexpr int64_t kLimit = 100 << 10;
  const std::function<void()> needs[] = {
      [&] { Run({MapTrial({.shape = {(kLimit - 3000) / 8}}, 0)}); },
      [&] {
        const auto resident = backend_->AllocateOnDevice(kLimit * 3 / 4).value();
        Run({MapTrial({.shape = {(kLimit / 4 - 3000) / 8}}, 0)});
      }};
  for (const auto& need : needs) {
    Start({.streams = 1, .memory_limit = kLimit, .staging_bytes = 4096});
    RunTwice(Program(0));
    Run({MapTrial({.shape = {100}}, 0)});
    EXPECT_EQ(Run({Program(1)}), 0);
    need();
    EXPECT_EQ(Run({Program(2)}), 1);
  }
}

TEST_F(PlansTest, APlansMemoryGivesWayWhenTheCardItselfIsFull) {
  RunTwice(Program(0));
  emulation::FailCall("cudaMallocFromPoolAsync", cudaErrorMemoryAllocation);
  EXPECT_OK(backend_->AllocateOnDevice(8));
  EXPECT_EQ(Run({Program(1)}), 1);
}

TEST_F(PlansTest, OnlySoManyPlansAreKept) {
  const auto scaled = [](int number) {
    Trial trial = Program(number);
    std::get<Gemm>(trial.work().steps[0]).groups[0].alpha = 1.0 / (1 + number);
    return trial;
  };
  for (int number = 0; number < 70; ++number) RunTwice(scaled(number));
  EXPECT_EQ(Run({scaled(69)}), 0);
  EXPECT_EQ(Run({scaled(0)}), 1);
}

TEST_F(PlansTest, ARefusedGraphIsCountedAndItsCallsSucceedWithoutGraphs) {
  for (const char* call : {"cudaStreamBeginCapture", "launch", "cublasGemmStridedBatchedEx",
                           "cudaStreamEndCapture", "cudaGraphInstantiate", "cudaGraphLaunch"}) {
    Start();
    RunTwice(Program(0));
    emulation::FailCall(call, cudaErrorInvalidValue);
    for (int seed = 1; seed < 5; ++seed) Run({Program(seed)});
    EXPECT_EQ(Calls(kPlans) + Calls("cudaStreamBeginCapture"), 0) << call;
    for (const RouteStats& route : backend_->routes()) {
      EXPECT_EQ(route.refusals, route.name == kGraph ? 1 : 0) << call << " " << route.name;
    }
    const RouteStats graph = StatsOf(*backend_, kGraph);
    EXPECT_FALSE(graph.enabled) << call;
    EXPECT_EQ(graph.launches, 0) << call;
  }
}

TEST_F(PlansTest, AFaultDuringACaptureFailsTheDevice) {
  RunTwice(Program(0));
  emulation::BreakCall("launch", "poison");
  EXPECT_EQ(RunAlone(*backend_, Program(1).work()).code(), absl::StatusCode::kUnavailable);
  EXPECT_FALSE(backend_->health().ok());
}

TEST_F(PlansTest, WhatMayNotBeCapturedStillReusesItsPlan) {
  Start(EmulatedOptionsWith(SparseKernels::kCusparse));
  const auto gemm = [](int64_t m) { return AsProgram(GemmTrial({.m = m, .n = 8, .k = 8}, m)); };
  for (const std::vector<Trial>& batch :
       {std::vector{AsProgram(SpmmTrial({{9, 9}, 4}, 0))}, {gemm(3), gemm(5)}}) {
    for (const int plans : {1, 1, 0}) EXPECT_EQ(Run(batch), plans);
    EXPECT_EQ(Calls("cusparseSpMM") + Calls("cublasGemmGroupedBatchedEx"), 2);
  }
  EXPECT_EQ(StatsOf(*backend_, kGraph).launches, 0);
}

TEST_F(PlansTest, ARunThatInterruptsItsOwnProgramHasOtherMemory) {
  const auto long_program = [](uint64_t seed) {
    Trial trial = Program(seed);
    trial.work().steps.resize(600, trial.work().steps[1]);
    return trial;
  };
  RunTwice(long_program(0));
  Trial outer = long_program(1);
  Work* const batch[] = {&outer.work()};
  int64_t inner_plans = 0;
  backend_->stream(0).Run(batch, [&] { inner_plans += Run({long_program(2)}); });
  EXPECT_EQ(inner_plans, 1);
  EXPECT_OK(outer.CompareWithReference());
  EXPECT_EQ(StatsOf(*backend_, kGraph).launches, 2) << "one for each turn";
}

}  // namespace
}  // namespace matlane::kernels
