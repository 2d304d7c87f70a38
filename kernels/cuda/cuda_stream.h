#ifndef MATLANE_KERNELS_CUDA_CUDA_STREAM_H_
#define MATLANE_KERNELS_CUDA_CUDA_STREAM_H_

#include <atomic>
#include <memory>
#include <span>
#include <utility>

#include "kernels/backend.h"
#include "kernels/cuda/options.h"
#include "kernels/cuda/plan/plan_cache.h"
#include "kernels/cuda/plan/route_chooser.h"
#include "kernels/cuda/plan/routes.h"
#include "kernels/cuda/runtime/context.h"

namespace matlane::kernels::cuda {

// Runs batches on one CUDA stream, and recovers from what goes wrong in them.
class CudaStream final : public Stream {
 public:
  // What all streams share. It must outlive them.
  struct Shared {
    RouteLog& routes;
    RouteChooser& chooser;
    PinnedMemory& pinned;
  };

  // It pauses between stages, about every `operations_per_turn`.
  CudaStream(const CudaOptions& options, std::unique_ptr<Context> context, Shared shared,
             double operations_per_turn)
      : options_(options),
        context_(std::move(context)),
        health_(context_->pool().health()),
        routes_(shared.routes),
        chooser_(shared.chooser),
        pinned_(shared.pinned),
        operations_per_turn_(operations_per_turn),
        plans_(context_->pool(), context_->stream()) {}

  void Run(std::span<Work* const> batch, absl::FunctionRef<void()> pause) override;
  void RunAsIfLarge(std::span<Work* const> batch) override;

  absl::Status Drain() { return context_->staging().Drain(); }

  // Any thread may ask these.
  int64_t plans_made() const { return plans_made_; }
  int64_t plans_reused() const { return plans_reused_; }

 private:
  using Pause = absl::FunctionRef<void()>;

  void RunWith(Routing routing, std::span<Work* const> batch, Pause pause);

  // A batch whose route is refused runs again without that route. One that fails in any other way
  // runs again in halves, until the error lies with the works that cause it.
  void RunOrIsolate(Routing& routing, std::span<Work* const> batch, Pause pause);

  absl::Status Execute(Routing& routing, std::span<Work* const> batch, Pause pause);

  // Plans a batch, on the fastest routes as far as those are known, and sends its inputs.
  absl::StatusOr<ReusablePlan> Plan(Routing& routing, const BatchLayout& layout, Pause pause);

  // Runs a plan whose inputs are on their way, and downloads its outputs.
  absl::Status RunTurns(Routing& routing, const BatchLayout& layout, ReusablePlan& reusable,
                        Pause pause);

  // The first of `stages` that should run without a pause.
  std::span<const Stage> NextTurn(std::span<const Stage> stages) const;

  absl::Status Launch(Routing& routing, std::span<const Stage> turn);

  // Launches a turn as `graph`, which it records if that is null. If it cannot, it calls Launch.
  absl::Status Replay(Routing& routing, std::span<const Stage> turn,
                      std::unique_ptr<LaunchGraph>& graph);

  // Counts a launch that failed, and switches its route off in `routing` if there is another. Gives
  // the error, or UNAVAILABLE if the device is at fault.
  absl::Status Refuse(Routing& routing, Route route, const absl::Status& error);

  const CudaOptions options_;
  const std::unique_ptr<Context> context_;
  Health& health_;
  RouteLog& routes_;
  RouteChooser& chooser_;
  PinnedMemory& pinned_;
  const double operations_per_turn_;
  PlanCache plans_;
  // The device memory of the batches that are paused on this stream.
  int64_t paused_bytes_ = 0;
  std::atomic<int64_t> plans_made_ = 0;
  std::atomic<int64_t> plans_reused_ = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_CUDA_STREAM_H_
