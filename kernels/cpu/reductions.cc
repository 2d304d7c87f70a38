// Sum and LayerNorm.

#include <algorithm>

#include "kernels/cpu/jobs.h"
#include "kernels/cpu/long_sums.h"
#include "kernels/cpu/partial_sums.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/elementwise.h"

namespace matlane::kernels::cpu {
namespace {

// Elements read at once: they stay in the L1 cache.
constexpr int64_t kSlice = 4096;
// Columns summed at once: long enough runs to prefetch, yet several strips for the threads.
constexpr int64_t kStripColumns = 256;
// Limits on bands of whole rows: their elements, columns and number.
constexpr int64_t kShortestBand = 1 << 16;
constexpr int64_t kWidestBand = kSlice / 2;
constexpr int64_t kMostBands = 16;
static_assert(kMostBands * kWidestBand <= PartialSums<float>::kCapacity);

constexpr double kNanosecondsPerElement = 0.15;
constexpr double kNanosecondsPerRow = 10;

template <typename T>
struct Scratch {
  T x[kSlice];
  T weight[kSlice];
  T bias[kSlice];
  T y[kSlice + kPadding];
  double totals[kWidestBand];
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
void SumRows(const Reduce& op, int64_t begin, int64_t end, Worker& worker) {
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

// The sums of x's columns, in scratch.y. False if the job was cancelled.
template <typename T>
bool AddUpColumns(Source x, int64_t rows, int64_t cols, Scratch<T>& scratch, Worker& worker) {
  const auto add_columns = Elementwise<T>().add_columns;
  std::fill_n(scratch.y, cols + kPadding, 0);
  LongSums<T> long_sums({scratch.y}, 1, cols, scratch.totals);
  const int64_t step = std::min(kSlice / cols, kLongestChain / 2);
  const bool done = ForEachSlice(rows, step, cols, worker, [&](int64_t row, int64_t count) {
    long_sums.MakeRoomFor(1);
    add_columns(ReadAs(x.From(row), count, cols, scratch.x), count, cols, scratch.y);
  });
  long_sums.Finish();
  return done;
}

// A unit is one strip of columns of one outer index.
template <typename T>
void SumColumns(const Reduce& op, int64_t begin, int64_t end, Worker& worker) {
  auto& scratch = worker.Scratch<Scratch<T>>();
  const int64_t strips = CeilDiv(op.inner, kStripColumns);
  for (int64_t unit = begin; unit < end; ++unit) {
    const int64_t outer = unit / strips;
    const int64_t col = unit % strips * kStripColumns;
    const int64_t cols = std::min(kStripColumns, op.inner - col);
    const Source x = Source{op.x, op.dtype, op.inner}.From(outer * op.length, col);
    if (!AddUpColumns(x, op.length, cols, scratch, worker)) return;
    Converters<T>().narrow({scratch.y}, 1, cols, Sink{op.y, op.dtype, op.inner}.From(outer, col));
  }
}

// A unit is a band of whole rows of the only outer index.
template <typename T>
void SumBands(const Reduce& op, const std::shared_ptr<PartialSums<T>>& sums, int64_t begin,
              int64_t end, Worker& worker) {
  auto& scratch = worker.Scratch<Scratch<T>>();
  for (int64_t band = begin; band < end; ++band) {
    const int64_t first = op.length * band / sums->slices();
    const int64_t rows = op.length * (band + 1) / sums->slices() - first;
    const Source x = Source{op.x, op.dtype, op.inner}.From(first);
    if (!AddUpColumns(x, rows, op.inner, scratch, worker)) return;
    std::copy_n(scratch.y, op.inner, sums->ArrayFor(band));
    if (const auto total = sums->Filled()) {
      Converters<T>().narrow({total.get()}, 1, op.inner, {op.y, op.dtype});
    }
  }
}

template <typename T>
Job SumJob(const Reduce& op) {
  const double nanoseconds =
      op.outer * (kNanosecondsPerRow + kNanosecondsPerElement * (op.length + 1) * op.inner);
  // A tall matrix has too few strips for the threads, and is read faster in whole rows.
  const int64_t bands = std::min(op.length * op.inner / kShortestBand, kMostBands);
  if (op.outer == 1 && op.inner > 1 && op.inner <= kWidestBand && bands > 1) {
    const auto sums = std::make_shared<PartialSums<T>>(bands, op.inner);
    return {bands, nanoseconds, std::bind_front(SumBands<T>, std::cref(op), sums)};
  }
  return {op.outer * CeilDiv(op.inner, kStripColumns), nanoseconds,
          std::bind_front(op.inner == 1 ? SumRows<T> : SumColumns<T>, std::cref(op))};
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
    const double sum = ReduceRow(x, op.width, scratch.x, worker, kernels.sum);
    const auto by = Normalization<T>::Of(sum, op.width, op.epsilon, [&](T unit, T centre) {
      Deviations all;
      all.sum = ReduceRow(x, op.width, scratch.x, worker, [&](const T* part, int64_t count) {
        const Deviations own = kernels.deviations(part, unit, centre, count);
        all.squares += own.squares;
        return own.sum;
      });
      return all;
    });
    ForEachSlice(op.width, kSlice, 1, worker, [&](int64_t i, int64_t count) {
      WriteAs(Sink{op.y, op.dtype, op.width}.From(row, i), 1, count, scratch.y, [&](Rows<T> y) {
        kernels.normalize(read(x, i, count, scratch.x), by, read(weight, i, count, scratch.weight),
                          read(bias, i, count, scratch.bias), count, y.data);
      });
    });
  }
}

}  // namespace

Job MakeJob(const Reduce& op) {
  return op.dtype == DType::kFloat64 ? SumJob<double>(op) : SumJob<float>(op);
}

Job MakeJob(const LayerNorm& op) {
  constexpr int kPasses = 3;
  const auto run = op.dtype == DType::kFloat64 ? NormalizeRows<double> : NormalizeRows<float>;
  return {op.rows, op.rows * kPasses * (kNanosecondsPerRow + kNanosecondsPerElement * op.width),
          std::bind_front(run, std::cref(op))};
}

}  // namespace matlane::kernels::cpu
