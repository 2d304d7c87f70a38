// What a step may cost, known without planning it.

#ifndef MATLANE_KERNELS_CUDA_PLAN_ESTIMATES_H_
#define MATLANE_KERNELS_CUDA_PLAN_ESTIMATES_H_

#include <cstdint>

#include "kernels/work.h"

namespace matlane::kernels::cuda {

struct Cost {
  Cost& operator+=(const Cost& other) {
    operations += other.operations;
    serial_operations += other.serial_operations;
    return *this;
  }

  // Far more than the slowest kernel needs on the slowest card.
  double MostSeconds() const;

  // Multiply-adds, or their worth in memory traffic.
  double operations = 0;
  // The most that one thread must do in a row.
  double serial_operations = 0;
};

Cost CostOf(const Gemm& gemm);
Cost CostOf(const Sddmm& sddmm);
Cost CostOf(const Spmm& spmm);
Cost CostOf(const Spgemm& op);
Cost CostOf(const Softmax& softmax);
Cost CostOf(const SoftmaxGrad& gradient);
Cost CostOf(const Attention& attention);
Cost CostOf(const AttentionGrad& gradient);
Cost CostOf(const Gather& gather);
Cost CostOf(const DenseAttention& attention);
Cost CostOf(const DenseAttentionGrad& gradient);
Cost CostOf(const Map& map);
Cost CostOf(const Dropout& dropout);
Cost CostOf(const Reduce& reduce);
Cost CostOf(const LayerNorm& norm);

// A bound on the host memory that planning `work` allocates: launch tables, the pieces of long
// rows, and cuSPARSE's copies of indices.
int64_t HostBytesToPlan(const Work& work, bool may_use_cusparse);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_ESTIMATES_H_
