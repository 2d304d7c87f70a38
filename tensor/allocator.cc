#include "tensor/allocator.h"

#include <malloc.h>
#include <sys/mman.h>

#include <memory>

namespace matlane {
namespace {

// The most that glibc allows.
constexpr int kLargestPooledBlock = 32 << 20;
constexpr size_t kHugePage = 2 << 20;

}  // namespace

void PoolFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, kLargestPooledBlock);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
}

void AdviseHugePages(void* data, size_t bytes) {
  if (bytes >= kLargestPooledBlock && std::align(kHugePage, kHugePage, data, bytes) != nullptr) {
    madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

}  // namespace matlane
