#ifndef MATLANE_SERVER_QUEUE_MEMORY_BUDGET_H_
#define MATLANE_SERVER_QUEUE_MEMORY_BUDGET_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status.h"

namespace matlane::server {

// Admission by bytes: memory is reserved here before it is allocated. Thread-safe.
class MemoryBudget {
 public:
  // One call's share, returned on destruction. For one thread at a time.
  class Reservation {
   public:
    explicit Reservation(MemoryBudget& budget) : budget_(budget) {}
    Reservation(const Reservation&) = delete;
    Reservation& operator=(const Reservation&) = delete;
    ~Reservation() { ShrinkTo(0); }

    // Never waits. RESOURCE_EXHAUSTED leaves the reservation as it was.
    absl::Status Resize(int64_t bytes);
    // Does nothing if it is already that small.
    void ShrinkTo(int64_t bytes);

    int64_t bytes() const { return bytes_; }

   private:
    MemoryBudget& budget_;
    int64_t bytes_ = 0;
  };

  // What is reserved here is reserved in `parent` too. `whose` and `setting` are for messages.
  explicit MemoryBudget(int64_t limit, MemoryBudget* parent = nullptr,
                        std::string whose = "the server's", const char* setting = "--memory-limit")
      : limit_(limit), parent_(parent), whose_(std::move(whose)), setting_(setting) {}

  int64_t limit() const { return limit_; }
  // What is reserved already stays.
  void set_limit(int64_t limit) { limit_ = limit; }
  int64_t in_use() const { return in_use_; }

 private:
  absl::Status Grow(int64_t from, int64_t to);

  std::atomic<int64_t> limit_;
  MemoryBudget* const parent_;
  const std::string whose_;
  const char* const setting_;
  std::atomic<int64_t> in_use_ = 0;
};

// Ends a refusal that is only because others hold the memory.
inline constexpr char kTryAgain[] = "; try again later";

// Whether it is such a refusal, whatever context it has gained.
bool IsMerelyFull(const absl::Status& status);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_QUEUE_MEMORY_BUDGET_H_
