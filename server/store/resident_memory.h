#ifndef MATLANE_SERVER_STORE_RESIDENT_MEMORY_H_
#define MATLANE_SERVER_STORE_RESIDENT_MEMORY_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "kernels/backend.h"
#include "matlane/tensor.h"
#include "server/queue/memory_budget.h"
#include "server/store/pinned_buffers.h"
#include "tensor/reserve.h"
#include "tensor/storage.h"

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
class ResidentMemory final : public Allocator,
                             public MemoryBudget::Cache,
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
  // Bytes that are on a GPU alone count only towards a team's own quota.
  ResidentMemory(kernels::Backend& backend, MemoryBudget& budget, MemoryBudget& all_residents,
                 Owner owner = Owner::kTeam);

  // Uninitialised host memory, already paid for, for a tensor of this outline.
  absl::StatusOr<Tensor> Allocate(const Tensor& outline, Place place);

  // Memory for a batch to fill, already paid for. With kDevice and a GPU, none of it is the host's.
  absl::StatusOr<Buffer> AllocateOutput(int64_t bytes, Place place);

  // Where the memory of Place::kHost comes from, and that of results which are sent.
  PinnedBuffers& in_transit() const { return *in_transit_; }

  // Whether the residents' share could take so many more bytes now. It reserves nothing.
  absl::Status CheckRoomInShare(int64_t bytes);

  // Arrays that another team pays for are copied, so that nobody can keep another's quota full.
  absl::StatusOr<Resident> Keep(const Checked& given, Place place);

  absl::StatusOr<Buffer> MakeResident(Buffer buffer, Readers readers) override;
  absl::StatusOr<Buffer> AllocateIfFree(int64_t bytes) override;
  void MarkEvictable(const std::weak_ptr<Storage>& anchor, const DerivedKey& key) override;
  bool communal() const override { return owner_ == Owner::kServer; }

  bool EvictOne() override;

  // Whether keeping a buffer copies it: if it is exposed, or would be at the wrong expense.
  bool NeedsCopy(const Buffer& buffer, Place place) const;

 private:
  struct Reservations;

  absl::Status ResizeInShare(MemoryBudget::Reservation& in_share, int64_t bytes);
  absl::StatusOr<std::shared_ptr<Charge>> NewCharge(int64_t bytes, Place place);
  absl::StatusOr<std::shared_ptr<Charge>> NewDeviceCharge(int64_t bytes);
  absl::StatusOr<Buffer> NewBuffer(int64_t bytes, Place place);
  absl::StatusOr<std::unique_ptr<DeviceMemory>> AllocateOnDevice(int64_t bytes);
  // A host buffer and its charge, which is a new one unless the buffer is paid for.
  absl::StatusOr<Storage::Parts> Paid(const Buffer& buffer, Place place);
  // The buffer, paid for.
  absl::StatusOr<Buffer> Hold(const Buffer& buffer, Place place);
  // The buffer, or a copy if it needs one.
  absl::StatusOr<Buffer> OwnedOrCopied(const Buffer& buffer, Place place);
  absl::StatusOr<Buffer> KeepValues(const Buffer& values);
  // Whether a resident buffer of this size that only kernels read is on the device alone.
  bool LeavesTheHost(int64_t bytes) const;

  kernels::Backend& backend_;
  MemoryBudget& budget_;
  MemoryBudget& all_residents_;
  const Owner owner_;
  const std::shared_ptr<PinnedBuffers> in_transit_;
  Mutex mutex_;
  std::vector<std::pair<std::weak_ptr<Storage>, DerivedKey>> evictable_ ABSL_GUARDED_BY(mutex_);
  std::once_flag registered_;
};

// Checks a tensor as any operand is checked, and sorts and sums it if it is sparse. One whose dtype
// cannot hold its duplicates' sums stays as it is, since a call may widen it first.
absl::StatusOr<Checked> CheckedForKeeping(const char* name, const Tensor& tensor,
                                          const Reserve& reserve);

// The tensor with its elements on the host. Those on the device alone are copied, which may wait.
absl::StatusOr<Tensor> FetchElements(Tensor tensor, const Reserve& reserve);

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_RESIDENT_MEMORY_H_
