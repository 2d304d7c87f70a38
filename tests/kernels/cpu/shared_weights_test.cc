// Products on a b that is packed beforehand, or that several of them share. These join the shared
// suite, so they run on every target.

#include <algorithm>
#include <atomic>
#include <random>
#include <vector>

#include "kernels/check/samples.h"
#include "kernels/cpu/cpu_backend.h"
#include "tensor/sizes.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

using enum DType;

constexpr std::chrono::nanoseconds kAlways(0);

struct Types {
  DType a;
  DType b;
  DType y;
};

constexpr Types kFloats = {kFloat32, kFloat32, kFloat32};
constexpr Types kDoubles = {kFloat64, kFloat64, kFloat64};
constexpr Types kHalves = {kFloat16, kFloat16, kFloat16};
constexpr Types kBytes = {kUInt8, kInt8, kInt32};
constexpr Types kEveryKind[] = {kFloats,
                                kDoubles,
                                kHalves,
                                kBytes,
                                {kBFloat16, kBFloat16, kBFloat16},
                                {kFloat16, kFloat16, kFloat32},
                                {kFloat32, kInt8, kFloat32},
                                {kBFloat16, kUInt8, kBFloat16},
                                {kInt8, kFloat32, kFloat32},
                                {kInt8, kUInt8, kFloat32}};

GemmSample SampleOf(Types types, int64_t m, int64_t n, int64_t k) {
  return {.m = m, .n = n, .k = k, .a = types.a, .b = types.b, .y = types.y, .shared_b = true};
}

// With `extra` more depth than it takes for b to be packed and stacked.
GemmSample LargeEnough(Types types, int64_t m, int64_t n, int64_t extra) {
  const int64_t bytes = IsFloat(types.a) || IsFloat(types.b) ? 64 << 10 : 256 << 10;
  const int64_t elements = bytes / std::min<int64_t>(SizeOf(types.b), sizeof(float));
  return SampleOf(types, m, n, std::max<int64_t>(CeilDiv(elements, n), 64) + extra);
}

GemmGroup& GroupOf(Trial& trial) { return std::get<Gemm>(trial.work().steps[0]).groups[0]; }

// Trials that all read the first one's b.
std::vector<Trial> SharingB(const std::vector<GemmSample>& samples) {
  std::vector<Trial> trials = TrialsOf(GemmTrial, samples);
  for (Trial& trial : trials) GroupOf(trial).b = GroupOf(trials[0]).b;
  return trials;
}

Buffer PackedCopy(const Backend& backend, const GemmGroup& g) {
  Buffer packed = Buffer::Allocate(backend.PackedBytes(g)).value();
  // NaN as any float, so that a byte which Pack skips shows.
  std::ranges::fill(packed.as<std::byte>(), std::byte{0xff});
  backend.Pack(g, packed.as<std::byte>(), [] {});
  return packed;
}

// Gives them all one packed copy of their b.
void PackB(const Backend& backend, std::vector<Trial>& trials) {
  ASSERT_GT(backend.PackedBytes(GroupOf(trials[0])), 0) << trials[0].name();
  const InputRef packed = trials[0].Input(PackedCopy(backend, GroupOf(trials[0])));
  for (Trial& trial : trials) GroupOf(trial).packed_b = packed;
}

class RandomSamples {
 public:
  explicit RandomSamples(uint64_t seed) : random_(seed) {}

  int64_t Between(int64_t low, int64_t high) { return low + random_() % (high - low + 1); }

  // Draws what the products of a stack have in common.
  GemmSample WithAnyB(GemmSample s) {
    s.trans_b = Coin();
    s.padding = Coin() ? 0 : Between(1, 5);
    s.skip = Between(0, 1);
    s.offset_a = OffsetFor(s.a);
    s.offset_b = OffsetFor(*s.b);
    return s;
  }

  // Draws what is a product's own.
  GemmSample WithAnyEpilogue(GemmSample s) {
    s.trans_a = Between(0, 3) == 0;
    s.interleaved_y = Coin();
    s.specials = Between(0, 3) == 0;
    if (Between(0, 3) == 0) return s;
    const bool floats = IsFloat(*s.y);
    s.alpha = floats && Coin() ? -0.75 : 1;
    s.beta = Coin() ? 0 : floats ? 0.5 : 1;
    s.broadcast_c_rows = Coin();
    s.bias = Coin();
    s.scale = floats && Coin();
    constexpr Activation kActivations[] = {Activation::kNone, Activation::kRelu, Activation::kGelu};
    s.activation = kActivations[Between(0, floats ? 2 : 1)];
    return s;
  }

 private:
  bool Coin() { return Between(0, 1) == 1; }

  int32_t OffsetFor(DType dtype) {
    if (IsFloat(dtype) || Coin()) return 0;
    return static_cast<int32_t>(Between(0, 255)) - (dtype == kInt8 ? 128 : 0);
  }

  std::mt19937_64 random_;
};

void CheckPacked(Backend& backend, const GemmSample& sample) {
  std::vector<Trial> trials = SharingB({sample});
  PackB(backend, trials);
  EXPECT_OK(RunTrials(backend.stream(0), trials));
}

TEST_P(BackendTest, PackedGemmOfRandomShapes) {
  RandomSamples random(1);
  for (Types types : kEveryKind) {
    for (int64_t most_rows : {2, 6, 13, 30}) {
      const GemmSample shape = LargeEnough(types, random.Between(most_rows / 2, most_rows),
                                           random.Between(205, 330), random.Between(0, 100));
      CheckPacked(backend(), random.WithAnyEpilogue(random.WithAnyB(shape)));
    }
  }
}

// On one thread, so that tiles are as large as they can be.
TEST_P(BackendTest, PackedGemmAcrossBlocksOfRowsAndOfDepth) {
  const auto one_thread = NewCpuBackend(1);
  RandomSamples random(2);
  for (Types types : {kFloats, kDoubles, kHalves, kBytes}) {
    const int64_t tall = IsFloat(types.a) ? 139 : 13;
    for (const GemmSample& shape :
         {LargeEnough(types, tall, 119, 1), SampleOf(types, 50, 53, IsFloat(types.a) ? 2203 : 5003),
          SampleOf(types, 5, 53, 8300)}) {
      GemmSample sample = random.WithAnyEpilogue(random.WithAnyB(shape));
      sample.trans_b |= sample.m > 100;
      CheckPacked(*one_thread, sample);
    }
  }
}

// Such a tile goes by blocks, which it reads from the packed copy.
TEST_P(BackendTest, PackedGemmOfManyRows) {
  const auto one_thread = NewCpuBackend(1);
  RandomSamples random(3);
  for (Types types : {kFloats, kDoubles}) {
    CheckPacked(*one_thread,
                random.WithAnyEpilogue(random.WithAnyB(SampleOf(types, 270, 277, 263))));
  }
}

TEST_P(BackendTest, PackedGemmWhoseDepthIsSharedAmongThreads) {
  for (Types types : {kFloats, kHalves}) CheckPacked(backend(), SampleOf(types, 3, 117, 3501));
}

// With b itself zeroed, only the packed copy can give the reference's result.
TEST_P(BackendTest, PackedGemmReadsThePackedCopy) {
  for (Types types : kEveryKind) {
    for (int64_t works : {1, 3}) {
      std::vector<Trial> trials = SharingB(std::vector(works, LargeEnough(types, 9, 250, 0)));
      PackB(backend(), trials);
      const std::span<std::byte> b = trials[0].work().inputs[1].as<std::byte>();
      ASSERT_EQ(b.data(), static_cast<const void*>(GroupOf(trials[0]).b.data));
      std::vector<std::byte> other(b.size());
      std::ranges::swap_ranges(b, other);
      RunBatch(backend().stream(0), trials);
      std::ranges::swap_ranges(b, other);
      for (Trial& trial : trials) EXPECT_OK(trial.CompareWithReference());
    }
  }
}

TEST_P(BackendTest, OnePackedCopyServesEveryOffset) {
  for (DType a : {kFloat32, kUInt8}) {
    std::vector<GemmSample> samples(3, LargeEnough({a, kInt8, kFloat32}, 8, 120, 0));
    samples[1].offset_b = -128;
    samples[2].offset_b = 7;
    std::vector<Trial> trials = SharingB(samples);
    PackB(backend(), trials);
    EXPECT_OK(RunTrials(backend().stream(0), trials));
  }
}

TEST_P(BackendTest, StacksOfMixedRowsAndEpilogues) {
  RandomSamples random(3);
  for (Types types : kEveryKind) {
    for (bool packs : {false, true}) {
      const GemmSample shared =
          random.WithAnyB(LargeEnough(types, 1, random.Between(105, 128), random.Between(0, 30)));
      std::vector<GemmSample> samples;
      for (int64_t most_rows : {1, 5, 12, 30}) {
        GemmSample& sample = samples.emplace_back(random.WithAnyEpilogue(shared));
        sample.m = random.Between(1, most_rows);
        sample.count = random.Between(1, 3);
      }
      std::vector<Trial> trials = SharingB(samples);
      if (packs) PackB(backend(), trials);
      EXPECT_OK(RunTrials(backend().stream(0), trials));
    }
  }
}

TEST_P(BackendTest, StacksWhoseTilesEndWithinAMember) {
  RandomSamples random(4);
  for (bool packs : {false, true}) {
    const GemmSample shared = random.WithAnyB(SampleOf(kFloats, 1, 62, 470));
    std::vector<GemmSample> samples;
    for (int64_t m : {61, 1, 47}) {
      GemmSample& sample = samples.emplace_back(random.WithAnyEpilogue(shared));
      sample.m = m;
      sample.count = 5;
    }
    std::vector<Trial> trials = SharingB(samples);
    if (packs) PackB(backend(), trials);
    EXPECT_OK(RunTrials(backend().stream(0), trials));
  }
}

// Equal terms all err the same way, so one running sum of these would be off by 4e-4.
TEST_P(BackendTest, DeepSumsOnASharedBStayAccurate) {
  constexpr int64_t kDepth = 40'000;
  constexpr float kTerm = 0.1F;
  for (const auto& [works, packs] : {std::pair(1, true), {2, true}, {2, false}}) {
    std::vector<Trial> trials = SharingB(std::vector(works, SampleOf(kFloats, 7, 52, kDepth)));
    for (Trial& trial : trials) {
      std::ranges::fill(trial.work().inputs[0].as<float>(), kTerm);
      std::ranges::fill(trial.work().inputs[1].as<float>(), 1);
    }
    if (packs) PackB(backend(), trials);
    RunBatch(backend().stream(0), trials);
    for (Trial& trial : trials) {
      for (float sum : trial.work().outputs[0].as<float>()) {
        ASSERT_NEAR(sum / (double{kTerm} * kDepth), 1, 3e-5);
      }
    }
  }
}

TEST(CpuPackTest, DeclinesWhatWouldNotGainAndKeepsNarrowTypesNarrow) {
  const auto backend = NewCpuBackend(1);
  const auto bytes = [&](Types types, int64_t n, int64_t k) {
    Trial trial = GemmTrial(SampleOf(types, 1, n, k), 0);
    return backend->PackedBytes(GroupOf(trial));
  };
  EXPECT_EQ(bytes(kFloats, 64, 64), 0);
  EXPECT_EQ(bytes(kBytes, 256, 256), 0);
  EXPECT_EQ(bytes(kFloats, 1, 50'000), 0);
  EXPECT_EQ(bytes(kFloats, 50'000, 2), 0);
  EXPECT_EQ(bytes(kFloats, 128, 0), 0);
  for (Types types : kEveryKind) EXPECT_EQ(bytes(types, 512, 513), 512 * 513 * SizeOf(types.b));
}

TEST(CpuPackTest, PausesWhileItPacks) {
  const auto backend = NewCpuBackend(1, kAlways);
  Trial trial = GemmTrial({.n = 64, .k = 5000}, 0);
  const Buffer packed = Buffer::Allocate(backend->PackedBytes(GroupOf(trial))).value();
  int pauses = 0;
  backend->Pack(GroupOf(trial), packed.as<std::byte>(), [&] { ++pauses; });
  EXPECT_GE(pauses, 4);
}

// Only a stack goes on with the rows of a call that is cancelled on the way.
TEST(CpuStackTest, StopsOnlyOnceAllItsCallsAreCancelled) {
  const auto backend = NewCpuBackend(1, kAlways);
  for (bool packs : {false, true}) {
    for (bool all : {false, true}) {
      std::vector<Trial> trials = SharingB(std::vector(2, SampleOf(kFloats, 70, 256, 80)));
      if (packs) PackB(*backend, trials);
      std::atomic<bool> cancelled = false;
      trials[0].work().cancel_flag = &cancelled;
      trials[1].work().cancel_flag = all ? &cancelled : nullptr;
      for (Trial& trial : trials) trial.Poison();
      Work* const batch[] = {&trials[0].work(), &trials[1].work()};
      backend->stream(0).Run(batch, [&] { cancelled = true; });
      EXPECT_EQ(trials[0].work().status.code(), absl::StatusCode::kCancelled);
      EXPECT_EQ(trials[1].work().status.ok(), !all);
      cancelled = false;
      for (Trial& trial : trials) EXPECT_EQ(trial.CompareWithReference().ok(), !all);
    }
  }
}

TEST(CpuStackTest, AnotherStackMayRunWhileOneIsPaused) {
  const auto backend = NewCpuBackend(1, kAlways);
  std::vector<Trial> outer = SharingB(std::vector(3, SampleOf(kHalves, 20, 256, 300)));
  std::vector<Trial> inner = SharingB(std::vector(2, SampleOf(kHalves, 5, 256, 130)));
  PackB(*backend, outer);
  PackB(*backend, inner);
  int pauses = 0;
  Work* const batch[] = {&outer[0].work(), &outer[1].work(), &outer[2].work()};
  backend->stream(0).Run(batch, [&] {
    ++pauses;
    RunBatch(backend->stream(0), inner);
  });
  EXPECT_GE(pauses, 4);
  for (Trial& trial : outer) EXPECT_OK(trial.CompareWithReference());
  for (Trial& trial : inner) EXPECT_OK(trial.CompareWithReference());
}

}  // namespace
}  // namespace matlane::kernels
