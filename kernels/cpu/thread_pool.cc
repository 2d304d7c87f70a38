#include "kernels/cpu/thread_pool.h"

#include <pthread.h>

#include <chrono>

namespace matlane::kernels::cpu {
namespace {

// About what it costs to sleep and be woken. Spinning this long bridges the gap between two stages,
// and spinning longer would take cores from the threads that serve the network.
constexpr std::chrono::microseconds kSpinTime(50);

constexpr std::chrono::milliseconds kWaitSlice(1);

template <typename Condition>
bool SpinUntil(Condition condition) {
  if (condition()) return true;
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (std::chrono::steady_clock::now() < deadline) {
    if (condition()) return true;
  }
  return false;
}

}  // namespace

struct ThreadPool::Loop {
  const int64_t pieces;
  const Body body;
  Loop* outer = nullptr;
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

ThreadPool::ThreadPool(int threads) {
  for (int thread = 1; thread < threads; ++thread) {
    helpers_.emplace_back([this, thread] { Help(thread); });
    pthread_setname_np(helpers_.back().native_handle(), "matlane-cpu");
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  loop_opened_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::Run(int64_t pieces, int helpers, Body body,
                     absl::FunctionRef<void()> while_waiting) {
  if (helpers == 0 || helpers_.empty()) {
    for (int64_t piece = 0; piece < pieces; ++piece) body(piece, 0);
    return;
  }
  Loop loop = {pieces, body};
  {
    const auto lock = Lock();
    loop.outer = innermost_;
    innermost_ = &loop;
  }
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
  auto lock = Lock();
  innermost_ = loop.outer;
  while (!helper_left_.wait_for(lock, kWaitSlice, finished)) {
    lock.unlock();
    while_waiting();
    lock.lock();
  }
}

void ThreadPool::Help(int thread) {
  auto lock = Lock();
  while (!stopping_) {
    const uint64_t seen = loops_opened_;
    const auto newer_loop = [this, seen] { return loops_opened_ != seen; };
    Loop* loop = OpenLoop();
    if (loop == nullptr) {
      lock.unlock();
      const bool in_demand = SpinUntil(newer_loop);
      lock = Lock();
      if (!in_demand && !stopping_ && OpenLoop() == nullptr) loop_opened_.wait(lock);
      continue;
    }
    ++loop->helpers_inside;
    lock.unlock();
    while (loop->RunOnePiece(thread) && !newer_loop()) {
    }
    lock = Lock();
    if (--loop->helpers_inside == 0) helper_left_.notify_one();
  }
}

ThreadPool::Loop* ThreadPool::OpenLoop() const {
  Loop* loop = innermost_;
  while (loop != nullptr && loop->next_piece >= loop->pieces) loop = loop->outer;
  return loop;
}

// The mutex is held for a few instructions, so sleeping on it would cost far more than waiting.
std::unique_lock<std::mutex> ThreadPool::Lock() {
  std::unique_lock lock(mutex_, std::defer_lock);
  if (!SpinUntil([&lock] { return lock.try_lock(); })) lock.lock();
  return lock;
}

}  // namespace matlane::kernels::cpu
