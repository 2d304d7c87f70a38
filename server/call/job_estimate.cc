#include "server/call/job_estimate.h"

#include <algorithm>
#include <vector>

#include "base/status.h"

namespace matlane::server {
namespace {

// Smaller weights are as cheap to read for each call, and their calls may batch with any others.
constexpr int64_t kLeastSharedBytes = 256 << 10;

// What a step costs however small it is.
constexpr double kSecondsPerStep = 1e-6;

// The inputs that are resident, and the b of a Gemm. Backends run Gemms with one b as a single
// taller Gemm.
std::vector<bool> Weights(const kernels::Work& work) {
  std::vector<bool> weights;
  for (const kernels::Step& step : work.steps) {
    const auto* gemm = std::get_if<kernels::Gemm>(&step);
    if (gemm == nullptr) continue;
    const kernels::ValueId b = gemm->groups.front().b.data.value;
    if (b.role != kernels::ValueId::Role::kInput || ResidentStorage(work.value(b)) == nullptr)
      continue;
    weights.resize(work.inputs.size());
    weights[b.index] = true;
  }
  return weights;
}

// For each resident input, how many of its bytes no step reads. Of an embedding table that is most.
std::vector<int64_t> UnreadTableBytes(const kernels::Work& work) {
  std::vector<int64_t> unread;
  unread.reserve(work.inputs.size());
  for (const Buffer& input : work.inputs) {
    unread.push_back(ResidentStorage(input) != nullptr ? input.size() : 0);
  }
  for (const kernels::Step& step : work.steps) {
    const auto* gather = std::get_if<kernels::Gather>(&step);
    kernels::ForEachRef(step, [&](const auto& ref) {
      if (ref.value.role != kernels::ValueId::Role::kInput) return;
      const int64_t read =
          gather != nullptr && ref.value == gather->x.value
              ? SatMul(gather->outer, gather->count, gather->width, SizeOf(gather->dtype))
              : kTooLarge;
      unread[ref.value.index] = std::max<int64_t>(unread[ref.value.index] - read, 0);
    });
  }
  return unread;
}

}  // namespace

absl::Status EstimateJob(const kernels::DeviceInfo& device, const kernels::Work& work, double flops,
                         Job& job) {
  const auto moved_bytes = [](const Buffer& buffer) {
    return DeviceAddress(buffer) == nullptr ? buffer.size() : 0;
  };
  int64_t to_device = 0;
  for (const auto* buffers : {&work.inputs, &work.scratch, &work.outputs}) {
    for (const Buffer& buffer : *buffers) to_device = SatAdd(to_device, moved_bytes(buffer));
  }
  const std::vector<bool> weights = Weights(work);
  const Buffer* largest = nullptr;
  int64_t shared_bytes = 0;
  job.bytes = to_device;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i]) continue;
    const Buffer& weight = work.inputs[i];
    if (largest == nullptr || weight.size() > largest->size()) largest = &weight;
    shared_bytes += weight.size();
    job.bytes -= moved_bytes(weight);
  }
  job.shared = shared_bytes >= kLeastSharedBytes ? largest->storage() : nullptr;
  if (job.shared == nullptr) {
    job.bytes = to_device;
    shared_bytes = 0;
  }
  const std::vector<int64_t> unread = UnreadTableBytes(work);
  for (size_t i = 0; i < unread.size(); ++i) {
    job.bytes -= std::min(unread[i], moved_bytes(work.inputs[i]));
  }
  job.cost = CostOf(flops / device.flops_per_second + job.bytes / device.bytes_per_second +
                    kSecondsPerStep * work.steps.size());
  job.shared_cost = CostOf(shared_bytes / device.bytes_per_second);
  if (device.has_own_memory() && to_device > device.memory_limit) {
    return Exhausted("the call needs ", FormatBytes(to_device),
                     " of device memory, but the limit is ", FormatBytes(device.memory_limit),
                     " (--device-memory-limit)");
  }
  return absl::OkStatus();
}

}  // namespace matlane::server
