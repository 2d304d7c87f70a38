#ifndef MATLANE_BASE_ALLOCATOR_H_
#define MATLANE_BASE_ALLOCATOR_H_

#include <cstddef>
#include <memory>
#include <vector>

namespace matlane {

inline constexpr size_t kHugePage = 2 << 20;

// Keeps freed memory for reuse, since faulting in a fresh result costs more than a sparse kernel
// does: up to 256 MiB of AllocateBlock's large blocks, and all else below 32 MiB in malloc. It
// affects the whole process: call it from main().
void PoolFreedMemory();

// Gives all that back to the system.
void ReleasePooledMemory();

// Uninitialised and aligned to a cache line, or null if there is no memory.
std::shared_ptr<void> AllocateBlock(size_t bytes);

// Asks for huge pages behind what is untouched of a block that is sure to span one. They fault in
// three times as fast, and scattered reads of them miss the TLB less often.
void AdviseHugePages(void* data, size_t bytes);

// An empty vector with room for `capacity` elements, for lists that grow with a call's data.
template <typename T>
std::vector<T> ReservedVector(size_t capacity) {
  std::vector<T> vector;
  vector.reserve(capacity);
  AdviseHugePages(vector.data(), capacity * sizeof(T));
  return vector;
}

}  // namespace matlane

#endif  // MATLANE_BASE_ALLOCATOR_H_
