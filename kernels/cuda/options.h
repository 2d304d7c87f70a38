#ifndef MATLANE_KERNELS_CUDA_OPTIONS_H_
#define MATLANE_KERNELS_CUDA_OPTIONS_H_

#include <chrono>
#include <cstdint>

namespace matlane::kernels {

// Who computes Sddmm and Spmm. kAuto takes cuSPARSE where it has been timed as faster, and
// kCusparse wherever it can do the work correctly.
enum class SparseKernels { kAuto, kOwn, kCusparse };

struct CudaOptions {
  int device = 0;
  // Batches in flight at once. One's copies overlap the others' kernels.
  int streams = 4;
  // Caps the device memory that batches and resident buffers hold together. 0 means 80% of what
  // is free at the start.
  int64_t memory_limit = 0;
  SparseKernels sparse_kernels = SparseKernels::kAuto;
  // The size of each pinned staging buffer. A larger transfer is cut into pieces of this size.
  int64_t staging_bytes = int64_t{16} << 20;
  // The most host memory that GpuBackend::Pin may lock.
  int64_t pinned_limit = int64_t{2} << 30;
  // The card has hung once it is this much later than its work could possibly need.
  std::chrono::nanoseconds hang_timeout = std::chrono::seconds(30);
};

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_CUDA_OPTIONS_H_
