#include "server/store/resident_memory.h"

#include <algorithm>

#include "base/status.h"
#include "graph/lowering.h"
#include "graph/ops/checks.h"
#include "tensor/arrays.h"
#include "tensor/sparse_check.h"
#include "tensor/sparse_convert.h"
#include "tensor/tiles.h"

namespace matlane::server {
namespace {

// A tensor's objects, and its place in the store.
constexpr int64_t kEntryBytes = 2 << 10;

// The host often reads a scalar, and its bytes are within its entry's charge.
constexpr int64_t kMostBytesKeptOnHost = 64;

using Scope = MemoryBudget::Scope;
using Term = MemoryBudget::Term;

}  // namespace

struct ResidentMemory::Reservations final : Charge {
  // Handles come and go, so waiting may bring room in the residents' share. Files stay.
  Reservations(const ResidentMemory& memory, Place place, Term term, MemoryBudget::Scope scope)
      : Charge(memory.communal() ? nullptr : &memory, place == Place::kDevice),
        in_budget(memory.budget_, term, scope),
        in_share(memory.all_residents_,
                 term == Term::kLasting && !memory.communal() ? Term::kCall : term) {}

  void Release() override {
    in_budget.ShrinkTo(0);
    in_share.ShrinkTo(0);
  }

  MemoryBudget::Reservation in_budget;
  MemoryBudget::Reservation in_share;
};

ResidentMemory::ResidentMemory(kernels::Backend& backend, MemoryBudget& budget,
                               MemoryBudget& all_residents, Owner owner)
    : backend_(backend),
      budget_(budget),
      all_residents_(all_residents),
      owner_(owner),
      in_transit_(std::make_shared<PinnedBuffers>(backend, budget)) {}

absl::Status ResidentMemory::ResizeInShare(MemoryBudget::Reservation& in_share, int64_t bytes) {
  const absl::Status full = in_share.Resize(bytes);
  if (full.ok()) return absl::OkStatus();
  const absl::Status refusal = Exhausted(
      "keeping the tensor needs ", FormatBytes(bytes), " of memory, but resident tensors may take ",
      FormatBytes(all_residents_.limit()), " and already hold ",
      FormatBytes(all_residents_.in_use()), " (three quarters of --memory-limit)");
  return IsTemporary(full) ? Temporary(refusal) : refusal;
}

absl::Status ResidentMemory::CheckRoomInShare(int64_t bytes) {
  MemoryBudget::Reservation trial(all_residents_);
  return ResizeInShare(trial, bytes);
}

absl::StatusOr<std::shared_ptr<Charge>> ResidentMemory::NewCharge(int64_t bytes, Place place) {
  auto charge = std::make_shared<Reservations>(
      *this, place, place == Place::kDevice ? Term::kLasting : Term::kCall, Scope::kWithAncestors);
  RETURN_IF_ERROR(ResizeInShare(charge->in_share, place == Place::kDevice ? bytes : 0));
  RETURN_IF_ERROR(charge->in_budget.Resize(bytes));
  return charge;
}

absl::StatusOr<std::shared_ptr<Charge>> ResidentMemory::NewDeviceCharge(int64_t bytes) {
  auto charge = std::make_shared<Reservations>(*this, Place::kDevice, Term::kLasting, Scope::kOwn);
  if (!communal()) RETURN_IF_ERROR(charge->in_budget.Resize(bytes));
  return charge;
}

absl::StatusOr<Buffer> ResidentMemory::NewBuffer(int64_t bytes, Place place) {
  if (bytes == 0) return Buffer();
  ASSIGN_OR_RETURN(std::shared_ptr<Charge> charge, NewCharge(bytes, place));
  ASSIGN_OR_RETURN(Buffer host,
                   place == Place::kHost ? in_transit_->Allocate(bytes) : Buffer::Allocate(bytes));
  return Storage::New(bytes, {.host = std::move(host), .charge = std::move(charge)});
}

absl::StatusOr<Buffer> ResidentMemory::AllocateIfFree(int64_t bytes) {
  auto charge = std::make_shared<Reservations>(*this, Place::kDevice, Term::kEvictable,
                                               Scope::kWithAncestors);
  if (!charge->in_share.GrowIfFree(bytes) || !charge->in_budget.GrowIfFree(bytes)) {
    return Exhausted("there is no room to spare");
  }
  ASSIGN_OR_RETURN(Buffer host, Buffer::Allocate(bytes));
  return Storage::New(bytes, {.host = std::move(host), .charge = std::move(charge)});
}

absl::StatusOr<std::unique_ptr<DeviceMemory>> ResidentMemory::AllocateOnDevice(int64_t bytes) {
  while (true) {
    auto memory = backend_.AllocateOnDevice(bytes);
    if (!absl::IsResourceExhausted(memory.status()) || !all_residents_.Reclaim()) return memory;
  }
}

absl::StatusOr<Buffer> ResidentMemory::AllocateOutput(int64_t bytes, Place place) {
  if (place == Place::kHost) return NewBuffer(bytes, place);
  Storage::Parts parts = {.allocator = shared_from_this()};
  if (backend_.info().has_own_memory()) {
    ASSIGN_OR_RETURN(parts.charge, NewDeviceCharge(bytes));
    ASSIGN_OR_RETURN(parts.device, AllocateOnDevice(bytes));
  } else {
    ASSIGN_OR_RETURN(parts.charge, NewCharge(bytes, place));
    ASSIGN_OR_RETURN(parts.host, Buffer::Allocate(bytes));
  }
  return Storage::New(bytes, std::move(parts));
}

absl::StatusOr<Storage::Parts> ResidentMemory::Paid(const Buffer& buffer, Place place) {
  if (const Storage* paid = buffer.storage())
    return Storage::Parts{.host = paid->host(), .charge = paid->charge()};
  ASSIGN_OR_RETURN(std::shared_ptr<Charge> charge, NewCharge(buffer.size(), place));
  return Storage::Parts{.host = buffer, .charge = std::move(charge)};
}

absl::StatusOr<Buffer> ResidentMemory::Hold(const Buffer& buffer, Place place) {
  if (buffer.size() == 0 || buffer.storage() != nullptr) return buffer;
  ASSIGN_OR_RETURN(Storage::Parts parts, Paid(buffer, place));
  return Storage::New(buffer.size(), std::move(parts));
}

bool ResidentMemory::NeedsCopy(const Buffer& buffer, Place place) const {
  const Storage* storage = buffer.storage();
  if (storage == nullptr) return false;
  if (storage->exposed()) return true;
  const Charge& charge = *storage->charge();
  const bool in_its_share = charge.lasting || place == Place::kHost;
  return charge.payer != nullptr && (charge.payer != this || !in_its_share);
}

absl::StatusOr<Buffer> ResidentMemory::OwnedOrCopied(const Buffer& buffer, Place place) {
  if (!NeedsCopy(buffer, place)) return buffer;
  ASSIGN_OR_RETURN(Buffer copy, NewBuffer(buffer.size(), place));
  RETURN_IF_ERROR(CopyBytes(buffer, copy));
  return copy;
}

bool ResidentMemory::LeavesTheHost(int64_t bytes) const {
  return backend_.info().has_own_memory() && bytes > kMostBytesKeptOnHost;
}

absl::StatusOr<Buffer> ResidentMemory::MakeResident(Buffer buffer, Readers readers) {
  const bool has_own_memory = backend_.info().has_own_memory();
  if (buffer.size() == 0 || DeviceAddress(buffer) != nullptr ||
      (ResidentStorage(buffer) != nullptr && !has_own_memory)) {
    return buffer;
  }
  Storage::Parts parts;
  if (readers == Readers::kKernels && LeavesTheHost(buffer.size())) {
    ASSIGN_OR_RETURN(parts.charge, NewDeviceCharge(buffer.size()));
  } else {
    ASSIGN_OR_RETURN(parts, Paid(buffer, Place::kDevice));
  }
  ASSIGN_OR_RETURN(parts.device, AllocateOnDevice(buffer.size()));
  if (parts.device != nullptr) RETURN_IF_ERROR(parts.device->Upload(buffer.as<const std::byte>()));
  parts.allocator = shared_from_this();
  return Storage::New(buffer.size(), std::move(parts));
}

absl::StatusOr<Buffer> ResidentMemory::KeepValues(const Buffer& values) {
  // Memory from Allocate or NewBuffer has no other user, and goes once it is uploaded. Its team
  // must not need room for the tensor twice.
  const Storage* arrived = values.storage();
  if (arrived != nullptr && arrived->allocator() == nullptr && LeavesTheHost(values.size())) {
    arrived->charge()->Release();
  }
  return MakeResident(values, Readers::kKernels);
}

void ResidentMemory::MarkEvictable(const std::weak_ptr<Storage>& anchor, const DerivedKey& key) {
  std::call_once(registered_, [this] {
    budget_.AddCache(weak_from_this());
    all_residents_.AddCache(weak_from_this());
  });
  const MutexLock lock(mutex_);
  // Only before the list grows, which keeps the cost of a mark constant.
  if (evictable_.size() == evictable_.capacity()) {
    std::erase_if(evictable_, [](const auto& mark) { return mark.first.expired(); });
    evictable_.reserve(2 * evictable_.size());
  }
  evictable_.emplace_back(anchor, key);
}

bool ResidentMemory::EvictOne() {
  MutexLock lock(mutex_);
  if (evictable_.empty()) return false;
  const auto mark = std::move(evictable_.back());
  evictable_.pop_back();
  lock.unlock();
  if (const std::shared_ptr<Storage> anchor = mark.first.lock()) anchor->Forget(mark.second);
  return true;
}

absl::StatusOr<Tensor> ResidentMemory::Allocate(const Tensor& outline, Place place) {
  const int64_t on_device = outline.stored_values().buffer().size();
  const auto device_share =
      static_cast<int64_t>(backend_.info().memory_limit * kernels::kResidentShare);
  if (place == Place::kDevice && device_share > 0 && on_device > device_share) {
    return Exhausted("the tensor needs ", FormatBytes(on_device),
                     " of device memory, but resident tensors may take ", FormatBytes(device_share),
                     " (three quarters of --device-memory-limit)");
  }
  return WithBuffers(
      outline, [&](const DenseTensor& array) { return NewBuffer(array.buffer().size(), place); });
}

absl::StatusOr<Resident> ResidentMemory::Keep(const Checked& given, Place place) {
  const auto owned = [&](const DenseTensor& array) { return OwnedOrCopied(array.buffer(), place); };
  ASSIGN_OR_RETURN(const Tensor tensor, WithBuffers(given.tensor, owned));
  const auto arrays = ArraysOf(tensor);
  const bool new_pattern = given.canonical && tensor.sparse() != nullptr &&
                           graph::AnalysisOf(*tensor.sparse()) == nullptr;
  size_t position = 0;
  const auto keep = [&](const DenseTensor& array) -> absl::StatusOr<Buffer> {
    const DenseTensor* original = arrays[position++];
    const Buffer& buffer = array.buffer();
    if (place == Place::kHost || buffer.size() == 0) return Hold(buffer, place);
    if (original == &tensor.stored_values()) return KeepValues(buffer);
    // Kernels read the patterns derived from indices, and never the indices themselves.
    if (!new_pattern || original != arrays.front()) return Hold(buffer, place);
    ASSIGN_OR_RETURN(Storage::Parts parts, Paid(buffer, place));
    parts.allocator = shared_from_this();
    parts.canonical_indices = true;
    return Storage::New(buffer.size(), std::move(parts));
  };
  Resident resident = {.owner = &budget_};
  ASSIGN_OR_RETURN(resident.entry_charge, NewCharge(kEntryBytes, place));
  ASSIGN_OR_RETURN(resident.tensor, WithBuffers(tensor, keep));
  return resident;
}

absl::StatusOr<Checked> CheckedForKeeping(const char* name, const Tensor& tensor,
                                          const Reserve& reserve) {
  RETURN_IF_ERROR(graph::CheckOperand(name, tensor));
  if (const CompressedWeights* weights = tensor.compressed_weights()) {
    RETURN_IF_ERROR(CheckCompressIndex(name, *weights));
  }
  if (tensor.sparse() == nullptr) return Checked{tensor};
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse(name, *tensor.sparse()));
  absl::StatusOr<SparseTensor> canonical = Canonical(name, *tensor.sparse(), form, reserve);
  if (canonical.ok()) return Checked{*std::move(canonical)};
  if (!absl::IsInvalidArgument(canonical.status())) return canonical.status();
  // If the indices are not at fault, a sum is.
  RETURN_IF_ERROR(CheckIndices(name, *tensor.sparse(), form).status());
  return Checked{.tensor = tensor, .canonical = false};
}

absl::StatusOr<Tensor> FetchElements(Tensor tensor, const Reserve& reserve) {
  const Buffer& values = tensor.stored_values().buffer();
  if (IsOnHost(values)) return tensor;
  RETURN_IF_ERROR(reserve(values.size()));
  return WithBuffers(std::move(tensor),
                     [](const DenseTensor& array) { return Fetch(array.buffer()); });
}

}  // namespace matlane::server
