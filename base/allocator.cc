#include "base/allocator.h"

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/mutex.h"

namespace matlane {
namespace {

// The most that glibc allows.
constexpr int kLargestPooledBlock = 32 << 20;
constexpr int kPooledBytes = 256 << 20;
constexpr size_t kCacheLine = 64;

struct Block {
  std::unique_ptr<void, decltype(&std::free)> data = {nullptr, &std::free};
  size_t bytes = 0;
};

Block NewBlock(size_t bytes) {
  void* data = nullptr;
  if (posix_memalign(&data, kCacheLine, bytes) != 0) return {};
  AdviseHugePages(data, bytes);
  return {{data, &std::free}, bytes};
}

// Applies madvise to the pages of `page` bytes that lie wholly within a range.
void Advise(void* data, size_t bytes, size_t page, int advice) {
  if (std::align(page, page, data, bytes) != nullptr) madvise(data, bytes / page * page, advice);
}

// Freed blocks that malloc would unmap. Unmapping is slow, so none of it happens under the lock.
class LargeBlocks {
 public:
  void Enable() {
    const MutexLock lock(mutex_);
    capacity_ = kPooledBytes;
  }

  // If none fits, all are freed first, so that kept blocks never add to the peak of large ones.
  Block Take(size_t bytes) {
    {
      const MutexLock lock(mutex_);
      const auto found = std::find_if(blocks_.begin(), blocks_.end(), [bytes](const Block& block) {
        return block.bytes >= bytes && block.bytes - bytes <= bytes / 16;
      });
      if (found != blocks_.end()) {
        Block block = std::move(*found);
        blocks_.erase(found);
        return block;
      }
    }
    Clear();
    return NewBlock(bytes);
  }

  void Keep(Block& block) {
    const MutexLock lock(mutex_);
    size_t total = block.bytes;
    for (const Block& kept : blocks_) total += kept.bytes;
    if (total <= capacity_) blocks_.push_back(std::move(block));
  }

  void Clear() {
    std::vector<Block> freed;
    const MutexLock lock(mutex_);
    freed.swap(blocks_);
  }

 private:
  Mutex mutex_;
  std::vector<Block> blocks_ ABSL_GUARDED_BY(mutex_);
  size_t capacity_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Never destroyed, since a buffer may outlive main().
LargeBlocks& Large() {
  static LargeBlocks& blocks = *new LargeBlocks;
  return blocks;
}

}  // namespace

void PoolFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, kLargestPooledBlock);
  mallopt(M_TRIM_THRESHOLD, kPooledBytes);
  mallopt(M_TOP_PAD, 16 << 20);
  Large().Enable();
}

void ReleasePooledMemory() {
  Large().Clear();
  malloc_trim(0);
}

std::shared_ptr<void> AllocateBlock(size_t bytes) {
  if (bytes < kLargestPooledBlock) return NewBlock(bytes).data;
  Block block = Large().Take(bytes);
  if (block.data == nullptr) return nullptr;
  // A reused block may be larger than was asked for, and no budget counts the rest.
  Advise(static_cast<char*>(block.data.get()) + bytes, block.bytes - bytes, getpagesize(),
         MADV_DONTNEED);
  return {block.data.release(), [size = block.bytes](void* data) {
            Block freed = {{data, &std::free}, size};
            Large().Keep(freed);
          }};
}

void AdviseHugePages(void* data, size_t bytes) {
  if (bytes >= 2 * kHugePage) Advise(data, bytes, kHugePage, MADV_HUGEPAGE);
}

}  // namespace matlane
