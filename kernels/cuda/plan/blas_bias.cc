#include "kernels/cuda/plan/blas_bias.h"

#include <cublasLt.h>

#include "kernels/cuda/plan/blas.h"

// The library is column-major, so it computes y^T = b^T a^T, and its bias, which has an element for
// each row of that, is ours.

namespace matlane::kernels::cuda {
namespace {

using LtOperation = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using LtLayout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using LtPreference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

// The one row that a lone member's epilogue adds, if it does nothing else.
std::optional<Matrix> LoneAddend(const GemmProblem& p, std::span<const ChainLink> chain) {
  const size_t addends = (p.bias.data != nullptr) + (p.c.data != nullptr) + chain.size();
  if (addends != 1 || p.scale.data != nullptr || p.activation != Activation::kNone) {
    return std::nullopt;
  }
  if (p.bias.data != nullptr) return p.bias;
  if (p.c.data != nullptr) return p.beta == 1 ? std::optional(p.c) : std::nullopt;
  // A chain sees alpha's product rounded, which a fused multiply-add would not give.
  if (chain[0].function != MapFunction::kAdd || p.alpha != 1 || IsHalf(p.y.dtype)) {
    return std::nullopt;
  }
  const ChainLink::Operand& operand = chain[0].operands[0];
  return Matrix{const_cast<void*>(operand.data), operand.dtype, operand.strides[1],
                operand.strides[0]};
}

absl::StatusOr<LtOperation> LtOperationOf(const BlasRun& run) {
  LtOperation operation;
  RETURN_IF_CUDA_ERROR(cublasLtMatmulDescCreate, operation.out(), ComputeTypeOf(run),
                       LibraryType(AccumulatorOf(run.input)));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    return Check(cublasLtMatmulDescSetAttribute(operation.get(), attribute, &value, sizeof(value)),
                 "cublasLtMatmulDescSetAttribute");
  };
  RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_TRANSA, static_cast<int32_t>(OperationOf(run.b))));
  RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_TRANSB, static_cast<int32_t>(OperationOf(run.a))));
  RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t{CUBLASLT_EPILOGUE_BIAS}));
  RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, reinterpret_cast<uintptr_t>(run.bias)));
  return operation;
}

absl::StatusOr<LtLayout> LayoutOf(const BlasOperand& operand, DType dtype, int64_t rows,
                                  int64_t cols) {
  LtLayout layout;
  RETURN_IF_CUDA_ERROR(cublasLtMatrixLayoutCreate, layout.out(), LibraryType(dtype),
                       operand.transposed ? rows : cols, operand.transposed ? cols : rows,
                       operand.leading);
  return layout;
}

absl::StatusOr<LtPreference> SafePreference() {
  LtPreference preference;
  RETURN_IF_CUDA_ERROR(cublasLtMatmulPreferenceCreate, preference.out());
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    return Check(
        cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof(value)),
        "cublasLtMatmulPreferenceSetAttribute");
  };
  RETURN_IF_ERROR(
      set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{Context::kWorkspaceBytes}));
  // Otherwise partial sums may be kept in y's type.
  RETURN_IF_ERROR(set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
  // Unless it is told, it picks kernels for pointers that are aligned to 256.
  for (const auto operand :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    RETURN_IF_ERROR(set(operand, uint32_t{kVectorBytes}));
  }
  return preference;
}

absl::Status EnqueueWithBias(Context& context, const BlasRun& run) {
  ASSIGN_OR_RETURN(const LtOperation operation, LtOperationOf(run));
  ASSIGN_OR_RETURN(const LtLayout a, LayoutOf(run.a, run.input, run.m, run.k));
  ASSIGN_OR_RETURN(const LtLayout b, LayoutOf(run.b, run.input, run.k, run.n));
  ASSIGN_OR_RETURN(const LtLayout y, LayoutOf(run.y, run.output, run.m, run.n));
  ASSIGN_OR_RETURN(const LtPreference preference, SafePreference());
  cublasLtMatmulHeuristicResult_t best = {};
  int found = 0;
  RETURN_IF_CUDA_ERROR(cublasLtMatmulAlgoGetHeuristic, context.blas_lt(), operation.get(), b.get(),
                       a.get(), y.get(), y.get(), preference.get(), 1, &best, &found);
  RETURN_IF_ERROR(Check(found > 0 ? best.state : CUBLAS_STATUS_NOT_SUPPORTED,
                        "cublasLtMatmulAlgoGetHeuristic"));
  const LibraryScalar alpha(run.input, run.alpha);
  const LibraryScalar beta(run.input, 0);
  for (int64_t member = 0; member < run.count; ++member) {
    void* result = MemberOf(run.y, run.output, member);
    RETURN_IF_CUDA_ERROR(cublasLtMatmul, context.blas_lt(), operation.get(), alpha.get(),
                         MemberOf(run.b, run.input, member), b.get(),
                         MemberOf(run.a, run.input, member), a.get(), beta.get(), result, y.get(),
                         result, y.get(), &best.algo, context.workspace(), Context::kWorkspaceBytes,
                         context.stream());
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<BlasRun> DescribeWithBias(const GemmProblem& p, std::span<const ChainLink> chain,
                                        bool allow_tf32) {
  const DType dtype = p.y.dtype;
  const std::optional<Matrix> row = LoneAddend(p, chain);
  // The library cannot be told that a bias is misaligned, and faults on one.
  if (!row || p.count != 1 || (row->row_stride != 0 && p.m > 1) || row->col_stride != 1 ||
      row->dtype != dtype || p.a.dtype != dtype || !IsAligned(row->data) ||
      p.k > DepthPerCall(dtype)) {
    return std::nullopt;
  }
  std::optional<BlasRun> run = DescribeForBlas(p, allow_tf32);
  if (!run || !IsAlignedForBatching(*run)) return std::nullopt;
  // Stacking by copying makes n and k leading dimensions too.
  for (const int64_t line : {run->a.leading, run->b.leading, run->y.leading, p.n, p.k}) {
    if (!FillsVectors(line, dtype)) return std::nullopt;
  }
  run->bias = row->data;
  return run;
}

void PlanWithBias(Planner& planner, std::span<const BlasRun> runs) {
  PlanClearing(planner, runs);
  for (const BlasRun& run : runs) {
    planner.commands.push_back({{Method::kCublasLtBias, run.input},
                                [run](Context& context) { return EnqueueWithBias(context, run); }});
  }
}

}  // namespace matlane::kernels::cuda
