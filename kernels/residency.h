// Buffers that outlive calls, and what is kept with them.

#ifndef MATLANE_KERNELS_RESIDENCY_H_
#define MATLANE_KERNELS_RESIDENCY_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "matlane/buffer.h"

namespace matlane::kernels {

// A resident buffer's place in a device's own memory. Any thread may use and destroy it, though not
// while a batch writes to it. Both copies are complete on return.
class DeviceCopy {
 public:
  virtual ~DeviceCopy() = default;

  virtual std::byte* address() const = 0;
  virtual absl::Status Upload(std::span<const std::byte> host) = 0;
  virtual absl::Status Download(std::span<std::byte> host) const = 0;
};

class Residency;

// What is derived, and with which parameters. The text must be a literal.
using DerivedKey = std::pair<std::string_view, std::array<int64_t, 3>>;

// Makes buffers resident, and charges them to a budget for as long as they live. Thread-safe.
class Housing {
 public:
  // While it lives, its thread works for the owner of `housing`.
  class Caller {
   public:
    explicit Caller(Housing& housing) : outer_(std::exchange(callers_housing_, &housing)) {}
    Caller(const Caller&) = delete;
    Caller& operator=(const Caller&) = delete;
    ~Caller() { callers_housing_ = outer_; }

   private:
    Housing* const outer_;
  };

  virtual ~Housing() = default;

  // The same bytes with a Residency, and on the device if that has memory of its own. A buffer that
  // is empty, or there already, is returned as it is.
  virtual absl::StatusOr<Buffer> Settle(Buffer buffer) = 0;

  // Whether its buffers are the server's own, for every caller to use at no cost.
  virtual bool communal() const { return false; }

  // Where what this thread derives from this housing's buffers belongs.
  Housing& Payer() { return callers_housing_ == nullptr || communal() ? *this : *callers_housing_; }

  // It pays for what another housing's `anchor` remembers under `key`, and may have that forgotten.
  virtual void NoteBorrowed(const std::weak_ptr<Residency>& /*anchor*/, const DerivedKey& /*key*/) {
  }

 private:
  static inline thread_local Housing* callers_housing_ = nullptr;
};

// What is kept with a buffer whose bytes never change. It lives as long as any copy of the buffer.
// Thread-safe.
class Residency : public std::enable_shared_from_this<Residency> {
 public:
  using Key = DerivedKey;

  struct Parts {
    // Null if the buffer just waits in host memory, in which case nothing is derived from it.
    std::shared_ptr<Housing> housing;
    // Whatever pays for the buffer.
    std::shared_ptr<void> charge;
    std::unique_ptr<DeviceCopy> device_copy;
    // A batch writes the device copy, and the host's bytes mean nothing until they are fetched.
    bool device_only = false;
    // The buffer leads the index arrays of a sparse tensor that is known to be canonical.
    bool canonical_indices = false;
  };

  // The same bytes, with a Residency of their own.
  static Buffer Attach(const Buffer& buffer, Parts parts) {
    auto residency = std::shared_ptr<Residency>(new Residency(buffer, std::move(parts)), Owner());
    return {std::move(residency), buffer.data(), buffer.size()};
  }

  // Null unless the buffer is resident.
  static Residency* Of(const Buffer& buffer) {
    if (std::get_deleter<Owner>(buffer.owner()) == nullptr) return nullptr;
    return static_cast<Residency*>(buffer.owner().get());
  }

  // Where the device has the buffer, or null.
  static std::byte* DeviceAddress(const Buffer& buffer) {
    const Residency* residency = Of(buffer);
    if (residency == nullptr || residency->parts_.device_copy == nullptr) return nullptr;
    return residency->parts_.device_copy->address();
  }

  bool housed() const { return parts_.housing != nullptr; }
  Housing& housing() const { return *parts_.housing; }
  const std::shared_ptr<void>& charge() const { return parts_.charge; }
  bool canonical_indices() const { return parts_.canonical_indices; }

  // Makes the host's bytes valid. It may wait for the device.
  absl::Status Fetch() {
    const MutexLock lock(fetch_mutex_);
    if (!unfetched_) return absl::OkStatus();
    absl::Status status = parts_.device_copy->Download(bytes_.as<std::byte>());
    unfetched_ = !status.ok();
    return status;
  }

  // Null unless something is remembered under `key`, which decides its type.
  template <typename T>
  std::shared_ptr<const T> Recall(const Key& key) const {
    const MutexLock lock(derived_mutex_);
    const auto found = derived_.find(key);
    return found == derived_.end() ? nullptr : std::static_pointer_cast<const T>(found->second);
  }

  // Returns the first value that was given for `key`. The value's buffers must be settled, which
  // pays for them, and must not include this one, which would then never be freed.
  template <typename T>
  std::shared_ptr<const T> Remember(const Key& key, T value) {
    const auto shared = std::make_shared<const T>(std::move(value));
    const MutexLock lock(derived_mutex_);
    return std::static_pointer_cast<const T>(derived_.try_emplace(key, shared).first->second);
  }

  // Those who have recalled the value keep it.
  void Forget(const Key& key) {
    decltype(derived_)::node_type forgotten;
    const MutexLock lock(derived_mutex_);
    forgotten = derived_.extract(key);
  }

 private:
  // Its type is how a buffer's owner is known to be a Residency.
  struct Owner : std::default_delete<Residency> {};

  Residency(Buffer bytes, Parts parts)
      : parts_(std::move(parts)), bytes_(std::move(bytes)), unfetched_(parts_.device_only) {}

  const Parts parts_;
  const Buffer bytes_;
  Mutex fetch_mutex_;
  bool unfetched_ ABSL_GUARDED_BY(fetch_mutex_);
  mutable Mutex derived_mutex_;
  std::map<Key, std::shared_ptr<const void>> derived_ ABSL_GUARDED_BY(derived_mutex_);
};

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_RESIDENCY_H_
