#include "matlane/buffer.h"

#include <sys/mman.h>

#include <cstdlib>

#include "tensor/sizes.h"
#include "tensor/status.h"

namespace matlane {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = 2 << 20;

// From this size malloc maps fresh pages every time, and huge ones fault in three times as fast.
constexpr int64_t kHugePageThreshold = 32 << 20;

}  // namespace

absl::StatusOr<Buffer> Buffer::Allocate(int64_t size) {
  if (size == 0) return Buffer();
  const bool huge = size >= kHugePageThreshold;
  void* data = nullptr;
  if (size < 0 || posix_memalign(&data, huge ? kHugePage : kCacheLine, size) != 0) {
    return Exhausted("cannot allocate ", FormatBytes(size), " of host memory");
  }
  if (huge) madvise(data, size, MADV_HUGEPAGE);
  return Buffer(std::shared_ptr<void>(data, &std::free), data, size);
}

}  // namespace matlane
