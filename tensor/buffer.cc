#include "matlane/buffer.h"

#include "base/allocator.h"
#include "base/status.h"
#include "tensor/sizes.h"

namespace matlane {

absl::StatusOr<Buffer> Buffer::Allocate(int64_t size) {
  if (size == 0) return Buffer();

  std::shared_ptr<void> block = size > 0 ? AllocateBlock(size) : nullptr;
  if (block == nullptr) return Exhausted("cannot allocate ", FormatBytes(size), " of host memory");
  void* data = block.get();
  return Buffer(std::move(block), data, size);
}

}  // namespace matlane
