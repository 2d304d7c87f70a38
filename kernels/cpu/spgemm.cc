#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "kernels/cpu/jobs.h"
#include "kernels/cpu/row_product.h"
#include "kernels/cpu/simd/types.h"
#include "kernels/cpu/spgemm_sample.h"
#include "kernels/ranking.h"

namespace matlane::kernels::cpu {
namespace {

using Mode = Spgemm::Mode;

constexpr double kNanosecondsPerTerm = 2;
constexpr double kNanosecondsPerRow = 20;

// Picks a row's largest entries as they come, in rising order of columns.
struct Cutoff {
  bool Admits(int64_t other) { return other > key || (other == key && ties-- > 0); }

  int64_t key;
  // How many more with that very key it admits.
  int64_t ties;
};

template <typename S>
class SpgemmKernel {
 public:
  SpgemmKernel(const Spgemm& op, Worker& worker)
      : op_(op),
        scratch_(worker.Scratch<Scratch>()),
        product_(op.mode == Mode::kCount, scratch_.product, worker) {}

  // False if the job is cancelled.
  bool Run(int64_t line) {
    const int64_t member = line / op_.a->rows;
    Row row = {SparseMatrix<S>(*op_.a, op_.a_values, member)[line % op_.a->rows],
               SparseMatrix<S>(*op_.b, op_.b_values, member)};
    if (!(op_.mode == Mode::kCount ? Count(row) : Write(line, row))) return false;
    if (op_.counts.present()) static_cast<int64_t*>(op_.counts)[line] = row.entries;
    return true;
  }

 private:
  // The most entries of a row that are chosen in one pass.
  static constexpr int64_t kMostBuffered = 1 << 14;
  // Lets a small k, too, share each pruning among several candidates.
  static constexpr int64_t kSpareCandidates = 16;
  static constexpr int kDigitBits = 16;

  struct Candidate {
    int64_t key;
    double sum;
    int32_t column;
  };

  struct Scratch {
    RowProductMemory product;
    Candidate candidates[2 * kMostBuffered + kSpareCandidates];
    int64_t keys[2 * kMostBuffered + kSpareCandidates];
    uint32_t histogram[1 << kDigitBits];
  };

  struct Row {
    SparseRow<S> a;
    SparseMatrix<S> b;
    int32_t* columns = nullptr;
    S* values = nullptr;
    int64_t room = 0;
    int64_t entries = 0;
  };

  S Rounded(double sum) const { return static_cast<S>(op_.alpha * sum); }

  int64_t KeyOf(double sum) const {
    using Bits = std::conditional_t<sizeof(S) == 8, int64_t,
                                    std::conditional_t<sizeof(S) == 4, int32_t, int16_t>>;
    constexpr Ranking kRanking =
        Ranking::Of(kDTypeOf<S>, /*smallest_first=*/false, /*signed_zeros=*/false);
    return kRanking.KeyOf<int64_t>(std::bit_cast<Bits>(Rounded(sum)));
  }

  void Append(int32_t column, double sum, Row& row) const {
    row.columns[row.entries] = column;
    row.values[row.entries++] = Rounded(sum);
  }

  bool Count(Row& row) {
    return product_.Run(row.a, row.b, [&](SparseRow<double> part) { row.entries += part.size; });
  }

  bool Write(int64_t line, Row& row) {
    const int64_t first = op_.offsets[line];
    row.room = op_.offsets[line + 1] - first;
    if (row.room == 0) return true;
    row.columns = static_cast<int32_t*>(op_.columns) + first;
    row.values = static_cast<S*>(op_.values) + first;
    if (op_.mode == Mode::kFill) return Fill(row);
    if (!(row.room <= kMostBuffered ? KeepFew(row) : KeepMany(row))) return false;
    std::fill(row.columns + row.entries, row.columns + row.room, 0);
    std::fill(row.values + row.entries, row.values + row.room, S{});
    return true;
  }

  bool Fill(Row& row) {
    return product_.Run(row.a, row.b, [&](SparseRow<double> part) {
      std::copy_n(part.columns, part.size, row.columns + row.entries);
      std::transform(part.values, part.values + part.size, row.values + row.entries,
                     [alpha = op_.alpha](double sum) { return static_cast<S>(alpha * sum); });
      row.entries += part.size;
    });
  }

  // Keeps the k best of `count` candidates, in their order, and gives the worst of those.
  Candidate Prune(int64_t count, int64_t k) {
    Candidate* const candidates = scratch_.candidates;
    int64_t* const keys = scratch_.keys;
    for (int64_t i = 0; i < count; ++i) keys[i] = candidates[i].key;
    std::nth_element(keys, keys + k - 1, keys + count, std::greater());
    Cutoff cutoff = {keys[k - 1], std::count(keys, keys + k, keys[k - 1])};
    Candidate worst = {};
    for (int64_t i = 0, kept = 0; i < count; ++i) {
      const Candidate candidate = candidates[i];
      if (candidate.key == cutoff.key) worst = candidate;
      candidates[kept] = candidate;
      kept += cutoff.Admits(candidate.key) ? 1 : 0;
    }
    return worst;
  }

  bool KeepFew(Row& row) {
    const int64_t k = row.room;
    const bool rises_with_sum = op_.alpha > 0 && std::isfinite(op_.alpha);
    int64_t count = 0;
    int64_t worst_key = std::numeric_limits<int64_t>::min();
    double floor = RowProduct<S>::kNoFloor;
    const auto take = [&](SparseRow<double> part) {
      for (int64_t i = 0; i < part.size; ++i) {
        const double sum = part.values[i];
        if (sum <= floor) continue;
        const int64_t key = KeyOf(sum);
        if (key <= worst_key) continue;
        scratch_.candidates[count++] = {key, sum, part.columns[i]};
        if (count < 2 * k + kSpareCandidates) continue;
        const Candidate worst = Prune(std::exchange(count, k), k);
        worst_key = worst.key;
        if (rises_with_sum) floor = worst.sum;
      }
    };
    if (!product_.Run(row.a, row.b, take, floor)) return false;
    if (count > k) Prune(std::exchange(count, k), k);
    for (const Candidate& kept : std::span(scratch_.candidates, count)) {
      Append(kept.column, kept.sum, row);
    }
    return true;
  }

  // Finds the cutoff a digit at a time, and computes the row again for each.
  bool KeepMany(Row& row) {
    constexpr int64_t kDigits = 1 << kDigitBits;
    constexpr int kTopShift = 8 * sizeof(S) - kDigitBits;
    uint32_t* const histogram = scratch_.histogram;
    // Until the last pass, its key is the digits that are known. The first of them has a sign.
    Cutoff cutoff = {.key = 0, .ties = row.room};
    for (int shift = kTopShift; shift >= 0; shift -= kDigitBits) {
      const int64_t lowest = shift == kTopShift ? -kDigits / 2 : cutoff.key * kDigits;
      std::fill_n(histogram, kDigits, 0);
      const auto tally = [&](SparseRow<double> part) {
        for (int64_t i = 0; i < part.size; ++i) {
          const uint64_t digit = static_cast<uint64_t>(KeyOf(part.values[i]) >> shift) - lowest;
          if (digit < kDigits) ++histogram[digit];
        }
      };
      if (!product_.Run(row.a, row.b, tally)) return false;
      int64_t digit = kDigits - 1;
      for (; digit >= 0 && histogram[digit] < cutoff.ties; --digit) cutoff.ties -= histogram[digit];
      if (digit < 0) return Fill(row);
      cutoff.key = lowest + digit;
    }
    return product_.Run(row.a, row.b, [&](SparseRow<double> part) {
      for (int64_t i = 0; i < part.size; ++i) {
        if (cutoff.Admits(KeyOf(part.values[i]))) Append(part.columns[i], part.values[i], row);
      }
    });
  }

  const Spgemm& op_;
  Scratch& scratch_;
  RowProduct<S> product_;
};

}  // namespace

Job MakeJob(const Spgemm& op) {
  Job job = {.units = op.rows(),
             .nanoseconds = kNanosecondsPerTerm * op.terms + kNanosecondsPerRow * op.rows()};
  job.run = [&op](int64_t begin, int64_t end, Worker& worker) {
    if (op.sampled != nullptr) return SampleRows(op, begin, end, worker);
    VisitFloat(op.dtype, [&]<typename S>(S) {
      SpgemmKernel<S> kernel(op, worker);
      for (int64_t line = begin; line < end && kernel.Run(line);) ++line;
    });
  };
  return job;
}

}  // namespace matlane::kernels::cpu
