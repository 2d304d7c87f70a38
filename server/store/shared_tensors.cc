#include "server/store/shared_tensors.h"

#include "base/status.h"

namespace matlane::server {

bool SharedTensors::HasOutline(const std::string& outline) {
  const MutexLock lock(mutex_);
  for (auto next = tensors_.lower_bound({outline});
       next != tensors_.end() && next->first.outline == outline; next = tensors_.erase(next)) {
    if (!next->second.expired()) return true;
  }
  return false;
}

std::shared_ptr<const Tensor> SharedTensors::Find(const Contents& contents,
                                                  const std::shared_ptr<const Tensor>& candidate) {
  const MutexLock lock(mutex_);
  // Only once the map has doubled, which keeps the cost of a call constant.
  if (tensors_.size() > next_sweep_size_) {
    std::erase_if(tensors_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_size_ = 2 * tensors_.size();
  }
  std::weak_ptr<const Tensor>& known = tensors_[contents];
  if (std::shared_ptr<const Tensor> tensor = known.lock()) return tensor;
  known = candidate;
  return candidate;
}

absl::StatusOr<Resident> SharedTensors::FindOrKeep(
    const Contents& contents, absl::FunctionRef<absl::StatusOr<Resident>()> keep) {
  std::shared_ptr<const Tensor> tensor = Find(contents);
  if (tensor == nullptr) {
    // No lock is held, since keeping may pause for a task that would wait for it.
    const absl::StatusOr<Resident> kept = keep();
    // If it failed, what took the room may be the same tensor.
    tensor = Find(contents, kept.ok() ? std::make_shared<const Tensor>(kept->tensor) : nullptr);
    if (tensor == nullptr) return kept.status();
  }
  // Keeping an empty tensor pays for an entry alone.
  ASSIGN_OR_RETURN(Resident entry, memory_.Keep({}, ResidentMemory::Place::kDevice));
  entry.tensor = *tensor;
  entry.entry_charge = std::make_shared<std::pair<std::shared_ptr<void>, decltype(tensor)>>(
      std::move(entry.entry_charge), std::move(tensor));
  return entry;
}

}  // namespace matlane::server
