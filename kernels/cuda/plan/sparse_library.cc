#include "kernels/cuda/plan/sparse_library.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "kernels/cuda/runtime/sparse_descriptors.h"

namespace matlane::kernels::cuda {
namespace {

// cuSPARSE 12.6 miscounts with 32-bit indices near 2^31.
constexpr int64_t kIndexLimit = int64_t{1} << 30;
// Past this many dense columns, its SpMM silently gives zeros.
constexpr int64_t kMostSpmmColumns = 1'048'560;
constexpr int64_t kLargestBlockSide = 128;
// It promises no order of summation, and one running float32 sum of more terms may stray.
constexpr int64_t kMostFloat32Terms = 2048;

enum class SparseProduct { kSddmm, kSpmm };

// Until cuSPARSE is found to be faster, the own kernels have the work: they need one launch for a
// whole batch, and no clearing of the result. The self-check asks for it all the same.
bool IsWanted(const Planner& planner, Route route) {
  const Routing& routing = planner.routing;
  const bool asked_for = routing.demanded ? *routing.demanded == route.method : routing.as_if_large;
  return routing.Allows(route) && (planner.sparse_kernels == SparseKernels::kAuto
                                       ? asked_for
                                       : planner.sparse_kernels == SparseKernels::kCusparse);
}

// The members of one call as a single dense matrix, if they lie that way.
std::optional<DenseOperand> Stacked(const Matrix& matrix, int64_t members, int64_t rows,
                                    int64_t width) {
  const int64_t row_stride = members * rows == 1 ? width : matrix.row_stride;
  if (row_stride < width || row_stride >= kIndexLimit || members * rows >= kIndexLimit ||
      (members > 1 && matrix.batch_stride != rows * row_stride)) {
    return std::nullopt;
  }
  return DenseOperand{members * rows, width, row_stride, matrix.data, matrix.dtype};
}

// How many different b the members of one call read.
int64_t MembersOfB(const Pattern& pattern, const Matrix& b) {
  return b.batch_stride == 0 ? 1 : pattern.members;
}

// Empty operands and vanishing scalars are cases that cuSPARSE leaves open.
bool IsOrdinary(const Pattern& pattern, DType dtype, int64_t width, double alpha, double beta) {
  return pattern.entries() > 0 && pattern.value_count() < kIndexLimit && width > 0 &&
         !LibraryScalar::Vanishes(dtype, alpha) &&
         (beta == 0 || !LibraryScalar::Vanishes(dtype, beta));
}

// The columns of a pattern whose members each have their own b, moved to that b's rows.
const Buffer& JoinedColumns(BatchMemory& memory, const Pattern& pattern) {
  const auto join = [&]() -> BatchMemory::Derivation {
    const auto offsets = pattern.offsets();
    std::vector<int32_t> moved(pattern.columns().begin(), pattern.columns().end());
    for (int64_t member = 1; member < pattern.members; ++member) {
      const int64_t end = offsets[(member + 1) * pattern.rows];
      for (int64_t e = offsets[member * pattern.rows]; e < end; ++e) {
        moved[e] += member * pattern.cols;
      }
    }
    return {Buffer::Adopt(std::move(moved))};
  };
  const DerivedKey key = {"cuda joined columns", {pattern.members, pattern.rows, pattern.cols}};
  return memory.Derived(key, pattern.column_buffer, pattern.offset_buffer, join).array;
}

const Buffer& NarrowOffsets(BatchMemory& memory, const Pattern& pattern) {
  const auto narrow = [offsets = pattern.offsets()]() -> BatchMemory::Derivation {
    return {Buffer::Adopt(std::vector<int32_t>(offsets.begin(), offsets.end()))};
  };
  const DerivedKey key = {"cuda 32-bit offsets", {std::ssize(pattern.offsets())}};
  return memory.Derived(key, pattern.offset_buffer, {}, narrow).array;
}

int64_t LongestRow(BatchMemory& memory, const Pattern& pattern) {
  const auto measure = [offsets = pattern.offsets()]() -> BatchMemory::Derivation {
    int64_t longest = 0;
    for (size_t i = 1; i < offsets.size(); ++i) {
      longest = std::max(longest, offsets[i] - offsets[i - 1]);
    }
    return {.summary = longest};
  };
  const DerivedKey key = {"cuda longest row", {std::ssize(pattern.offsets())}};
  return memory.Derived(key, pattern.offset_buffer, {}, measure).summary;
}

// The pattern's members as one block-diagonal matrix, or one tall one if they share b.
SparseOperand Joined(BatchMemory& memory, const Pattern& pattern, int64_t b_members, DType dtype) {
  const Buffer& columns = b_members == 1 ? pattern.column_buffer : JoinedColumns(memory, pattern);
  return {.rows = pattern.members * pattern.rows,
          .cols = b_members * pattern.cols,
          .entries = pattern.entries(),
          .block_side = pattern.block_rows,
          .offsets = memory.Constant<int32_t>(NarrowOffsets(memory, pattern)),
          .columns = memory.Constant<int32_t>(columns),
          .dtype = dtype};
}

const void* Advance(const void* data, DType dtype, int64_t elements) {
  return static_cast<const std::byte*>(data) + elements * SizeOf(dtype);
}

// For Sddmm, sparse = alpha * dense b^T + beta * sparse. For Spmm, dense = alpha * sparse b + beta
// * dense.
struct Call {
  absl::Status operator()(Context& context) const {
    ASSIGN_OR_RETURN(const SparseDescriptor s, Describe(sparse));
    ASSIGN_OR_RETURN(const DenseDescriptor d, Describe(dense));
    ASSIGN_OR_RETURN(const DenseDescriptor right, Describe(b));
    const LibraryScalar alpha_value(b.dtype, alpha);
    const LibraryScalar beta_value(b.dtype, beta);
    const cudaDataType compute = LibraryType(AccumulatorOf(b.dtype));
    // Each routine and its query of the buffer's size differ only in the last argument.
    const auto call = [&](auto sddmm, auto spmm, auto last) {
      constexpr cusparseOperation_t kAsIs = CUSPARSE_OPERATION_NON_TRANSPOSE;
      if (product == SparseProduct::kSddmm) {
        return Check(sddmm(context.sparse(), kAsIs, CUSPARSE_OPERATION_TRANSPOSE, alpha_value.get(),
                           d.get(), right.get(), beta_value.get(), s.get(), compute,
                           CUSPARSE_SDDMM_ALG_DEFAULT, last),
                     "cusparseSDDMM");
      }
      return Check(spmm(context.sparse(), kAsIs, kAsIs, alpha_value.get(), s.get(), right.get(),
                        beta_value.get(), d.get(), compute, CUSPARSE_SPMM_CSR_ALG2, last),
                   "cusparseSpMM");
    };
    size_t bytes = 0;
    RETURN_IF_ERROR(call(cusparseSDDMM_bufferSize, cusparseSpMM_bufferSize, &bytes));
    MemoryPool::Block extra;
    if (bytes > Context::kWorkspaceBytes) {
      ASSIGN_OR_RETURN(extra, context.pool().AllocateExtra(bytes, context.stream()));
    }
    return call(cusparseSDDMM, cusparseSpMM, extra ? extra.get() : context.workspace());
  }

  SparseProduct product;
  SparseOperand sparse;
  DenseOperand dense;
  DenseOperand b;
  double alpha;
  double beta;
};

}  // namespace

bool SparseLibrary::TryAdd(const Pattern& pattern, int64_t count, const SddmmProblem& p) {
  const DType dtype = p.a.dtype;
  const int64_t side = pattern.block_rows;
  const int64_t values = pattern.value_count();
  const int64_t b_members = MembersOfB(pattern, p.b);
  const auto a = Stacked(p.a, pattern.members, pattern.rows * side, p.width);
  const auto b = Stacked(p.b, b_members, pattern.cols * side, p.width);
  if (!IsWanted(planner_, {Method::kCusparseSddmm, dtype}) || !a || !b ||
      !IsOrdinary(pattern, dtype, p.width, p.alpha, p.beta) || dtype == DType::kBFloat16 ||
      side != pattern.block_cols || side > kLargestBlockSide ||
      !std::has_single_bit<uint64_t>(side) ||
      (dtype != DType::kFloat64 && p.width > kMostFloat32Terms)) {
    return false;
  }
  const int64_t repeats = count / pattern.members;
  starts_.AddCopy({const_cast<void*>(p.c), dtype, 0, 1, 0}, {p.y, dtype, 0, 1, values}, repeats, 1,
                  values);
  Call call = {SparseProduct::kSddmm,
               Joined(planner_.memory, pattern, b_members, dtype),
               *a,
               *b,
               p.alpha,
               p.beta};
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    call.sparse.values = Advance(p.y, dtype, repeat * values);
    call.dense.data = Advance(p.a.data, dtype, repeat * p.a.batch_stride);
    call.b.data = Advance(p.b.data, dtype, repeat * p.b.batch_stride);
    calls_.push_back({{Method::kCusparseSddmm, dtype}, call});
  }
  return true;
}

bool SparseLibrary::TryAdd(const Pattern& pattern, int64_t count, const SpmmProblem& p) {
  if (p.reduce != Reduction::kSum || p.values == nullptr) return false;
  const DType dtype = p.b.dtype;
  const int64_t repeats = count / pattern.members;
  const int64_t b_members = MembersOfB(pattern, p.b);
  const auto y = Stacked(p.y, pattern.members, pattern.rows, p.width);
  const auto b = Stacked(p.b, b_members, pattern.cols, p.width);
  // cuSPARSE 12.6 faults on pointers that are not aligned to 16, and is inexact in the half types.
  const auto aligned = [&](const void* data, int64_t stride) {
    return IsAligned(data) && (repeats == 1 || FillsVectors(stride, dtype));
  };
  if (!IsWanted(planner_, {Method::kCusparseSpmm, dtype}) || !y || !b ||
      !IsOrdinary(pattern, dtype, p.width, p.alpha, p.beta) || IsHalf(dtype) ||
      pattern.block_size() != 1 || p.width > kMostSpmmColumns ||
      !aligned(p.values, p.values_stride) || !aligned(p.b.data, p.b.batch_stride) ||
      !aligned(p.y.data, p.y.batch_stride) ||
      (dtype != DType::kFloat64 && LongestRow(planner_.memory, pattern) > kMostFloat32Terms)) {
    return false;
  }
  starts_.AddCopy(p.c, p.y, count, pattern.rows, p.width);
  Call call = {SparseProduct::kSpmm,
               Joined(planner_.memory, pattern, b_members, dtype),
               *y,
               *b,
               p.alpha,
               p.beta};
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    call.sparse.values = Advance(p.values, dtype, repeat * p.values_stride);
    call.dense.data = Advance(p.y.data, dtype, repeat * p.y.batch_stride);
    call.b.data = Advance(p.b.data, dtype, repeat * p.b.batch_stride);
    calls_.push_back({{Method::kCusparseSpmm, dtype}, call});
  }
  return true;
}

void SparseLibrary::Flush() {
  starts_.Flush(planner_);
  for (Command& call : calls_) planner_.commands.push_back(std::move(call));
  calls_.clear();
}

}  // namespace matlane::kernels::cuda
