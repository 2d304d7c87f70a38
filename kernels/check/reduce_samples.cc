#include "kernels/check/reduce_samples.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "tensor/scalar.h"

namespace matlane::kernels {
namespace {

void Fill(const ExtremeSample& s, void* x, int64_t size, std::mt19937_64& random) {
  using enum ExtremeSample::Fill;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  // An integer dtype saturates.
  constexpr double kValues[] = {-1, -0.0, 0, 1, -kInfinity, kInfinity, kNan, -kNan};
  const double worst = s.kind == Reduce::Kind::kLargest ? -kInfinity : kInfinity;
  for (int64_t i = 0; i < size && s.fill != kRandom; ++i) {
    // The first groups lack the values that would hide the others.
    const uint64_t choices = s.fill == kSpecials ? 8 : IsFloat(s.dtype) ? 3 + 2 * i / size : 6;
    const double value = s.fill == kRising  ? static_cast<double>(i)
                         : s.fill == kWorst ? worst
                                            : kValues[random() % choices];
    StoreScalar(x, s.dtype, i, value);
  }
}

}  // namespace

Trial ExtremeTrial(const ExtremeSample& s, uint64_t seed) {
  using enum ExtremeSample::Output;
  Trial trial(absl::StrCat(s.kind == Reduce::Kind::kLargest ? "Largest " : "Smallest ", s.k, " of ",
                           DTypeName(s.dtype), " ",
                           FormatShape(std::vector{s.outer, s.length, s.inner}), ", seed ", seed),
              seed);
  const int64_t size = s.outer * s.length * s.inner;
  const OutputRef x = trial.Input(s.dtype, size, s.skip);
  Fill(s, x, size, trial.random());
  const auto result = [&](DType dtype, bool shown) {
    const int64_t count = s.outer * s.k * s.inner;
    return shown ? trial.Output(dtype, count, {}) : trial.Scratch(dtype, count);
  };
  trial.work().steps.emplace_back(Reduce{
      .outer = s.outer,
      .length = s.length,
      .inner = s.inner,
      .dtype = s.dtype,
      .x = x,
      .y = result(s.dtype, s.output != kIndices),
      .kind = s.kind,
      .k = s.k,
      .indices = s.output == kValuesAlone ? nullptr : result(DType::kInt64, s.output == kIndices)});
  return trial;
}

Trial TakeTrial(const TakeSample& s, uint64_t seed) {
  Trial trial(
      absl::StrCat("Checked Gather ", DTypeName(s.dtype), " ",
                   FormatShape(std::vector{s.outer, s.rows, s.count, s.width}), ", seed ", seed),
      seed);
  std::vector<int64_t> indices(s.count);
  for (int64_t& index : indices) {
    index = s.rows == 0 ? 0 : static_cast<int64_t>(trial.random()() % (2 * s.rows)) - s.rows;
  }
  const int64_t outside[] = {s.rows, -s.rows - 1, kTooLarge, -kTooLarge - 1};
  for (size_t i = 0; i < s.faults.size(); ++i) {
    indices[s.faults[i]] = outside[(seed + i) % std::size(outside)];
  }
  const int64_t size = s.outer * s.count * s.width;
  Gather gather = {.count = s.count,
                   .width = s.width,
                   .dtype = s.dtype,
                   .indices = trial.Input(Buffer::Adopt(std::move(indices))),
                   .x = trial.Input(s.dtype, s.outer * s.rows * s.width),
                   .outer = s.outer,
                   .rows = s.rows};
  if (size > 0)
    gather.y = s.shows_fault ? trial.Scratch(s.dtype, size) : trial.Output(s.dtype, size, {});
  gather.fault =
      s.shows_fault ? trial.Output(DType::kInt64, 2, {}) : trial.Scratch(DType::kInt64, 2);
  trial.work().steps.emplace_back(gather);
  return trial;
}

}  // namespace matlane::kernels
