#include "matlane/buffer.h"

#include <cstdlib>

#include "tensor/allocator.h"
#include "tensor/sizes.h"
#include "tensor/status.h"

namespace matlane {
namespace {

constexpr int64_t kCacheLine = 64;

}  // namespace

absl::StatusOr<Buffer> Buffer::Allocate(int64_t size) {
  if (size == 0) return Buffer();

  void* data = nullptr;
  if (size < 0 || posix_memalign(&data, kCacheLine, size) != 0) {
    return Exhausted("cannot allocate ", FormatBytes(size), " of host memory");
  }
  AdviseHugePages(data, size);
  return Buffer(std::shared_ptr<void>(data, &std::free), data, size);
}

}  // namespace matlane
