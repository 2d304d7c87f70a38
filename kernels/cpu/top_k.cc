#include "kernels/cpu/top_k.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <random>
#include <utility>

#include "kernels/cpu/reduce_parts.h"
#include "kernels/cpu/simd/reduce.h"

namespace matlane::kernels::cpu {
namespace {

// The most candidates that are sorted with no pause, which takes about 2 ms.
constexpr int64_t kMostSorted = 1 << 15;
// Beside the best k, a row gathers as many again, or at least this many, before it drops the rest.
constexpr int64_t kLeastSpare = 32;
// So few are ranked fastest by comparing all pairs, which needs no branch.
constexpr int64_t kMostCounted = 16;
constexpr int64_t kSlice = 1 << 14;
// Each part gathers its own candidates, which is slow unless few of its elements are among them.
constexpr int64_t kLeastElementsPerKept = 1024;
constexpr int kDigitBits = 16;

constexpr double kNanosecondsPerByte = 0.04;
constexpr double kNanosecondsPerComparison = 4;
// What Worker::Continue counts for a candidate that is selected or sorted.
constexpr int64_t kOperationsPerCandidate = 64;

struct Scratch {
  Candidate candidates[2 * kMostSorted + kColumnPadding];
  int64_t digit_counts[1 << kDigitBits];
};

// One row of x, and its results.
template <typename Key>
class Row {
 public:
  Row(const Reduce& op, int64_t row, Worker& worker)
      : length_(op.length),
        k_(op.k),
        x_(static_cast<const Key*>(op.x) + row * length_),
        y_(static_cast<Key*>(op.y) + row * k_),
        indices_(static_cast<int64_t*>(op.indices) + row * k_),
        ranking_(RankingOf(op)),
        worker_(worker) {}

  // For a k up to kMostSorted: at least k candidates that include the best k from `begin` to `end`.
  // An element becomes one only if it beats the kth best so far. Empty if the job was cancelled.
  std::span<Candidate> Candidates(int64_t begin, int64_t end) {
    Candidate* const first = scratch_.candidates;
    const Candidate* const full = first + k_ + std::max(k_, kLeastSpare);
    Candidate* found = first;
    Key least = std::numeric_limits<Key>::min();
    while (begin < end) {
      const int64_t next = RankParts<Key>().filter(x_, begin, std::min(end, begin + kSlice),
                                                   ranking_, least, found, full);
      if (!worker_.Continue(next - begin)) return {};
      begin = next;
      if (found < full) continue;
      std::nth_element(first, first + k_ - 1, found);
      found = first + k_;
      if (!worker_.Continue(k_ * kOperationsPerCandidate)) return {};
      if (found[-1].key == ranking_.most) break;
      least = static_cast<Key>(found[-1].key + 1);
    }
    return {first, found};
  }

  // Writes the best of some candidates as the results from `first` to `end`.
  void WriteBest(std::span<Candidate> candidates, int64_t first, int64_t end) {
    const auto stop = candidates.begin() + (end - first);
    if (std::ssize(candidates) <= kMostCounted) {
      int64_t ranked[kMostCounted];
      for (const Candidate& own : candidates) {
        int rank = 0;
        for (const Candidate& other : candidates) {
          rank += int{other.key > own.key} +
                  (int{other.key == own.key} & int{other.position < own.position});
        }
        ranked[rank] = own.position;
      }
      std::copy_n(ranked, end - first, indices_ + first);
    } else {
      std::nth_element(candidates.begin(), stop, candidates.end());
      std::sort(candidates.begin(), stop);
      for (int64_t i = first; i < end; ++i) indices_[i] = candidates[i - first].position;
    }
    for (int64_t i = first; i < end; ++i) y_[i] = x_[indices_[i]];
  }

  // For any k. The best k are gathered and sorted in the results' own memory, with their keys in y.
  void SelectInPlace() {
    const auto [least, ties] = KthKey();
    int64_t taken = 0;
    const bool gathered = ForEachKey([&, least = least, left = ties](Key key, int64_t i) mutable {
      if (key < least || (key == least && left-- <= 0)) return;
      y_[taken] = key;
      indices_[taken++] = i;
    });
    // The result is the same with any pivots, and no input can be made to suit unknown ones.
    std::mt19937_64 random(std::random_device{}());
    if (gathered && taken == k_) Sort(0, k_, random);
  }

 private:
  template <typename Visit>
  bool ForEachKey(Visit visit) {
    const Ranking ranking = ranking_;
    return ForEachSlice(length_, kSlice, 4, worker_, [&](int64_t first, int64_t count) {
      for (int64_t i = first; i < first + count; ++i) visit(ranking.KeyOf(x_[i]), i);
    });
  }

  // The kth best key, found digit by digit, and how many of the best k have it.
  std::pair<Key, int64_t> KthKey() {
    constexpr int kKeyBits = 8 * sizeof(Key);
    constexpr int kBits = std::min(kKeyBits, kDigitBits);
    // Keys count from the best here.
    const auto rank_of = [](Key key) -> uint64_t {
      return static_cast<std::make_unsigned_t<Key>>(key ^ std::numeric_limits<Key>::max());
    };
    uint64_t prefix = 0;
    int64_t wanted = k_;
    int64_t* const counts = scratch_.digit_counts;
    for (int shift = kKeyBits - kBits; shift >= 0; shift -= kBits) {
      std::fill_n(counts, 1 << kBits, 0);
      const bool counted = ForEachKey([&](Key key, int64_t /*position*/) {
        const uint64_t digits = rank_of(key) >> shift;
        if (digits >> kBits == prefix) ++counts[digits % (1 << kBits)];
      });
      if (!counted) return {std::numeric_limits<Key>::max(), 0};
      int digit = 0;
      while (counts[digit] < wanted) wanted -= counts[digit++];
      prefix = prefix << kBits | digit;
    }
    return {static_cast<Key>(prefix ^ std::numeric_limits<Key>::max()), wanted};
  }

  Candidate At(int64_t i) const { return {y_[i], indices_[i]}; }

  // A quicksort, down to ranges that fit the scratch memory. False if the job was cancelled.
  bool Sort(int64_t begin, int64_t end, std::mt19937_64& random) {
    if (end - begin <= kMostSorted) {
      for (int64_t i = begin; i < end; ++i) scratch_.candidates[i - begin] = At(i);
      WriteBest(std::span(scratch_.candidates).first(end - begin), begin, end);
      return worker_.Continue((end - begin) * kOperationsPerCandidate);
    }
    const Candidate pivot = At(std::uniform_int_distribution(begin, end - 1)(random));
    int64_t middle = begin;
    const bool parted =
        ForEachSlice(end - begin, kSlice, 4, worker_, [&](int64_t first, int64_t count) {
          for (int64_t i = begin + first; i < begin + first + count; ++i) {
            const bool earlier = At(i) < pivot;
            std::swap(y_[i], y_[middle]);
            std::swap(indices_[i], indices_[middle]);
            middle += earlier ? 1 : 0;
          }
        });
    return parted && Sort(begin, middle, random) && Sort(middle, end, random);
  }

  const int64_t length_;
  const int64_t k_;
  const Key* const x_;
  Key* const y_;
  int64_t* const indices_;
  const Ranking ranking_;
  Worker& worker_;
  Scratch& scratch_ = worker_.Scratch<Scratch>();
};

using Parts = ReduceParts<Candidate>;

// A unit is one part of one row. `shared` is null if rows have one part.
template <typename Key>
void SelectUnits(const Reduce& op, int64_t parts, const std::shared_ptr<Parts>& shared,
                 int64_t begin, int64_t end, Worker& worker) {
  for (int64_t unit = begin; unit < end && worker.Continue(op.k); ++unit) {
    Row<Key> row(op, unit / parts, worker);
    if (op.k > kMostSorted) {
      row.SelectInPlace();
      continue;
    }
    const int64_t part = unit % parts;
    const std::span<Candidate> candidates =
        row.Candidates(op.length * part / parts, op.length * (part + 1) / parts);
    if (candidates.empty()) return;
    if (parts == 1) {
      row.WriteBest(candidates, 0, op.k);
      continue;
    }
    std::nth_element(candidates.begin(), candidates.begin() + op.k, candidates.end());
    std::copy_n(candidates.begin(), op.k, shared->states() + unit * op.k);
    const auto all = shared->Stored();
    for (int64_t i = 0; all != nullptr && i < op.outer; ++i) {
      Candidate* const own = &all[i * parts * op.k];
      Row<Key>(op, i, worker).WriteBest({own, own + parts * op.k}, 0, op.k);
    }
  }
}

}  // namespace

Job MakeTopKJob(const Reduce& op) {
  const int64_t parts =
      op.k > kMostSorted ? 1 : Parts::CountFor(op, op.outer, op.k * kLeastElementsPerKept);
  const int64_t units = op.outer * parts;
  const auto shared = parts > 1 ? std::make_shared<Parts>(units * op.k, units) : nullptr;
  const double comparisons = (op.k + kLeastSpare) * std::log2(2.0 * op.length / parts);
  const auto run = VisitKey(op.dtype, []<typename Key>(Key) { return &SelectUnits<Key>; });
  return {units,
          kNanosecondsPerByte * op.outer * op.length * SizeOf(op.dtype) +
              kNanosecondsPerComparison * comparisons * units,
          std::bind_front(run, std::cref(op), parts, shared)};
}

}  // namespace matlane::kernels::cpu
