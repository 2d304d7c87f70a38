// Softmax, its logarithm and its gradient.

#include "kernels/cpu/simd/softmax.h"

#include <cmath>
#include <limits>

#include "kernels/cpu/jobs.h"
#include "kernels/cpu/long_sums.h"
#include "kernels/cpu/row_ranges.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/elementwise.h"

namespace matlane::kernels::cpu {
namespace {

// Runs are taken together up to this many entries, so that all passes stay in the L1 cache.
constexpr int64_t kBatchEntries = 2048;
// A longer run is read again for each pass, a slice at a time.
constexpr int64_t kLongestWholeRun = 1 << 16;
// The most columns, and the most elements, that are taken at once where groups are columns.
constexpr int64_t kStripColumns = 256;
constexpr int64_t kStripElements = 4096;

constexpr double kNanosecondsPerElement = 0.6;

template <typename T>
struct Scratch {
  T first[kLongestWholeRun + kPadding];
  T second[kLongestWholeRun + kPadding];
  T result[kLongestWholeRun + kPadding];
  T column_max[kStripColumns + kPadding];
  T column_sums[kStripColumns + kPadding];
  double column_totals[kStripColumns];
  int64_t offsets[kBatchEntries + 1];
};

// Whole runs of width 1, which are `entries` elements from `begin` on.
struct Runs {
  const int64_t* offsets;
  int64_t count;
  int64_t begin;
  int64_t entries;
  // Whether the elements that follow are this thread's, and so can serve as padding.
  bool padded;
};

// Some columns of one run.
struct Strip {
  int64_t row;
  int64_t col;
  int64_t rows;
  int64_t cols;

  template <typename Visit>
  bool ForEachPart(Worker& worker, Visit visit) const {
    const int64_t step = std::min(kStripElements / cols, kLongestChain / 2);
    return ForEachSlice(rows, step, cols, worker, [&](int64_t i, int64_t count) {
      visit(Strip{row + i, col, count, cols});
    });
  }
  template <typename T>
  Rows<const T> Read(Source from, T* buffer) const {
    return ReadAs(from.From(row, col), rows, cols, buffer);
  }
};

template <typename T>
const T* ReadPadded(Source from, const Runs& runs, T* buffer) {
  if (runs.padded) return ReadAs(from.From(runs.begin), runs.entries, buffer);
  Converters<T>().widen(from.From(runs.begin), 1, runs.entries, 0, {buffer});
  return buffer;
}

template <typename T, typename Fill>
void WritePadded(Sink to, const Runs& runs, T* buffer, Fill fill) {
  if (runs.padded) return WriteAs(to.From(runs.begin), 1, runs.entries, buffer, fill);
  fill(Rows<T>{buffer});
  Converters<T>().narrow({buffer}, 1, runs.entries, to.From(runs.begin));
}

template <typename T>
class Forward {
 public:
  Forward(const Softmax& op, Worker& worker)
      : x_{op.x, op.dtype, op.segments.width},
        y_{op.y, op.dtype, op.segments.width},
        logarithm_(op.logarithm),
        sparse_(op.segments.offsets != nullptr),
        worker_(worker) {}

  void Run(const Runs& runs) {
    const T* x = ReadPadded(x_, runs, scratch_.first);
    WritePadded(y_, runs, scratch_.result, [&](Rows<T> y) {
      if (logarithm_) return kernels_.log_runs(runs.offsets, runs.count, x, y.data);
      (sparse_ ? kernels_.sparse_runs : kernels_.runs)(runs.offsets, runs.count, x, scratch_.second,
                                                       y.data);
    });
  }

  void RunLong(int64_t begin, int64_t entries) {
    const auto pass = [&](auto visit) {
      return ForEachSlice(entries, kBatchEntries, 1, worker_, [&](int64_t i, int64_t count) {
        visit(begin + i, ReadAs(x_.From(begin + i), count, scratch_.first), count);
      });
    };
    T max = -std::numeric_limits<T>::infinity();
    double sum = 0;
    if (!pass([&](int64_t, const T* x, int64_t count) { max = kernels_.max(x, count, max); }))
      return;
    if (!pass([&](int64_t, const T* x, int64_t count) {
          sum += kernels_.exp(x, count, max, 1, scratch_.result);
        })) {
      return;
    }
    const Normalization<T> shift = {.centre = max, .offset = static_cast<T>(std::log(sum))};
    pass([&](int64_t at, const T* x, int64_t count) {
      WriteAs(y_.From(at), 1, count, scratch_.result, [&](Rows<T> y) {
        if (logarithm_)
          return Elementwise<T>().normalize(x, shift, nullptr, nullptr, count, y.data);
        kernels_.exp(x, count, max, 1 / sum, y.data);
      });
    });
  }

  void Run(const Strip& strip) {
    T* max = scratch_.column_max;
    T* sums = scratch_.column_sums;
    std::fill_n(max, strip.cols + kPadding, -std::numeric_limits<T>::infinity());
    std::fill_n(sums, strip.cols + kPadding, 0);
    const auto read = [&](const Strip& part) { return part.Read(x_, scratch_.first); };
    const auto find_max = [&](const Strip& part) {
      kernels_.column_max(read(part), part.rows, part.cols, max);
    };
    LongSums<T> long_sums({sums}, 1, strip.cols, scratch_.column_totals);
    const auto add_up = [&](const Strip& part) {
      long_sums.MakeRoomFor(1);
      kernels_.column_sums(read(part), part.rows, part.cols, max, sums);
    };
    if (!strip.ForEachPart(worker_, find_max) || !strip.ForEachPart(worker_, add_up)) return;
    long_sums.Finish();
    for (int64_t j = 0; logarithm_ && j < strip.cols; ++j) sums[j] = std::log(sums[j]);
    const auto finish = logarithm_ ? kernels_.column_log_finish : kernels_.column_finish;
    strip.ForEachPart(worker_, [&](const Strip& part) {
      WriteAs(y_.From(part.row, part.col), part.rows, part.cols, scratch_.result,
              [&](Rows<T> y) { finish(read(part), part.rows, part.cols, max, sums, y); });
    });
  }

 private:
  const Source x_;
  const Sink y_;
  const bool logarithm_;
  const bool sparse_;
  Worker& worker_;
  Scratch<T>& scratch_ = worker_.Scratch<Scratch<T>>();
  const SoftmaxKernels<T>& kernels_ = SoftmaxParts<T>();
};

template <typename T>
class Backward {
 public:
  Backward(const SoftmaxGrad& op, Worker& worker)
      : y_{op.y, op.dtype, op.segments.width},
        g_{op.g, op.dtype, op.segments.width},
        dx_{op.dx, op.dtype, op.segments.width},
        worker_(worker) {}

  void Run(const Runs& runs) {
    const T* y = ReadPadded(y_, runs, scratch_.first);
    const T* g = ReadPadded(g_, runs, scratch_.second);
    WritePadded(dx_, runs, scratch_.result, [&](Rows<T> dx) {
      kernels_.gradient_runs(runs.offsets, runs.count, y, g, dx.data);
    });
  }

  void RunLong(int64_t begin, int64_t entries) {
    const auto pass = [&](auto visit) {
      return ForEachSlice(entries, kBatchEntries, 1, worker_, [&](int64_t i, int64_t count) {
        visit(begin + i, ReadAs(y_.From(begin + i), count, scratch_.first),
              ReadAs(g_.From(begin + i), count, scratch_.second), count);
      });
    };
    double dot = 0;
    const auto add_up = [&](int64_t, const T* y, const T* g, int64_t count) {
      dot += Elementwise<T>().dot(y, g, count);
    };
    if (!pass(add_up)) return;
    pass([&](int64_t at, const T* y, const T* g, int64_t count) {
      WriteAs(dx_.From(at), 1, count, scratch_.result, [&](Rows<T> dx) {
        Elementwise<T>().normalize(g, {.centre = static_cast<T>(dot)}, y, nullptr, count, dx.data);
      });
    });
  }

  void Run(const Strip& strip) {
    T* dots = scratch_.column_sums;
    std::fill_n(dots, strip.cols + kPadding, 0);
    LongSums<T> long_sums({dots}, 1, strip.cols, scratch_.column_totals);
    const auto add_up = [&](const Strip& part) {
      long_sums.MakeRoomFor(1);
      kernels_.column_dots(part.Read(y_, scratch_.first), part.Read(g_, scratch_.second), part.rows,
                           part.cols, dots);
    };
    if (!strip.ForEachPart(worker_, add_up)) return;
    long_sums.Finish();
    strip.ForEachPart(worker_, [&](const Strip& part) {
      WriteAs(dx_.From(part.row, part.col), part.rows, part.cols, scratch_.result, [&](Rows<T> dx) {
        kernels_.column_gradient(part.Read(y_, scratch_.first), part.Read(g_, scratch_.second),
                                 part.rows, part.cols, dots, dx);
      });
    });
  }

 private:
  const Source y_;
  const Source g_;
  const Sink dx_;
  Worker& worker_;
  Scratch<T>& scratch_ = worker_.Scratch<Scratch<T>>();
  const SoftmaxKernels<T>& kernels_ = SoftmaxParts<T>();
};

// `spare_offsets` stand in where the segments have none.
template <typename Direction>
void RunRange(const Segments& segments, RowRange range, int64_t* spare_offsets,
              Direction& direction) {
  const auto whole_runs = [&](RowRange rows) {
    const int64_t* offsets = spare_offsets;
    if (segments.offsets != nullptr) {
      offsets = segments.offsets + rows.first;
    } else {
      for (int64_t i = 0; i <= rows.size(); ++i) spare_offsets[i] = i * segments.length;
    }
    const int64_t begin = segments.Begin(rows.first);
    const int64_t end = segments.Begin(rows.end);
    direction.Run(Runs{offsets, rows.size(), begin, end - begin,
                       end + kPadding <= segments.Begin(range.end)});
  };
  ForEachBatch(segments, range, {kBatchEntries, kBatchEntries}, whole_runs, [&](int64_t run) {
    const int64_t entries = segments.Begin(run + 1) - segments.Begin(run);
    if (entries <= kLongestWholeRun) return whole_runs({run, run + 1});
    direction.RunLong(segments.Begin(run), entries);
  });
}

// Goes over the runs once for each strip of columns.
template <template <typename> class Direction, typename T, typename Primitive>
void RunUnits(const Primitive& op, int64_t begin, int64_t end, Worker& worker) {
  const Segments& segments = op.segments;
  int64_t* spare_offsets = worker.Scratch<Scratch<T>>().offsets;
  Direction<T> direction(op, worker);
  ForEachRowRange(segments, begin, end, [&](int64_t strip, RowRange range) {
    if (segments.width == 1) return RunRange(segments, range, spare_offsets, direction);
    const int64_t col = strip * kStripColumns;
    for (int64_t run = range.first; run < range.end; ++run) {
      direction.Run(Strip{segments.Begin(run), col, segments.Begin(run + 1) - segments.Begin(run),
                          std::min(kStripColumns, segments.width - col)});
    }
  });
}

template <template <typename> class Direction, typename Primitive>
Job JobOverSegments(const Primitive& op) {
  const int64_t units = UnitsOf(op.segments);
  const auto run = op.dtype == DType::kFloat64 ? RunUnits<Direction, double, Primitive>
                                               : RunUnits<Direction, float, Primitive>;
  // A run costs as much as a vector of entries, however short it is.
  const double elements = 1.0 * units * op.segments.width + 8.0 * op.segments.count;
  return Streaming({units * CeilDiv(op.segments.width, kStripColumns),
                    kNanosecondsPerElement * elements, std::bind_front(run, std::cref(op))});
}

}  // namespace

Job MakeJob(const Softmax& op) { return JobOverSegments<Forward>(op); }

Job MakeJob(const SoftmaxGrad& op) { return JobOverSegments<Backward>(op); }

}  // namespace matlane::kernels::cpu
