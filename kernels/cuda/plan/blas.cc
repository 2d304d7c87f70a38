#include "kernels/cuda/plan/blas.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <tuple>

#include "kernels/cuda/plan/elementwise.h"

// cuBLAS is column-major, so every call computes y^T = b^T a^T: b goes first, and n before m.

namespace matlane::kernels::cuda {
namespace {

constexpr int64_t kLargestInt = std::numeric_limits<int>::max();
constexpr int64_t kMostMembersPerCall = 65'535;
// Below this depth no int8 sum reaches 2^31, where cuBLAS does not promise to wrap.
constexpr int64_t kInt8DepthLimit = int64_t{1} << 17;
// A run with this many members, or multiplications, is worth a launch of its own.
constexpr int64_t kLoneMembers = 64;
constexpr double kLoneProducts = 0x1p30;

// Null if the lines overlap.
std::optional<BlasOperand> Describe(const Matrix& matrix, int64_t rows, int64_t cols) {
  for (const bool transposed : {false, true}) {
    const int64_t lines = transposed ? cols : rows;
    const int64_t length = transposed ? rows : cols;
    const int64_t step = transposed ? matrix.row_stride : matrix.col_stride;
    const int64_t line_stride = transposed ? matrix.col_stride : matrix.row_stride;
    const int64_t leading = lines == 1 ? length : line_stride;
    if ((step == 1 || length == 1) && leading >= length && leading <= kLargestInt) {
      return BlasOperand{static_cast<std::byte*>(matrix.data), transposed, leading,
                         matrix.batch_stride};
    }
  }
  return std::nullopt;
}

// The one form of int8 product that every card's cuBLAS takes.
bool SuitsInt8(const BlasRun& run) {
  return run.count == 1 && !run.a.transposed && run.b.transposed && run.k < kInt8DepthLimit &&
         (run.m | run.n | run.k | run.a.leading | run.b.leading | run.y.leading) % 4 == 0 &&
         IsAligned(run.a.data) && IsAligned(run.b.data) && IsAligned(run.y.data);
}

auto TypesOf(const BlasRun& run) { return std::tuple(run.input, run.output, run.tf32); }

auto ShapeOf(const BlasRun& run) {
  return std::tuple(TypesOf(run), run.temporary, run.m, run.n, run.k,
                    std::bit_cast<uint64_t>(run.alpha), run.a.transposed, run.b.transposed,
                    run.a.leading, run.b.leading, run.y.leading);
}

// Appends `next` to `run` if its members continue the strides.
bool Extend(BlasRun& run, const BlasRun& next) {
  if (run.input == DType::kInt8 || ShapeOf(run) != ShapeOf(next)) return false;
  BlasRun joined = run;
  for (const auto operand : {&BlasRun::a, &BlasRun::b, &BlasRun::y}) {
    const int64_t distance = ((next.*operand).data - (run.*operand).data) /
                             SizeOf(operand == &BlasRun::y ? run.output : run.input);
    const int64_t stride = run.count == 1 ? distance : (run.*operand).stride;
    if (stride < 0 || distance != run.count * stride) return false;
    if (next.count > 1 && (next.*operand).stride != stride) return false;
    (joined.*operand).stride = stride;
  }
  joined.count += next.count;
  run = joined;
  return true;
}

// Makes members that share b one taller product, which reads b once, if their rows are regular.
void Stack(BlasRun& run) {
  if (run.count == 1 || run.b.stride != 0 || run.a.transposed) return;
  const int64_t a_leading = run.m == 1 ? run.a.stride : run.a.leading;
  const int64_t y_leading = run.m == 1 ? run.y.stride : run.y.leading;
  if (a_leading < run.k || run.a.stride != run.m * a_leading || run.y.stride != run.m * y_leading ||
      std::max({run.count * run.m, a_leading, y_leading}) > kLargestInt) {
    return;
  }
  run.m *= std::exchange(run.count, 1);
  run.a.leading = a_leading;
  run.y.leading = y_leading;
}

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

absl::Status EnqueueStrided(Context& context, const BlasRun& run) {
  const LibraryScalar alpha(run.input, run.alpha);
  const LibraryScalar beta(run.input, 0);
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

// The arguments of a grouped call. Shapes and scalars stay on the host; pointers go to the device.
struct GroupedCall {
  GroupedCall(BatchMemory& memory, std::span<const BlasRun> runs)
      : dtype(runs[0].input), compute(ComputeTypeOf(runs[0])) {
    std::vector<void*> a_members;
    std::vector<void*> b_members;
    std::vector<void*> y_members;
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
      for (int64_t member = 0; member < run.count; ++member) {
        a_members.push_back(MemberOf(run.a, dtype, member));
        b_members.push_back(MemberOf(run.b, dtype, member));
        y_members.push_back(MemberOf(run.y, dtype, member));
      }
    }
    betas.resize(runs.size());
    a = memory.Table(a_members);
    b = memory.Table(b_members);
    y = memory.Table(y_members);
  }

  absl::Status operator()(Context& context) const {
    const cudaDataType type = LibraryType(dtype);
    const void* alphas = alphas32.data();
    if (dtype == DType::kFloat64) alphas = alphas64.data();
    RETURN_IF_CUDA_ERROR(cublasGemmGroupedBatchedEx, context.blas(), b_operations.data(),
                         a_operations.data(), n.data(), m.data(), k.data(), alphas, b, type,
                         b_leading.data(), a, type, a_leading.data(), betas.data(), y, type,
                         y_leading.data(), counts.size(), counts.data(), compute);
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
  void* const* a;
  void* const* b;
  void* const* y;
};

void PlanStrided(Planner& planner, const BlasRun& run) {
  planner.commands.push_back(
      {"gemm, strided", [run](Context& context) { return EnqueueStrided(context, run); }});
}

void PlanGrouped(Planner& planner, std::span<const BlasRun> runs) {
  // Nothing promises that this call ignores NaN in y when beta is 0.
  MapQueue zeros;
  for (const BlasRun& run : runs) {
    zeros.AddCopy({}, {run.y.data, run.output, run.y.leading, 1, run.y.stride}, run.count, run.m,
                  run.n);
  }
  zeros.Flush(planner);
  constexpr size_t kMostRuns = kMostMembersPerCall / kLoneMembers;
  for (size_t first = 0; first < runs.size(); first += kMostRuns) {
    const auto some = runs.subspan(first, std::min(kMostRuns, runs.size() - first));
    planner.commands.push_back({"gemm, grouped", GroupedCall(planner.memory, some)});
  }
}

bool ShouldBeGrouped(const BlasRun& run) {
  return run.input == run.output && run.count < kLoneMembers &&
         static_cast<double>(run.count) * run.m * run.n * run.k < kLoneProducts &&
         IsAlignedForGrouping(run);
}

}  // namespace

std::optional<BlasRun> DescribeForBlas(const GemmProblem& p, bool allow_tf32) {
  const DType input = p.a.dtype;
  const bool types_suit = input == p.b.dtype && (IsFloat(input) || input == DType::kInt8) &&
                          (p.y.dtype == input || p.y.dtype == AccumulatorOf(input));
  if (!types_suit || p.offset_a != 0 || p.offset_b != 0 || p.k == 0 ||
      LibraryScalar::Vanishes(input, p.alpha) || std::max({p.m, p.n, p.k}) > kLargestInt) {
    return std::nullopt;
  }
  const auto a = Describe(p.a, p.m, p.k);
  const auto b = Describe(p.b, p.k, p.n);
  const auto y = Describe(p.y, p.m, p.n);
  if (!a || !b || !y || y->transposed) return std::nullopt;
  const BlasRun run = {.input = input,
                       .output = p.y.dtype,
                       .tf32 = allow_tf32 && input == DType::kFloat32,
                       .count = p.count,
                       .m = p.m,
                       .n = p.n,
                       .k = p.k,
                       .alpha = p.alpha,
                       .a = *a,
                       .b = *b,
                       .y = *y};
  if (input == DType::kInt8 && !SuitsInt8(run)) return std::nullopt;
  return run;
}

bool IsAlignedForGrouping(const BlasRun& run) {
  const int64_t line_bytes = run.k * SizeOf(run.input);
  const int64_t alignment = line_bytes % 16 == 0 ? 16 : line_bytes % 4 == 0 ? 4 : 1;
  const auto aligned = [&](const BlasOperand& operand, DType dtype) {
    return IsAligned(operand.data, alignment) &&
           (run.count == 1 || operand.stride * SizeOf(dtype) % alignment == 0);
  };
  return aligned(run.a, run.input) && aligned(run.b, run.input) && aligned(run.y, run.output);
}

void PlanBlas(Planner& planner, std::vector<BlasRun> runs) {
  std::stable_sort(runs.begin(), runs.end(),
                   [](const BlasRun& a, const BlasRun& b) { return ShapeOf(a) < ShapeOf(b); });
  std::vector<BlasRun> joined;
  for (const BlasRun& run : runs) {
    if (joined.empty() || !Extend(joined.back(), run)) joined.push_back(run);
  }
  std::map<decltype(TypesOf({})), std::vector<BlasRun>> groups;
  for (BlasRun& run : joined) {
    Stack(run);
    if (ShouldBeGrouped(run)) {
      groups[TypesOf(run)].push_back(run);
    } else {
      PlanStrided(planner, run);
    }
  }
  for (const auto& [types, members] : groups) {
    if (members.size() == 1) {
      PlanStrided(planner, members[0]);
    } else {
      PlanGrouped(planner, members);
    }
  }
}

}  // namespace matlane::kernels::cuda
