#include "base/spare_threads.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

#include "base/executor.h"
#include "base/mutex.h"

namespace matlane {
namespace {

std::atomic<int> thread_limit = 1;
std::atomic<int> busy_threads = 0;

// One fewer than the limit, since a borrower works too.
class Helpers {
 public:
  std::shared_ptr<Executor> For(int limit) {
    std::shared_ptr<Executor> replaced;
    const MutexLock lock(mutex_);
    if (std::exchange(limit_, limit) != limit) {
      replaced = std::exchange(executor_, std::make_shared<Executor>(limit - 1));
    }
    return executor_;
  }

 private:
  Mutex mutex_;
  int limit_ ABSL_GUARDED_BY(mutex_) = 0;
  std::shared_ptr<Executor> executor_ ABSL_GUARDED_BY(mutex_);
};

// It outlives its call if a helper starts late. That one finds no piece, and so never calls `body`.
struct Loop {
  Loop(int64_t first, int64_t end, absl::FunctionRef<void(int64_t)> body)
      : end(end), body(body), next(first), done(first) {}

  bool RunPiece() {
    const int64_t piece = next++;
    if (piece >= end) return false;
    body(piece);
    ++done;
    done.notify_one();
    return true;
  }

  const int64_t end;
  const absl::FunctionRef<void(int64_t)> body;
  std::atomic<int64_t> next;
  std::atomic<int64_t> done;
};

}  // namespace

void SetThreadLimit(int threads) { thread_limit = threads; }

BusyThreads::BusyThreads(int count) : count_(count) { busy_threads += count; }
BusyThreads::~BusyThreads() { busy_threads -= count_; }

int64_t RunWithSpareThreads(int64_t first, int64_t end, int64_t own_pieces,
                            absl::FunctionRef<void(int64_t)> body) {
  // Never destroyed, since work may outlive main().
  static Helpers& helpers = *new Helpers;
  const BusyThreads own(1);
  const auto loop = std::make_shared<Loop>(first, end, body);
  const int limit = thread_limit;
  for (int64_t i = std::min<int64_t>(limit - busy_threads, end - first - 1); i > 0; --i) {
    helpers.For(limit)->Post([loop] {
      const BusyThreads helper(1);
      while (busy_threads <= thread_limit && loop->RunPiece()) {
      }
    });
  }
  while (own_pieces > 0 && loop->RunPiece()) --own_pieces;
  const int64_t taken = std::min(loop->next.exchange(end), end);
  for (int64_t done; (done = loop->done) < taken;) loop->done.wait(done);
  return taken;
}

void ScanInPieces(int64_t count, int64_t element_bytes,
                  absl::FunctionRef<void(int64_t, int64_t)> body) {
  constexpr int64_t kPieceBytes = 128 << 10;
  // Fewer take no longer than waking a thread does.
  constexpr int64_t kFewestSharedPieces = 8;
  const int64_t length = kPieceBytes / element_bytes;
  const int64_t pieces = (count + length - 1) / length;
  if (pieces < kFewestSharedPieces || thread_limit - busy_threads < 2) return body(0, count);
  RunWithSpareThreads(0, pieces, pieces, [&](int64_t piece) {
    body(piece * length, std::min(count, (piece + 1) * length));
  });
}

}  // namespace matlane
