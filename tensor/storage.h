// Where a server's buffers lie, who pays for them, and what is derived from them.

#ifndef MATLANE_TENSOR_STORAGE_H_
#define MATLANE_TENSOR_STORAGE_H_

#include <algorithm>
#include <any>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "base/spare_threads.h"
#include "matlane/buffer.h"

namespace matlane {

// An allocation in a device's own memory. Any thread may use and destroy it, though not while a
// batch writes to it. Both copies are complete on return.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  virtual std::byte* address() const = 0;
  virtual absl::Status Upload(std::span<const std::byte> host) = 0;
  virtual absl::Status Download(std::span<std::byte> host) const = 0;
};

// What is derived, and with which parameters. The text must be a literal.
using DerivedKey = std::pair<std::string_view, std::array<int64_t, 4>>;

// Who reads a resident buffer. Only what the host reads has a copy there, beside a GPU's.
enum class Readers { kKernels, kKernelsAndHost };

// Makes buffers resident, and charges them to one owner for as long as they live. Thread-safe.
class Allocator {
 public:
  virtual ~Allocator() = default;

  // The bytes of a host buffer, where the device computes. One that is empty, or there already, is
  // returned as it is.
  virtual absl::StatusOr<Buffer> MakeResident(Buffer buffer, Readers readers) = 0;

  // Uninitialised host memory for a cache. It is refused rather than take anything else's place.
  virtual absl::StatusOr<Buffer> AllocateIfFree(int64_t bytes) = 0;

  // It pays for what `anchor` remembers under `key`, and drops that when memory runs short.
  virtual void MarkEvictable(const std::weak_ptr<Storage>& anchor, const DerivedKey& key) = 0;

  // Whether its buffers are the server's own, for every caller to use at no cost.
  virtual bool communal() const = 0;
};

// Payment for memory, until it is destroyed or released.
class Charge {
 public:
  // `payer` is only ever compared. It is null if the memory is communal.
  Charge(const Allocator* payer, bool lasting) : payer(payer), lasting(lasting) {}
  virtual ~Charge() = default;

  virtual void Release() = 0;

  const Allocator* const payer;
  // False for a tensor on its way to or from a client.
  const bool lasting;
};

// The bytes behind a server's Buffer: on the host, on a device, in both places, or not computed
// yet. Once computed they never change, unless they are exposed. It lives as long as any copy of
// the buffer. Thread-safe.
class Storage : public std::enable_shared_from_this<Storage> {
 public:
  struct Parts {
    // Empty if the bytes are not on the host.
    Buffer host;
    std::unique_ptr<DeviceMemory> device;
    std::shared_ptr<Charge> charge;
    // Set if it is resident, and so keeps what is derived from it.
    std::shared_ptr<Allocator> allocator;
    // It leads the index arrays of a sparse tensor that is known to be canonical.
    bool canonical_indices = false;
    // A client can write to it at any time. Whatever must read the same bytes twice needs a copy.
    bool exposed = false;
  };

  Storage(int64_t size, Parts parts) : size_(size), parts_(std::move(parts)) {}

  // A buffer over a new storage. With no parts, it stands for a value that steps will compute.
  static Buffer New(int64_t size, Parts parts) {
    return std::make_shared<Storage>(size, std::move(parts))->buffer();
  }

  Buffer buffer() { return {shared_from_this(), parts_.host.data(), size_, this}; }

  bool pending() const { return parts_.host.size() == 0 && parts_.device == nullptr; }
  const Buffer& host() const { return parts_.host; }
  const DeviceMemory* device() const { return parts_.device.get(); }
  const std::shared_ptr<Charge>& charge() const { return parts_.charge; }
  Allocator* allocator() const { return parts_.allocator.get(); }
  bool canonical_indices() const { return parts_.canonical_indices; }
  bool exposed() const { return parts_.exposed; }

  // Null unless a T is remembered under `key`.
  template <typename T>
  std::shared_ptr<const T> Recall(const DerivedKey& key) const {
    const MutexLock lock(mutex_);
    const auto found = derived_.find(key);
    return found == derived_.end() ? nullptr
                                   : std::any_cast<std::shared_ptr<const T>>(found->second);
  }

  // Returns the first value that was given for `key`. The value's buffers must be resident, which
  // pays for them, and must not include this one, which would then never be freed. Callers choose
  // some keys' numbers, so past a few keys of one name, another of those is forgotten.
  template <typename T>
  std::shared_ptr<const T> Remember(const DerivedKey& key, T value) {
    const auto shared = std::make_shared<const T>(std::move(value));
    decltype(derived_)::node_type forgotten;
    const MutexLock lock(mutex_);
    const auto entry = derived_.try_emplace(key, shared).first;
    const auto first = derived_.lower_bound({key.first, {INT64_MIN}});
    if (std::distance(first, derived_.upper_bound({key.first, {INT64_MAX}})) > kMostKeysOfAName) {
      forgotten = derived_.extract(first != entry ? first : std::next(first));
    }
    return std::any_cast<std::shared_ptr<const T>>(entry->second);
  }

  // Those who have recalled the value keep it.
  void Forget(const DerivedKey& key) {
    decltype(derived_)::node_type forgotten;
    const MutexLock lock(mutex_);
    forgotten = derived_.extract(key);
  }

 private:
  static constexpr int kMostKeysOfAName = 8;

  const int64_t size_;
  const Parts parts_;
  mutable Mutex mutex_;
  std::map<DerivedKey, std::any> derived_ ABSL_GUARDED_BY(mutex_);
};

inline bool IsPending(const Buffer& buffer) {
  return buffer.storage() != nullptr && buffer.storage()->pending();
}

inline bool IsExposed(const Buffer& buffer) {
  return buffer.storage() != nullptr && buffer.storage()->exposed();
}

// Null unless the buffer is resident.
inline Storage* ResidentStorage(const Buffer& buffer) {
  Storage* storage = buffer.storage();
  return storage != nullptr && storage->allocator() != nullptr ? storage : nullptr;
}

// Null unless the buffer is in a device's own memory.
inline std::byte* DeviceAddress(const Buffer& buffer) {
  const Storage* storage = buffer.storage();
  return storage != nullptr && storage->device() != nullptr ? storage->device()->address()
                                                            : nullptr;
}

inline bool IsOnHost(const Buffer& buffer) {
  return buffer.data() != nullptr || buffer.size() == 0;
}

// Copies its bytes from the host, or else from the device, which may wait.
inline absl::Status CopyBytes(const Buffer& from, const Buffer& to) {
  if (!IsOnHost(from)) return from.storage()->device()->Download(to.as<std::byte>());
  ScanInPieces(from.size(), 1, [&](int64_t begin, int64_t end) {
    std::copy(from.data() + begin, from.data() + end, to.data() + begin);
  });
  return absl::OkStatus();
}

// A copy in the host's own memory.
inline absl::StatusOr<Buffer> PrivateCopy(const Buffer& buffer) {
  absl::StatusOr<Buffer> copy = Buffer::Allocate(buffer.size());
  if (!copy.ok()) return copy;
  absl::Status status = CopyBytes(buffer, *copy);
  if (!status.ok()) return status;
  return copy;
}

// The buffer if it is on the host, and otherwise a copy.
inline absl::StatusOr<Buffer> Fetch(const Buffer& buffer) {
  return IsOnHost(buffer) ? buffer : PrivateCopy(buffer);
}

// Equal for copies of one buffer, and for no other that is alive.
using BufferId = std::pair<const void*, int64_t>;
inline BufferId IdentityOf(const Buffer& buffer) {
  if (buffer.storage() != nullptr) return {buffer.storage(), buffer.size()};
  return {buffer.data(), buffer.size()};
}

}  // namespace matlane

#endif  // MATLANE_TENSOR_STORAGE_H_
