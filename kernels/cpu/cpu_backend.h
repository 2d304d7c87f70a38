// The primitives with SIMD and threads. docs/cpu-backend.md explains the design.

#ifndef MATLANE_KERNELS_CPU_CPU_BACKEND_H_
#define MATLANE_KERNELS_CPU_CPU_BACKEND_H_

#include <chrono>
#include <memory>

#include "kernels/backend.h"

namespace matlane::kernels {

// A backend with one stream, which computes on its calling thread and on `threads` - 1 helpers.
// `threads` is at least 1, and becomes the process's limit (base/spare_threads.h), so that sorting
// may use as many while the backend is idle.
std::unique_ptr<Backend> NewCpuBackend(int threads);

// The same, but calls `pause` at another interval than 2 ms. Zero calls it at every opportunity.
std::unique_ptr<Backend> NewCpuBackend(int threads, std::chrono::nanoseconds pause_interval);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_CPU_CPU_BACKEND_H_
