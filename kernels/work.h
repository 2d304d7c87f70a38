#ifndef MATLANE_KERNELS_WORK_H_
#define MATLANE_KERNELS_WORK_H_

#include <atomic>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/primitives.h"
#include "matlane/buffer.h"

namespace matlane::kernels {

// What one call asks of a device: steps to run in order, and the memory they touch.
//
// Every pointer in a step, a pattern's aside, points into one of the buffers listed here, which do
// not overlap and start at an element. A backend with memory of its own mirrors them there and
// translates the pointers. An input, an output or a pattern's array whose Residency has a device
// copy is used where it is, and neither uploaded nor downloaded.
struct Work {
  std::vector<Step> steps;
  // Only read.
  std::vector<Buffer> inputs;
  // Passed from one step to a later one. The host never looks at them.
  std::vector<Buffer> scratch;
  // The steps write every byte of these, and later steps may read them.
  std::vector<Buffer> outputs;

  // The caller's label, escaped, for profilers. May be empty.
  std::string name;
  // The outputs must have the same bits every time, whatever else is in the batch.
  bool reproducible = false;
  // If it turns true, the backend may stop early and report CANCELLED.
  const std::atomic<bool>* cancel_flag = nullptr;

  // Set by Stream::Run. Unless it is OK, the outputs hold nothing of use.
  absl::Status status;

  bool cancelled() const {
    return cancel_flag != nullptr && cancel_flag->load(std::memory_order_relaxed);
  }
};

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_WORK_H_
