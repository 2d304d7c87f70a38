#include "tests/kernels/cuda/emulation/product.h"

#include <bit>
#include <vector>

#include "tensor/scalar.h"
#include "tests/kernels/cuda/emulation/device.h"

namespace matlane::emulation {
namespace {

double ScalarAt(const void* scalars, int index, cublasComputeType_t compute) {
  Require(!TheDevice().Holds(Memory::kDevice, scalars, 1), "cuBLAS scalars on the device");
  const DType dtype = compute == CUBLAS_COMPUTE_64F   ? DType::kFloat64
                      : compute == CUBLAS_COMPUTE_32I ? DType::kInt32
                                                      : DType::kFloat32;
  return LoadScalar(scalars, dtype, index);
}

bool TypesAreSupported(const Product& p) {
  switch (p.compute) {
    case CUBLAS_COMPUTE_64F:
      return p.input == DType::kFloat64 && p.output == p.input;
    case CUBLAS_COMPUTE_32I:
      return p.input == DType::kInt8 && p.output == DType::kInt32;
    case CUBLAS_COMPUTE_32F:
      if (IsHalf(p.input)) return p.output == p.input || p.output == DType::kFloat32;
      break;
    case CUBLAS_COMPUTE_32F_FAST_TF32:
      break;
  }
  return p.input == DType::kFloat32 && p.output == p.input;
}

// `lines` runs of p.k elements, as doubles.
std::vector<double> Lines(const Product& p, const void* data, int64_t lines, int64_t leading,
                          bool contiguous) {
  const int64_t line_stride = contiguous ? leading : 1;
  const int64_t step = contiguous ? 1 : leading;
  RequireDeviceArray(data, p.input, (lines - 1) * line_stride + (p.k - 1) * step + 1);
  std::vector<double> values(lines * p.k);
  for (int64_t i = 0; i < lines * p.k; ++i) {
    values[i] = LoadScalar(data, p.input, i / p.k * line_stride + i % p.k * step);
    if (p.compute != CUBLAS_COMPUTE_32F_FAST_TF32) continue;
    values[i] = std::bit_cast<double>(std::bit_cast<uint64_t>(values[i]) >> 42 << 42);
  }
  return values;
}

}  // namespace

Product Checked(Product p, const void* alphas, const void* betas, int group) {
  p.alpha = ScalarAt(alphas, group, p.compute);
  p.beta = ScalarAt(betas, group, p.compute);
  Require(TypesAreSupported(p), "types that cuBLAS does not take");
  Require(p.m > 0 && p.n > 0 && p.k > 0, "an empty product, which cuBLAS leaves open");
  Require(p.alpha != 0, "alpha = 0, for which cuBLAS does not read its operands");
  Require(p.lda >= (p.op_a == CUBLAS_OP_N ? p.m : p.k) &&
              p.ldb >= (p.op_b == CUBLAS_OP_N ? p.k : p.n) && p.ldc >= p.m,
          "a leading dimension shorter than a column");
  return p;
}

void Multiply(const Product& p, const void* a, const void* b, void* c, bool reads_c) {
  const std::vector<double> rows = Lines(p, a, p.m, p.lda, p.op_a == CUBLAS_OP_T);
  const std::vector<double> cols = Lines(p, b, p.n, p.ldb, p.op_b == CUBLAS_OP_N);
  RequireDeviceArray(c, p.output, (p.n - 1) * p.ldc + p.m);
  if (p.bias != nullptr) RequireDeviceArray(p.bias, p.output, p.m);
  for (int64_t j = 0; j < p.n; ++j) {
    for (int64_t i = 0; i < p.m; ++i) {
      const double* row = &rows[i * p.k];
      const double* col = &cols[j * p.k];
      double sum = 0;
      for (int64_t l = 0; l < p.k; ++l) sum += row[l] * col[l];
      sum *= p.alpha;
      if (reads_c || p.beta != 0) sum += p.beta * LoadScalar(c, p.output, j * p.ldc + i);
      if (p.bias != nullptr) sum += LoadScalar(p.bias, p.output, i);
      StoreScalar(c, p.output, j * p.ldc + i, sum);
    }
  }
}

}  // namespace matlane::emulation
