#include "server/store/pinned_buffers.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <iterator>

#include "tensor/sizes.h"

namespace matlane::server {
namespace {

// Pinning more at once would hold up a network thread for too long.
constexpr int64_t kMostBlockBytes = 256 << 20;
// Pinning again costs a team that calls less often than this next to nothing.
constexpr std::chrono::seconds kIdleTime(2);

// Four sizes to each doubling, so that tensors of similar sizes share blocks. All are whole pages.
int64_t BlockSizeFor(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(bytes) / 4);
  return CeilDiv(bytes, step) * step;
}

std::shared_ptr<void> MapPages(int64_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  madvise(pages, size, MADV_HUGEPAGE);
  return {pages, [size](void* mapped) { munmap(mapped, size); }};
}

}  // namespace

absl::StatusOr<Buffer> PinnedBuffers::Allocate(int64_t bytes) {
  const bool suits =
      gpu_ != nullptr && bytes >= kernels::kLeastPinnedBytes && bytes <= kMostBlockBytes;
  Blocks taken = suits ? Take(bytes) : Blocks();
  if (taken.empty()) return Buffer::Allocate(bytes);
  const auto block = taken.begin();
  {
    const MutexLock lock(mutex_);
    lent_.splice(lent_.end(), taken);
  }
  // The pages stay mapped even if the buffer outlives this object.
  const auto give_back = [self = weak_from_this(), block, pages = block->pages](void*) {
    if (const auto buffers = self.lock()) buffers->Return(block);
  };
  void* data = block->pages.get();
  return Buffer(std::shared_ptr<void>(data, give_back), data, bytes);
}

PinnedBuffers::Blocks PinnedBuffers::Take(int64_t bytes) {
  const int64_t size = BlockSizeFor(bytes);
  Blocks taken;
  {
    const MutexLock lock(mutex_);
    const auto fit = std::ranges::find(idle_, size, &Block::size);
    if (fit != idle_.end()) {
      fit->charge.ShrinkTo(size - bytes);
      taken.splice(taken.end(), idle_, fit);
      return taken;
    }
  }
  std::call_once(registered_, [this] { budget_.AddCache(weak_from_this(), /*first=*/true); });
  Block& block = taken.emplace_back(budget_, size);
  // The excess cannot give way while the block is in use, so it is taken only from ample room.
  if (block.charge.GrowIfFree(size - bytes, /*headroom=*/4 * size)) block.pages = MapPages(size);
  if (block.pages != nullptr) {
    block.pin = gpu_->Pin({static_cast<std::byte*>(block.pages.get()), static_cast<size_t>(size)});
  }
  if (block.pin == nullptr) taken.clear();
  return taken;
}

void PinnedBuffers::Return(Blocks::iterator block) {
  Blocks dropped;
  const MutexLock lock(mutex_);
  block->idle_since = Clock::now();
  Blocks& place = block->charge.GrowIfFree(block->size) ? idle_ : dropped;
  place.splice(place.begin(), lent_, block);
}

void PinnedBuffers::DropUnused(Clock::time_point now) {
  Blocks dropped;
  const MutexLock lock(mutex_);
  while (!idle_.empty() && now - idle_.back().idle_since >= kIdleTime) {
    dropped.splice(dropped.end(), idle_, std::prev(idle_.end()));
  }
}

bool PinnedBuffers::EvictOne() {
  Blocks dropped;
  const MutexLock lock(mutex_);
  if (!idle_.empty()) dropped.splice(dropped.end(), idle_, std::prev(idle_.end()));
  return !dropped.empty();
}

}  // namespace matlane::server
