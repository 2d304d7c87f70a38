#include <algorithm>
#include <cmath>

#include "kernels/cpu/jobs.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/elementwise.h"

namespace matlane::kernels::cpu {
namespace {

// Elements read at once: they stay in the L1 cache.
constexpr int64_t kSlice = 4096;

constexpr double kNanosecondsPerElement = 0.15;
constexpr double kNanosecondsPerRow = 10;

template <typename T>
struct Scratch {
  T x[kSlice];
  T weight[kSlice];
  T bias[kSlice];
  T y[kSlice];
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

// What divides a row by its root mean square. squares(unit) sums those of the row times `unit`.
template <typename T, typename Squares>
Normalization<T> ByRootMeanSquare(const LayerNorm& op, Squares squares) {
  const auto mean_square = [&](T unit) {
    return squares(unit) / op.width + EpsilonIn<double>(unit, op.epsilon);
  };
  const double plain = mean_square(1);
  const T unit = LayerNormUnit<T>(0, plain);
  return {.unit = unit,
          .scale = static_cast<T>(1 / std::sqrt(unit == 1 ? plain : mean_square(unit)))};
}

template <typename T>
void ScaleRows(const LayerNorm& op, const T* x, int64_t rows, const T* weight, const T* bias,
               T* y) {
  const ElementwiseKernels<T>& kernels = Elementwise<T>();
  for (int64_t row = 0; row < rows; ++row, x += op.width, y += op.width) {
    const auto by = ByRootMeanSquare<T>(op, [&](T unit) -> double {
      return unit == 1 ? kernels.dot(x, x, op.width)
                       : kernels.deviations(x, unit, 0, op.width).squares;
    });
    kernels.normalize(x, by, weight, bias, op.width, y);
  }
}

// For rows that fit one slice.
template <typename T>
void NormalizeShortRows(const LayerNorm& op, int64_t begin, int64_t end, Worker& worker) {
  auto& scratch = worker.Scratch<Scratch<T>>();
  const auto read_or = [&](const void* data, T neutral, T* buffer) -> const T* {
    if (data != nullptr) return ReadAs(Source{data, op.dtype}, op.width, buffer);
    std::fill_n(buffer, op.width, neutral);
    return buffer;
  };
  const T* weight = read_or(op.weight, 1, scratch.weight);
  const T* bias = read_or(op.bias, -0.0, scratch.bias);
  const int64_t step = op.dtype == kDTypeOf<T> ? end - begin : kSlice / op.width;
  for (int64_t row = begin; row < end; row += step) {
    const int64_t rows = std::min(step, end - row);
    const T* x = ReadAs(Source{op.x, op.dtype, op.width}.From(row), rows, op.width, scratch.x).data;
    WriteAs(Sink{op.y, op.dtype, op.width}.From(row), rows, op.width, scratch.y, [&](Rows<T> y) {
      if (!op.centered) return ScaleRows(op, x, rows, weight, bias, y.data);
      Elementwise<T>().normalize_rows(x, rows, op.width, op.epsilon, weight, bias, y.data);
    });
  }
}

template <typename T>
void NormalizeRows(const LayerNorm& op, int64_t begin, int64_t end, Worker& worker) {
  if (op.width <= kSlice) return NormalizeShortRows<T>(op, begin, end, worker);
  auto& scratch = worker.Scratch<Scratch<T>>();
  const ElementwiseKernels<T>& kernels = Elementwise<T>();
  const auto read = [](Source from, int64_t i, int64_t count, T* buffer) {
    return from.data == nullptr ? nullptr : ReadAs(from.From(0, i), count, buffer);
  };
  const Source weight = {op.weight, op.dtype};
  const Source bias = {op.bias, op.dtype};

  for (int64_t row = begin; row < end; ++row) {
    const Source x = Source{op.x, op.dtype, op.width}.From(row);
    const auto measure = [&](T unit, T centre) {
      Deviations all;
      all.sum = ReduceRow(x, op.width, scratch.x, worker, [&](const T* part, int64_t count) {
        const Deviations own = kernels.deviations(part, unit, centre, count);
        all.squares += own.squares;
        return own.sum;
      });
      return all;
    };
    const auto by =
        op.centered ? Normalization<T>::Of(ReduceRow(x, op.width, scratch.x, worker, kernels.sum),
                                           op.width, op.epsilon, measure)
                    : ByRootMeanSquare<T>(op, [&](T unit) { return measure(unit, 0).squares; });
    ForEachSlice(op.width, kSlice, 1, worker, [&](int64_t i, int64_t count) {
      WriteAs(Sink{op.y, op.dtype, op.width}.From(row, i), 1, count, scratch.y, [&](Rows<T> y) {
        kernels.normalize(read(x, i, count, scratch.x), by, read(weight, i, count, scratch.weight),
                          read(bias, i, count, scratch.bias), count, y.data);
      });
    });
  }
}

}  // namespace

Job MakeJob(const LayerNorm& op) {
  constexpr int kPasses = 3;
  const auto run = op.dtype == DType::kFloat64 ? NormalizeRows<double> : NormalizeRows<float>;
  return {op.rows, op.rows * kPasses * (kNanosecondsPerRow + kNanosecondsPerElement * op.width),
          std::bind_front(run, std::cref(op))};
}

}  // namespace matlane::kernels::cpu
