#include "kernels/cpu/spgemm_sample.h"

#include <algorithm>

#include "kernels/cpu/row_product.h"
#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {
namespace {

// The most sampled entries whose sums are held at once.
constexpr int64_t kSlice = 1 << 18;

constexpr int64_t kOperationsPerSearch = 8;

using Columns = std::span<const int32_t>;

// The first place after `from` whose column is at least `target`, which that at `from` is not. It
// takes a time that is logarithmic in the distance, and constant in a full row.
size_t Gallop(Columns columns, size_t from, int32_t target) {
  const size_t furthest = std::min<size_t>(from + (target - columns[from]), columns.size());
  if (columns[furthest - 1] < target) return furthest;
  size_t step = 1;
  for (; from + step < furthest && columns[from + step] < target; step *= 2) from += step;
  return std::lower_bound(columns.begin() + from + 1,
                          columns.begin() + std::min(from + step, furthest), target) -
         columns.begin();
}

// Calls visit(i, j) wherever x[i] == y[j]. False if the job is cancelled.
template <typename Visit>
bool Intersect(Columns x, Columns y, Worker& worker, Visit visit) {
  for (size_t i = 0, j = 0; i < x.size() && j < y.size();) {
    if (x[i] < y[j]) {
      i = Gallop(x, i, y[j]);
    } else if (y[j] < x[i]) {
      j = Gallop(y, j, x[i]);
    } else {
      visit(i++, j++);
    }
    if (!worker.Continue(kOperationsPerSearch)) return false;
  }
  return worker.Continue(kOperationsPerSearch);
}

template <typename S>
Columns ColumnsOf(const SparseRow<S>& row) {
  return Columns(row.columns, row.size);
}

template <typename S>
bool SampleSums(SparseRow<S> a, const SparseMatrix<S>& b, Columns sampled, double* sums,
                Worker& worker) {
  for (int64_t e = 0; e < a.size; ++e) {
    const SparseRow<S> run = b[a.columns[e]];
    const auto weight = static_cast<double>(a.values[e]);
    const auto add = [&](size_t i, size_t j) {
      sums[i] += weight * static_cast<double>(run.values[j]);
    };
    if (!Intersect(sampled, ColumnsOf(run), worker, add)) return false;
  }
  return true;
}

template <typename S>
bool SampleDots(SparseRow<S> a, const SparseMatrix<S>& b, Columns sampled, double* sums,
                Worker& worker) {
  for (size_t e = 0; e < sampled.size(); ++e) {
    const SparseRow<S> run = b[sampled[e]];
    double sum = 0;
    const auto add = [&](size_t i, size_t j) {
      sum += static_cast<double>(a.values[i]) * static_cast<double>(run.values[j]);
    };
    if (!Intersect(ColumnsOf(a), ColumnsOf(run), worker, add)) return false;
    sums[e] = sum;
  }
  return true;
}

template <typename S>
bool SampleRow(const Spgemm& op, int64_t member, int64_t row, Worker& worker) {
  struct Scratch {
    double sums[kSlice];
  };
  double* const sums = worker.Scratch<Scratch>().sums;
  const SparseRow<S> a = SparseMatrix<S>(*op.a, op.a_values, member)[row];
  const SparseMatrix<S> b(*op.b, op.b_values, member);
  const SparseMatrix<S> sampled(*op.sampled, nullptr, member);
  S* y = static_cast<S*>(op.values) + sampled.Begin(row) +
         (op.sampled->members == 1 ? member * op.sampled->entries() : 0);
  const auto sample = op.mode == Spgemm::Mode::kSample ? SampleSums<S> : SampleDots<S>;
  for (Columns rest = ColumnsOf(sampled[row]); !rest.empty();) {
    const int64_t count = std::min(std::ssize(rest), kSlice);
    std::fill_n(sums, count, 0);
    if (!sample(a, b, rest.first(count), sums, worker) || !worker.Continue(count)) return false;
    for (int64_t i = 0; i < count; ++i) *y++ = static_cast<S>(op.alpha * sums[i]);
    rest = rest.subspan(count);
  }
  return true;
}

}  // namespace

void SampleRows(const Spgemm& op, int64_t begin, int64_t end, Worker& worker) {
  VisitFloat(op.dtype, [&]<typename S>(S) {
    for (int64_t line = begin; line < end; ++line) {
      if (!SampleRow<S>(op, line / op.a->rows, line % op.a->rows, worker)) return;
    }
  });
}

}  // namespace matlane::kernels::cpu
