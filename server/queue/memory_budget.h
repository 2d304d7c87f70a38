#ifndef MATLANE_SERVER_QUEUE_MEMORY_BUDGET_H_
#define MATLANE_SERVER_QUEUE_MEMORY_BUDGET_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/mutex.h"

namespace matlane::server {

// Admission by bytes: memory is reserved here before it is allocated. Thread-safe.
class MemoryBudget {
 public:
  // How long a reservation is held: until a call ends, for as long as a tensor is wanted, or until
  // the memory is needed.
  enum class Term { kCall, kLasting, kEvictable };

  // Whether a reservation counts in the budget's ancestors too.
  enum class Scope { kWithAncestors, kOwn };

  // What holds memory only to save time.
  class Cache {
   public:
    virtual ~Cache() = default;
    // False if it is empty.
    virtual bool EvictOne() = 0;
  };

  // One holder's share, returned on destruction. For one thread at a time.
  class Reservation {
   public:
    explicit Reservation(MemoryBudget& budget, Term term = Term::kCall,
                         Scope scope = Scope::kWithAncestors)
        : budget_(budget), term_(term), end_(scope == Scope::kOwn ? budget.parent_ : nullptr) {}
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation() { ShrinkTo(0); }

    // Never waits. RESOURCE_EXHAUSTED leaves the reservation as it was, and is temporary (see
    // base/status.h) only if there will be room once the other calls have ended. `headroom` is
    // for a growth that the holder knows is to come: it must be free too, but is not taken.
    absl::Status Resize(int64_t bytes, int64_t headroom = 0);
    // Grows it only if the memory is free, and `headroom` more, without evicting or reclaiming
    // anything.
    bool GrowIfFree(int64_t bytes, int64_t headroom = 0);
    // Does nothing if it is already that small.
    void ShrinkTo(int64_t bytes);

    // Notes that the call holds `bytes` in another reservation, of Term::kCall, such as that of an
    // uploaded operand. Waiting will not free those.
    void AlsoHolds(int64_t bytes) { held_elsewhere_ += bytes; }

    int64_t bytes() const { return bytes_; }

   private:
    absl::Status Refusal(const MemoryBudget& full, int64_t bytes) const;
    // Records a size whose bytes are already counted as in use.
    void SetBytes(int64_t bytes);

    MemoryBudget& budget_;
    const Term term_;
    // The first ancestor in which it does not count.
    const MemoryBudget* const end_;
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
  // The part of that which is of Term::kEvictable.
  int64_t evictable() const { return evictable_; }

  // Frees something that is charged to `full` and can be spared, and says whether it did. It is
  // asked before a reservation is refused, here or in a budget below this one.
  using Reclaimer = std::function<bool(const MemoryBudget& full)>;
  // Only before the budget is shared.
  void set_reclaimer(Reclaimer reclaimer) { reclaimer_ = std::move(reclaimer); }
  // The cache gives way before a reservation is refused here or in an ancestor: after those that
  // are there already, unless it is to be `first`.
  void AddCache(const std::weak_ptr<Cache>& cache, bool first = false);
  // Asks this budget's caches, its reclaimer, and then its ancestors' until one frees something.
  bool Reclaim();

 private:
  // Takes `more` here and in every ancestor before `end`, if each has room for `needed`. If not, it
  // takes nothing and gives the one that is full.
  MemoryBudget* TryToTake(int64_t more, int64_t needed, const MemoryBudget* end);

  std::atomic<int64_t> limit_;
  MemoryBudget* const parent_;
  const std::string whose_;
  const char* const setting_;
  Reclaimer reclaimer_;
  Mutex mutex_;
  std::vector<std::weak_ptr<Cache>> caches_ ABSL_GUARDED_BY(mutex_);
  std::atomic<int64_t> in_use_ = 0;
  // The part of in_use_ that is of Term::kLasting.
  std::atomic<int64_t> lasting_ = 0;
  std::atomic<int64_t> evictable_ = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_MEMORY_BUDGET_H_
