#ifndef MATLANE_BENCH_GPU_INPUTS_H_
#define MATLANE_BENCH_GPU_INPUTS_H_

#include <cstdint>

#include "kernels/work.h"

namespace matlane::kernels::cuda {

// Floats are uniform in [-1, 1], and integers in [-100, 100] as far as their type allows.
Buffer RandomArray(DType dtype, int64_t count);

// These add a buffer to the work, and give its address.
InputRef AddInput(Work& work, DType dtype, int64_t count);
OutputRef AddOutput(Work& work, DType dtype, int64_t count);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_BENCH_GPU_INPUTS_H_
