#ifndef MATLANE_KERNELS_CUDA_PLAN_PLAN_CACHE_H_
#define MATLANE_KERNELS_CUDA_PLAN_PLAN_CACHE_H_

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/cuda/plan/batch_key.h"
#include "kernels/cuda/plan/batch_plan.h"
#include "kernels/cuda/runtime/graph.h"

namespace matlane::kernels::cuda {

// A plan, and the graphs that have been recorded of its turns.
struct ReusablePlan {
  BatchPlan plan;
  // By turn. Absent or null for one that has none.
  std::vector<std::unique_ptr<LaunchGraph>> graphs;
  // Whether it has been in the cache.
  bool reused = false;
  // False if planning again might choose better routes.
  bool final = true;
};

// One stream's plans for batches of programs that came more than once. Their device memory is
// parked in the pool, which takes it back when it is needed. They keep no resident buffer alive.
class PlanCache {
 public:
  // `pool` must outlive it.
  PlanCache(MemoryPool& pool, cudaStream_t stream) : pool_(pool), stream_(stream) {}
  ~PlanCache();

  // Empty unless every work is a program, and the batch is not too long to keep.
  static std::optional<BatchKey> KeyOf(const BatchLayout& layout, const Routing& routing);

  // Takes the plan out, if there is one and all that it needs still exists.
  std::optional<ReusablePlan> Take(const BatchKey& key);

  // Keeps a plan that has run to its end, if it is final and its key has come before.
  void Offer(BatchKey key, ReusablePlan reusable);

 private:
  struct Entry {
    BatchKey key;
    // Without its blocks and constants.
    ReusablePlan reusable;
    MemoryPool::Ticket blocks;
    std::vector<std::weak_ptr<Storage>> constants;
    int64_t host_bytes;
  };

  // Whether it was noted before.
  bool Note(const BatchKey& key);

  MemoryPool& pool_;
  const cudaStream_t stream_;
  // The most recently used is first.
  std::list<Entry> entries_;
  int64_t host_bytes_ = 0;
  // Hashes of recent keys, each in the slot that it picks.
  std::vector<size_t> noted_;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_PLAN_CACHE_H_
