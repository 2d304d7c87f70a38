// Lets threads share a Reduce that has too few results to go round, by cutting its length in parts.

#ifndef MATLANE_KERNELS_CPU_REDUCE_PARTS_H_
#define MATLANE_KERNELS_CPU_REDUCE_PARTS_H_

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <span>

#include "kernels/primitives.h"
#include "kernels/ranking.h"

namespace matlane::kernels::cpu {

inline Ranking RankingOf(const Reduce& op) {
  return Ranking::Of(op.dtype, op.kind == Reduce::Kind::kSmallest, !op.indices.present());
}

// How many units the job should have at least. Its cuts follow from its shape alone, and so do its
// bits.
inline int64_t WantedUnits(const Reduce& op) {
  constexpr int64_t kElementsPerUnit = 1 << 15;
  constexpr int64_t kMostUnits = 256;
  return std::clamp<int64_t>(op.outer * op.length * op.inner / kElementsPerUnit, 1, kMostUnits);
}

// The States that each part leaves for each result, until the last unit to end merges them.
template <typename State>
class ReduceParts {
 public:
  // For a job that has `uncut_units` units if there is one part. No part is shorter than
  // `shortest`.
  static int64_t CountFor(const Reduce& op, int64_t uncut_units, int64_t shortest) {
    constexpr int64_t kCapacity = (1 << 20) / sizeof(State);
    return std::max<int64_t>(1, std::min({WantedUnits(op) / uncut_units, op.length / shortest,
                                          kCapacity / (op.outer * op.k * op.inner)}));
  }

  ReduceParts(int64_t states, int64_t units) : size_(states), unfinished_(units) {}

  // Uninitialised at first.
  State* states() {
    // No sooner, so that a batch holds this memory only for the jobs that are running.
    std::call_once(allocated_,
                   [this] { states_ = std::make_unique_for_overwrite<State[]>(size_); });
    return states_.get();
  }

  // Says that one more unit has stored its states. Gives them all after the last, and null before.
  std::unique_ptr<State[]> Stored() { return --unfinished_ > 0 ? nullptr : std::move(states_); }

 private:
  const int64_t size_;
  std::atomic<int64_t> unfinished_;
  std::once_flag allocated_;
  std::unique_ptr<State[]> states_;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_REDUCE_PARTS_H_
