#include "kernels/cuda/cuda_stream.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/cuda/runtime/errors.h"

namespace matlane::kernels::cuda {
namespace {

// A few milliseconds of launches.
constexpr size_t kCommandsPerTurn = 512;

constexpr Route kGraphRoute = {Method::kCudaGraph, DType::kUInt8};

// Whether a graph of the turn is safe, and saves a call. cuSPARSE may need memory from the pool,
// and nothing says when a grouped call reads its arrays on the host.
bool IsWorthRecording(std::span<const Stage> turn) {
  size_t commands = 0;
  for (const Stage& stage : turn) {
    for (const Command& command : stage.commands) {
      const Method method = command.route.method;
      if (method == Method::kCusparseSddmm || method == Method::kCusparseSpmm ||
          method == Method::kCublasGrouped) {
        return false;
      }
      ++commands;
    }
  }
  return commands > 1;
}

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
  const BatchLayout layout(batch);
  std::optional<BatchKey> key = PlanCache::KeyOf(layout, routing);
  std::optional<ReusablePlan> reusable = key ? plans_.Take(*key) : std::nullopt;
  if (reusable) {
    ++plans_reused_;
    RETURN_IF_ERROR(reusable->plan.Restart(layout, *context_));
  } else {
    ++plans_made_;
    ASSIGN_OR_RETURN(reusable, Plan(routing, layout, pause));
  }
  RETURN_IF_ERROR(RunTurns(routing, layout, *reusable, pause));
  if (key) plans_.Offer(*std::move(key), *std::move(reusable));
  return absl::OkStatus();
}

absl::StatusOr<ReusablePlan> CudaStream::Plan(Routing& routing, const BatchLayout& layout,
                                              Pause pause) {
  PlanSettings settings = {options_.sparse_kernels, routing};
  ASSIGN_OR_RETURN(RouteChooser::Choices choices,
                   chooser_.Choose(layout.batch(), settings, *context_, pause));
  // A trial may have found a route at fault, and other batches may have paused during it.
  routing.switched_off.merge(routes_.routing().switched_off);
  settings = {options_.sparse_kernels, routing, paused_bytes_, std::move(choices.methods)};
  absl::StatusOr<BatchPlan> plan = BatchPlan::Start(layout, settings, *context_);
  if (absl::IsResourceExhausted(plan.status()) && !settings.chosen.empty()) {
    // A faster route may need more memory.
    settings.chosen.clear();
    choices.final = false;
    plan = BatchPlan::Start(layout, settings, *context_);
  }
  RETURN_IF_ERROR(plan.status());
  return ReusablePlan{.plan = *std::move(plan), .final = choices.final};
}

absl::Status CudaStream::RunTurns(Routing& routing, const BatchLayout& layout,
                                  ReusablePlan& reusable, Pause pause) {
  const BatchPlan& plan = reusable.plan;
  std::span<const Stage> rest = plan.stages;
  for (size_t index = 0;; ++index) {
    const std::span<const Stage> turn = NextTurn(rest);
    rest = rest.subspan(turn.size());
    Cost cost;
    for (const Stage& stage : turn) cost += stage.cost;
    if (reusable.graphs.size() == index) reusable.graphs.emplace_back();
    {
      const Health::Deadline deadline(health_, cost.MostSeconds() + plan.MostCopySeconds());
      // A plan that has run before has loaded its kernels, which a capture may not do.
      RETURN_IF_ERROR(reusable.reused ? Replay(routing, turn, reusable.graphs[index])
                                      : Launch(routing, turn));
      const absl::Status status =
          rest.empty() ? plan.Download(layout, *context_) : context_->staging().Drain();
      // The kernels may still be running, so this needs their deadline.
      if (!status.ok()) return context_->staging().Examine(status);
    }
    if (rest.empty()) return absl::OkStatus();
    if (std::ranges::all_of(layout.batch(), &Work::cancelled)) {
      return absl::CancelledError("cancelled");
    }
    paused_bytes_ += plan.device_bytes();
    pause();
    paused_bytes_ -= plan.device_bytes();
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

absl::Status CudaStream::Launch(Routing& routing, std::span<const Stage> turn) {
  for (const Stage& stage : turn) {
    for (const Command& command : stage.commands) {
      const absl::Status status = command.Enqueue(*context_);
      if (!status.ok()) return Refuse(routing, command.route, status);
      routes_.CountLaunch(command.route);
    }
  }
  return absl::OkStatus();
}

absl::Status CudaStream::Replay(Routing& routing, std::span<const Stage> turn,
                                std::unique_ptr<LaunchGraph>& graph) {
  if (graph == nullptr && routing.Allows(kGraphRoute) && IsWorthRecording(turn)) {
    if (const auto still = pinned_.TryToHoldStill()) {
      absl::StatusOr<LaunchGraph> recorded =
          CaptureGraph(context_->stream(), [&] { return EnqueueStages(turn, *context_); });
      if (recorded.ok()) {
        graph = std::make_unique<LaunchGraph>(*std::move(recorded));
      } else {
        absl::Status refusal = Refuse(routing, kGraphRoute, recorded.status());
        if (absl::IsUnavailable(refusal)) return refusal;
      }
    }
  }
  if (graph == nullptr) return Launch(routing, turn);
  const ProfilerRange range(NameOf(kGraphRoute.method));
  const absl::Status status =
      Check(cudaGraphLaunch(graph->get(), context_->stream()), "cudaGraphLaunch");
  // Some of it may have run, and steps overwrite scratch, so the batch must start again.
  if (!status.ok()) return Refuse(routing, kGraphRoute, status);
  routes_.CountLaunch(kGraphRoute);
  for (const Stage& stage : turn) {
    for (const Command& command : stage.commands) routes_.CountLaunch(command.route);
  }
  return absl::OkStatus();
}

absl::Status CudaStream::Refuse(Routing& routing, Route route, const absl::Status& error) {
  absl::Status status = context_->staging().Examine(error);
  if (absl::IsUnavailable(status)) return status;
  routes_.CountRefusal(route, status);
  if (route.is_library()) routing.switched_off.insert(route);
  return status;
}

}  // namespace matlane::kernels::cuda
