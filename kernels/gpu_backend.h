// What a backend on a card offers the server, beyond what every backend does.

#ifndef MATLANE_KERNELS_GPU_BACKEND_H_
#define MATLANE_KERNELS_GPU_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace matlane::kernels {

// A smaller buffer travels faster packed with others than as a copy of its own.
inline constexpr int64_t kLeastPinnedBytes = 256 << 10;

// The outcome of timing the routes that one kind of step may take.
struct MeasuredChoice {
  struct Timing {
    // As in RouteStats.
    std::string route;
    double seconds = 0;
  };

  // Counts from 1.
  int64_t number = 0;
  // For people, as "Spmm of 1000 entries, width 64".
  std::string step;
  // Of the routes that ran and agreed. The first is the one that was kept.
  std::vector<Timing> timings;
};

// How the backend has saved time so far.
struct GpuStats {
  // Batches that were planned, and batches that took an earlier one's plan.
  int64_t plans_made = 0;
  int64_t plans_reused = 0;
  // How often each route was found fastest, by its name.
  std::vector<std::pair<std::string, int64_t>> times_chosen;
  // The last few, in order.
  std::vector<MeasuredChoice> latest_choices;
};

// Thread-safe.
class GpuBackend : public Backend {
 public:
  // Null for a backend of another kind.
  static GpuBackend* From(Backend& backend) { return dynamic_cast<GpuBackend*>(&backend); }

  // Locks whole pages of host memory, until the result is destroyed. Buffers in them then travel to
  // and from the card without being staged. Null if too much is locked, or the driver declines: the
  // memory then serves as any other. No batch may be using it when the result is destroyed, which
  // must be before the backend is. Both that and this call may wait for the card.
  virtual std::shared_ptr<void> Pin(std::span<std::byte> pages) = 0;

  virtual GpuStats stats() const = 0;
};

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_GPU_BACKEND_H_
