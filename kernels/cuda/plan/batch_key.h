#ifndef MATLANE_KERNELS_CUDA_PLAN_BATCH_KEY_H_
#define MATLANE_KERNELS_CUDA_PLAN_BATCH_KEY_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/cuda/plan/batch_layout.h"
#include "kernels/cuda/plan/routes.h"

namespace matlane::kernels::cuda {

// All that planning reads of a batch: its steps, where its values lie, and the routes that are
// open. Two batches with the same words have the same plan, while the first one's `subjects` live.
struct BatchKey {
  // Empty if the key would be longer than `most_words`.
  static std::optional<BatchKey> Of(const BatchLayout& layout, const Routing& routing,
                                    size_t most_words);

  std::vector<int64_t> words;
  // The patterns and resident offsets whose contents planning reads. The words name them by
  // address, which another may have once they are gone.
  std::vector<std::weak_ptr<const void>> subjects;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_BATCH_KEY_H_
