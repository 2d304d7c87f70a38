#include "graph/symbolic_sizes.h"

#include <algorithm>

#include "base/status.h"

namespace matlane::graph {
namespace {

using enum SymbolicSize::Kind;

absl::StatusOr<int64_t> Dimension(const Shape& shape, int64_t input, int64_t axis) {
  const int64_t rank = std::ssize(shape);
  if (axis >= -rank && axis < rank) return shape[axis < 0 ? axis + rank : axis];
  return Invalid("a size is axis ", axis, " of inputs[", input, "], which has rank ", rank);
}

absl::StatusOr<int64_t> Combined(SymbolicSize::Kind kind, int64_t a, int64_t b) {
  int64_t y = 0;
  const auto unless = [&](bool overflows, const char* sign) -> absl::StatusOr<int64_t> {
    if (overflows) return Invalid("a size overflows: ", a, sign, b);
    return y;
  };
  if (kind == kAdd) return unless(__builtin_add_overflow(a, b, &y), " + ");
  if (kind == kSubtract) return unless(__builtin_sub_overflow(a, b, &y), " - ");
  if (kind == kMultiply) return unless(__builtin_mul_overflow(a, b, &y), " * ");
  if (kind == kMinimum) return std::min(a, b);
  if (kind == kMaximum) return std::max(a, b);
  if (b == 0) return Invalid("a size divides ", a, " by 0");
  // Dividing the least integer by -1 would trap.
  if (b == -1) return unless(kind == kFloorDivide && __builtin_sub_overflow(0, a, &y), " // ");
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return kind == kFloorDivide ? a / b - (rounded_up ? 1 : 0) : a % b + (rounded_up ? b : 0);
}

}  // namespace

absl::Status CheckSizes(std::span<const SymbolicSize> sizes, int inputs) {
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    const auto [kind, a, b] = sizes[i];
    if (kind < kConstant || kind > kMaximum) {
      return Invalid("sizes[", i, "] has no kind that is known here");
    }
    if (kind == kDimension && (a < 0 || a >= inputs)) {
      return Invalid("sizes[", i, "] refers to input ", a, ", but the program was given ", inputs);
    }
    if (kind > kDimension && (std::min(a, b) < 0 || std::max(a, b) >= i)) {
      return Invalid("sizes[", i, "] refers to sizes ", a, " and ", b, ", but ", i,
                     " come before it");
    }
  }
  return absl::OkStatus();
}

std::vector<absl::StatusOr<int64_t>> EvaluateSizes(std::span<const SymbolicSize> sizes,
                                                   std::span<const Tensor> inputs) {
  std::vector<absl::StatusOr<int64_t>> values;
  values.reserve(sizes.size());
  const auto evaluate = [&](const SymbolicSize& size) -> absl::StatusOr<int64_t> {
    if (size.kind == kConstant) return size.a;
    if (size.kind == kDimension) return Dimension(inputs[size.a].shape(), size.a, size.b);
    ASSIGN_OR_RETURN(const int64_t a, values[size.a]);
    ASSIGN_OR_RETURN(const int64_t b, values[size.b]);
    return Combined(size.kind, a, b);
  };
  for (const SymbolicSize& size : sizes) values.push_back(evaluate(size));
  return values;
}

}  // namespace matlane::graph
