#ifndef MATLANE_SERVER_STORE_RESIDENT_MEMORY_H_
#define MATLANE_SERVER_STORE_RESIDENT_MEMORY_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "kernels/residency.h"
#include "matlane/tensor.h"
#include "server/queue/memory_budget.h"

namespace matlane::server {

// A tensor that may go into the store. Its buffers pay for themselves, for as long as anything
// shares them.
struct Resident {
  Tensor tensor;
  // Pays for its entry, so that views and empty tensors are not free.
  std::shared_ptr<void> entry_charge;
};

// Makes tensors resident at one owner's expense. Create it as a shared_ptr. Thread-safe.
class ResidentMemory final : public kernels::Housing,
                             public std::enable_shared_from_this<ResidentMemory> {
 public:
  enum class Place {
    // Ready for kernels. A sparse tensor must be canonical, and keeps what is derived from it.
    kDevice,
    // As it is, on its way to or from a client.
    kHost,
  };

  // Every byte is reserved in the `owner`'s budget, and in `all_residents`.
  ResidentMemory(kernels::Backend& backend, MemoryBudget& owner, MemoryBudget& all_residents)
      : backend_(backend), owner_(owner), all_residents_(all_residents) {}

  // Uninitialised host memory, already paid for, for a tensor of this outline.
  absl::StatusOr<Tensor> Allocate(const Tensor& outline, Place place);

  // If `work` is yet to fill the tensor, it is told to leave it on the device.
  absl::StatusOr<Resident> Keep(const Tensor& tensor, Place place, kernels::Work* work = nullptr);

  absl::StatusOr<Buffer> Settle(Buffer buffer) override;

 private:
  absl::StatusOr<std::shared_ptr<void>> Charge(int64_t bytes);
  // Adds a charge to `parts`, unless the buffer is paid for.
  absl::StatusOr<Buffer> Attach(const Buffer& buffer, kernels::Residency::Parts parts);
  absl::StatusOr<Buffer> Hold(const Buffer& buffer);
  absl::StatusOr<Buffer> SettleOutput(Buffer& output);

  kernels::Backend& backend_;
  MemoryBudget& owner_;
  MemoryBudget& all_residents_;
};

// Checks a tensor as any operand is checked, and sorts and sums it if it is sparse. That stops
// early if `cancelled` comes to be true.
absl::StatusOr<Tensor> CheckedForKeeping(const char* name, const Tensor& tensor,
                                         MemoryBudget::Reservation& scratch,
                                         const std::atomic<bool>& cancelled = false);

// Brings a tensor's elements to the host, if they are on the device alone. It may wait.
absl::Status FetchElements(const Tensor& tensor);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_RESIDENT_MEMORY_H_
