#ifndef MATLANE_TENSOR_ALLOCATOR_H_
#define MATLANE_TENSOR_ALLOCATOR_H_

#include <cstddef>
#include <vector>

namespace matlane {

// Makes malloc keep freed blocks of up to 32 MiB for reuse, since faulting in a fresh result costs
// more than a sparse kernel does. It affects the whole process: call it from main().
void PoolFreedMemory();

// Asks for huge pages behind an untouched block, if it is too large to have come from that pool.
// They fault in three times as fast.
void AdviseHugePages(void* data, size_t bytes);

// An empty vector with room for `capacity` elements, for lists that grow with a call's data.
template <typename T>
std::vector<T> ReservedVector(size_t capacity) {
  std::vector<T> vector;
  vector.reserve(capacity);
  AdviseHugePages(vector.data(), capacity * sizeof(T));
  return vector;
}

template <typename T>
std::vector<T> ZeroedVector(size_t size) {
  std::vector<T> vector = ReservedVector<T>(size);
  vector.resize(size);
  return vector;
}

}  // namespace matlane

#endif  // MATLANE_TENSOR_ALLOCATOR_H_
