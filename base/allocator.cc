#include "base/allocator.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <map>
#include <utility>

#include "base/mutex.h"

namespace matlane {
namespace {

// Malloc keeps freed memory for each thread apart, and unmaps it by heaps of 64 MiB whatever it is
// told, so blocks from this size on are pooled here.
constexpr size_t kSmallestPooledBlock = 2 * kHugePage;
// The most that glibc allows.
constexpr int kLargestBlockKeptByMalloc = 32 << 20;
constexpr int kPooledBytes = 256 << 20;
constexpr size_t kCacheLine = 64;

// Freed ranges of pages, from which blocks of any size are cut. Mapping and unmapping are slow, so
// none of that happens under the lock.
class PagePool {
 public:
  void Enable() { enabled_ = true; }
  bool enabled() const { return enabled_; }

  // Null if there is no memory. If no range fits, all are freed first, so that those that are kept
  // never add to the peak.
  char* Take(size_t bytes) {
    if (char* kept = CutFromBestFit(bytes)) return kept;
    Clear();
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return nullptr;
    madvise(data, bytes, MADV_HUGEPAGE);
    return static_cast<char*>(data);
  }

  void Give(char* data, size_t bytes) {
    if (!Keep(data, bytes)) munmap(data, bytes);
  }

  void Clear() {
    MutexLock lock(mutex_);
    const std::map<char*, size_t> freed = std::exchange(ranges_, {});
    kept_bytes_ = 0;
    lock.unlock();
    for (const auto& [data, bytes] : freed) munmap(data, bytes);
  }

 private:
  char* CutFromBestFit(size_t bytes) {
    const MutexLock lock(mutex_);
    const auto best = std::ranges::min_element(ranges_, {}, [bytes](const auto& range) {
      return range.second >= bytes ? range.second : SIZE_MAX;
    });
    if (best == ranges_.end() || best->second < bytes) return nullptr;
    const auto [data, size] = *best;
    ranges_.erase(best);
    if (size > bytes) ranges_.emplace(data + bytes, size - bytes);
    kept_bytes_ -= bytes;
    return data;
  }

  bool Keep(char* data, size_t bytes) {
    const MutexLock lock(mutex_);
    if (kept_bytes_ + bytes > kPooledBytes) return false;
    kept_bytes_ += bytes;
    if (const auto next = ranges_.extract(data + bytes)) bytes += next.mapped();
    const auto range = ranges_.emplace(data, bytes).first;
    if (range == ranges_.begin()) return true;
    if (auto& [start, size] = *std::prev(range); start + size == data) {
      size += bytes;
      ranges_.erase(range);
    }
    return true;
  }

  std::atomic<bool> enabled_ = false;
  Mutex mutex_;
  // Sizes by start. No two touch.
  std::map<char*, size_t> ranges_ ABSL_GUARDED_BY(mutex_);
  size_t kept_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Never destroyed, since a buffer may outlive main().
PagePool& Pool() {
  static PagePool& pool = *new PagePool;
  return pool;
}

}  // namespace

void PoolFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, kLargestBlockKeptByMalloc);
  mallopt(M_TRIM_THRESHOLD, kPooledBytes);
  mallopt(M_TOP_PAD, 16 << 20);
  Pool().Enable();
}

void ReleasePooledMemory() {
  Pool().Clear();
  malloc_trim(0);
}

std::shared_ptr<void> AllocateBlock(size_t bytes) {
  if (bytes < kSmallestPooledBlock || !Pool().enabled()) {
    void* data = nullptr;
    if (posix_memalign(&data, kCacheLine, bytes) != 0) return nullptr;
    AdviseHugePages(data, bytes);
    return {data, &std::free};
  }
  const size_t page = getpagesize();
  const size_t size = (bytes + page - 1) / page * page;
  char* const data = size < bytes ? nullptr : Pool().Take(size);
  if (data == nullptr) return nullptr;
  return {data, [size](char* start) { Pool().Give(start, size); }};
}

void AdviseHugePages(void* data, size_t bytes) {
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, data, bytes) != nullptr) {
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

}  // namespace matlane
