// LIBXSMM as a peer. It ships only as a static library, which Python cannot load.

#include <libxsmm.h>

#include <cstdint>

extern "C" const char* xsmm_version() { return LIBXSMM_VERSION; }

// y = a b for `count` contiguous row-major members. False if LIBXSMM has no kernel for the shape.
extern "C" bool xsmm_batch(int64_t count, int m, int n, int k, const float* a, const float* b,
                           float* y) {
  const float alpha = 1;
  const float beta = 0;
  const int prefetch = LIBXSMM_GEMM_PREFETCH_NONE;
  // The library is column-major, so it computes the transpose: b^T a^T.
  const libxsmm_smmfunction kernel =
      libxsmm_smmdispatch(n, m, k, nullptr, nullptr, nullptr, &alpha, &beta, nullptr, &prefetch);
  if (kernel == nullptr) return false;
#pragma omp parallel for
  for (int64_t i = 0; i < count; ++i) kernel(b + i * k * n, a + i * m * k, y + i * m * n);
  return true;
}
