// The loads and stores of machine.h.
//
// Two accesses to a byte race if they come from different threads of one launch, one is a store,
// and no barrier of their common block lies between them. That does not depend on the order in
// which the threads happen to run, nor on whether the result changes.

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "tests/kernels/cuda/emulation/block.h"
#include "tests/kernels/cuda/emulation/device.h"
#include "tests/kernels/cuda/ptx/machine.h"

namespace matlane::emulation::ptx {
namespace {

// Who made an access, and when.
struct Accessor {
  static constexpr uint32_t kNobody = 0;
  // Stands for a load through the read-only cache, which no store of the launch may meet, and for a
  // copy that has not landed.
  static constexpr uint32_t kEveryBlock = ~0U;
  static constexpr uint32_t kSeveralThreads = 2047;

  static Accessor Running() {
    return {blockIdx.x + 1, static_cast<uint32_t>(BarriersPassed()), threadIdx.x};
  }

  bool IsUnorderedWith(const Accessor& later) const {
    return block != kNobody &&
           (block != later.block || (barriers == later.barriers && thread != later.thread));
  }

  // Counts from 1.
  uint32_t block;
  uint32_t barriers : 21;
  uint32_t thread : 11;
};

// What a later access to one byte could race with.
struct History {
  bool Read(const Accessor& now) {
    if (!reader.IsUnorderedWith(now) || now.block == Accessor::kEveryBlock) {
      reader = now;
    } else if (reader.block == now.block) {
      reader.thread = Accessor::kSeveralThreads;
    }
    // Otherwise the reader is in an earlier block, and so races with every later store.
    return !writer.IsUnorderedWith(now);
  }

  bool Write(const Accessor& now) {
    const bool ordered = !writer.IsUnorderedWith(now) && !reader.IsUnorderedWith(now);
    writer = now;
    return ordered;
  }

  Accessor reader;
  Accessor writer;
};

// The histories of the global memory that a launch has touched.
class GlobalHistory {
 public:
  void Clear() {
    pages_.clear();
    recent_ = {};
  }

  // An aligned access never leaves its page.
  History* At(uint64_t address) {
    const uint64_t number = address / kPageBytes;
    Recent& recent = recent_[number % recent_.size()];
    if (recent.number != number) recent = {number, &pages_[number]};
    return &(*recent.page)[address % kPageBytes];
  }

 private:
  static constexpr uint64_t kPageBytes = 256;
  using Page = std::array<History, kPageBytes>;
  struct Recent {
    uint64_t number;
    Page* page;
  };

  std::unordered_map<uint64_t, Page> pages_;
  std::array<Recent, 251> recent_ = {};
};

// Guarded, like all that a kernel touches, by the device's lock.
GlobalHistory& global_history = *new GlobalHistory;
std::vector<History>& shared_history = *new std::vector<History>;
// The block that shared_history is about.
uint32_t shared_block = Accessor::kNobody;

template <bool (History::*kAccess)(const Accessor&)>
void* AccessGlobal(uint64_t address, int bytes, const Accessor& accessor) {
  void* data = reinterpret_cast<void*>(address);
  CheckAccess(data, bytes);
  Require(__asan_region_is_poisoned(data, bytes) == nullptr, "an access past the end of a buffer");
  History* history = global_history.At(address);
  for (int i = 0; i < bytes; ++i) {
    if ((history[i].*kAccess)(accessor)) continue;
    Violation(history[i].reader.block == Accessor::kEveryBlock
                  ? "a launch writes what it reads through the read-only cache"
                  : "a race in global memory");
  }
  return data;
}

template <bool (History::*kAccess)(const Accessor&)>
void* AccessShared(uint32_t offset, int bytes) {
  Require(offset % bytes == 0, "a misaligned access");
  Require(size_t{offset} + bytes <= shared_history.size(), "an access outside shared memory");
  const Accessor accessor = Accessor::Running();
  if (shared_block != accessor.block) {
    shared_block = accessor.block;
    std::fill(shared_history.begin(), shared_history.end(), History{});
  }
  for (int i = 0; i < bytes; ++i) {
    Require((shared_history[offset + i].*kAccess)(accessor), "a race in shared memory");
  }
  return SharedMemoryOfBlock() + offset;
}

constexpr int kCopyBytes = 16;

void SetWriter(size_t offset, const Accessor& writer) {
  for (int i = 0; i < kCopyBytes; ++i) shared_history[offset + i].writer = writer;
}

}  // namespace

void BeginLaunch(size_t shared_bytes) {
  global_history.Clear();
  shared_history.resize(shared_bytes);
  shared_block = Accessor::kNobody;
}

const void* Load(uint64_t address, int bytes) {
  return AccessGlobal<&History::Read>(address, bytes, Accessor::Running());
}

const void* LoadReadOnly(uint64_t address, int bytes) {
  return AccessGlobal<&History::Read>(address, bytes, {Accessor::kEveryBlock});
}

void* Store(uint64_t address, int bytes) {
  return AccessGlobal<&History::Write>(address, bytes, Accessor::Running());
}

const void* LoadShared(uint32_t offset, int bytes) {
  return AccessShared<&History::Read>(offset, bytes);
}

void* StoreShared(uint32_t offset, int bytes) {
  return AccessShared<&History::Write>(offset, bytes);
}

void StartCopyToShared(uint32_t offset, uint64_t address, uint32_t bytes) {
  StartCopy(StoreShared(offset, kCopyBytes), reinterpret_cast<const void*>(address), bytes);
  SetWriter(offset, {Accessor::kEveryBlock});
  // It may read at any time until it lands.
  if (bytes == kCopyBytes) {
    LoadReadOnly(address, kCopyBytes);
  } else {
    for (uint32_t i = 0; i < bytes; ++i) LoadReadOnly(address + i, 1);
  }
}

void AwaitCopiesToShared(int pending_groups) {
  AwaitCopies(pending_groups, [](void* shared) {
    SetWriter(static_cast<char*>(shared) - SharedMemoryOfBlock(), Accessor::Running());
  });
}

void LoadSharedMatrices(bool transposed, uint32_t offset, uint32_t (&words)[4]) {
  const void* row = LoadShared(offset, kCopyBytes);
  // Other lanes get the row, so a store of this thread's needs a barrier too.
  for (int i = 0; i < kCopyBytes; ++i) {
    History& history = shared_history[offset + i];
    history.reader.thread = Accessor::kSeveralThreads;
    Require(!history.writer.IsUnorderedWith(history.reader), "a race in shared memory");
  }
  std::ranges::copy(LoadMatrices(__builtin_return_address(0), transposed, row), words);
}

}  // namespace matlane::emulation::ptx
