#ifndef MATLANE_SERVER_QUEUE_MEMORY_BUDGET_H_
#define MATLANE_SERVER_QUEUE_MEMORY_BUDGET_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/status.h"

namespace matlane::server {

// Admission by bytes: memory is reserved here before it is allocated. Thread-safe.
class MemoryBudget {
 public:
  // How long a reservation is held: until a call ends, or for as long as a tensor is wanted.
  enum class Term { kCall, kLasting };

  // One holder's share, returned on destruction. For one thread at a time.
  class Reservation {
   public:
    explicit Reservation(MemoryBudget& budget, Term term = Term::kCall)
        : budget_(budget), term_(term) {}
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation() { ShrinkTo(0); }

    // Never waits. RESOURCE_EXHAUSTED leaves the reservation as it was, and is temporary (see
    // base/status.h) only if there will be room once the other calls have ended. `headroom` is
    // for a growth that the holder knows is to come: it must be free too, but is not taken.
    absl::Status Resize(int64_t bytes, int64_t headroom = 0);
    // Does nothing if it is already that small.
    void ShrinkTo(int64_t bytes);

    // Notes that the call holds `bytes` in another reservation, of Term::kCall, such as that of an
    // uploaded operand. Waiting will not free those.
    void AlsoHolds(int64_t bytes) { held_elsewhere_ += bytes; }

    int64_t bytes() const { return bytes_; }

   private:
    absl::Status Refusal(const MemoryBudget& full, int64_t bytes) const;

    MemoryBudget& budget_;
    const Term term_;
    int64_t bytes_ = 0;
    int64_t held_elsewhere_ = 0;
  };

  // What is reserved here is reserved in `parent` too. `whose` and `setting` are for messages.
  explicit MemoryBudget(int64_t limit, MemoryBudget* parent = nullptr,
                        std::string whose = "the server's", const char* setting = "--memory-limit")
      : limit_(limit), parent_(parent), whose_(std::move(whose)), setting_(setting) {}

  int64_t limit() const { return limit_; }
  // What is reserved already stays.
  void set_limit(int64_t limit) { limit_ = limit; }
  int64_t in_use() const { return in_use_; }

  // Frees something that is charged to `full` and can be spared, and says whether it did. It is
  // asked before a reservation is refused, here or in a budget below this one.
  using Reclaimer = std::function<bool(const MemoryBudget& full)>;
  // Only before the budget is shared.
  void set_reclaimer(Reclaimer reclaimer) { reclaimer_ = std::move(reclaimer); }
  // Asks this budget's reclaimer, and then its ancestors', until one frees something.
  bool Reclaim();

 private:
  // Takes `more` here and in every ancestor, if each has room for `needed`. If not, it takes
  // nothing and gives the one that is full.
  MemoryBudget* TryToTake(int64_t more, int64_t needed);

  std::atomic<int64_t> limit_;
  MemoryBudget* const parent_;
  const std::string whose_;
  const char* const setting_;
  Reclaimer reclaimer_;
  std::atomic<int64_t> in_use_ = 0;
  // The part of in_use_ that is of Term::kLasting.
  std::atomic<int64_t> lasting_ = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_MEMORY_BUDGET_H_
