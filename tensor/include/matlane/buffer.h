#ifndef MATLANE_BUFFER_H_
#define MATLANE_BUFFER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"

namespace matlane {

class Storage;

// Reference-counted memory. Copies share the bytes, so write only before sharing.
class Buffer {
 public:
  Buffer() = default;

  // `owner` keeps the `size` bytes at `data` alive. With a null owner, the caller must.
  Buffer(std::shared_ptr<void> owner, void* data, int64_t size)
      : owner_(std::move(owner)), data_(static_cast<std::byte*>(data)), size_(size) {}

  // Inside a server: all of a storage. `data` is null unless its bytes are on the host.
  Buffer(std::shared_ptr<void> owner, void* data, int64_t size, Storage* storage)
      : Buffer(std::move(owner), data, size) {
    storage_ = storage;
  }

  // Uninitialised bytes, aligned to 64. RESOURCE_EXHAUSTED if the system has none.
  static absl::StatusOr<Buffer> Allocate(int64_t size);

  // Takes over a std::vector or std::string without copying its elements.
  template <typename Container>
  static Buffer Adopt(Container container) {
    auto owner = std::make_shared<Container>(std::move(container));
    return Buffer(owner, owner->data(), owner->size() * sizeof(*owner->data()));
  }

  std::byte* data() const { return data_; }
  int64_t size() const { return size_; }
  const std::shared_ptr<void>& owner() const { return owner_; }
  // Null for plain host memory, which is all that a client has.
  Storage* storage() const { return storage_; }

  template <typename T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data_), static_cast<size_t>(size_) / sizeof(T)};
  }

 private:
  std::shared_ptr<void> owner_;
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
  Storage* storage_ = nullptr;
};

}  // namespace matlane

#endif  // MATLANE_BUFFER_H_
