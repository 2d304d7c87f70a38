// Sum and LayerNorm.

#include <cmath>

#include "kernels/cpu/jobs.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/elementwise.h"

namespace matlane::kernels::cpu {
namespace {

// Elements read at once: they stay in the L1 cache.
constexpr int64_t kSlice = 4096;
// Columns summed at once: long enough runs to prefetch, yet several strips for the threads.
constexpr int64_t kStripColumns = 256;

constexpr double kNanosecondsPerElement = 0.15;
constexpr double kNanosecondsPerRow = 10;

template <typename T>
struct Scratch {
  T x[kSlice];
  T weight[kSlice];
  T bias[kSlice];
  T y[kSlice + kPadding];
};

// The sum of reduce(slice, count) over a row. Of no use if the job was cancelled.
template <typename T, typename Reduce>
double ReduceRow(Source row, int64_t length, T* buffer, Worker& worker, Reduce reduce) {
  double total = 0;
  ForEachSlice(length, kSlice, 1, worker, [&](int64_t i, int64_t count) {
    total += reduce(ReadAs(row.From(0, i), count, buffer), count);
  });
  return total;
}

template <typename T>
void SumRows(const Sum& op, int64_t begin, int64_t end, Worker& worker) {
  auto& scratch = worker.Scratch<Scratch<T>>();
  const Source x = {op.x, op.dtype, op.length};
  const auto sum = Elementwise<T>().sum;
  for (int64_t first = begin; first < end; first += kSlice) {
    const int64_t count = std::min(kSlice, end - first);
    WriteAs(Sink{op.y, op.dtype}.From(0, first), 1, count, scratch.y, [&](Rows<T> y) {
      for (int64_t i = 0; i < count; ++i) {
        y.data[i] = ReduceRow(x.From(first + i), op.length, scratch.x, worker, sum);
      }
    });
  }
}

// A unit is one strip of columns of one outer index.
template <typename T>
void SumColumns(const Sum& op, int64_t begin, int64_t end, Worker& worker) {
  auto& scratch = worker.Scratch<Scratch<T>>();
  const auto add_columns = Elementwise<T>().add_columns;
  const int64_t strips = CeilDiv(op.inner, kStripColumns);
  for (int64_t unit = begin; unit < end; ++unit) {
    const int64_t outer = unit / strips;
    const int64_t col = unit % strips * kStripColumns;
    const int64_t cols = std::min(kStripColumns, op.inner - col);
    const Source x = Source{op.x, op.dtype, op.inner}.From(outer * op.length, col);
    std::fill_n(scratch.y, cols + kPadding, 0);

    ForEachSlice(op.length, kSlice / cols, cols, worker, [&](int64_t row, int64_t rows) {
      add_columns(ReadAs(x.From(row), rows, cols, scratch.x), rows, cols, scratch.y);
    });
    Converters<T>().narrow({scratch.y}, 1, cols, Sink{op.y, op.dtype, op.inner}.From(outer, col));
  }
}

template <typename T>
void NormalizeRows(const LayerNorm& op, int64_t begin, int64_t end, Worker& worker) {
  auto& scratch = worker.Scratch<Scratch<T>>();
  const ElementwiseKernels<T>& kernels = Elementwise<T>();
  // Half-precision operands that fit one slice are converted once, and not in every pass.
  const auto convert_if_short = [&](Source from, T* buffer) {
    if (from.data == nullptr || op.width > kSlice) return from;
    return Source{ReadAs(from, op.width, buffer), kDTypeOf<T>};
  };
  const auto read = [](Source from, int64_t i, int64_t count, T* buffer) {
    return from.data == nullptr ? nullptr : ReadAs(from.From(0, i), count, buffer);
  };
  const Source weight = convert_if_short({op.weight, op.dtype}, scratch.weight);
  const Source bias = convert_if_short({op.bias, op.dtype}, scratch.bias);

  for (int64_t row = begin; row < end; ++row) {
    const Source x = convert_if_short(Source{op.x, op.dtype, op.width}.From(row), scratch.x);
    const T mean = ReduceRow(x, op.width, scratch.x, worker, kernels.sum) / op.width;
    const double squares = ReduceRow(
        x, op.width, scratch.x, worker,
        [&](const T* part, int64_t count) { return kernels.squared_distance(part, mean, count); });
    const T scale = 1 / std::sqrt(squares / op.width + op.epsilon);
    ForEachSlice(op.width, kSlice, 1, worker, [&](int64_t i, int64_t count) {
      WriteAs(Sink{op.y, op.dtype, op.width}.From(row, i), 1, count, scratch.y, [&](Rows<T> y) {
        kernels.normalize(read(x, i, count, scratch.x), mean, scale,
                          read(weight, i, count, scratch.weight),
                          read(bias, i, count, scratch.bias), count, y.data);
      });
    });
  }
}

}  // namespace

Job MakeJob(const Sum& op) {
  const bool wide = op.dtype == DType::kFloat64;
  const auto run = op.inner == 1 ? (wide ? SumRows<double> : SumRows<float>)
                                 : (wide ? SumColumns<double> : SumColumns<float>);
  return {op.outer * CeilDiv(op.inner, kStripColumns),
          op.outer * (kNanosecondsPerRow + kNanosecondsPerElement * (op.length + 1) * op.inner),
          std::bind_front(run, std::cref(op))};
}

Job MakeJob(const LayerNorm& op) {
  constexpr int kPasses = 3;
  const auto run = op.dtype == DType::kFloat64 ? NormalizeRows<double> : NormalizeRows<float>;
  return {op.rows, op.rows * kPasses * (kNanosecondsPerRow + kNanosecondsPerElement * op.width),
          std::bind_front(run, std::cref(op))};
}

}  // namespace matlane::kernels::cpu
