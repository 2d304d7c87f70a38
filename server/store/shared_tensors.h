#ifndef MATLANE_SERVER_STORE_SHARED_TENSORS_H_
#define MATLANE_SERVER_STORE_SHARED_TENSORS_H_

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "server/store/resident_memory.h"

namespace matlane::server {

// One team's tensors that were uploaded for sharing, by their contents. It keeps none of them
// alive: each Resident that it gives out does. Thread-safe.
class SharedTensors {
 public:
  struct Contents {
    std::string outline;
    std::string digest;

    auto operator<=>(const Contents&) const = default;
  };

  explicit SharedTensors(ResidentMemory& memory) : memory_(memory) {}

  // Whether a tensor with this outline may turn out to be here already.
  bool HasOutline(const std::string& outline);

  // One more entry for the tensor with these contents, which `keep` makes if there is none. Callers
  // that come together may each make it, and all get the one that was ready first.
  absl::StatusOr<Resident> FindOrKeep(const Contents& contents,
                                      absl::FunctionRef<absl::StatusOr<Resident>()> keep);

 private:
  // The tensor with these contents, which is `candidate` if there was none. That may be null.
  std::shared_ptr<const Tensor> Find(const Contents& contents,
                                     const std::shared_ptr<const Tensor>& candidate = nullptr);

  ResidentMemory& memory_;
  Mutex mutex_;
  std::map<Contents, std::weak_ptr<const Tensor>> tensors_ ABSL_GUARDED_BY(mutex_);
  size_t next_sweep_size_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_SHARED_TENSORS_H_
