// The one table of the functions that maps apply. Each backend has a form of each, in a switch that
// has no default case: kernels/cpu/simd/map_functions-inl.h and
// kernels/cuda/device/map_functions.cuh.

#ifndef MATLANE_KERNELS_MAP_FUNCTIONS_H_
#define MATLANE_KERNELS_MAP_FUNCTIONS_H_

#include <cmath>
#include <cstddef>
#include <iterator>
#include <numbers>

#include "matlane/half.h"

namespace matlane::kernels {

enum class MapFunction {
  kScale,
  kRelu,
  kGelu,
  kAdd,
  kMultiply,
  kRoundToFloat16,
  kRoundToBFloat16,
  kSubtract,
  kDivide,
  kMaximum,
  kMinimum,
  kPow,
  kNegative,
  kAbs,
  kSquare,
  kSqrt,
  kRsqrt,
  kReciprocal,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTanh,
  kErf,
  kSigmoid,
  kSilu,
  kGeluTanh,
  kElu,
  kClip,
  kWhere,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kLogicalAnd,
  kLogicalOr,
  kLogicalXor,
  kLogicalNot,
};

// A function's operands, as far as it has them, and its parameter.
struct MapArguments {
  double x = 0;
  double b = 0;
  double c = 0;
  double parameter = 0;
};

enum class Arity { kOne, kTwo, kTwoInAnyOrder, kThree };

struct MapFunctionInfo {
  // It has a second operand, and perhaps a third.
  constexpr bool binary() const { return operands != Arity::kOne; }
  constexpr bool ternary() const { return operands == Arity::kThree; }
  constexpr bool commutes() const { return operands == Arity::kTwoInAnyOrder; }

  MapFunction function;
  const char* name;
  double (*exact)(MapArguments);
  Arity operands = Arity::kOne;
  // Backends approximate it, at several times the cost of arithmetic.
  bool transcendental = false;
  // For messages, if callers give one.
  const char* parameter = "the parameter";
};

// In the order of the enum.
inline constexpr MapFunctionInfo kMapFunctions[] = {
    {MapFunction::kScale, "scale", [](MapArguments v) { return v.x * v.parameter; }},
    {.function = MapFunction::kRelu,
     .name = "relu",
     // A slope of 0 gives 0 even for -inf.
     .exact =
         [](MapArguments v) { return v.x < 0 ? (v.parameter == 0 ? 0 : v.x * v.parameter) : v.x; },
     .parameter = "negative_slope"},
    {.function = MapFunction::kGelu,
     .name = "gelu",
     .exact = [](MapArguments v) { return v.x * std::erfc(-v.x / std::numbers::sqrt2) / 2; },
     .transcendental = true},
    {MapFunction::kAdd, "add", [](MapArguments v) { return v.x + v.b; }, Arity::kTwoInAnyOrder},
    {MapFunction::kMultiply, "multiply", [](MapArguments v) { return v.x * v.b; },
     Arity::kTwoInAnyOrder},
    // Fusion puts these where an operator's result would have been stored as a half type.
    {MapFunction::kRoundToFloat16, "round to float16",
     [](MapArguments v) { return static_cast<double>(Float16(v.x)); }},
    {MapFunction::kRoundToBFloat16, "round to bfloat16",
     [](MapArguments v) { return static_cast<double>(BFloat16(v.x)); }},
    {.function = MapFunction::kSubtract,
     .name = "subtract",
     .exact = [](MapArguments v) { return v.x - v.b; },
     .operands = Arity::kTwo},
    {.function = MapFunction::kDivide,
     .name = "divide",
     .exact = [](MapArguments v) { return v.x / v.b; },
     .operands = Arity::kTwo},
    {.function = MapFunction::kMaximum,
     .name = "maximum",
     .exact = [](MapArguments v) { return v.x > v.b || v.x != v.x ? v.x : v.b; },
     .operands = Arity::kTwoInAnyOrder},
    {.function = MapFunction::kMinimum,
     .name = "minimum",
     .exact = [](MapArguments v) { return v.x < v.b || v.x != v.x ? v.x : v.b; },
     .operands = Arity::kTwoInAnyOrder},
    {.function = MapFunction::kPow,
     .name = "pow",
     .exact = [](MapArguments v) { return std::pow(v.x, v.b); },
     .operands = Arity::kTwo,
     .transcendental = true},
    {.function = MapFunction::kNegative,
     .name = "negative",
     .exact = [](MapArguments v) { return -v.x; }},
    {.function = MapFunction::kAbs,
     .name = "abs",
     .exact = [](MapArguments v) { return std::abs(v.x); }},
    {.function = MapFunction::kSquare,
     .name = "square",
     .exact = [](MapArguments v) { return v.x * v.x; }},
    {.function = MapFunction::kSqrt,
     .name = "sqrt",
     .exact = [](MapArguments v) { return std::sqrt(v.x); }},
    {.function = MapFunction::kRsqrt,
     .name = "rsqrt",
     .exact = [](MapArguments v) { return 1 / std::sqrt(v.x); }},
    {.function = MapFunction::kReciprocal,
     .name = "reciprocal",
     .exact = [](MapArguments v) { return 1 / v.x; }},
    {.function = MapFunction::kExp,
     .name = "exp",
     .exact = [](MapArguments v) { return std::exp(v.x); },
     .transcendental = true},
    {.function = MapFunction::kExpm1,
     .name = "expm1",
     .exact = [](MapArguments v) { return std::expm1(v.x); },
     .transcendental = true},
    {.function = MapFunction::kLog,
     .name = "log",
     .exact = [](MapArguments v) { return std::log(v.x); },
     .transcendental = true},
    {.function = MapFunction::kLog1p,
     .name = "log1p",
     .exact = [](MapArguments v) { return std::log1p(v.x); },
     .transcendental = true},
    {.function = MapFunction::kSin,
     .name = "sin",
     .exact = [](MapArguments v) { return std::sin(v.x); },
     .transcendental = true},
    {.function = MapFunction::kCos,
     .name = "cos",
     .exact = [](MapArguments v) { return std::cos(v.x); },
     .transcendental = true},
    {.function = MapFunction::kTanh,
     .name = "tanh",
     .exact = [](MapArguments v) { return std::tanh(v.x); },
     .transcendental = true},
    {.function = MapFunction::kErf,
     .name = "erf",
     .exact = [](MapArguments v) { return std::erf(v.x); },
     .transcendental = true},
    {.function = MapFunction::kSigmoid,
     .name = "sigmoid",
     .exact = [](MapArguments v) { return 1 / (1 + std::exp(-v.x)); },
     .transcendental = true},
    {.function = MapFunction::kSilu,
     .name = "silu",
     .exact = [](MapArguments v) { return v.x / (1 + std::exp(-v.x)); },
     .transcendental = true},
    {.function = MapFunction::kGeluTanh,
     .name = "gelu_tanh",
     .exact =
         [](MapArguments v) {
           return v.x / (1 + std::exp(-std::sqrt(8 / std::numbers::pi) *
                                      (v.x + 0.044715 * v.x * v.x * v.x)));
         },
     .transcendental = true},
    {.function = MapFunction::kElu,
     .name = "elu",
     .exact = [](MapArguments v) { return v.x > 0 ? v.x : v.parameter * std::expm1(v.x); },
     .transcendental = true,
     .parameter = "alpha"},
    {.function = MapFunction::kClip,
     .name = "clip",
     .exact =
         [](MapArguments v) {
           return v.x != v.x || v.b != v.b || v.c != v.c ? v.x + v.b + v.c
                                                         : std::fmin(std::fmax(v.x, v.b), v.c);
         },
     .operands = Arity::kThree},
    {.function = MapFunction::kWhere,
     .name = "where",
     .exact = [](MapArguments v) { return v.c != 0 ? v.x : v.b; },
     .operands = Arity::kThree},
    {.function = MapFunction::kEqual,
     .name = "equal",
     .exact = [](MapArguments v) { return v.x == v.b ? 1.0 : 0.0; },
     .operands = Arity::kTwoInAnyOrder},
    {.function = MapFunction::kNotEqual,
     .name = "not_equal",
     .exact = [](MapArguments v) { return v.x != v.b ? 1.0 : 0.0; },
     .operands = Arity::kTwoInAnyOrder},
    {.function = MapFunction::kLess,
     .name = "less",
     .exact = [](MapArguments v) { return v.x < v.b ? 1.0 : 0.0; },
     .operands = Arity::kTwo},
    {.function = MapFunction::kLessEqual,
     .name = "less_equal",
     .exact = [](MapArguments v) { return v.x <= v.b ? 1.0 : 0.0; },
     .operands = Arity::kTwo},
    {.function = MapFunction::kGreater,
     .name = "greater",
     .exact = [](MapArguments v) { return v.x > v.b ? 1.0 : 0.0; },
     .operands = Arity::kTwo},
    {.function = MapFunction::kGreaterEqual,
     .name = "greater_equal",
     .exact = [](MapArguments v) { return v.x >= v.b ? 1.0 : 0.0; },
     .operands = Arity::kTwo},
    {.function = MapFunction::kLogicalAnd,
     .name = "logical_and",
     .exact = [](MapArguments v) { return v.x != 0 && v.b != 0 ? 1.0 : 0.0; },
     .operands = Arity::kTwoInAnyOrder},
    {.function = MapFunction::kLogicalOr,
     .name = "logical_or",
     .exact = [](MapArguments v) { return v.x != 0 || v.b != 0 ? 1.0 : 0.0; },
     .operands = Arity::kTwoInAnyOrder},
    {.function = MapFunction::kLogicalXor,
     .name = "logical_xor",
     .exact = [](MapArguments v) { return (v.x != 0) != (v.b != 0) ? 1.0 : 0.0; },
     .operands = Arity::kTwoInAnyOrder},
    {.function = MapFunction::kLogicalNot,
     .name = "logical_not",
     .exact = [](MapArguments v) { return v.x == 0 ? 1.0 : 0.0; }},
};

constexpr const MapFunctionInfo& InfoOf(MapFunction function) {
  return kMapFunctions[static_cast<size_t>(function)];
}

static_assert([] {
  for (size_t i = 0; i < std::size(kMapFunctions); ++i) {
    if (static_cast<size_t>(kMapFunctions[i].function) != i) return false;
  }
  return true;
}());

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_MAP_FUNCTIONS_H_
