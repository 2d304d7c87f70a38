// The matrix product behind the stand-ins for cuBLAS and cuBLASLt: column-major loops in double
// precision.

#ifndef MATLANE_TESTS_KERNELS_CUDA_EMULATION_PRODUCT_H_
#define MATLANE_TESTS_KERNELS_CUDA_EMULATION_PRODUCT_H_

#include <cublas_v2.h>

#include <cstdint>

#include "matlane/dtype.h"

namespace matlane::emulation {

struct Product {
  cublasOperation_t op_a, op_b;
  int64_t m, n, k, lda, ldb, ldc;
  DType input, output;
  cublasComputeType_t compute;
  double alpha = 0, beta = 0;
  // Optional, with an element of the output's dtype for each row.
  const void* bias = nullptr;
};

inline bool Aligned(const void* data, int64_t bytes) {
  return reinterpret_cast<uintptr_t>(data) % bytes == 0;
}

// `p` with the scalars of its group. Ends the process unless both libraries take it.
Product Checked(Product p, const void* alphas, const void* betas, int group = 0);

// With `reads_c`, NaN in c survives beta = 0. int32 sums saturate.
void Multiply(const Product& p, const void* a, const void* b, void* c, bool reads_c);

}  // namespace matlane::emulation

#endif  // MATLANE_TESTS_KERNELS_CUDA_EMULATION_PRODUCT_H_
