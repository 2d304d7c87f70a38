#include "kernels/check/samples.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "absl/strings/str_cat.h"
#include "tensor/scalar.h"

namespace matlane::kernels {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Trial NewTrial(const char* primitive, DType dtype, const std::vector<int64_t>& sizes,
               uint64_t seed) {
  return {absl::StrCat(primitive, " ", DTypeName(dtype), " ", FormatShape(sizes), ", seed ", seed),
          seed};
}

// An input, with NaN and both infinities among its elements if `specials`.
OutputRef InputWith(bool specials, Trial& trial, DType dtype, int64_t count, int64_t skip = 0,
                    double range = 1) {
  const OutputRef data = trial.Input(dtype, count, skip, range);
  if (specials && count > 0 && IsFloat(dtype)) {
    for (double special : {kNan, kInfinity, -kInfinity, -kInfinity}) {
      StoreScalar(data, dtype, trial.random()() % count, special);
    }
  }
  return data;
}

struct Storage {
  bool transposed = false;
  bool shared = false;
  int64_t padding = 0;
  int64_t skip = 0;
  bool specials = false;
};

MatrixView RandomMatrices(Trial& trial, DType dtype, int64_t count, int64_t rows, int64_t cols,
                          const Storage& storage) {
  const int64_t lines = storage.transposed ? cols : rows;
  const int64_t line_length = storage.transposed ? rows : cols;
  const int64_t leading = std::max<int64_t>(line_length + storage.padding, 0);
  const int64_t extent = lines * line_length == 0 ? 0 : (lines - 1) * leading + line_length;
  return {.data = InputWith(storage.specials, trial, dtype, (storage.shared ? 1 : count) * extent,
                            storage.skip),
          .dtype = dtype,
          .row_stride = storage.transposed ? 1 : leading,
          .col_stride = storage.transposed ? leading : 1,
          .batch_stride = storage.shared ? 0 : extent};
}

MatrixView RandomAddend(Trial& trial, DType dtype, int64_t count, int64_t rows, int64_t cols,
                        bool one_row, bool one_col) {
  MatrixView c = RandomMatrices(trial, dtype, count, one_row ? 1 : rows, one_col ? 1 : cols,
                                {.shared = one_row || one_col});
  if (one_row) c.row_stride = 0;
  if (one_col) c.col_stride = 0;
  return c;
}

// Also widens `magnitude`, the bound on the product, to hold after the chain.
Chain<MatrixView> RandomChain(Trial& trial, DType dtype, int64_t count, int64_t rows, int64_t cols,
                              double& magnitude) {
  const auto operand = [&](bool one_row, bool one_col) {
    return RandomAddend(trial, dtype, count, rows, cols, one_row, one_col);
  };
  Chain<MatrixView> chain = {{MapFunction::kAdd, 0, operand(false, false)},
                             {MapFunction::kRelu, 0.5},
                             {MapFunction::kMultiply, 0, operand(true, false)},
                             {MapFunction::kMultiply, 0, operand(false, true)}};
  if (IsHalf(dtype)) {
    const bool bfloat = dtype == DType::kBFloat16;
    chain.insert(chain.begin(),
                 {bfloat ? MapFunction::kRoundToBFloat16 : MapFunction::kRoundToFloat16});
    // The product may round the other way: a last place of its dtype, in units of 8 roundoffs.
    magnitude *= bfloat ? 0x1p14 : 0x1p11;
  }
  magnitude += 1;
  return chain;
}

// Has at least one entry, unless the sample asks for none.
std::shared_ptr<const Pattern> RandomPattern(const PatternSample& s, std::mt19937_64& random) {
  using Fill = PatternSample::Fill;
  std::vector<int64_t> offsets = {0};
  std::vector<int32_t> columns;
  for (int64_t member = 0; member < s.members; ++member) {
    for (int64_t row = 0; row < s.rows; ++row) {
      std::set<int64_t> chosen;
      if (s.fill == Fill::kSkewed && row == s.rows / 3) {
        for (int64_t col = 0; col < s.cols; ++col) chosen.insert(col);
      } else if (s.fill == Fill::kBanded) {
        for (int64_t i = 0; i < s.row_length; ++i) {
          chosen.insert(std::clamp<int64_t>(row + i - s.row_length / 2, 0, s.cols - 1));
        }
      } else if (s.fill == Fill::kStriped) {
        for (int64_t col = 0; col < s.cols; ++col) {
          if (col % (s.row_length + 1) != 0) chosen.insert(chosen.end(), col);
        }
      } else if (s.fill != Fill::kEmpty) {
        const int64_t draws = random() % (2 * s.row_length + 1) + (row == s.rows / 2 ? 1 : 0);
        for (int64_t i = 0; i < draws; ++i) chosen.insert(random() % s.cols);
      }
      for (int64_t col = 0; col < s.global_cols; ++col) chosen.insert(col);
      if (s.global_cols > 0 && row % 10 == 9) chosen.clear();
      columns.insert(columns.end(), chosen.begin(), chosen.end());
      offsets.push_back(columns.size());
    }
  }
  return std::make_shared<Pattern>(Pattern{s.members, s.rows, s.cols, s.block_rows, s.block_cols,
                                           Buffer::Adopt(std::move(offsets)),
                                           Buffer::Adopt(std::move(columns))});
}

int64_t LongestRow(const Pattern& pattern) {
  int64_t longest = 0;
  const auto offsets = pattern.offsets();
  for (size_t i = 1; i < offsets.size(); ++i) {
    longest = std::max(longest, offsets[i] - offsets[i - 1]);
  }
  return longest * pattern.block_cols;
}

// Makes all floats of `dtype` in a trial's inputs so far -1, 0 or 1, unless they are special.
void RoundInputs(Trial& trial, DType dtype) {
  for (const Buffer& input : trial.work().inputs) {
    for (int64_t i = 0; i < input.size() / SizeOf(dtype); ++i) {
      StoreScalar(input.data(), dtype, i, std::round(LoadScalar(input.data(), dtype, i)));
    }
  }
}

// The segments, and the length of the longest run.
std::pair<Segments, int64_t> RandomSegments(const SegmentSample& s, Trial& trial) {
  Segments segments = {.count = s.pattern.members * s.pattern.rows, .width = s.width};
  if (s.uniform) {
    segments.length = s.pattern.row_length;
    return {segments, segments.length};
  }
  const auto pattern = RandomPattern(s.pattern, trial.random());
  segments.offsets = trial.Input(pattern->offset_buffer);
  return {segments, LongestRow(*pattern)};
}

// The largest |element - offset| that Trial::Input can give.
double Reach(DType dtype, int32_t offset) {
  return IsFloat(dtype) ? 1 : (dtype == DType::kInt8 ? 128 : 255) + std::abs(offset);
}

Extents StridesFor(std::vector<int64_t> shape, bool transposed) {
  const size_t rank = shape.size();
  if (transposed) std::swap(shape[rank - 2], shape[rank - 1]);
  Extents strides = {};
  for (int64_t axis = rank - 1, stride = 1; axis >= 0; stride *= shape[axis--]) {
    strides[axis] = stride;
  }
  if (transposed) std::swap(strides[rank - 2], strides[rank - 1]);
  return strides;
}

}  // namespace

Trial GemmTrial(const GemmSample& s, uint64_t seed) {
  const DType b = s.b.value_or(s.a);
  const DType y = s.y.value_or(s.a);
  const DType addend = s.float32_addends ? DType::kFloat32 : y;
  const std::string name = absl::StrCat("Gemm ", DTypeName(s.a), " x ", DTypeName(b), " to");
  Trial trial = NewTrial(name.c_str(), y, {s.count, s.m, s.n, s.k}, seed);
  GemmGroup g = {.count = s.count, .m = s.m, .n = s.n, .k = s.k, .alpha = s.alpha, .beta = s.beta};
  g.a = RandomMatrices(trial, s.a, s.count, s.m, s.k,
                       {s.trans_a, false, s.padding, s.skip, s.specials});
  g.b = RandomMatrices(trial, b, s.count, s.k, s.n, {s.trans_b, s.shared_b, s.padding, s.skip});
  if (s.beta != 0) {
    g.c = RandomAddend(trial, addend, s.count, s.m, s.n, s.broadcast_c_rows, s.broadcast_c_cols);
  }
  if (s.bias) g.bias = {trial.Input(addend, s.n), addend};
  if (s.scale) {
    const DType scale = y == DType::kFloat64 ? y : DType::kFloat32;
    g.scale = {trial.Input(scale, s.n), scale};
  }
  g.offset_a = s.offset_a;
  g.offset_b = s.offset_b;
  g.activation = s.activation;
  const double products = std::fabs(s.alpha) * s.k * Reach(s.a, s.offset_a) * Reach(b, s.offset_b);
  double magnitude = products + std::fabs(s.beta) + 1;
  if (s.chain) g.chain = RandomChain(trial, y, s.count, s.m, s.n, magnitude);
  g.y = {.data = trial.Output(y, s.count * s.m * s.n, {s.k, magnitude}),
         .dtype = y,
         .row_stride = s.interleaved_y ? s.count * s.n : s.n,
         .batch_stride = s.interleaved_y ? s.n : s.m * s.n};
  trial.work().steps.emplace_back(Gemm{{g}});
  return trial;
}

Trial SddmmTrial(const ProductSample& s, uint64_t seed) {
  const PatternSample& p = s.pattern;
  const int64_t count = p.members * s.repeat;
  Trial trial = NewTrial("Sddmm", s.dtype, {count, p.rows, p.cols, s.width}, seed);
  Sddmm op = {RandomPattern(p, trial.random()), count, s.width};
  op.a = RandomMatrices(trial, s.dtype, count, p.rows * p.block_rows, s.width,
                        {false, false, s.padding, s.skip, s.specials});
  op.b = RandomMatrices(trial, s.dtype, count, p.cols * p.block_cols, s.width,
                        {false, s.shared_b, s.padding, s.skip});
  if (s.beta != 0 || s.ties != Ties::Use::kNone) {
    op.c = trial.Input(s.dtype, op.pattern->value_count(), s.skip);
  }
  if (s.ties != Ties::Use::kNone) {
    op.ties = {s.ties, RandomMatrices(trial, s.dtype, count, p.rows * p.block_rows, s.width, {})};
    RoundInputs(trial, s.dtype);
  }
  op.y = trial.Output(s.dtype, s.repeat * op.pattern->value_count(),
                      {s.width, std::fabs(s.alpha) * s.width + std::fabs(s.beta)});
  op.alpha = s.alpha;
  op.beta = s.beta;
  trial.work().steps.emplace_back(op);
  return trial;
}

Trial SpmmTrial(const ProductSample& s, uint64_t seed) {
  const PatternSample& p = s.pattern;
  const int64_t count = p.members * s.repeat;
  const int64_t rows = p.rows * p.block_rows;
  Trial trial = NewTrial("Spmm", s.dtype, {count, p.rows, p.cols, s.width}, seed);
  Spmm op = {RandomPattern(p, trial.random()), count, s.width};
  const int64_t value_sets = s.shared_values ? 1 : s.repeat;
  if (!s.without_values) {
    op.values = trial.Input(s.dtype, value_sets * op.pattern->value_count(), s.skip);
    op.values_stride = value_sets > 1 ? op.pattern->value_count() : 0;
  }
  op.b = RandomMatrices(trial, s.dtype, count, p.cols * p.block_cols, s.width,
                        {false, s.shared_b, s.padding, s.skip, s.specials});
  if (s.beta != 0) {
    op.c = RandomAddend(trial, s.dtype, count, rows, s.width, s.broadcast_c_rows, false);
  }
  if (s.ties != Ties::Use::kNone) {
    const auto matrices = [&](int64_t height) {
      return RandomMatrices(trial, s.dtype, count, height, s.width, {.padding = s.padding});
    };
    const bool counts = s.ties == Ties::Use::kCount;
    op.ties = {s.ties, matrices(counts ? rows : p.cols * p.block_cols),
               counts ? MatrixView{} : matrices(rows)};
    RoundInputs(trial, s.dtype);
  }
  op.reduce = s.reduce;
  const bool sums = s.reduce == Reduction::kSum;
  const int64_t terms = sums || s.reduce == Reduction::kMean ? LongestRow(*op.pattern) : 1;
  double magnitude = std::fabs(s.alpha) * (sums ? terms : 1) + std::fabs(s.beta);
  if (s.chain) op.chain = RandomChain(trial, s.dtype, count, rows, s.width, magnitude);
  op.y = trial.Output(s.dtype, count * rows * s.width, {terms, magnitude});
  op.alpha = s.alpha;
  op.beta = s.beta;
  trial.work().steps.emplace_back(op);
  return trial;
}

Trial SoftmaxTrial(const SegmentSample& s, uint64_t seed) {
  Trial trial = NewTrial("Softmax", s.dtype, {s.pattern.rows, s.pattern.row_length, s.width}, seed);
  const auto [segments, longest] = RandomSegments(s, trial);
  const int64_t size = segments.entries() * s.width;
  // Rounding x - max costs exp a relative error that grows with the range.
  const Tolerance tolerance = {.terms = longest,
                               .magnitude = s.logarithm ? 1.0 : 0.0,
                               .relative = s.logarithm ? 1 : 1 + s.range / 2};
  trial.work().steps.emplace_back(
      Softmax{segments, s.dtype, InputWith(s.specials, trial, s.dtype, size, s.skip, s.range),
              trial.Output(s.dtype, size, tolerance), s.logarithm});
  return trial;
}

Trial SoftmaxGradTrial(const SegmentSample& s, uint64_t seed) {
  Trial trial =
      NewTrial("SoftmaxGrad", s.dtype, {s.pattern.rows, s.pattern.row_length, s.width}, seed);
  const auto [segments, longest] = RandomSegments(s, trial);
  const int64_t size = segments.entries() * s.width;
  trial.work().steps.emplace_back(
      SoftmaxGrad{segments, s.dtype, trial.Input(s.dtype, size, s.skip),
                  InputWith(s.specials, trial, s.dtype, size, s.skip),
                  trial.Output(s.dtype, size, {longest, longest + 1.0})});
  return trial;
}

Trial AttentionTrial(const AttentionSample& s, uint64_t seed) {
  const int64_t queries = s.batch * s.pattern.rows * s.pattern.block_rows;
  const int64_t keys = s.batch * s.pattern.cols * s.pattern.block_cols;
  Trial trial =
      NewTrial("Attention", s.dtype,
               {s.batch, s.heads, s.pattern.rows, s.pattern.cols, s.depth, s.value_depth}, seed);
  Attention op = {
      RandomPattern(s.pattern, trial.random()), s.batch, s.heads, s.depth, s.value_depth, s.dtype};
  op.q = InputWith(s.specials, trial, s.dtype, queries * s.heads * s.depth, s.skip);
  const OutputRef k = trial.Input(s.dtype, keys * s.heads * s.depth, s.skip);
  const OutputRef v = trial.Input(s.dtype, keys * s.heads * s.value_depth, s.skip);
  if (s.key_keep) {
    op.key_keep = trial.Input(DType::kBool, keys);
    for (int64_t key = 0; key < keys; ++key) {
      if (op.key_keep[key] != 0) continue;
      if (s.depth > 0) StoreScalar(k, s.dtype, key * s.heads * s.depth, kNan);
      StoreScalar(v, s.dtype, key * s.heads * s.value_depth, kNan);
    }
  }
  op.k = k;
  op.v = v;
  op.scale = s.scale;
  // The result is a mean of values below 1, and a score's error moves its weight in proportion.
  op.y = trial.Output(s.dtype, queries * s.heads * s.value_depth,
                      {LongestRow(*op.pattern) + s.depth, 1 + std::fabs(s.scale) * s.depth});
  trial.work().steps.emplace_back(op);
  return trial;
}

Trial MapTrial(const MapSample& s, uint64_t seed) {
  const DType y = s.y.value_or(s.dtype);
  std::string name = "Map";
  for (const MapFunction function : s.chain) absl::StrAppend(&name, " ", InfoOf(function).name);
  absl::StrAppend(&name, " of ", DTypeName(s.dtype), " to");
  Trial trial = NewTrial(name.c_str(), y, s.shape, seed);
  const int64_t size = SatProduct(s.shape);
  Map map = {.rank = static_cast<int>(s.shape.size())};
  std::copy(s.shape.begin(), s.shape.end(), map.shape.begin());
  map.a = {InputWith(s.specials, trial, s.dtype, size, s.skip, s.range), s.dtype,
           StridesFor(s.shape, s.transposed_a)};
  Tolerance tolerance;
  const auto operand = [&] {
    std::vector<int64_t> shape = s.shape;
    if (s.broadcast_axis) shape[*s.broadcast_axis] = 1;
    const DType dtype = s.operands.value_or(s.dtype);
    StridedView view = {trial.Input(dtype, SatProduct(shape), s.skip), dtype,
                        StridesFor(shape, false)};
    if (s.broadcast_axis) view.strides[*s.broadcast_axis] = 0;
    return view;
  };
  for (const MapFunction function : s.chain) {
    const MapFunctionInfo& info = InfoOf(function);
    map.chain.push_back({function, s.parameter, info.binary() ? operand() : StridedView(),
                         info.ternary() ? operand() : StridedView(),
                         std::min(s.position, static_cast<int>(info.operands))});
    tolerance.relative = 1;
    // A later link may cancel what an earlier one has rounded.
    if (info.transcendental()) tolerance.magnitude += s.chain.size() > 1 ? s.range : 1;
  }
  map.y = {trial.Output(y, size, tolerance), y, StridesFor(s.shape, s.transposed_y)};
  trial.work().steps.emplace_back(map);
  return trial;
}

Trial DropoutTrial(const DropoutSample& s, uint64_t seed) {
  Trial trial = NewTrial("Dropout", s.dtype, {s.count}, seed);
  trial.work().steps.emplace_back(Dropout{
      s.count, s.dtype, s.probability, trial.Input(DType::kInt64, 1),
      InputWith(s.specials, trial, s.dtype, s.count, s.skip), trial.Output(s.dtype, s.count, {})});
  return trial;
}

Trial GatherTrial(const GatherSample& s, uint64_t seed) {
  Trial trial = NewTrial("Gather", s.dtype, {s.count, s.width}, seed);
  const int64_t rows = s.count / 2 + 1;
  std::vector<int64_t> indices(s.count);
  for (int64_t& index : indices) index = static_cast<int64_t>(trial.random()() % (rows + 1)) - 1;
  trial.work().steps.emplace_back(Gather{
      s.count, s.width, s.dtype, trial.Input(Buffer::Adopt(std::move(indices))),
      trial.Input(s.dtype, rows * s.width, s.skip), trial.Output(s.dtype, s.count * s.width, {})});
  return trial;
}

Trial SumTrial(const SumSample& s, uint64_t seed) {
  Trial trial = NewTrial("Sum", s.dtype, {s.outer, s.length, s.inner}, seed);
  const OutputRef x = InputWith(s.specials, trial, s.dtype, s.outer * s.length * s.inner, s.skip);
  const OutputRef y = trial.Output(IsFloat(s.dtype) ? s.dtype : DType::kInt64, s.outer * s.inner,
                                   {s.length, s.scale * s.length});
  trial.work().steps.emplace_back(
      Reduce{s.outer, s.length, s.inner, s.dtype, x, y, Reduce::Kind::kSum, s.scale});
  return trial;
}

Trial LayerNormTrial(const LayerNormSample& s, uint64_t seed) {
  Trial trial = NewTrial("LayerNorm", s.dtype, {s.rows, s.width}, seed);
  const int64_t size = s.rows * s.width;
  const OutputRef x = InputWith(s.specials, trial, s.dtype, size);
  for (int64_t i = 0; i < size; ++i) StoreScalar(x, s.dtype, i, LoadScalar(x, s.dtype, i) + s.mean);
  // This epsilon keeps the deviation above 1/4, which bounds how the mean's error is magnified.
  trial.work().steps.emplace_back(LayerNorm{
      s.rows, s.width, s.dtype, x, s.affine ? trial.Input(s.dtype, s.width) : nullptr,
      s.affine ? trial.Input(s.dtype, s.width) : nullptr,
      trial.Output(s.dtype, size, {s.width, 4 * (1 + std::fabs(s.mean))}), 1.0 / 16, s.centered});
  return trial;
}

}  // namespace matlane::kernels
