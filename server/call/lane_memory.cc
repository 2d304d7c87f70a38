#include "server/call/lane_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "proto/lane.h"
#include "tensor/sizes.h"

namespace matlane::server {
namespace {

// How long an unused memory stays. Making it again, at about 1 GB/s, should cost little to a client
// that calls less often, but meanwhile another lane may find no room for its own.
Clock::duration IdleTime(int64_t bytes) {
  constexpr int64_t kBytesForEachSecond = 16 << 20;
  constexpr int64_t kMostSeconds = 8;
  return std::chrono::seconds(std::min(CeilDiv(bytes, kBytesForEachSecond), kMostSeconds));
}

// A new memory is larger by this part, so that calls that grow slowly do not each need one.
constexpr int64_t kSlackShare = 4;

}  // namespace

// A mapped memory file, paid for.
class LaneMemory::File {
 public:
  explicit File(MemoryBudget& budget) : charge_(budget) {}

  ~File() {
    if (data_ == MAP_FAILED) return;
    pin.reset();
    // The client's mapping would keep the pages, which nobody would pay for.
    if (!given_away) {
      header().alive = 0;
      madvise(data_, size(), MADV_REMOVE);
    }
    munmap(data_, size());
  }

  bool Open(int64_t bytes, int64_t headroom) {
    if (!charge_.GrowIfFree(bytes, headroom)) return false;
    unsent = Descriptor(memfd_create("matlane-lane", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    // A client that could shrink it would end the server with SIGBUS.
    if (!unsent.valid() || fallocate(unsent.get(), 0, 0, bytes) != 0 ||
        fcntl(unsent.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
      return false;
    }
    data_ =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, unsent.get(), 0);
    if (data_ == MAP_FAILED) return false;
    header().alive = 1;
    return true;
  }

  void* data() const { return data_; }
  int64_t size() const { return charge_.bytes(); }
  SharedHeader& header() const { return *static_cast<SharedHeader*>(data_); }

  std::shared_ptr<void> pin;
  Descriptor unsent;
  bool given_away = false;

 private:
  MemoryBudget::Reservation charge_;
  void* data_ = MAP_FAILED;
};

std::shared_ptr<LaneMemory::File> LaneMemory::NewFile(int64_t bytes) {
  if (bytes < kSharedAlignment || bytes > most_bytes_) return nullptr;
  std::call_once(registered_, [this] { budget_.AddCache(weak_from_this(), /*first=*/true); });
  const int64_t page = getpagesize();
  auto file = std::make_shared<File>(budget_);
  const int64_t size = CeilDiv(std::min(bytes + bytes / kSlackShare, most_bytes_), page) * page;
  // Claimed memories do not give way, so they must always leave room for calls.
  if (!file->Open(size, /*headroom=*/2 * most_bytes_)) return nullptr;
  if (gpu_ != nullptr && size >= kernels::kLeastPinnedBytes) {
    file->pin = gpu_->Pin({static_cast<std::byte*>(file->data()), static_cast<size_t>(size)});
  }
  return file;
}

Buffer LaneMemory::Use(Slot& slot) {
  if (slot.file == nullptr) return {};
  slot.used = Clock::now();
  return {slot.file, slot.file->data(), slot.file->size()};
}

Descriptor LaneMemory::NewOperands(int64_t bytes) {
  MutexLock lock(mutex_);
  std::shared_ptr<File> file = std::move(operands_.file);
  lock.unlock();
  file.reset();
  file = NewFile(bytes);
  if (file == nullptr) return Descriptor();
  file->header().claimed = 1;
  Descriptor descriptor = std::move(file->unsent);
  lock.lock();
  operands_ = {std::move(file), Clock::now()};
  return descriptor;
}

Buffer LaneMemory::Operands() {
  const MutexLock lock(mutex_);
  return Use(operands_);
}

Buffer LaneMemory::IdleResults(int64_t bytes) {
  const MutexLock lock(mutex_);
  const bool fits = results_.file.use_count() == 1 && results_.file->size() >= bytes;
  return fits ? Use(results_) : Buffer();
}

Buffer LaneMemory::NewResults(int64_t bytes) {
  MutexLock lock(mutex_);
  if (bytes > most_bytes_ || results_.file.use_count() > 1) return {};
  std::shared_ptr<File> file = std::move(results_.file);
  lock.unlock();
  file.reset();
  file = NewFile(bytes);
  lock.lock();
  // Another call may have made one meanwhile.
  if (results_.file != nullptr) return {};
  results_.file = std::move(file);
  return Use(results_);
}

void LaneMemory::ClaimResults() {
  const MutexLock lock(mutex_);
  SharedHeader::Of(Use(results_)).claimed = 1;
}

Descriptor LaneMemory::TakeResultFile() {
  const MutexLock lock(mutex_);
  return results_.file != nullptr ? std::move(results_.file->unsent) : Descriptor();
}

std::shared_ptr<LaneMemory::File> LaneMemory::TakeIfFree(Slot& slot, bool needed) {
  if (slot.file == nullptr) return nullptr;
  const Clock::time_point now = Clock::now();
  if (slot.file.use_count() > 1) {
    slot.used = now;
    return nullptr;
  }
  const bool claimed = slot.file->header().claimed != 0;
  const Clock::duration idle = needed ? Clock::duration() : IdleTime(slot.file->size());
  return now - slot.used >= (claimed ? patience_ : idle) ? std::move(slot.file) : nullptr;
}

void LaneMemory::DropUnused() {
  MutexLock lock(mutex_);
  const std::shared_ptr<File> dropped[] = {TakeIfFree(operands_, /*needed=*/false),
                                           TakeIfFree(results_, /*needed=*/false)};
  lock.unlock();
}

bool LaneMemory::EvictOne() {
  MutexLock lock(mutex_);
  std::shared_ptr<File> dropped = TakeIfFree(operands_, /*needed=*/true);
  if (dropped == nullptr) dropped = TakeIfFree(results_, /*needed=*/true);
  lock.unlock();
  return dropped != nullptr;
}

bool LaneMemory::AwaitsClient() {
  const MutexLock lock(mutex_);
  return results_.file != nullptr && results_.file->header().claimed != 0;
}

void LaneMemory::GiveAway() {
  const MutexLock lock(mutex_);
  if (results_.file != nullptr) results_.file->given_away = true;
}

}  // namespace matlane::server
