#include "kernels/cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <limits>

namespace matlane::kernels::cpu {
namespace {

// About what it costs to sleep and be woken. Spinning this long bridges the gap between two stages,
// and spinning longer would take cores from the threads that serve the network.
constexpr std::chrono::microseconds kSpinTime(50);

// After a batch: until a queued one has begun, but not until its reply has woken the caller.
constexpr std::chrono::microseconds kRestingSpinTime(12);

constexpr std::chrono::milliseconds kWaitSlice(1);

template <typename Condition>
bool SpinUntil(Condition condition, std::chrono::microseconds longest = kSpinTime) {
  if (condition()) return true;
  const auto deadline = std::chrono::steady_clock::now() + longest;
  while (std::chrono::steady_clock::now() < deadline) {
    if (condition()) return true;
  }
  return false;
}

}  // namespace

struct ThreadPool::Loop {
  const int64_t pieces;
  const Body body;
  const double piece_length;
  const std::thread::id owner = std::this_thread::get_id();
  std::atomic<int64_t> next_piece = 0;
  // Changes only under the pool's mutex.
  std::atomic<int> helpers_inside = 0;

  bool RunOnePiece(int thread) {
    const int64_t piece = next_piece.fetch_add(1, std::memory_order_relaxed);
    if (piece >= pieces) return false;
    body(piece, thread);
    return true;
  }
};

// The mutex is held for a few instructions, so sleeping on it would cost far more than waiting.
class ABSL_SCOPED_LOCKABLE ThreadPool::Lock : public std::unique_lock<std::mutex> {
 public:
  explicit Lock(LoopMutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : unique_lock(mutex, std::defer_lock) {
    Acquire();
  }
  // A defaulted destructor would lose its annotation.
  ~Lock() ABSL_UNLOCK_FUNCTION() {}

  template <typename Task>
  void Without(Task task) {
    unlock();
    task();
    Acquire();
  }

 private:
  void Acquire() {
    if (!SpinUntil([this] { return try_lock(); })) lock();
  }
};

ThreadPool::ThreadPool(int threads) {
  for (int thread = 1; thread < threads; ++thread) {
    helpers_.emplace_back([this, thread] { Help(thread); });
    pthread_setname_np(helpers_.back().native_handle(), "matlane-cpu");
  }
}

ThreadPool::~ThreadPool() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
  }
  loop_opened_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::Run(int64_t pieces, int helpers, Body body,
                     absl::FunctionRef<void()> while_waiting, double piece_length) {
  if (helpers == 0 || helpers_.empty()) {
    for (int64_t piece = 0; piece < pieces; ++piece) body(piece, 0);
    return;
  }
  Loop loop = {pieces, body, piece_length};
  {
    const Lock lock(mutex_);
    current_ = loops_.emplace_back(&loop);
  }
  expects_loop_ = true;
  ++loops_opened_;
  if (helpers >= threads() - 1) {
    loop_opened_.notify_all();
  } else {
    for (int i = 0; i < helpers; ++i) loop_opened_.notify_one();
  }

  while (loop.RunOnePiece(0)) {
  }

  const auto finished = [&loop] { return loop.helpers_inside == 0; };
  SpinUntil(finished);
  Lock lock(mutex_);
  std::erase(loops_, &loop);
  if (current_ == &loop) current_ = nullptr;
  while (!helper_left_.wait_for(lock, kWaitSlice, finished)) lock.Without(while_waiting);
}

void ThreadPool::Resume() {
  {
    const Lock lock(mutex_);
    const auto own = std::find_if(loops_.rbegin(), loops_.rend(), [](const Loop* loop) {
      return loop->owner == std::this_thread::get_id();
    });
    Loop* const loop = own != loops_.rend() ? *own : nullptr;
    if (loop != nullptr) expects_loop_ = true;
    if (loop == current_) return;
    current_ = loop;
  }
  ++loops_opened_;
  loop_opened_.notify_all();
}

double ThreadPool::WaitingPieceLength() {
  const Lock lock(mutex_);
  return HasPiecesLeft() ? current_->piece_length : std::numeric_limits<double>::infinity();
}

void ThreadPool::HelpMeanwhile(int thread, double longest) {
  Lock lock(mutex_);
  if (HasPiecesLeft() && current_->piece_length <= longest) Join(thread, lock);
}

void ThreadPool::Help(int thread) {
  Lock lock(mutex_);
  while (!stopping_) {
    if (HasPiecesLeft()) {
      Join(thread, lock);
      continue;
    }
    const uint64_t seen = loops_opened_;
    const auto in_demand = [&] { return loops_opened_ != seen; };
    lock.Without([&] {
      if (SpinUntil([&] { return in_demand() || !expects_loop_; })) {
        SpinUntil(in_demand, kRestingSpinTime);
      }
    });
    if (!in_demand() && !stopping_ && !HasPiecesLeft()) loop_opened_.wait(lock);
  }
}

void ThreadPool::Join(int thread, Lock& lock) {
  Loop& loop = *current_;
  const uint64_t seen = loops_opened_;
  ++loop.helpers_inside;
  lock.Without([&] {
    while (loop.RunOnePiece(thread) && loops_opened_ == seen) {
    }
  });
  if (--loop.helpers_inside == 0) helper_left_.notify_one();
}

bool ThreadPool::HasPiecesLeft() const {
  return current_ != nullptr && current_->next_piece < current_->pieces;
}

}  // namespace matlane::kernels::cpu
