#include "kernels/cuda/plan/blas.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <tuple>

#include "kernels/cuda/plan/blas_bias.h"
#include "kernels/cuda/plan/elementwise.h"
#include "kernels/cuda/plan/first_occurrences.h"

namespace matlane::kernels::cuda {
namespace {

constexpr int64_t kLargestInt = std::numeric_limits<int>::max();
// Below this depth no int8 sum reaches 2^31, where cuBLAS does not promise to wrap.
constexpr int64_t kInt8DepthLimit = int64_t{1} << 17;
// A run with this many multiplications is worth a launch of its own.
constexpr double kLoneProducts = 0x1p30;

// False if the lines overlap.
bool Describe(const Matrix& matrix, int64_t rows, int64_t cols, BlasOperand& operand) {
  for (const bool transposed : {false, true}) {
    const int64_t lines = transposed ? cols : rows;
    const int64_t length = transposed ? rows : cols;
    const int64_t step = transposed ? matrix.row_stride : matrix.col_stride;
    const int64_t line_stride = transposed ? matrix.col_stride : matrix.row_stride;
    const int64_t leading = lines == 1 ? length : line_stride;
    if ((step == 1 || length == 1) && leading >= length && leading <= kLargestInt) {
      operand = {static_cast<std::byte*>(matrix.data), transposed, leading, matrix.batch_stride};
      return true;
    }
  }
  return false;
}

// By its types, sizes and scalars.
bool SuitsBlas(const GemmProblem& p) {
  const DType input = p.a.dtype;
  const bool types_suit = input == p.b.dtype && (IsFloat(input) || input == DType::kInt8) &&
                          (p.y.dtype == input || p.y.dtype == AccumulatorOf(input));
  // Slices add up in y, which must not round them.
  const bool depth_suits =
      p.k > 0 && (p.k <= DepthPerCall(input) || p.y.dtype == AccumulatorOf(input));
  return types_suit && depth_suits && p.offset_a == 0 && p.offset_b == 0 &&
         !LibraryScalar::Vanishes(input, p.alpha) && std::max({p.m, p.n, p.k}) <= kLargestInt;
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
                    run.a.leading, run.b.leading, run.y.leading,
                    reinterpret_cast<uintptr_t>(run.bias));
}

bool HaveOneShape(const BlasRun& a, const BlasRun& b) { return ShapeOf(a) == ShapeOf(b); }

// By their types first. False if they were in that order already, as in most batches.
bool SortByShape(std::span<BlasRun> runs) {
  const auto before = [](const BlasRun& a, const BlasRun& b) {
    return !HaveOneShape(a, b) && ShapeOf(a) < ShapeOf(b);
  };
  if (std::ranges::is_sorted(runs, before)) return false;
  std::ranges::stable_sort(runs, before);
  return true;
}

// Calls visit(span) for each stretch of runs that are `alike`.
template <typename Alike, typename Visit>
void ForEachStretch(std::span<BlasRun> runs, Alike alike, Visit visit) {
  while (!runs.empty()) {
    size_t length = 1;
    while (length < runs.size() && alike(runs[0], runs[length])) ++length;
    visit(runs.first(length));
    runs = runs.subspan(length);
  }
}

// Appends `next` to `run` if its members continue the strides.
bool Extend(BlasRun& run, const BlasRun& next) {
  if (run.a.home != next.a.home || run.b.home != next.b.home || run.y.home != next.y.home ||
      run.input == DType::kInt8 || !HaveOneShape(run, next)) {
    return false;
  }
  int64_t strides[3];
  int64_t* found = strides;
  for (const auto operand : {&BlasRun::a, &BlasRun::b, &BlasRun::y}) {
    const int64_t size = SizeOf(operand == &BlasRun::y ? run.output : run.input);
    const int64_t bytes = (next.*operand).data - (run.*operand).data;
    const int64_t stride = run.count == 1 ? bytes / size : (run.*operand).stride;
    if (stride < 0 || bytes != run.count * stride * size) return false;
    if (next.count > 1 && (next.*operand).stride != stride) return false;
    *found++ = stride;
  }
  run.a.stride = strides[0];
  run.b.stride = strides[1];
  run.y.stride = strides[2];
  run.count += next.count;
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

// Makes runs that share b one taller product wherever their rows lie, by copying the rows of a
// together and those of y apart. Declines if the copies would move more than they save in reads of
// b.
bool TryStackByCopying(Planner& planner, std::span<const BlasRun> runs) {
  BlasRun tall = runs[0];
  int64_t members = 0;
  tall.count = 1;
  tall.m = 0;
  for (const BlasRun& run : runs) {
    members += run.count;
    tall.m += run.count * run.m;
  }
  const double copied = 2.0 * tall.m * (tall.k + tall.n);
  if (copied > static_cast<double>(members - 1) * tall.k * tall.n || tall.m > kLargestInt) {
    return false;
  }
  const auto temporary = [&](int64_t width, DType dtype) {
    void* data = planner.memory.Temporary(tall.m * width * SizeOf(dtype));
    return BlasOperand{.data = static_cast<std::byte*>(data), .leading = width};
  };
  tall.a = temporary(tall.k, tall.input);
  tall.y = temporary(tall.n, tall.output);
  MapQueue together;
  MapQueue apart;
  int64_t row = 0;
  for (const BlasRun& run : runs) {
    const auto part = [&](const BlasOperand& all, DType dtype) {
      return Matrix{all.data + row * all.leading * SizeOf(dtype), dtype, all.leading, 1,
                    run.m * all.leading};
    };
    together.AddCopy(run.a.AsMatrix(run.input), part(tall.a, run.input), run.count, run.m, run.k);
    apart.AddCopy(part(tall.y, run.output), run.y.AsMatrix(run.output), run.count, run.m, run.n);
    row += run.count * run.m;
  }
  together.Flush(planner);
  tall.bias != nullptr ? PlanWithBias(planner, {&tall, 1}) : PlanStrided(planner, tall);
  apart.Flush(planner);
  return true;
}

// Plans and removes the runs that gain from reading a resident b once.
void PlanSharersOfResidents(Planner& planner, std::vector<BlasRun>& runs) {
  const auto may_stack = [](const BlasRun& run) {
    return run.b.home != 0 && (run.count == 1 || run.b.stride == 0) && IsFloat(run.input);
  };
  if (std::ranges::none_of(runs, may_stack)) return;
  const std::vector<size_t> firsts =
      FirstOccurrences(runs.size(), [&](size_t i) { return BufferId(runs[i].b.data, 0); });
  // The members that read each b, by its first run.
  std::vector<int64_t> readers(runs.size());
  for (size_t i = 0; i < runs.size(); ++i) readers[firsts[i]] += runs[i].count;

  const auto right_side = [](const BlasRun& run) {
    return std::tuple(TypesOf(run), run.n, run.k, std::bit_cast<uint64_t>(run.alpha),
                      reinterpret_cast<uintptr_t>(run.b.data), run.b.transposed, run.b.leading,
                      reinterpret_cast<uintptr_t>(run.bias));
  };
  std::map<decltype(right_side({})), std::vector<BlasRun>> sharers;
  size_t others = 0;
  for (size_t i = 0; i < runs.size(); ++i) {
    if (readers[firsts[i]] > 1 && may_stack(runs[i])) {
      sharers[right_side(runs[i])].push_back(runs[i]);
    } else if (others++ != i) {
      runs[others - 1] = runs[i];
    }
  }
  runs.resize(others);
  for (const auto& entry : sharers) {
    if (TryStackByCopying(planner, entry.second)) continue;
    runs.insert(runs.end(), entry.second.begin(), entry.second.end());
  }
}

bool ShouldShareALaunch(const BlasRun& run) {
  return IsFloat(run.input) && run.count < kLoneMembers && run.k <= DepthPerCall(run.input) &&
         static_cast<double>(run.count) * run.m * run.n * run.k < kLoneProducts &&
         IsAlignedForBatching(run);
}

// For runs of the same types that should share a launch, sorted by shape.
void PlanTogether(Planner& planner, std::span<BlasRun> runs) {
  const DType dtype = runs[0].input;
  if (!HaveOneShape(runs.front(), runs.back()) && dtype == runs[0].output &&
      planner.routing.Allows({Method::kCublasGrouped, dtype})) {
    return PlanGrouped(planner, runs);
  }
  ForEachStretch(runs, HaveOneShape, [&](std::span<const BlasRun> equal) {
    if (equal.size() > 1 && planner.routing.Allows({Method::kCublasPointerArray, dtype})) {
      PlanListed(planner, equal);
    } else {
      for (const BlasRun& run : equal) PlanStrided(planner, run);
    }
  });
}

}  // namespace

std::optional<BlasRun> DescribeForBlas(const GemmProblem& p, bool allow_tf32) {
  const DType input = p.a.dtype;
  std::optional<BlasRun> run = BlasRun{.input = input,
                                       .output = p.y.dtype,
                                       .tf32 = allow_tf32 && input == DType::kFloat32,
                                       .count = p.count,
                                       .m = p.m,
                                       .n = p.n,
                                       .k = p.k,
                                       .alpha = p.alpha};
  if (!SuitsBlas(p) || !Describe(p.a, p.m, p.k, run->a) || !Describe(p.b, p.k, p.n, run->b) ||
      !Describe(p.y, p.m, p.n, run->y) || run->y.transposed ||
      (input == DType::kInt8 && !SuitsInt8(*run))) {
    run.reset();
  }
  return run;
}

bool IsAlignedForBatching(const BlasRun& run) {
  const auto aligned = [&](const BlasOperand& operand, DType dtype) {
    return IsAligned(operand.data) && (run.count == 1 || FillsVectors(operand.stride, dtype));
  };
  return aligned(run.a, run.input) && aligned(run.b, run.input) && aligned(run.y, run.output);
}

void AppendRun(std::vector<BlasRun>& runs, const BlasRun& run) {
  if (runs.empty() || !Extend(runs.back(), run)) runs.push_back(run);
}

void PlanBlas(Planner& planner, std::vector<BlasRun> runs) {
  if (SortByShape(runs)) {
    std::vector<BlasRun> joined;
    for (const BlasRun& run : runs) AppendRun(joined, run);
    runs = std::move(joined);
  }
  for (BlasRun& run : runs) Stack(run);
  PlanSharersOfResidents(planner, runs);

  std::vector<BlasRun> biased;
  std::erase_if(runs, [&](const BlasRun& run) {
    if (run.bias != nullptr) {
      biased.push_back(run);
    } else if (ShouldShareALaunch(run)) {
      return false;
    } else {
      PlanStrided(planner, run);
    }
    return true;
  });
  PlanWithBias(planner, biased);
  SortByShape(runs);
  ForEachStretch(
      runs, [](const BlasRun& a, const BlasRun& b) { return TypesOf(a) == TypesOf(b); },
      [&](std::span<BlasRun> alike) { PlanTogether(planner, alike); });
}

}  // namespace matlane::kernels::cuda
