#include "kernels/cuda/cuda_stream.h"

#include <algorithm>
#include <vector>

#include "kernels/cuda/runtime/errors.h"

namespace matlane::kernels::cuda {
namespace {

// A few milliseconds of launches.
constexpr size_t kCommandsPerTurn = 512;
// For copies to or from host pages that are touched for the first time, on a busy machine.
constexpr double kLeastBytesPerSecond = 1e8;

}  // namespace

void CudaStream::Run(std::span<Work* const> batch, Pause pause) {
  RunWith(routes_.routing(), batch, pause);
}

void CudaStream::RunAsIfLarge(std::span<Work* const> batch) {
  Routing routing = routes_.routing();
  routing.as_if_large = true;
  RunWith(routing, batch, [] {});
}

void CudaStream::RunWith(Routing routing, std::span<Work* const> batch, Pause pause) {
  const ProfilerRange range("batch");
  std::vector<Work*> wanted;
  for (Work* work : batch) {
    if (!work->name.empty()) nvtxMarkA(work->name.c_str());
    work->status = work->cancelled() ? absl::CancelledError("cancelled") : absl::OkStatus();
    if (work->status.ok() && !work->steps.empty()) wanted.push_back(work);
  }
  if (!wanted.empty()) RunOrIsolate(routing, wanted, pause);
}

void CudaStream::RunOrIsolate(Routing& routing, std::span<Work* const> batch, Pause pause) {
  const size_t switched_off = routing.switched_off.size();
  absl::Status status = health_.Get();
  if (status.ok()) status = Execute(routing, batch, pause);
  if (status.ok()) return;
  status = context_->staging().Examine(status);
  if (absl::IsUnavailable(status) || absl::IsCancelled(status)) {
    for (Work* work : batch) work->status = status;
  } else if (routing.switched_off.size() > switched_off) {
    RunOrIsolate(routing, batch, pause);
  } else if (batch.size() == 1) {
    batch[0]->status = status;
  } else {
    RunOrIsolate(routing, batch.first(batch.size() / 2), pause);
    RunOrIsolate(routing, batch.subspan(batch.size() / 2), pause);
  }
}

absl::Status CudaStream::Execute(Routing& routing, std::span<Work* const> batch, Pause pause) {
  RETURN_IF_CUDA_ERROR(cudaSetDevice, options_.device);
  BatchPlan plan(batch, options_.sparse_kernels, routing);
  const int64_t bytes = plan.device_bytes();
  ASSIGN_OR_RETURN(
      const MemoryPool::Block block,
      context_->pool().Allocate(bytes, context_->stream(),
                                {.resident = plan.resident_bytes(), .paused = paused_bytes_}));
  const double copy_seconds = static_cast<double>(bytes) / kLeastBytesPerSecond;
  {
    const Health::Deadline deadline(health_, copy_seconds);
    RETURN_IF_ERROR(plan.Upload(*context_, block.get()));
  }
  for (std::span<const Stage> rest = plan.stages();;) {
    const std::span<const Stage> turn = NextTurn(rest);
    rest = rest.subspan(turn.size());
    Cost cost;
    for (const Stage& stage : turn) cost += stage.cost;
    {
      const Health::Deadline deadline(health_, cost.MostSeconds() + copy_seconds);
      RETURN_IF_ERROR(Launch(routing, turn));
      const absl::Status status =
          rest.empty() ? plan.Download(*context_) : context_->staging().Drain();
      // The kernels may still be running, so this needs their deadline.
      if (!status.ok()) return context_->staging().Examine(status);
    }
    if (rest.empty()) return absl::OkStatus();
    if (std::all_of(batch.begin(), batch.end(), [](Work* work) { return work->cancelled(); })) {
      return absl::CancelledError("cancelled");
    }
    paused_bytes_ += bytes;
    pause();
    paused_bytes_ -= bytes;
    RETURN_IF_ERROR(health_.Get());
  }
}

std::span<const Stage> CudaStream::NextTurn(std::span<const Stage> stages) const {
  size_t count = 0;
  size_t commands = 0;
  double operations = 0;
  for (; count < stages.size() && commands < kCommandsPerTurn && operations < operations_per_turn_;
       ++count) {
    commands += stages[count].commands.size();
    operations += stages[count].cost.operations;
  }
  return stages.first(count);
}

absl::Status CudaStream::Launch(Routing& routing, std::span<const Stage> stages) {
  for (const Stage& stage : stages) {
    for (const Command& command : stage.commands) {
      absl::Status status = command.Enqueue(*context_);
      if (status.ok()) {
        routes_.CountLaunch(command.route);
        continue;
      }
      status = context_->staging().Examine(status);
      if (absl::IsUnavailable(status)) return status;
      routes_.CountRefusal(command.route, status);
      if (command.route.is_library()) routing.switched_off.insert(command.route);
      return status;
    }
  }
  return absl::OkStatus();
}

}  // namespace matlane::kernels::cuda
