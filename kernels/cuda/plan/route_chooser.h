#ifndef MATLANE_KERNELS_CUDA_PLAN_ROUTE_CHOOSER_H_
#define MATLANE_KERNELS_CUDA_PLAN_ROUTE_CHOOSER_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "kernels/cuda/plan/batch_plan.h"
#include "kernels/cuda/plan/route_trial.h"
#include "kernels/gpu_backend.h"

namespace matlane::kernels::cuda {

// Finds the fastest route for large steps on a resident weight or pattern that has served an
// earlier batch, and remembers it: for a Gemm by its shape, and otherwise for its pattern too.
// All streams share one. Thread-safe.
class RouteChooser {
 public:
  struct Choices {
    ChosenMethods methods;
    // False if a later batch of the same steps may be given more.
    bool final = true;
  };

  // `log` must outlive it.
  explicit RouteChooser(RouteLog& log) : log_(log) {}

  // Times on `context` what has not been timed, and calls `pause` after each trial. The caller must
  // hold no device memory. It fails only if the device has, or all works are cancelled.
  absl::StatusOr<Choices> Choose(std::span<Work* const> batch, const PlanSettings& settings,
                                 Context& context, absl::FunctionRef<void()> pause);

  void AddTo(GpuStats& stats) const;

 private:
  // A step whose route could be measured.
  struct Subject {
    const Step* step;
    // Its b, or its pattern's columns.
    Storage* resident;
    // Null for a Gemm.
    std::shared_ptr<const Pattern> pattern;
  };

  struct Entry {
    // Whose address is in the key.
    std::weak_ptr<const Pattern> pattern;
    int64_t first_use = 0;
    int trials = 0;
    bool being_timed = false;
    bool final = false;
    // Empty if there is no choice.
    std::optional<Method> method;
    int64_t last_use = 0;
  };
  using Key = std::pair<const Pattern*, std::vector<int64_t>>;

  static std::vector<Subject> SubjectsOf(std::span<Work* const> batch,
                                         const PlanSettings& settings);

  // A copy of the key's entry, after which the caller must time it if `claimed` is set.
  Entry LookUp(const Key& key, const Subject& subject, int64_t batch_number, bool& claimed);
  Entry Record(const Key& key, const std::string& description,
               const absl::StatusOr<std::vector<RouteTiming>>& timings);

  RouteLog& log_;
  std::atomic<int64_t> batches_ = 0;
  mutable Mutex mutex_;
  std::map<Key, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, int64_t> times_chosen_ ABSL_GUARDED_BY(mutex_);
  std::deque<MeasuredChoice> latest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_ROUTE_CHOOSER_H_
