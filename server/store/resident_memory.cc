#include "server/store/resident_memory.h"

#include <algorithm>
#include <span>

#include "kernels/ops/checks.h"
#include "kernels/ops/derived.h"
#include "server/queue/job.h"
#include "tensor/arrays.h"
#include "tensor/sparse_convert.h"
#include "tensor/status.h"
#include "tensor/tiles.h"

namespace matlane::server {
namespace {

using kernels::Residency;

// A tensor's objects, and its place in the store.
constexpr int64_t kEntryBytes = 2 << 10;

struct Reservations {
  Reservations(MemoryBudget& owner, MemoryBudget& all_residents)
      : of_owner(owner), of_residents(all_residents) {}

  MemoryBudget::Reservation of_owner;
  MemoryBudget::Reservation of_residents;
};

}  // namespace

absl::StatusOr<std::shared_ptr<void>> ResidentMemory::Charge(int64_t bytes) {
  auto charge = std::make_shared<Reservations>(owner_, all_residents_);
  if (!charge->of_residents.Resize(bytes).ok()) {
    return Exhausted("keeping the tensor needs ", FormatBytes(bytes),
                     " of memory, but resident tensors may take ",
                     FormatBytes(all_residents_.limit()), " and already hold ",
                     FormatBytes(all_residents_.in_use()), " (three quarters of --memory-limit)",
                     bytes <= all_residents_.limit() ? kTryAgain : "");
  }
  RETURN_IF_ERROR(charge->of_owner.Resize(bytes));
  return charge;
}

absl::StatusOr<Buffer> ResidentMemory::Attach(const Buffer& buffer, Residency::Parts parts) {
  if (Residency::Of(buffer) == nullptr) {
    ASSIGN_OR_RETURN(parts.charge, Charge(buffer.size()));
  }
  return Residency::Attach(buffer, std::move(parts));
}

absl::StatusOr<Buffer> ResidentMemory::Hold(const Buffer& buffer) {
  return buffer.size() == 0 || Residency::Of(buffer) != nullptr ? buffer : Attach(buffer, {});
}

absl::StatusOr<Buffer> ResidentMemory::Settle(Buffer buffer) {
  const Residency* residency = Residency::Of(buffer);
  const bool has_device_memory = backend_.info().memory_limit > 0;
  if (buffer.size() == 0 || Residency::DeviceAddress(buffer) != nullptr ||
      (residency != nullptr && residency->housed() && !has_device_memory)) {
    return buffer;
  }
  ASSIGN_OR_RETURN(buffer, Hold(buffer));
  ASSIGN_OR_RETURN(auto device_copy, backend_.NewDeviceCopy(buffer.size()));
  if (device_copy != nullptr) RETURN_IF_ERROR(device_copy->Upload(buffer.as<const std::byte>()));
  return Attach(buffer, {.housing = shared_from_this(), .device_copy = std::move(device_copy)});
}

absl::StatusOr<Buffer> ResidentMemory::SettleOutput(Buffer& output) {
  if (Residency::Of(output) != nullptr) return output;
  ASSIGN_OR_RETURN(auto device_copy, backend_.NewDeviceCopy(output.size()));
  const bool device_only = device_copy != nullptr;
  ASSIGN_OR_RETURN(output, Attach(output, {.housing = shared_from_this(),
                                           .device_copy = std::move(device_copy),
                                           .device_only = device_only}));
  return output;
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
  return WithBuffers(outline, [&](const DenseTensor& array) -> absl::StatusOr<Buffer> {
    ASSIGN_OR_RETURN(std::shared_ptr<void> charge, Charge(array.buffer().size()));
    ASSIGN_OR_RETURN(const Buffer buffer, Buffer::Allocate(array.buffer().size()));
    return Residency::Attach(buffer, {.charge = std::move(charge)});
  });
}

absl::StatusOr<Resident> ResidentMemory::Keep(const Tensor& tensor, Place place,
                                              kernels::Work* work) {
  const auto arrays = ArraysOf(tensor);
  const bool new_pattern =
      tensor.sparse() != nullptr && kernels::AnalysisOf(*tensor.sparse()) == nullptr;
  const std::span<Buffer> outputs = work != nullptr ? work->outputs : std::span<Buffer>();
  size_t position = 0;
  const auto keep = [&](const DenseTensor& array) -> absl::StatusOr<Buffer> {
    const DenseTensor* original = arrays[position++];
    const Buffer& buffer = array.buffer();
    if (place == Place::kHost || buffer.size() == 0) return Hold(buffer);
    if (original == &tensor.stored_values()) {
      const auto output = std::find_if(outputs.begin(), outputs.end(), [&](const Buffer& filled) {
        return filled.data() == buffer.data();
      });
      return output != outputs.end() ? SettleOutput(*output) : Settle(buffer);
    }
    // Kernels read the patterns derived from indices, and never the indices themselves.
    if (!new_pattern || original != arrays.front()) return Hold(buffer);
    return Attach(buffer, {.housing = shared_from_this(), .canonical_indices = true});
  };
  Resident resident;
  ASSIGN_OR_RETURN(resident.entry_charge, Charge(kEntryBytes));
  ASSIGN_OR_RETURN(resident.tensor, WithBuffers(tensor, keep));
  return resident;
}

absl::StatusOr<Tensor> CheckedForKeeping(const char* name, const Tensor& tensor,
                                         MemoryBudget::Reservation& scratch,
                                         const std::atomic<bool>& cancelled) {
  RETURN_IF_ERROR(kernels::CheckOperand(name, tensor));
  if (const CompressedWeights* weights = tensor.compressed_weights()) {
    RETURN_IF_ERROR(CheckCompressIndex(name, *weights));
  }
  if (tensor.sparse() == nullptr) return tensor;
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse(name, *tensor.sparse()));
  return Canonical(name, *tensor.sparse(), form, [&](int64_t bytes) {
    return cancelled ? CancelledError() : scratch.Resize(SatAdd(scratch.bytes(), bytes));
  });
}

absl::Status FetchElements(const Tensor& tensor) {
  for (const DenseTensor* array : ArraysOf(tensor)) {
    if (Residency* residency = Residency::Of(array->buffer())) RETURN_IF_ERROR(residency->Fetch());
  }
  return absl::OkStatus();
}

}  // namespace matlane::server
