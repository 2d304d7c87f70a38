#include "kernels/check/spgemm_samples.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/reference/spgemm.h"
#include "tensor/scalar.h"

namespace matlane::kernels {
namespace {

using Mode = Spgemm::Mode;

struct RowsSample {
  int64_t members;
  int64_t rows;
  int64_t cols;
  int64_t length;
  int64_t cluster = 0;
};

std::shared_ptr<const Pattern> RandomRows(const RowsSample& s, std::mt19937_64& random) {
  std::vector<int64_t> offsets = {0};
  std::vector<int32_t> columns;
  for (int64_t line = 0; line < s.members * s.rows; ++line) {
    for (int64_t draws = line == 0 ? s.length : random() % (s.length + 1); draws > 0; --draws) {
      const int64_t range = s.cluster > 0 && random() % 10 > 0 ? s.cluster : s.cols;
      columns.push_back(static_cast<int32_t>((s.cols - range) / 2 + random() % range));
    }
    const auto first = columns.begin() + offsets.back();
    std::sort(first, columns.end());
    columns.erase(std::unique(first, columns.end()), columns.end());
    offsets.push_back(std::ssize(columns));
  }
  return std::make_shared<Pattern>(Pattern{s.members, s.rows, s.cols, 1, 1,
                                           Buffer::Adopt(std::move(offsets)),
                                           Buffer::Adopt(std::move(columns))});
}

// For kFill, what the reference counts.
std::vector<int64_t> RowOffsets(const SpgemmSample& s, Spgemm op) {
  std::vector<int64_t> offsets(op.rows() + 1, s.k);
  offsets[0] = 0;
  if (s.mode == Mode::kFill) {
    op.mode = Mode::kCount;
    op.counts = OutputRef({ValueId::Role::kOutput, 0});
    op.counts.address = reinterpret_cast<std::byte*>(&offsets[1]);
    Compute(op);
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  return offsets;
}

InputRef RandomValues(Trial& trial, DType dtype, int64_t count, SpgemmSample::Values kind) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const OutputRef values = trial.Input(dtype, count, /*skip=*/count > 0 ? 1 : 0);
  for (int64_t i = 0; i < count && kind == SpgemmSample::Values::kIntegers; ++i) {
    StoreScalar(values, dtype, i, std::round(2 * LoadScalar(values, dtype, i)));
  }
  for (int64_t i = 0; i < count && kind == SpgemmSample::Values::kSpecials; i += 7) {
    const double specials[] = {std::nan(""), -std::nan(""), kInfinity, -kInfinity};
    StoreScalar(values, dtype, i, specials[trial.random()() % std::size(specials)]);
  }
  return values;
}

}  // namespace

Trial SpgemmTrial(const SpgemmSample& s, uint64_t seed) {
  using Values = SpgemmSample::Values;
  Trial trial(absl::StrCat("Spgemm in mode ", static_cast<int>(s.mode), ", output ", s.output, ", ",
                           DTypeName(s.dtype), " ", FormatShape({{s.rows, s.inner, s.cols}}),
                           ", seed ", seed),
              seed);
  const bool dots = s.mode == Mode::kSampleDots;
  Spgemm op = {.mode = s.mode, .dtype = s.dtype, .alpha = s.alpha};
  op.a = RandomRows({s.a_members, s.rows, s.inner, s.a_length}, trial.random());
  op.b = RandomRows(
      {s.b_members, dots ? s.cols : s.inner, dots ? s.inner : s.cols, s.b_length, s.cluster},
      trial.random());
  op.terms = op.rows() * s.a_length * s.b_length / 4;

  int64_t entries = 0;
  if (dots || s.mode == Mode::kSample) {
    const int64_t members = s.shared_sampled ? 1 : op.members();
    op.sampled = RandomRows({members, s.rows, s.cols, s.sampled_length}, trial.random());
    entries = op.members() / members * op.sampled->entries();
  } else if (s.mode != Mode::kCount) {
    std::vector<int64_t> offsets = RowOffsets(s, op);
    entries = offsets.back();
    op.offsets = trial.Input(Buffer::Adopt(std::move(offsets)));
  }
  if (s.mode != Mode::kCount) {
    op.a_values = RandomValues(trial, s.dtype, op.a->entries(),
                               s.values == Values::kSpecials ? Values::kIntegers : s.values);
    op.b_values = RandomValues(trial, s.dtype, op.b->entries(), s.values);
  }

  const auto output = [&](SpgemmSample::Output which, DType dtype, int64_t count, Tolerance error) {
    return which == s.output ? trial.Output(dtype, count, error) : trial.Scratch(dtype, count);
  };
  if (s.mode == Mode::kCount || s.mode == Mode::kTopK) {
    op.counts = output(SpgemmSample::kCounts, DType::kInt64, op.rows(), {});
  }
  if (op.offsets.present()) op.columns = output(SpgemmSample::kColumns, DType::kInt32, entries, {});
  // Products of the narrower types are exact in float64, so the order of a sum decides its bits.
  const bool exact = s.dtype != DType::kFloat64 && op.sampled == nullptr;
  const Tolerance error = {.terms = s.a_length, .magnitude = std::fabs(s.alpha) * s.a_length};
  if (s.mode != Mode::kCount) {
    op.values = output(SpgemmSample::kValues, s.dtype, entries, exact ? Tolerance{} : error);
  }
  trial.work().steps.emplace_back(std::move(op));
  return trial;
}

}  // namespace matlane::kernels
