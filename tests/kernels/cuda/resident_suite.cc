// Adds resident buffers and long programs to the backend suite. It runs on the emulation and on
// real cards.

#include <algorithm>
#include <random>
#include <thread>
#include <vector>

#include "kernels/check/samples.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_allocator.h"

namespace matlane::kernels {
namespace {

using enum DType;
using Fill = PatternSample::Fill;

constexpr PatternSample kLongRows = {.rows = 4, .cols = 300, .fill = Fill::kSkewed, .members = 2};

std::vector<Trial> OneOfEach() {
  return {GemmTrial({.m = 9, .n = 8, .k = 8}, 0),
          GemmTrial({.m = 9, .n = 10, .k = 7, .skip = 1, .beta = 2, .bias = true}, 1),
          SddmmTrial({.pattern = kLongRows, .width = 4, .beta = 1}, 2),
          SpmmTrial({.pattern = kLongRows, .width = 4, .beta = 1}, 3),
          SoftmaxTrial({.pattern = kLongRows, .width = 2}, 4),
          SoftmaxGradTrial({.pattern = kLongRows, .width = 2}, 5),
          AttentionTrial({.pattern = kLongRows, .batch = 2, .depth = 4, .key_keep = true}, 6),
          GatherTrial({.count = 9, .width = 3}, 7),
          MapTrial({.chain = {MapFunction::kAdd}, .shape = {5, 7}}, 8),
          SumTrial({.outer = 2, .length = 200, .inner = 2}, 9),
          LayerNormTrial({.rows = 3, .width = 8}, 10)};
}

TEST_P(BackendTest, EveryPrimitiveOnResidentBuffersFromEveryStream) {
  const auto allocator = std::make_shared<TestAllocator>(backend());
  std::vector<Trial> trials = OneOfEach();
  for (Trial& trial : trials) allocator->MakeOperandsResident(trial.work());
  for (int stream = 0; stream < backend().info().streams; ++stream) {
    EXPECT_OK(allocator->Run(backend().stream(stream), trials, /*keep=*/true));
  }
  for (Trial& trial : OneOfEach()) trials.push_back(std::move(trial));
  EXPECT_OK(allocator->Run(backend().stream(0), trials, /*keep=*/false));
  trials.clear();
  EXPECT_EQ(backend().memory_in_use(), 0);
}

TEST_P(BackendTest, GemmsWithAnyMixOfResidentOperands) {
  const auto allocator = std::make_shared<TestAllocator>(backend());
  for (const DType dtype : {kFloat64, kFloat16}) {
    for (const bool shared_b : {false, true}) {
      std::vector<Trial> trials;
      for (int i = 0; i < 12; ++i) {
        trials.push_back(GemmTrial({.m = 1 + i / 8,
                                    .n = 24,
                                    .k = 16,
                                    .count = 1 + i / 10,
                                    .a = dtype,
                                    .trans_a = i == 9,
                                    .shared_b = true},
                                   i));
        std::vector<Buffer>& inputs = trials[i].work().inputs;
        if (i % 3 == 0) inputs[0] = allocator->MakeResident(inputs[0]).value();
        if (i % 2 == 0) inputs[1] = allocator->MakeResident(inputs[1]).value();
      }
      if (shared_b) ShareB(trials);
      for (const bool keep : {false, true}) {
        EXPECT_OK(allocator->Run(backend().stream(0), trials, keep));
      }
    }
  }
}

TEST_P(BackendTest, PatternsThatShareOneResidentArrayStayApart) {
  const auto allocator = std::make_shared<TestAllocator>(backend());
  const auto resident = [&]<typename T>(std::vector<T> array) {
    return allocator->MakeResident(Buffer::Adopt(std::move(array))).value();
  };
  const Buffer offsets = resident(std::vector<int64_t>{0, 1, 2, 3, 4});
  const Buffer other_offsets = resident(std::vector<int64_t>{0, 2, 3, 3, 4});
  const Buffer columns = resident(std::vector<int32_t>{0, 1, 2, 1});
  const Buffer other_columns = resident(std::vector<int32_t>{2, 0, 0, 2});
  std::vector<Trial> trials;
  for (const Pattern& pattern :
       {Pattern{2, 2, 3, 1, 1, offsets, columns}, Pattern{4, 1, 3, 1, 1, offsets, columns},
        Pattern{2, 2, 5, 1, 1, offsets, columns}, Pattern{2, 2, 3, 1, 1, offsets, other_columns},
        Pattern{2, 2, 3, 1, 1, other_offsets, columns}}) {
    Trial& trial = trials.emplace_back(absl::StrCat("pattern ", trials.size()), trials.size());
    const int64_t b_size = pattern.cols * 4;
    trial.work().steps.emplace_back(
        Spmm{.pattern = std::make_shared<const Pattern>(pattern),
             .count = pattern.members,
             .width = 4,
             .values = trial.Input(kFloat32, 4),
             .b = {trial.Input(kFloat32, pattern.members * b_size), kFloat32, 4, 1, b_size},
             .y = trial.Output(kFloat32, 16, {2, 2})});
    EXPECT_OK(RunTrials(backend().stream(0), {&trial, 1}));
  }
  EXPECT_OK(RunTrials(backend().stream(0), trials));
}

TEST_P(BackendTest, SegmentsMayBeAnyPartOfResidentOffsets) {
  const auto allocator = std::make_shared<TestAllocator>(backend());
  const Buffer offsets =
      allocator->MakeResident(Buffer::Adopt(std::vector<int64_t>{0, 200, 203, 0, 3, 203})).value();
  for (const auto& [first, count] : {std::pair{0, 1}, {0, 2}, {3, 2}}) {
    Trial trial("softmax", first);
    const Segments runs = {.count = count,
                           .offsets = trial.Input(offsets).Advanced(first * sizeof(int64_t)),
                           .width = 2};
    const int64_t size = runs.entries() * 2;
    trial.work().steps.emplace_back(Softmax{runs, kFloat32, trial.Input(kFloat32, size),
                                            trial.Output(kFloat32, size, {200, 0, 2})});
    EXPECT_OK(RunTrials(backend().stream(0), {&trial, 1}));
  }
}

TEST_P(BackendTest, DeviceCopiesServeAnyThreadAtOnce) {
  std::vector<std::jthread> threads;
  for (const int64_t size : {1, 4000, 32'001, 2'100'000}) {
    threads.emplace_back([this, size] {
      std::vector<std::byte> sent(size);
      std::vector<std::byte> received(size);
      std::generate(sent.begin(), sent.end(), [random = std::minstd_rand(size)]() mutable {
        return static_cast<std::byte>(random());
      });
      // Each stage has a new thread, on which no device is current.
      std::unique_ptr<DeviceMemory> copy;
      std::thread([&] { copy = backend().AllocateOnDevice(size).value(); }).join();
      std::thread([&] { EXPECT_OK(copy->Upload(sent)); }).join();
      std::thread([&] { EXPECT_OK(copy->Download(received)); }).join();
      std::thread([&] { copy.reset(); }).join();
      EXPECT_TRUE(received == sent) << size;
    });
  }
  threads.clear();
  EXPECT_EQ(backend().memory_in_use(), 0);
}

// Passes a tensor between a scratch buffer and the output, by one primitive after another, and on
// every other lap through only the first half of each. It only permutes and adds small integers, so
// the result is exact.
Trial LongProgram(int laps, uint64_t seed) {
  constexpr int64_t kSide = 4;
  Trial trial("a long program", seed);
  const auto input = [&](std::vector<float> values) {
    return trial.Input(Buffer::Adopt(std::move(values)));
  };
  const auto rotation = input({0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0});
  const auto ones = input({1, 1, 1, 1});
  std::vector<float> start(kSide * kSide);
  for (float& value : start) value = static_cast<float>(trial.random()() % 100);
  const InputRef x = input(start);
  const auto shift = std::make_shared<const Pattern>(
      Pattern{1, 4, 4, 1, 1, Buffer::Adopt(std::vector<int64_t>{0, 1, 2, 3, 4}),
              Buffer::Adopt(std::vector<int32_t>{1, 2, 3, 0})});
  const OutputRef scratch = trial.Scratch(kFloat32, kSide * kSide);
  const OutputRef y = trial.Output(kFloat32, kSide * kSide, {});
  std::vector<Step>& steps = trial.work().steps;
  const auto add = [&](InputRef a, OutputRef sum, int64_t size) {
    steps.emplace_back(Map{.shape = {size},
                           .a = {a, kFloat32, {1}},
                           .chain = {{MapFunction::kAdd, 0, {x, kFloat32, {1}}}},
                           .y = {sum, kFloat32, {1}}});
  };
  const auto rotate = [&](InputRef a, OutputRef product, int64_t rows) {
    steps.emplace_back(Gemm{{{.m = rows,
                              .n = kSide,
                              .k = kSide,
                              .a = {a, kFloat32, kSide},
                              .b = {rotation, kFloat32, kSide},
                              .y = {product, kFloat32, kSide}}}});
  };
  add(x, y, kSide * kSide);
  for (int lap = 0; lap < laps; ++lap) {
    rotate(y, scratch, kSide);
    steps.emplace_back(Spmm{
        .pattern = shift, .width = kSide, .values = ones, .b = {scratch, kFloat32, kSide}, .y = y});
    const int64_t rows = lap % 2 == 0 ? kSide : kSide / 2;
    add(y, scratch, rows * kSide);
    rotate(scratch, y, rows);
  }
  return trial;
}

TEST_P(BackendTest, ProgramsThatOverwriteTheirBuffersAgainAndAgain) {
  const auto allocator = std::make_shared<TestAllocator>(backend());
  std::vector<Trial> trials = {LongProgram(500, 0), LongProgram(10, 1), LongProgram(11, 2)};
  allocator->MakeOperandsResident(trials[0].work());
  allocator->MakeOperandsResident(trials[2].work());
  EXPECT_OK(allocator->Run(backend().stream(0), trials, /*keep=*/true));
  EXPECT_OK(allocator->Run(backend().stream(0), std::span(trials).subspan(1), /*keep=*/false));
}

// By its last runs a program has its measured routes, its plan and its graphs.
TEST_P(BackendTest, ProgramsThatRunAgainAndAgainOnOtherInputs) {
  const auto allocator = std::make_shared<TestAllocator>(backend());
  AsIfLarge stream(backend().stream(0));
  for (Trial program : {GemmTrial({.m = 9, .n = 8, .k = 8, .a = kFloat16, .bias = true}, 0),
                        GemmTrial({.m = 9, .n = 10, .k = 7, .skip = 1, .beta = 2}, 1),
                        SddmmTrial({.pattern = {6, 20}, .width = 16, .dtype = kFloat16}, 2),
                        SpmmTrial({.pattern = kLongRows, .width = 4, .beta = 1}, 3),
                        AttentionTrial({{6, 20}, 1, 2, 8, 8, kBFloat16}, 4)}) {
    Work& work = program.work();
    work.steps.push_back(work.steps[0]);
    const Buffer sent = work.inputs[0];
    allocator->MakeOperandsResident(work);
    work.inputs[0] = sent;
    for (int run = 0; run < 4; ++run) {
      std::ranges::rotate(sent.as<float>(), sent.as<float>().begin() + 1);
      EXPECT_OK(RunTrials(stream, {&program, 1}));
    }
  }
}

}  // namespace
}  // namespace matlane::kernels
