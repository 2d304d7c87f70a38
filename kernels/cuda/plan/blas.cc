#include "kernels/cuda/plan/blas.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <tuple>

#include "kernels/cuda/plan/elementwise.h"

namespace matlane::kernels::cuda {
namespace {

constexpr int64_t kLargestInt = std::numeric_limits<int>::max();
// Below this depth no int8 sum reaches 2^31, where cuBLAS does not promise to wrap.
constexpr int64_t kInt8DepthLimit = int64_t{1} << 17;
// A run with this many multiplications is worth a launch of its own.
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
    if ((next.*operand).home != (run.*operand).home) return false;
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
  PlanStrided(planner, tall);
  apart.Flush(planner);
  return true;
}

// Plans the runs that gain from reading a resident b once, and returns the others.
std::vector<BlasRun> PlanSharersOfResidents(Planner& planner, std::span<const BlasRun> runs) {
  const auto right_side = [](const BlasRun& run) {
    return std::tuple(TypesOf(run), run.n, run.k, std::bit_cast<uint64_t>(run.alpha),
                      reinterpret_cast<uintptr_t>(run.b.data), run.b.transposed, run.b.leading);
  };
  std::vector<BlasRun> others;
  std::map<decltype(right_side({})), std::vector<BlasRun>> sharers;
  for (const BlasRun& run : runs) {
    const bool one_b = run.count == 1 || run.b.stride == 0;
    (run.b.home != 0 && one_b && IsFloat(run.input) ? sharers[right_side(run)] : others)
        .push_back(run);
  }
  for (const auto& entry : sharers) {
    if (TryStackByCopying(planner, entry.second)) continue;
    others.insert(others.end(), entry.second.begin(), entry.second.end());
  }
  return others;
}

bool ShouldShareALaunch(const BlasRun& run) {
  return IsFloat(run.input) && run.count < kLoneMembers && run.k <= DepthPerCall(run.input) &&
         static_cast<double>(run.count) * run.m * run.n * run.k < kLoneProducts &&
         IsAlignedForBatching(run);
}

// For runs of the same types that should share a launch.
void PlanTogether(Planner& planner, std::span<const BlasRun> runs) {
  std::map<decltype(ShapeOf({})), std::vector<BlasRun>> shapes;
  for (const BlasRun& run : runs) shapes[ShapeOf(run)].push_back(run);
  const DType dtype = runs[0].input;
  if (shapes.size() > 1 && dtype == runs[0].output &&
      planner.routing.Allows({Method::kCublasGrouped, dtype})) {
    return PlanGrouped(planner, runs);
  }
  for (const auto& entry : shapes) {
    if (entry.second.size() > 1 && planner.routing.Allows({Method::kCublasPointerArray, dtype})) {
      PlanListed(planner, entry.second);
    } else {
      for (const BlasRun& run : entry.second) PlanStrided(planner, run);
    }
  }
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
  // Slices add up in y, which must not round them.
  if (p.k > DepthPerCall(input) && p.y.dtype != AccumulatorOf(input)) return std::nullopt;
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

bool IsAlignedForBatching(const BlasRun& run) {
  const auto aligned = [&](const BlasOperand& operand, DType dtype) {
    return IsAligned(operand.data) && (run.count == 1 || FillsVectors(operand.stride, dtype));
  };
  return aligned(run.a, run.input) && aligned(run.b, run.input) && aligned(run.y, run.output);
}

void PlanBlas(Planner& planner, std::vector<BlasRun> runs) {
  std::stable_sort(runs.begin(), runs.end(), [](const BlasRun& a, const BlasRun& b) {
    return std::pair(ShapeOf(a), a.b.home) < std::pair(ShapeOf(b), b.b.home);
  });
  std::vector<BlasRun> joined;
  for (const BlasRun& run : runs) {
    if (joined.empty() || !Extend(joined.back(), run)) joined.push_back(run);
  }
  for (BlasRun& run : joined) Stack(run);
  std::map<decltype(TypesOf({})), std::vector<BlasRun>> groups;
  for (const BlasRun& run : PlanSharersOfResidents(planner, joined)) {
    if (ShouldShareALaunch(run)) {
      groups[TypesOf(run)].push_back(run);
    } else {
      PlanStrided(planner, run);
    }
  }
  for (const auto& entry : groups) PlanTogether(planner, entry.second);
}

}  // namespace matlane::kernels::cuda
