// Resident patterns that are analysed, rows that threads share, and every width.

#include "kernels/cpu/schedule.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <set>
#include <vector>

#include "kernels/check/samples.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/schedule_choice.h"
#include "kernels/cpu/split_rows.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_allocator.h"

namespace matlane::kernels {
namespace {

using enum DType;
using Fill = PatternSample::Fill;
using SharedPattern = std::shared_ptr<const Pattern>;

constexpr PatternSample kWindow = {
    .rows = 130, .cols = 130, .row_length = 90, .fill = Fill::kBanded};
constexpr PatternSample kChain = {
    .rows = 3000, .cols = 3000, .row_length = 9, .fill = Fill::kBanded};

SharedPattern& PatternOf(Trial& trial) {
  SharedPattern* found = nullptr;
  ForEachPattern(trial.work().steps[0], [&](SharedPattern& pattern) { found = &pattern; });
  return *found;
}

// Numbers the rows and the columns at random, which hides the structure.
SharedPattern Shuffled(const Pattern& pattern) {
  std::mt19937_64 random(1);
  const auto ids = [&](int64_t count) {
    std::vector<int32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random);
    return order;
  };
  const std::vector<int32_t> new_columns = ids(pattern.cols);
  std::vector<int64_t> offsets = {0};
  std::vector<int32_t> columns;
  for (const int32_t row : ids(pattern.rows)) {
    for (int64_t e = pattern.offsets()[row]; e < pattern.offsets()[row + 1]; ++e) {
      columns.push_back(new_columns[pattern.columns()[e]]);
    }
    std::sort(columns.begin() + offsets.back(), columns.end());
    offsets.push_back(std::ssize(columns));
  }
  return std::make_shared<Pattern>(Pattern{1, pattern.rows, pattern.cols, 1, 1,
                                           Buffer::Adopt(std::move(offsets)),
                                           Buffer::Adopt(std::move(columns))});
}

SharedPattern Sampled(const PatternSample& sample) {
  Trial trial = SpmmTrial({.pattern = sample}, 0);
  return PatternOf(trial);
}

// Runs a job on this thread.
void RunWhole(cpu::Job job, const Work& work = {}) {
  job.works = {&work};
  const auto scratch = std::make_unique_for_overwrite<cpu::ScratchMemory>();
  cpu::Worker worker(job, *scratch, nullptr);
  job.run(0, job.units, worker);
}

cpu::Schedule ScheduleOf(const Pattern& pattern) {
  const auto backend = NewCpuBackend(1);
  TestAllocator allocator(*backend);
  absl::StatusOr<cpu::Schedule> schedule;
  RunWhole({1, 0, [&](int64_t, int64_t, cpu::Worker& worker) {
              schedule = cpu::Analyse(pattern, allocator, worker);
            }});
  return schedule.value();
}

constexpr cpu::StepKind kKind = {"test", kFloat32, 64};

// Reports steps that were slow enough to pay for the analysis.
void EarnAnalysis(const Pattern& pattern) {
  for (int step = 0; step < 3; ++step) cpu::ChooseSchedule(pattern, kKind, 1).report(1e12);
}

// The first three steps on a schedule take each way once.
void CheckEveryWay(Backend& backend, Trial trial, bool shuffled) {
  SCOPED_TRACE(trial.name());
  SharedPattern& pattern = PatternOf(trial);
  if (shuffled) pattern = Shuffled(*pattern);
  std::make_shared<TestAllocator>(backend)->MakeOperandsResident(trial.work());
  EarnAnalysis(*pattern);
  RunWhole(cpu::TakeAnalysisJob(*pattern).value());
  cpu::ChooseSchedule(*pattern, kKind, 1).report(1);
  ASSERT_NE(cpu::ChooseSchedule(*pattern, kKind, 1).schedule, nullptr);
  for (int way = 0; way < 3; ++way) EXPECT_OK(RunTrials(backend.stream(0), {&trial, 1}));
}

std::vector<std::pair<PatternSample, bool>> ScheduledPatterns() {
  PatternSample with_empty_rows = kWindow;
  with_empty_rows.global_cols = 2;
  return {{with_empty_rows, false}, {kWindow, true}, {kChain, true}};
}

TEST_P(BackendTest, ProductsOnASchedule) {
  for (const auto& [pattern, shuffled] : ScheduledPatterns()) {
    for (ProductSample sample : std::vector<ProductSample>{
             {.width = 1, .without_values = true},
             {.width = 3, .dtype = kFloat64, .repeat = 2, .reduce = Reduction::kMean},
             {.width = 19, .padding = 1, .alpha = 2, .beta = 0.5, .chain = true},
             {.width = 17, .specials = true},
             {.width = 9, .dtype = kBFloat16, .beta = 1},
             {.width = 2, .reduce = Reduction::kMax}}) {
      sample.pattern = pattern;
      CheckEveryWay(backend(), SpmmTrial(sample, 1), shuffled);
      CheckEveryWay(backend(), SddmmTrial(sample, 2), shuffled);
    }
  }
}

TEST_P(BackendTest, AReorderedPatternLooksFarAheadIntoALargeOperand) {
  // Over 16 MiB of dense rows, each of which nine rows of the pattern read.
  const ProductSample sample = {.pattern = {3000, 66000, 9, Fill::kBanded}, .width = 64};
  ProductSample maximum = sample;
  maximum.reduce = Reduction::kMax;
  CheckEveryWay(backend(), SpmmTrial(sample, 1), /*shuffled=*/true);
  CheckEveryWay(backend(), SpmmTrial(maximum, 2), /*shuffled=*/true);
  CheckEveryWay(backend(), SddmmTrial(sample, 3), /*shuffled=*/true);
}

TEST_P(BackendTest, AttentionOnASchedule) {
  for (const auto& [pattern, shuffled] : ScheduledPatterns()) {
    for (AttentionSample sample :
         std::vector<AttentionSample>{{.heads = 2, .depth = 3, .value_depth = 9, .key_keep = true},
                                      {.depth = 17, .value_depth = 2, .dtype = kFloat16},
                                      {.depth = 2, .value_depth = 17, .specials = true}}) {
      sample.pattern = pattern;
      CheckEveryWay(backend(), AttentionTrial(sample, 3), shuffled);
    }
  }
}

TEST_P(BackendTest, SparseProductsAtEveryWidth) {
  std::vector<ProductSample> samples;
  for (int64_t width = 1; width <= 210; width += width < 50 ? 1 : 7) {
    const DType dtype = width % 5 == 0 ? kFloat64 : width % 7 == 0 ? kFloat16 : kFloat32;
    for (const PatternSample& pattern : {PatternSample{7, 9, 2}, PatternSample{3, 70, 40},
                                         PatternSample{21, 50, 33, Fill::kBanded}}) {
      samples.push_back({.pattern = pattern,
                         .width = width,
                         .dtype = dtype,
                         .padding = width % 3,
                         .specials = width % 4 == 1});
    }
  }
  for (const auto make : {SpmmTrial, SddmmTrial}) {
    std::vector<Trial> trials = TrialsOf(make, samples);
    EXPECT_OK(RunTrials(backend().stream(0), trials));
  }
}

TEST_P(BackendTest, FewColumnsOfShortRowsAmongLongAndEmptyOnes) {
  std::vector<ProductSample> samples;
  for (int64_t width = 1; width <= 8; ++width) {
    samples.push_back(
        {.pattern = {1500, 1100, 2, Fill::kSkewed}, .width = width, .specials = width % 2 == 0});
  }
  std::vector<Trial> trials = TrialsOf(SpmmTrial, samples);
  EXPECT_OK(RunTrials(backend().stream(0), trials));
}

constexpr PatternSample kOneLongRow = {
    .rows = 7, .cols = 52000, .fill = Fill::kSkewed, .members = 2};

TEST_P(BackendTest, ThreadsShareAVeryLongRow) {
  ASSERT_EQ(cpu::SplitRows(*Sampled(kOneLongRow), 1, 9).slices().size(), 6);
  PatternSample shared = kOneLongRow;
  shared.members = 1;
  const std::vector<ProductSample> products = {
      {kOneLongRow, 1},
      {.pattern = shared,
       .width = 9,
       .dtype = kBFloat16,
       .repeat = 2,
       .alpha = 2,
       .beta = 1,
       .reduce = Reduction::kMean},
      {.pattern = kOneLongRow, .width = 2, .dtype = kFloat64, .specials = true}};
  const std::vector<AttentionSample> attentions = {
      {.pattern = kOneLongRow,
       .batch = 2,
       .depth = 2,
       .value_depth = 3,
       .scale = 9,
       .key_keep = true},
      {.pattern = shared, .heads = 2, .depth = 1, .value_depth = 2, .specials = true}};
  for (std::vector<Trial> trials : {TrialsOf(SpmmTrial, products), TrialsOf(SddmmTrial, products),
                                    TrialsOf(AttentionTrial, attentions)}) {
    EXPECT_OK(RunTrials(backend().stream(0), trials));
  }
}

TEST_P(BackendTest, ThreadsShareAVeryLongRowOfAReorderedPattern) {
  // The sample gives the number of entries. They become a chain, and a last row with all the rest.
  constexpr int32_t kLength = 9;
  const PatternSample sample = {
      .rows = 5000, .cols = 45000, .row_length = 8, .fill = Fill::kSkewed};
  for (const auto make : {SpmmTrial, SddmmTrial}) {
    Trial trial = make({sample, 9}, 1);
    const int64_t entries = PatternOf(trial)->entries();
    std::vector<int64_t> offsets = {0};
    std::vector<int32_t> columns;
    for (int32_t row = 0; row < sample.rows; ++row) {
      const bool last = row + 1 == sample.rows;
      columns.resize(last ? entries : columns.size() + kLength);
      std::iota(columns.begin() + offsets.back(), columns.end(), last ? 0 : row);
      offsets.push_back(std::ssize(columns));
    }
    ASSERT_LT(columns.back(), sample.cols);
    PatternOf(trial) =
        Shuffled({1, sample.rows, sample.cols, 1, 1, Buffer::Adopt(std::move(offsets)),
                  Buffer::Adopt(std::move(columns))});
    ASSERT_FALSE(
        cpu::SplitRows(ScheduleOf(*PatternOf(trial)).reordered.value(), 1, 9).slices().empty());
    CheckEveryWay(backend(), std::move(trial), /*shuffled=*/false);
  }
}

TEST(ScheduleTest, FindsTheOrderOfAShuffledChain) {
  const SharedPattern pattern = Shuffled(*Sampled(kChain));
  const cpu::Schedule schedule = ScheduleOf(*pattern);
  ASSERT_TRUE(schedule.reordered);
  const auto ids = schedule.row_ids.as<const int32_t>().first(pattern->rows);
  EXPECT_EQ(std::set(ids.begin(), ids.end()).size(), pattern->rows);
  // In the chain's own order, 100 rows read 108 columns. At random they would read about 780.
  const Pattern& reordered = *schedule.reordered;
  const auto columns = reordered.columns().begin();
  EXPECT_LT(
      std::set(columns + reordered.offsets()[1000], columns + reordered.offsets()[1100]).size(),
      160);
  // Each column is read by nine rows, and so about once from afar.
  EXPECT_NEAR(schedule.miss_share, 1.0 / 9, 0.05);
}

TEST(ScheduleTest, FindsThatOrderAmongManyEmptyColumns) {
  PatternSample wide = kChain;
  wide.cols *= 20;
  EXPECT_NEAR(ScheduleOf(*Shuffled(*Sampled(wide))).miss_share, 1.0 / 9, 0.05);
}

TEST(ScheduleTest, GroupsTheRowsOfAWindowWhereTheyLie) {
  const cpu::Schedule schedule = ScheduleOf(*Sampled(kWindow));
  EXPECT_FALSE(schedule.reordered);
  EXPECT_EQ(schedule.groups.as<cpu::Schedule::Group>().size(), kWindow.rows / 16);
}

TEST(ScheduleTest, FindsNothingInARandomPatternOrAnOrderedChain) {
  EXPECT_TRUE(ScheduleOf(*Sampled({.rows = 2000, .cols = 2000, .row_length = 40})).empty());
  EXPECT_TRUE(ScheduleOf(*Sampled(kChain)).empty());
}

class ScheduleChoiceTest : public testing::Test {
 protected:
  ScheduleChoiceTest() {
    PatternOf(trial_) = Shuffled(*PatternOf(trial_));
    allocator_->MakeOperandsResident(trial_.work());
  }

  const Pattern& pattern() { return *PatternOf(trial_); }
  cpu::ScheduleChoice Choose() { return cpu::ChooseSchedule(pattern(), kKind, 1); }

  // Reports the times of the three ways until a choice is made, and gives that way.
  int Settle(std::array<double, 3> times) {
    while (true) {
      const cpu::ScheduleChoice choice = Choose();
      const int way = choice.grouped ? 2 : choice.schedule != nullptr ? 1 : 0;
      if (!choice.report) return way;
      choice.report(times[way]);
    }
  }

  std::unique_ptr<Backend> backend_ = NewCpuBackend(2);
  std::shared_ptr<TestAllocator> allocator_ = std::make_shared<TestAllocator>(*backend_);
  Trial trial_ = SpmmTrial({kWindow, 24}, 0);
};

TEST_F(ScheduleChoiceTest, AnalysesOnlyOnceTheStepsHavePaidForIt) {
  for (int step = 0; step < 10; ++step) Choose().report(pattern().entries());
  EXPECT_FALSE(cpu::TakeAnalysisJob(pattern()));
  Choose().report(1e12);
  const std::optional<cpu::Job> job = cpu::TakeAnalysisJob(pattern());
  EXPECT_TRUE(job);
  EXPECT_FALSE(cpu::TakeAnalysisJob(pattern()));
}

TEST_F(ScheduleChoiceTest, KeepsTheFastestWayAndLaterGivesTheOthersAnotherTrial) {
  EarnAnalysis(pattern());
  RunWhole(cpu::TakeAnalysisJob(pattern()).value());
  EXPECT_EQ(Settle({3, 2, 4}), 1);
  for (int step = 0; step < 64; ++step) Choose();
  EXPECT_EQ(Settle({3, 2, 1}), 2);
}

TEST_F(ScheduleChoiceTest, AnAnalysisWithoutRoomOrTimeLeavesThePatternAsItIsAndIsTriedAgain) {
  const std::atomic<bool> cancelled = true;
  for (const bool full : {true, false}) {
    allocator_->set_full(full);
    EarnAnalysis(pattern());
    RunWhole(cpu::TakeAnalysisJob(pattern()).value(), {.cancel_flag = full ? nullptr : &cancelled});
    Choose().report(1);
    EXPECT_EQ(Choose().schedule, nullptr);
  }
}

TEST_F(ScheduleChoiceTest, AfterAnAnalysisThatWasStoppedTheNextWaitsFarLonger) {
  const auto report_twice_its_cost = [&] {
    for (int step = 0; step < 4; ++step) Choose().report(20.0 * pattern().entries());
  };
  report_twice_its_cost();
  ASSERT_TRUE(cpu::TakeAnalysisJob(pattern()));
  report_twice_its_cost();
  EXPECT_FALSE(cpu::TakeAnalysisJob(pattern()));
  EarnAnalysis(pattern());
  EXPECT_TRUE(cpu::TakeAnalysisJob(pattern()));
}

TEST_F(ScheduleChoiceTest, TheBackendAnalysesByItselfButReproducibleWorkKeepsItsBits) {
  const auto run = [&](bool reproducible) {
    trial_.work().reproducible = reproducible;
    EXPECT_OK(RunTrials(backend_->stream(0), {&trial_, 1}));
    const auto y = trial_.work().outputs[0].as<const float>();
    return std::vector(y.begin(), y.end());
  };
  const std::vector<float> first = run(true);
  EarnAnalysis(pattern());
  run(false);
  EXPECT_EQ(Settle({2, 2, 1}), 2);
  for (int way = 0; way < 3; ++way) EXPECT_EQ(run(true), first);
}

}  // namespace
}  // namespace matlane::kernels
