#include "server/store/resident_memory.h"

#include <algorithm>
#include <span>

#include "base/status.h"
#include "graph/ops/checks.h"
#include "graph/ops/derived.h"
#include "tensor/arrays.h"
#include "tensor/sparse_check.h"
#include "tensor/sparse_convert.h"
#include "tensor/tiles.h"

namespace matlane::server {
namespace {

using kernels::Residency;

// A tensor's objects, and its place in the store.
constexpr int64_t kEntryBytes = 2 << 10;

using Term = MemoryBudget::Term;

}  // namespace

struct ResidentMemory::Charge {
  // Handles come and go, so waiting may bring room in the residents' share. Files stay.
  Charge(const ResidentMemory& payer, Place place)
      : budget(payer.budget_),
        communal(payer.communal()),
        place(place),
        in_budget(payer.budget_, place == Place::kDevice ? Term::kLasting : Term::kCall),
        in_share(payer.all_residents_, communal ? Term::kLasting : Term::kCall) {}

  const MemoryBudget& budget;
  const bool communal;
  const Place place;
  MemoryBudget::Reservation in_budget;
  MemoryBudget::Reservation in_share;
};

ResidentMemory::ResidentMemory(kernels::Backend& backend, MemoryBudget& budget,
                               MemoryBudget& all_residents, Owner owner)
    : backend_(backend), budget_(budget), all_residents_(all_residents), owner_(owner) {
  if (owner == Owner::kTeam) {
    budget.set_reclaimer([this](const MemoryBudget&) { return ForgetBorrowed(); });
  }
}

absl::StatusOr<std::shared_ptr<void>> ResidentMemory::NewCharge(int64_t bytes, Place place) {
  auto charge = std::make_shared<Charge>(*this, place);
  if (const absl::Status full = charge->in_share.Resize(place == Place::kDevice ? bytes : 0);
      !full.ok()) {
    const absl::Status refusal =
        Exhausted("keeping the tensor needs ", FormatBytes(bytes),
                  " of memory, but resident tensors may take ", FormatBytes(all_residents_.limit()),
                  " and already hold ", FormatBytes(all_residents_.in_use()),
                  " (three quarters of --memory-limit)");
    return IsTemporary(full) ? Temporary(refusal) : refusal;
  }
  RETURN_IF_ERROR(charge->in_budget.Resize(bytes));
  return charge;
}

absl::StatusOr<Buffer> ResidentMemory::NewBuffer(int64_t bytes, Place place) {
  ASSIGN_OR_RETURN(std::shared_ptr<void> charge, NewCharge(bytes, place));
  ASSIGN_OR_RETURN(const Buffer buffer, Buffer::Allocate(bytes));
  return Residency::Attach(buffer, {.charge = std::move(charge)});
}

absl::StatusOr<std::unique_ptr<kernels::DeviceCopy>> ResidentMemory::NewDeviceCopy(int64_t bytes) {
  while (true) {
    auto copy = backend_.NewDeviceCopy(bytes);
    if (!absl::IsResourceExhausted(copy.status()) || !all_residents_.Reclaim()) return copy;
  }
}

absl::StatusOr<Buffer> ResidentMemory::Attach(const Buffer& buffer, Residency::Parts parts,
                                              Place place) {
  const Residency* paid = Residency::Of(buffer);
  ASSIGN_OR_RETURN(parts.charge,
                   paid != nullptr ? paid->charge() : NewCharge(buffer.size(), place));
  return Residency::Attach(buffer, std::move(parts));
}

absl::StatusOr<Buffer> ResidentMemory::Hold(const Buffer& buffer, Place place) {
  if (buffer.size() == 0 || Residency::Of(buffer) != nullptr) return buffer;
  return Attach(buffer, {}, place);
}

absl::StatusOr<Buffer> ResidentMemory::OwnedOrCopied(const Buffer& buffer, Place place) {
  Residency* residency = Residency::Of(buffer);
  if (residency == nullptr) return buffer;
  const Charge& charge = *static_cast<const Charge*>(residency->charge().get());
  const bool own = &charge.budget == &budget_;
  const bool in_its_share = charge.place == Place::kDevice || place == Place::kHost;
  if (charge.communal || (own && in_its_share)) return buffer;
  ASSIGN_OR_RETURN(Buffer copy, NewBuffer(buffer.size(), place));
  RETURN_IF_ERROR(residency->Fetch());
  std::copy_n(buffer.data(), buffer.size(), copy.data());
  return copy;
}

absl::StatusOr<Buffer> ResidentMemory::Settle(Buffer buffer) {
  const Residency* residency = Residency::Of(buffer);
  const bool has_device_memory = backend_.info().memory_limit > 0;
  if (buffer.size() == 0 || Residency::DeviceAddress(buffer) != nullptr ||
      (residency != nullptr && residency->housed() && !has_device_memory)) {
    return buffer;
  }
  ASSIGN_OR_RETURN(buffer, Hold(buffer, Place::kDevice));
  ASSIGN_OR_RETURN(auto device_copy, NewDeviceCopy(buffer.size()));
  if (device_copy != nullptr) RETURN_IF_ERROR(device_copy->Upload(buffer.as<const std::byte>()));
  return Attach(buffer, {.housing = shared_from_this(), .device_copy = std::move(device_copy)},
                Place::kDevice);
}

absl::StatusOr<Buffer> ResidentMemory::SettleOutput(Buffer& output) {
  if (Residency::Of(output) != nullptr) return output;
  ASSIGN_OR_RETURN(auto device_copy, NewDeviceCopy(output.size()));
  const bool device_only = device_copy != nullptr;
  Residency::Parts parts = {.housing = shared_from_this(),
                            .device_copy = std::move(device_copy),
                            .device_only = device_only};
  ASSIGN_OR_RETURN(output, Attach(output, std::move(parts), Place::kDevice));
  return output;
}

void ResidentMemory::NoteBorrowed(const std::weak_ptr<Residency>& anchor,
                                  const kernels::DerivedKey& key) {
  const MutexLock lock(mutex_);
  // Only before the list grows, which keeps the cost of a note constant.
  if (borrowed_.size() == borrowed_.capacity()) {
    std::erase_if(borrowed_, [](const auto& note) { return note.first.expired(); });
    borrowed_.reserve(2 * borrowed_.size());
  }
  borrowed_.emplace_back(anchor, key);
}

bool ResidentMemory::ForgetBorrowed() {
  MutexLock lock(mutex_);
  if (borrowed_.empty()) return false;
  const auto note = std::move(borrowed_.back());
  borrowed_.pop_back();
  lock.unlock();
  if (const std::shared_ptr<Residency> anchor = note.first.lock()) anchor->Forget(note.second);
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

absl::StatusOr<Resident> ResidentMemory::Keep(const Checked& given, Place place,
                                              kernels::Work* work) {
  const auto owned = [&](const DenseTensor& array) { return OwnedOrCopied(array.buffer(), place); };
  ASSIGN_OR_RETURN(const Tensor tensor, WithBuffers(given.tensor, owned));
  const auto arrays = ArraysOf(tensor);
  const bool new_pattern = given.canonical && tensor.sparse() != nullptr &&
                           graph::AnalysisOf(*tensor.sparse()) == nullptr;
  const std::span<Buffer> outputs = work != nullptr ? work->outputs : std::span<Buffer>();
  size_t position = 0;
  const auto keep = [&](const DenseTensor& array) -> absl::StatusOr<Buffer> {
    const DenseTensor* original = arrays[position++];
    const Buffer& buffer = array.buffer();
    if (place == Place::kHost || buffer.size() == 0) return Hold(buffer, place);
    if (original == &tensor.stored_values()) {
      const auto output = std::find_if(outputs.begin(), outputs.end(), [&](const Buffer& filled) {
        return filled.data() == buffer.data();
      });
      return output != outputs.end() ? SettleOutput(*output) : Settle(buffer);
    }
    // Kernels read the patterns derived from indices, and never the indices themselves.
    if (!new_pattern || original != arrays.front()) return Hold(buffer, place);
    return Attach(buffer, {.housing = shared_from_this(), .canonical_indices = true}, place);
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

absl::Status FetchElements(const Tensor& tensor) {
  for (const DenseTensor* array : ArraysOf(tensor)) {
    if (Residency* residency = Residency::Of(array->buffer())) RETURN_IF_ERROR(residency->Fetch());
  }
  return absl::OkStatus();
}

}  // namespace matlane::server
