#ifndef MATLANE_KERNELS_CUDA_CUDA_STREAM_H_
#define MATLANE_KERNELS_CUDA_CUDA_STREAM_H_

#include <memory>
#include <span>
#include <utility>

#include "kernels/backend.h"
#include "kernels/cuda/options.h"
#include "kernels/cuda/plan/batch_plan.h"
#include "kernels/cuda/plan/routes.h"
#include "kernels/cuda/runtime/context.h"

namespace matlane::kernels::cuda {

// Runs batches on one CUDA stream, and recovers from what goes wrong in them.
class CudaStream final : public Stream {
 public:
  // `routes` must outlive it. It pauses between stages, about every `operations_per_turn`.
  CudaStream(const CudaOptions& options, std::unique_ptr<Context> context, RouteLog& routes,
             double operations_per_turn)
      : options_(options),
        context_(std::move(context)),
        health_(context_->pool().health()),
        routes_(routes),
        operations_per_turn_(operations_per_turn) {}

  void Run(std::span<Work* const> batch, absl::FunctionRef<void()> pause) override;
  void RunAsIfLarge(std::span<Work* const> batch) override;

  absl::Status Drain() { return context_->staging().Drain(); }

 private:
  using Pause = absl::FunctionRef<void()>;

  void RunWith(Routing routing, std::span<Work* const> batch, Pause pause);

  // A batch that a library refuses runs again without that route. One that fails in any other way
  // runs again in halves, until the error lies with the works that cause it.
  void RunOrIsolate(Routing& routing, std::span<Work* const> batch, Pause pause);

  absl::Status Execute(Routing& routing, std::span<Work* const> batch, Pause pause);

  // The first of `stages` that should run without a pause.
  std::span<const Stage> NextTurn(std::span<const Stage> stages) const;

  // Switches off, in `routing`, a library's route that is refused.
  absl::Status Launch(Routing& routing, std::span<const Stage> stages);

  const CudaOptions options_;
  const std::unique_ptr<Context> context_;
  Health& health_;
  RouteLog& routes_;
  const double operations_per_turn_;
  // The device memory of the batches that are paused on this stream.
  int64_t paused_bytes_ = 0;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_CUDA_STREAM_H_
