#include "kernels/reference/spgemm.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "tensor/scalar.h"

namespace matlane::kernels {
namespace {

using Mode = Spgemm::Mode;

// A column and its value.
using Entry = std::pair<int32_t, double>;

// Where a row's entries begin and end.
std::pair<int64_t, int64_t> RangeOf(const Pattern& pattern, int64_t member, int64_t row) {
  const int64_t line = (pattern.members == 1 ? 0 : member) * pattern.rows + row;
  return {pattern.offsets()[line], pattern.offsets()[line + 1]};
}

// Absent values count as 0.
std::vector<Entry> RowOf(const Pattern& pattern, const void* values, DType dtype, int64_t member,
                         int64_t row) {
  std::vector<Entry> entries;
  for (auto [e, end] = RangeOf(pattern, member, row); e < end; ++e) {
    entries.emplace_back(pattern.columns()[e],
                         values != nullptr ? LoadScalar(values, dtype, e) : 0);
  }
  return entries;
}

// A row of a b, before alpha.
std::map<int32_t, double> SumsOf(const Spgemm& op, int64_t member, int64_t row) {
  std::map<int32_t, double> sums;
  for (const auto& [k, x] : RowOf(*op.a, op.a_values, op.dtype, member, row)) {
    for (const auto& [j, y] : RowOf(*op.b, op.b_values, op.dtype, member, k)) sums[j] += x * y;
  }
  return sums;
}

// The same for a b^T, at the columns of `sampled`.
std::map<int32_t, double> DotsOf(const Spgemm& op, int64_t member, int64_t row) {
  const std::vector<Entry> listed = RowOf(*op.a, op.a_values, op.dtype, member, row);
  const std::map<int32_t, double> a(listed.begin(), listed.end());
  std::map<int32_t, double> dots;
  for (const Entry& position : RowOf(*op.sampled, nullptr, op.dtype, member, row)) {
    double dot = 0;
    for (const auto& [k, y] : RowOf(*op.b, op.b_values, op.dtype, member, position.first)) {
      if (const auto x = a.find(k); x != a.end()) dot += x->second * y;
    }
    dots[position.first] = dot;
  }
  return dots;
}

void Sample(const Spgemm& op, int64_t member, int64_t row) {
  const Pattern& sampled = *op.sampled;
  std::map<int32_t, double> sums =
      op.mode == Mode::kSample ? SumsOf(op, member, row) : DotsOf(op, member, row);
  const int64_t first = sampled.members == 1 ? member * sampled.entries() : 0;
  for (auto [e, end] = RangeOf(sampled, member, row); e < end; ++e) {
    StoreScalar(op.values, op.dtype, first + e, op.alpha * sums[sampled.columns()[e]]);
  }
}

double RoundedTo(DType dtype, double x) {
  return VisitDType(dtype, [x]<typename T>(T) { return CastScalar<double>(CastScalar<T>(x)); });
}

void Multiply(const Spgemm& op, int64_t member, int64_t row) {
  const int64_t line = member * op.a->rows + row;
  std::vector<Entry> entries;
  for (const auto& [column, sum] : SumsOf(op, member, row)) {
    entries.emplace_back(column, RoundedTo(op.dtype, op.alpha * sum));
  }
  if (op.mode != Mode::kCount) {
    const int64_t first = op.offsets[line];
    const int64_t room = op.offsets[line + 1] - first;
    std::stable_sort(entries.begin(), entries.end(), [](const Entry& x, const Entry& y) {
      return x.second > y.second || (std::isnan(x.second) && !std::isnan(y.second));
    });
    entries.resize(std::min(room, std::ssize(entries)));
    std::ranges::sort(entries, {}, &Entry::first);
    for (int64_t i = 0; i < room; ++i) {
      const Entry entry = i < std::ssize(entries) ? entries[i] : Entry();
      static_cast<int32_t*>(op.columns)[first + i] = entry.first;
      StoreScalar(op.values, op.dtype, first + i, entry.second);
    }
  }
  if (op.counts.present()) static_cast<int64_t*>(op.counts)[line] = std::ssize(entries);
}

}  // namespace

void Compute(const Spgemm& op) {
  for (int64_t line = 0; line < op.rows(); ++line) {
    (op.sampled != nullptr ? Sample : Multiply)(op, line / op.a->rows, line % op.a->rows);
  }
}

}  // namespace matlane::kernels
