#include "kernels/cuda/plan/blas_calls.h"

#include <algorithm>

#include "kernels/cuda/plan/elementwise.h"

// cuBLAS is column-major, so every call computes y^T = b^T a^T: b goes first, and n before m.

namespace matlane::kernels::cuda {
namespace {

constexpr int64_t kMostMembersPerCall = 65'535;

absl::Status EnqueueStrided(Context& context, const BlasRun& run, bool add_to_y) {
  const LibraryScalar alpha(run.input, run.alpha);
  const LibraryScalar beta(run.input, add_to_y ? 1 : 0);
  const cudaDataType input = LibraryType(run.input);
  for (int64_t first = 0; first < run.count; first += kMostMembersPerCall) {
    RETURN_IF_CUDA_ERROR(
        cublasGemmStridedBatchedEx, context.blas(), OperationOf(run.b), OperationOf(run.a), run.n,
        run.m, run.k, alpha.get(), MemberOf(run.b, run.input, first), input, run.b.leading,
        run.b.stride, MemberOf(run.a, run.input, first), input, run.a.leading, run.a.stride,
        beta.get(), MemberOf(run.y, run.output, first), LibraryType(run.output), run.y.leading,
        run.y.stride, std::min(run.count - first, kMostMembersPerCall), ComputeTypeOf(run),
        CUBLAS_GEMM_DEFAULT);
  }
  return absl::OkStatus();
}

absl::Status EnqueueInSlices(Context& context, const BlasRun& run) {
  const int64_t depth = DepthPerCall(run.input);
  for (int64_t first = 0; first < run.k; first += depth) {
    BlasRun slice = run;
    slice.k = std::min(run.k - first, depth);
    slice.a.data += first * run.a.AsMatrix(run.input).col_stride * SizeOf(run.input);
    slice.b.data += first * run.b.AsMatrix(run.input).row_stride * SizeOf(run.input);
    RETURN_IF_ERROR(EnqueueStrided(context, slice, first > 0));
  }
  return absl::OkStatus();
}

// Where each member of some runs lies, in arrays on the device.
struct MemberTables {
  MemberTables(BatchMemory& memory, std::span<const BlasRun> runs) {
    std::vector<void*> a_members;
    std::vector<void*> b_members;
    std::vector<void*> y_members;
    for (auto* members : {&a_members, &b_members, &y_members}) members->reserve(runs.size());
    for (const BlasRun& run : runs) {
      for (int64_t member = 0; member < run.count; ++member) {
        a_members.push_back(MemberOf(run.a, run.input, member));
        b_members.push_back(MemberOf(run.b, run.input, member));
        y_members.push_back(MemberOf(run.y, run.output, member));
      }
    }
    count = std::ssize(y_members);
    a = memory.Table(a_members);
    b = memory.Table(b_members);
    y = memory.Table(y_members);
  }

  int64_t count;
  void* const* a;
  void* const* b;
  void* const* y;
};

// The arguments of a grouped call. Shapes and scalars stay on the host; pointers go to the device.
struct GroupedCall {
  GroupedCall(BatchMemory& memory, std::span<const BlasRun> runs)
      : dtype(runs[0].input), compute(ComputeTypeOf(runs[0])), members(memory, runs) {
    for (const BlasRun& run : runs) {
      a_operations.push_back(OperationOf(run.a));
      b_operations.push_back(OperationOf(run.b));
      m.push_back(run.m);
      n.push_back(run.n);
      k.push_back(run.k);
      a_leading.push_back(run.a.leading);
      b_leading.push_back(run.b.leading);
      y_leading.push_back(run.y.leading);
      counts.push_back(run.count);
      alphas64.push_back(run.alpha);
      alphas32.push_back(static_cast<float>(run.alpha));
    }
    betas.resize(runs.size());
  }

  absl::Status operator()(Context& context) const {
    const cudaDataType type = LibraryType(dtype);
    const void* alphas = alphas32.data();
    if (dtype == DType::kFloat64) alphas = alphas64.data();
    RETURN_IF_CUDA_ERROR(cublasGemmGroupedBatchedEx, context.blas(), b_operations.data(),
                         a_operations.data(), n.data(), m.data(), k.data(), alphas, members.b, type,
                         b_leading.data(), members.a, type, a_leading.data(), betas.data(),
                         members.y, type, y_leading.data(), counts.size(), counts.data(), compute);
    return absl::OkStatus();
  }

  DType dtype;
  cublasComputeType_t compute;
  std::vector<cublasOperation_t> a_operations, b_operations;
  std::vector<int> m, n, k, a_leading, b_leading, y_leading, counts;
  std::vector<double> alphas64;
  std::vector<float> alphas32;
  // Zero bits, which read as 0 in either width.
  std::vector<double> betas;
  MemberTables members;
};

// The arguments of a pointer-array call.
struct ListedCall {
  ListedCall(BatchMemory& memory, std::span<const BlasRun> runs)
      : run(runs[0]), members(memory, runs) {}

  absl::Status operator()(Context& context) const {
    const LibraryScalar alpha(run.input, run.alpha);
    const LibraryScalar beta(run.input, 0);
    const cudaDataType input = LibraryType(run.input);
    RETURN_IF_CUDA_ERROR(cublasGemmBatchedEx, context.blas(), OperationOf(run.b),
                         OperationOf(run.a), run.n, run.m, run.k, alpha.get(), members.b, input,
                         run.b.leading, members.a, input, run.a.leading, beta.get(), members.y,
                         LibraryType(run.output), run.y.leading, members.count, ComputeTypeOf(run),
                         CUBLAS_GEMM_DEFAULT);
    return absl::OkStatus();
  }

  BlasRun run;
  MemberTables members;
};

template <typename Call>
void PlanInParts(Planner& planner, Method method, std::span<const BlasRun> runs) {
  constexpr size_t kMostRuns = kMostMembersPerCall / kLoneMembers;
  for (size_t first = 0; first < runs.size(); first += kMostRuns) {
    const auto some = runs.subspan(first, std::min(kMostRuns, runs.size() - first));
    planner.commands.push_back({{method, runs[0].input}, Call(planner.memory, some)});
  }
}

}  // namespace

cublasOperation_t OperationOf(const BlasOperand& operand) {
  return operand.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

cublasComputeType_t ComputeTypeOf(const BlasRun& run) {
  if (run.input == DType::kInt8) return CUBLAS_COMPUTE_32I;
  if (run.input == DType::kFloat64) return CUBLAS_COMPUTE_64F;
  return run.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

void* MemberOf(const BlasOperand& operand, DType dtype, int64_t member) {
  return operand.data + member * operand.stride * SizeOf(dtype);
}

void PlanClearing(Planner& planner, std::span<const BlasRun> runs) {
  MapQueue zeros;
  for (const BlasRun& run : runs) {
    zeros.AddCopy({}, run.y.AsMatrix(run.output), run.count, run.m, run.n);
  }
  zeros.Flush(planner);
}

void PlanStrided(Planner& planner, const BlasRun& run) {
  planner.commands.push_back({{Method::kCublasStrided, run.input},
                              [run](Context& context) { return EnqueueInSlices(context, run); }});
}

void PlanGrouped(Planner& planner, std::span<const BlasRun> runs) {
  PlanClearing(planner, runs);
  PlanInParts<GroupedCall>(planner, Method::kCublasGrouped, runs);
}

void PlanListed(Planner& planner, std::span<const BlasRun> runs) {
  PlanInParts<ListedCall>(planner, Method::kCublasPointerArray, runs);
}

}  // namespace matlane::kernels::cuda
