#include "server/call/job_estimate.h"

#include <algorithm>

#include "base/status.h"

namespace matlane::server {
namespace {

using kernels::Residency;

// Smaller weights are as cheap to read for each call, and their calls may batch with any others.
constexpr int64_t kLeastSharedBytes = 256 << 10;

// What a step costs however small it is.
constexpr double kSecondsPerStep = 1e-6;

// Backends run Gemms with one B as a single taller Gemm.
bool IsSharedFactor(const kernels::Work& work, const Buffer& input) {
  if (input.size() < kLeastSharedBytes || Residency::Of(input) == nullptr) return false;
  return std::any_of(work.steps.begin(), work.steps.end(), [&](const kernels::Step& step) {
    const auto* gemm = std::get_if<kernels::Gemm>(&step);
    return gemm != nullptr && gemm->groups.front().b.data == input.data();
  });
}

}  // namespace

absl::Status EstimateJob(const kernels::DeviceInfo& device, const kernels::Work& work, double flops,
                         Job& job) {
  int64_t shared_bytes = 0;
  int64_t to_device = 0;
  job.shared = nullptr;
  job.bytes = 0;
  for (const auto* buffers : {&work.inputs, &work.scratch, &work.outputs}) {
    for (const Buffer& buffer : *buffers) {
      const int64_t moved = Residency::DeviceAddress(buffer) == nullptr ? buffer.size() : 0;
      to_device += moved;
      if (buffers == &work.inputs && IsSharedFactor(work, buffer)) {
        if (job.shared == nullptr) job.shared = buffer.data();
        shared_bytes += buffer.size();
      } else {
        job.bytes += moved;
      }
    }
  }
  job.cost = CostOf(flops / device.flops_per_second + job.bytes / device.bytes_per_second +
                    kSecondsPerStep * work.steps.size());
  job.shared_cost = CostOf(shared_bytes / device.bytes_per_second);
  if (device.memory_limit > 0 && to_device > device.memory_limit) {
    return Exhausted("the call needs ", FormatBytes(to_device),
                     " of device memory, but the limit is ", FormatBytes(device.memory_limit),
                     " (--device-memory-limit)");
  }
  return absl::OkStatus();
}

}  // namespace matlane::server
