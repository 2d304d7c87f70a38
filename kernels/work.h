#ifndef MATLANE_KERNELS_WORK_H_
#define MATLANE_KERNELS_WORK_H_

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/status.h"
#include "kernels/step_refs.h"
#include "matlane/buffer.h"

namespace matlane::kernels {

// Where a Gather reports an index that is out of range.
struct IndexCheck {
  // The output that is its `fault`. It is always on the host.
  int32_t output = 0;
  int64_t rows = 0;
  // Starts the error, as "step 3 (Take): indices".
  std::string operand;
};

// What one call asks of a device: a graph of values, and the steps that compute them, in order.
//
// Steps name the values by Refs. A backend with memory of its own uses an input, an output or a
// pattern's array where it is if its Storage is on the device, and otherwise mirrors it there. Such
// a backend needs no host memory behind the scratch. Any other needs all values on the host, and
// the work bound.
struct Work {
  std::vector<Step> steps;
  // For each step, its place in the caller's program, or empty for all zeros. It never falls. Runs
  // of one program go through a batch in step by it, even if they differ in their number of steps.
  std::vector<int32_t> origins;
  // Only read.
  std::vector<Buffer> inputs;
  // Passed from one step to a later one. The host never looks at them.
  std::vector<Buffer> scratch;
  // The steps write every byte of these, and later steps may read them.
  std::vector<Buffer> outputs;
  // In the order of their steps.
  std::vector<IndexCheck> checks;

  // The caller's label, escaped, for profilers. May be empty.
  std::string name;
  // The outputs must have the same bits every time, whatever else is in the batch.
  bool reproducible = false;
  // If it turns true, the backend may stop early and report CANCELLED.
  const std::atomic<bool>* cancel_flag = nullptr;

  // Set by Stream::Run. Unless it is OK, the outputs hold nothing of use.
  absl::Status status;

  const Buffer& value(ValueId id) const {
    using enum ValueId::Role;
    return (id.role == kInput ? inputs : id.role == kScratch ? scratch : outputs)[id.index];
  }

  // Lists a buffer as one more value, and gives a bound Ref to its start.
  OutputRef Add(ValueId::Role role, Buffer buffer) {
    using enum ValueId::Role;
    std::vector<Buffer>& values = role == kInput ? inputs : role == kScratch ? scratch : outputs;
    OutputRef ref({role, static_cast<int32_t>(values.size())});
    ref.address = values.emplace_back(std::move(buffer)).data();
    return ref;
  }

  // Gives every Ref its address on the host. To be repeated after a buffer is replaced.
  void Bind() {
    for (Step& step : steps) {
      ForEachRef(step, [this](auto& ref) {
        std::byte* start = value(ref.value).data();
        ref.address = start != nullptr ? start + ref.offset : nullptr;
      });
    }
  }

  // Once it has run: its status, or else the first index that was out of range.
  absl::Status Outcome() const {
    if (!status.ok()) return status;
    for (const IndexCheck& check : checks) {
      const std::span<const int64_t> fault = outputs[check.output].as<const int64_t>();
      if (fault[0] < 0) continue;
      return Invalid(check.operand, " has ", fault[1], " at position ", fault[0],
                     ", which is out of range for an axis of length ", check.rows);
    }
    return absl::OkStatus();
  }

  int32_t OriginOf(size_t step) const { return origins.empty() ? 0 : origins[step]; }

  bool cancelled() const {
    return cancel_flag != nullptr && cancel_flag->load(std::memory_order_relaxed);
  }
};

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_WORK_H_
