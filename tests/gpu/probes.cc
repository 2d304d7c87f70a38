// Asks the libraries what their manuals leave open. The backend stays off every open question, so
// any answer is acceptable; only a control that says no is a failure.
//
// Each probe has a process of its own, since a wrong guess may poison it.

#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <vector>

#include "kernels/cuda/runtime/sparse_descriptors.h"
#include "tests/gpu/card.h"

namespace matlane::kernels::cuda {
namespace {

// Operands are 4 x 4 and full of ones.
constexpr int kSide = 4;
constexpr int kSize = kSide * kSide;
constexpr float kOne = 1;
constexpr float kZero = 0;
constexpr int kAnswerNo = 10;
constexpr unsigned kSecondsPerProbe = 20;

float* Filled(Card& card, float value) { return card.Upload(std::vector<float>(kSize, value)); }

bool Holds(Card& card, const float* data, int count, float value) {
  return card.Download(data, count) == std::vector<float>(count, value);
}

// In each of these the result starts as `start`, and beta is 0.
bool Strided(Card& card, int m, int k, float start) {
  const float* ones = Filled(card, 1);
  float* c = Filled(card, start);
  MUST_CALL(cublasGemmStridedBatchedEx, card.blas(), CUBLAS_OP_N, CUBLAS_OP_N, m, kSide, k, &kOne,
            ones, CUDA_R_32F, kSide, 0, ones, CUDA_R_32F, kSide, 0, &kZero, c, CUDA_R_32F, kSide,
            kSize, 1, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  return Holds(card, c, kSize, m == 0 ? start : static_cast<float>(k));
}

bool Grouped(Card& card, float start) {
  float* c = Filled(card, start);
  void* const* ones = card.Upload<void*>({Filled(card, 1)});
  const cublasOperation_t as_is = CUBLAS_OP_N;
  const int count = 1;
  MUST_CALL(cublasGemmGroupedBatchedEx, card.blas(), &as_is, &as_is, &kSide, &kSide, &kSide, &kOne,
            ones, CUDA_R_32F, &kSide, ones, CUDA_R_32F, &kSide, &kZero, card.Upload<void*>({c}),
            CUDA_R_32F, &kSide, 1, &count, CUBLAS_COMPUTE_32F);
  return Holds(card, c, kSize, kSide);
}

bool Int8(Card& card, int count) {
  const int8_t* ones = card.Upload(std::vector<int8_t>(kSize, 1));
  int32_t* c = card.Upload(std::vector<int32_t>(count * kSize));
  const int32_t scalars[] = {1, 0};
  MUST_CALL(cublasGemmStridedBatchedEx, card.blas(), CUBLAS_OP_T, CUBLAS_OP_N, kSide, kSide, kSide,
            &scalars[0], ones, CUDA_R_8I, kSide, 0, ones, CUDA_R_8I, kSide, 0, &scalars[1], c,
            CUDA_R_32I, kSide, kSize, count, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT);
  return card.Download(c, count * kSize) == std::vector<int32_t>(count * kSize, kSide);
}

SparseDescriptor Diagonal(Card& card, bool empty, float* values) {
  const int32_t* steps = card.Upload<int32_t>({0, 1, 2, 3, 4});
  const int32_t* offsets = empty ? card.Upload(std::vector<int32_t>(kSide + 1)) : steps;
  return Must(
      Describe({kSide, kSide, empty ? 0 : kSide, 1, offsets, steps, values, DType::kFloat32}));
}

DenseDescriptor Square(const float* data) {
  return Must(Describe(DenseOperand{kSide, kSide, kSide, data, DType::kFloat32}));
}

bool Sampled(Card& card, bool empty, float start) {
  float* values = Filled(card, start);
  const DenseDescriptor ones = Square(Filled(card, 1));
  const SparseDescriptor c = Diagonal(card, empty, values);
  MUST_CALL(cusparseSDDMM, card.sparse(), CUSPARSE_OPERATION_NON_TRANSPOSE,
            CUSPARSE_OPERATION_TRANSPOSE, &kOne, ones.get(), ones.get(), &kZero, c.get(),
            CUDA_R_32F, CUSPARSE_SDDMM_ALG_DEFAULT, card.workspace());
  return Holds(card, values, kSide, empty ? start : kSide);
}

bool SparseTimesDense(Card& card, bool empty, float start) {
  float* result = Filled(card, start);
  const SparseDescriptor a = Diagonal(card, empty, Filled(card, 1));
  const DenseDescriptor b = Square(Filled(card, 1));
  const DenseDescriptor c = Square(result);
  MUST_CALL(cusparseSpMM, card.sparse(), CUSPARSE_OPERATION_NON_TRANSPOSE,
            CUSPARSE_OPERATION_NON_TRANSPOSE, &kOne, a.get(), b.get(), &kZero, c.get(), CUDA_R_32F,
            CUSPARSE_SPMM_CSR_ALG2, card.workspace());
  return Holds(card, result, kSize, empty ? 0 : 1);
}

struct Probe {
  bool control;
  const char* question;
  bool (*ask)(Card&);
};

constexpr Probe kProbes[] = {
    {true, "strided GEMM ignores NaN in C", [](Card& c) { return Strided(c, kSide, kSide, NAN); }},
    {false, "strided GEMM with k = 0 clears C", [](Card& c) { return Strided(c, kSide, 0, 7); }},
    {false, "strided GEMM with m = 0 does nothing",
     [](Card& c) { return Strided(c, 0, kSide, 7); }},
    {true, "grouped GEMM is right", [](Card& c) { return Grouped(c, 0); }},
    {false, "grouped GEMM ignores NaN in C", [](Card& c) { return Grouped(c, NAN); }},
    {true, "int8 GEMM is right", [](Card& c) { return Int8(c, 1); }},
    {false, "int8 GEMM takes a batch", [](Card& c) { return Int8(c, 3); }},
    {true, "SDDMM is right", [](Card& c) { return Sampled(c, false, 0); }},
    {false, "SDDMM ignores NaN in C", [](Card& c) { return Sampled(c, false, NAN); }},
    {false, "SDDMM with nnz = 0 does nothing", [](Card& c) { return Sampled(c, true, 7); }},
    {true, "SpMM is right", [](Card& c) { return SparseTimesDense(c, false, 0); }},
    {false, "SpMM ignores NaN in C", [](Card& c) { return SparseTimesDense(c, false, NAN); }},
    {false, "SpMM with nnz = 0 clears C", [](Card& c) { return SparseTimesDense(c, true, 7); }},
};

// The child's wait status; 0 is a yes. The parent never touches CUDA, which does not survive fork.
int Ask(const Probe& probe) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    alarm(kSecondsPerProbe);
    Card card;
    std::_Exit(probe.ask(card) ? EXIT_SUCCESS : kAnswerNo);
  }
  int status = -1;
  if (child > 0) waitpid(child, &status, 0);
  return status;
}

const char* Answer(int status) {
  if (!WIFEXITED(status)) return "crashes";
  if (WEXITSTATUS(status) == kAnswerNo) return "no";
  return status == 0 ? "yes" : "fails";
}

}  // namespace
}  // namespace matlane::kernels::cuda

int main() {
  namespace cuda = matlane::kernels::cuda;
  int failures = 0;
  for (const cuda::Probe& probe : cuda::kProbes) {
    const int status = cuda::Ask(probe);
    std::printf("%-8s %-40s %s\n", probe.control ? "control" : "open", probe.question,
                cuda::Answer(status));
    failures += probe.control && status != 0 ? 1 : 0;
  }
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
