#include "kernels/check/edge_samples.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <vector>

namespace matlane::kernels {
namespace {

// With the members' rows stacked.
struct Entry {
  int64_t row;
  int32_t column;
  int32_t id;
};

std::vector<Entry> EntriesOf(const Pattern& pattern) {
  std::vector<Entry> entries;
  for (int64_t row = 0; row < pattern.members * pattern.rows; ++row) {
    for (int64_t e = pattern.offsets()[row]; e < pattern.offsets()[row + 1]; ++e) {
      entries.push_back({row, pattern.columns()[e], static_cast<int32_t>(e)});
    }
  }
  return entries;
}

void SortByRow(std::vector<Entry>& entries) { std::ranges::stable_sort(entries, {}, &Entry::row); }

// Gives `op` a pattern of these sizes and entries, and their ids if `numbered`.
void SetPattern(Trial& trial, Pattern sizes, std::vector<Entry> entries, bool numbered,
                Attention& op) {
  SortByRow(entries);
  std::vector<int64_t> offsets(sizes.members * sizes.rows + 1);
  std::vector<int32_t> columns;
  std::vector<int32_t> ids;
  for (const Entry& entry : entries) {
    ++offsets[entry.row + 1];
    columns.push_back(entry.column);
    ids.push_back(entry.id);
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  sizes.offset_buffer = Buffer::Adopt(std::move(offsets));
  sizes.column_buffer = Buffer::Adopt(std::move(columns));
  op.pattern = std::make_shared<Pattern>(std::move(sizes));
  if (numbered) op.edge_ids = trial.Input(Buffer::Adopt(std::move(ids)));
}

DType ArithmeticOf(DType dtype) { return IsHalf(dtype) ? DType::kFloat32 : dtype; }

void MakeGraph(const EdgeSample& s, Trial& trial, std::vector<Entry>& entries, Attention& op) {
  for (size_t e = 0, count = entries.size(); e < count; e += 5) entries.push_back(entries[e]);
  for (int64_t e = 0; e < s.hub_edges; ++e) entries.push_back({e % op.pattern->rows, 0});
  std::shuffle(entries.begin(), entries.end(), trial.random());
  if (s.in_order) SortByRow(entries);
  int32_t edges = 0;
  for (Entry& entry : entries) entry.id = edges++;
  SetPattern(trial, *op.pattern, entries, !s.in_order, op);

  const auto input = [&](bool wanted, DType dtype, int64_t count) {
    return wanted ? trial.Input(dtype, count, s.attention.skip) : nullptr;
  };
  const DType arithmetic = ArithmeticOf(op.dtype);
  op.graph = true;
  op.additive = s.additive;
  op.negative_slope = 0.25;
  op.weight = input(s.weight, arithmetic, op.heads * op.depth);
  op.bias = input(s.bias, arithmetic, edges * (s.shared_bias ? 1 : op.heads));
  op.shared_bias = s.shared_bias;
  op.edge_k = input(s.edge_k, op.dtype, edges * op.heads * op.depth);
  op.edge_v = input(s.edge_v, op.dtype, edges * op.heads * op.value_depth);
  op.dropout = s.dropout;
  op.seed = input(s.dropout > 0, DType::kInt64, 1);
}

int64_t MostInARow(const Pattern& pattern) {
  std::vector<int64_t> lengths(pattern.offsets().size());
  std::adjacent_difference(pattern.offsets().begin(), pattern.offsets().end(), lengths.begin());
  return std::ranges::max(lengths) * pattern.block_cols;
}

}  // namespace

Trial EdgeTrial(const EdgeSample& s, uint64_t seed) {
  using enum EdgeSample::Results;
  Trial trial = AttentionTrial(s.attention, seed);
  Attention op = std::get<Attention>(trial.work().steps[0]);
  trial.work().steps.clear();
  std::vector<Entry> entries = EntriesOf(*op.pattern);
  if (s.graph) MakeGraph(s, trial, entries, op);
  const Pattern pattern = *op.pattern;
  const int64_t queries = op.batch * pattern.rows * pattern.block_rows * op.heads;
  const int64_t keys = op.batch * pattern.cols * pattern.block_cols * op.heads;
  // A score's error moves its weight in proportion, and the result is a mean of values below 2.
  Tolerance tolerance = {MostInARow(pattern) + op.depth,
                         2 + (op.additive ? 1 : std::fabs(op.scale)) * op.depth, 1};
  if (s.results == kForward) {
    op.y = trial.Output(op.dtype, queries * op.value_depth, tolerance);
    trial.work().steps.emplace_back(op);
    return trial;
  }

  op.y = nullptr;
  const DType arithmetic = ArithmeticOf(op.dtype);
  const OutputRef statistics = trial.Scratch(arithmetic, queries * AttentionGrad::kStatistics);
  const InputRef g = trial.Input(op.dtype, queries * op.value_depth, s.attention.skip);
  AttentionGrad by_queries = {
      .forward = op, .g = g, .statistics_out = statistics, .queries_per_part = s.queries_per_part};
  AttentionGrad by_keys = {BackwardPass::kKeys, op, g, nullptr, statistics};
  for (Entry& e : entries) {
    e = {e.row / pattern.rows * pattern.cols + e.column, static_cast<int32_t>(e.row % pattern.rows),
         e.id};
  }
  SetPattern(trial,
             {pattern.members, pattern.cols, pattern.rows, pattern.block_cols, pattern.block_rows},
             entries, s.graph, by_keys.forward);

  const int64_t edges = pattern.entries() * op.heads;
  const int64_t parts = CeilDiv(pattern.rows, s.queries_per_part);
  std::vector<std::pair<OutputRef*, int64_t>> results = {{&by_keys.dv, keys * op.value_depth}};
  if (s.results == kGradients) {
    results.insert(results.end(), {{&by_queries.dq, queries * op.depth},
                                   {&by_keys.dk, keys * op.depth},
                                   {&by_queries.dedge_k, s.edge_k ? edges * op.depth : 0},
                                   {&by_queries.dedge_v, s.edge_v ? edges * op.value_depth : 0}});
  } else if (s.results == kNumberGradients) {
    results = {{&by_queries.dweight_parts, s.weight ? parts * op.heads * op.depth : 0},
               {&by_queries.dbias, s.bias ? edges : 0}};
  }
  int64_t size = 0;
  for (const auto& result : results) size += result.second;
  // Each term also has g . v as a factor, and a key's weights may add up to more than 1.
  tolerance.terms += MostInARow(*by_keys.forward.pattern) + op.value_depth;
  tolerance.magnitude *= std::sqrt(op.value_depth);
  const DType dtype = s.results == kNumberGradients ? arithmetic : op.dtype;
  OutputRef next = trial.Output(dtype, size, tolerance);
  for (const auto& [ref, count] : results) {
    if (count > 0) *ref = std::exchange(next, next.Advanced(count * SizeOf(dtype)));
  }
  trial.work().steps.emplace_back(by_queries);
  if (by_keys.dv.present()) trial.work().steps.emplace_back(by_keys);
  return trial;
}

}  // namespace matlane::kernels
