#ifndef MATLANE_SERVER_STORE_RESIDENT_MEMORY_H_
#define MATLANE_SERVER_STORE_RESIDENT_MEMORY_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "kernels/backend.h"
#include "kernels/residency.h"
#include "matlane/tensor.h"
#include "server/queue/memory_budget.h"
#include "tensor/reserve.h"

namespace matlane::server {

// A tensor that may go into the store. Its buffers pay for themselves, for as long as anything
// shares them.
struct Resident {
  Tensor tensor;
  // Pays for its entry, so that views and empty tensors are not free.
  std::shared_ptr<void> entry_charge;
  // Whose budget that is.
  const MemoryBudget* owner = nullptr;
};

// A tensor from a client or a file that has passed every check.
struct Checked {
  Tensor tensor;
  // False for a sparse tensor that is still as it was given.
  bool canonical = true;
};

// Makes tensors resident at one owner's expense. Create it as a shared_ptr. Thread-safe.
class ResidentMemory final : public kernels::Housing,
                             public std::enable_shared_from_this<ResidentMemory> {
 public:
  enum class Place {
    // Ready for kernels, in the residents' share of memory. A canonical sparse tensor keeps what is
    // derived from it.
    kDevice,
    // As it is, on its way to or from a client, in the calls' share.
    kHost,
  };
  enum class Owner { kTeam, kServer };

  // Every byte is reserved in `budget`, and those in the residents' share in `all_residents` too.
  // It becomes the reclaimer of a team's budget.
  ResidentMemory(kernels::Backend& backend, MemoryBudget& budget, MemoryBudget& all_residents,
                 Owner owner = Owner::kTeam);

  // Uninitialised host memory, already paid for, for a tensor of this outline.
  absl::StatusOr<Tensor> Allocate(const Tensor& outline, Place place);

  // If `work` is yet to fill the tensor, it is told to leave it on the device. Arrays that another
  // team pays for are copied, so that nobody can keep another's quota full.
  absl::StatusOr<Resident> Keep(const Checked& given, Place place, kernels::Work* work = nullptr);

  absl::StatusOr<Buffer> Settle(Buffer buffer) override;
  bool communal() const override { return owner_ == Owner::kServer; }
  void NoteBorrowed(const std::weak_ptr<kernels::Residency>& anchor,
                    const kernels::DerivedKey& key) override;

 private:
  struct Charge;

  absl::StatusOr<std::shared_ptr<void>> NewCharge(int64_t bytes, Place place);
  absl::StatusOr<Buffer> NewBuffer(int64_t bytes, Place place);
  absl::StatusOr<std::unique_ptr<kernels::DeviceCopy>> NewDeviceCopy(int64_t bytes);
  // Gives `parts` the buffer's charge, which is a new one unless the buffer is paid for.
  absl::StatusOr<Buffer> Attach(const Buffer& buffer, kernels::Residency::Parts parts, Place place);
  absl::StatusOr<Buffer> Hold(const Buffer& buffer, Place place);
  // The buffer, or a copy if keeping it there would be at the wrong expense.
  absl::StatusOr<Buffer> OwnedOrCopied(const Buffer& buffer, Place place);
  absl::StatusOr<Buffer> SettleOutput(Buffer& output);
  // Drops one thing that it derived from another team's tensor. False if there is none.
  bool ForgetBorrowed();

  kernels::Backend& backend_;
  MemoryBudget& budget_;
  MemoryBudget& all_residents_;
  const Owner owner_;
  Mutex mutex_;
  std::vector<std::pair<std::weak_ptr<kernels::Residency>, kernels::DerivedKey>> borrowed_
      ABSL_GUARDED_BY(mutex_);
};

// Checks a tensor as any operand is checked, and sorts and sums it if it is sparse. One whose dtype
// cannot hold its duplicates' sums stays as it is, since a call may widen it first.
absl::StatusOr<Checked> CheckedForKeeping(const char* name, const Tensor& tensor,
                                          const Reserve& reserve);

// Brings a tensor's elements to the host, if they are on the device alone. It may wait.
absl::Status FetchElements(const Tensor& tensor);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_RESIDENT_MEMORY_H_
