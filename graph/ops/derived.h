// What is worked out from a resident tensor once, and kept with it.

#ifndef MATLANE_GRAPH_OPS_DERIVED_H_
#define MATLANE_GRAPH_OPS_DERIVED_H_

#include <memory>

#include "absl/status/statusor.h"
#include "base/status.h"
#include "graph/kernel_names.h"
#include "matlane/tensor.h"

namespace matlane::graph {

// What is kept with a sparse tensor's indices. Null unless they are resident, and so canonical.
inline Residency* AnalysisOf(const SparseTensor& tensor) {
  const DenseTensor& lead =
      tensor.layout == Layout::kCoo ? tensor.indices : tensor.compressed_indices;
  Residency* residency = Residency::Of(lead.buffer());
  return residency != nullptr && residency->canonical_indices() ? residency : nullptr;
}

// A type that can be kept has such a function, which settles each of its buffers.
inline absl::Status SettleIn(Housing& housing, Buffer& buffer) {
  ASSIGN_OR_RETURN(buffer, housing.Settle(buffer));
  return absl::OkStatus();
}

// What `make` gives, from `anchor`'s memory if it can be. It is made every time if the anchor is
// null, or the caller's budget has no room to keep it.
template <typename T, typename Make>
absl::StatusOr<T> Derived(Residency* anchor, const Residency::Key& key, Make make) {
  if (anchor == nullptr || !anchor->housed()) return make();
  if (const std::shared_ptr<const T> known = anchor->Recall<T>(key)) return *known;
  ASSIGN_OR_RETURN(T made, make());
  T settled = made;
  Housing& payer = anchor->housing().Payer();
  if (!SettleIn(payer, settled).ok()) return made;
  const std::shared_ptr<const T> kept = anchor->Remember(key, std::move(settled));
  if (&payer != &anchor->housing()) payer.NoteBorrowed(anchor->weak_from_this(), key);
  return *kept;
}

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_DERIVED_H_
