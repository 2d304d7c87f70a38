// The one table of the functions that maps apply. Each backend has a form of each, and does not
// compile without it: kernels/cpu/simd/map_functions-inl.h and
// kernels/cuda/device/map_functions.cuh.

#ifndef MATLANE_KERNELS_MAP_FUNCTIONS_H_
#define MATLANE_KERNELS_MAP_FUNCTIONS_H_

#include <cmath>
#include <cstddef>
#include <iterator>
#include <numbers>

#include "matlane/activation.h"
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

// Its value is the number of operands after the first.
enum class Arity { kOne, kTwo, kThree };

enum class MapKind {
  // Of floats alone.
  kReal,
  // The same, and backends approximate it, at several times the cost of arithmetic.
  kTranscendental,
  // Of floats or integers.
  kArithmetic,
  // The same, and it gives one of its operands.
  kSelection,
  // Of floats or integers, and it gives 0 or 1.
  kPredicate,
};

struct MapFunctionInfo {
  // It has a second operand, and perhaps a third.
  constexpr bool binary() const { return operands != Arity::kOne; }
  constexpr bool ternary() const { return operands == Arity::kThree; }
  constexpr bool transcendental() const { return kind == MapKind::kTranscendental; }
  constexpr bool predicate() const { return kind == MapKind::kPredicate; }
  constexpr bool takes_integers() const { return kind != MapKind::kReal && !transcendental(); }

  MapFunction function;
  const char* name;
  double (*exact)(MapArguments);
  Arity operands = Arity::kOne;
  MapKind kind = MapKind::kReal;
  // For messages, if callers give one.
  const char* parameter = "the parameter";
};

// In a type whose exp neither overflows nor loses digits while the result fits a double.
inline double TimesSigmoid(double factor, long double x) {
  return static_cast<double>(factor / (1 + std::exp(-x)));
}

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
     .exact = [](MapArguments v) { return v.x * (std::erfc(-v.x / std::numbers::sqrt2) / 2); },
     .kind = MapKind::kTranscendental},
    {MapFunction::kAdd, "add", [](MapArguments v) { return v.x + v.b; }, Arity::kTwo,
     MapKind::kArithmetic},
    {MapFunction::kMultiply, "multiply", [](MapArguments v) { return v.x * v.b; }, Arity::kTwo,
     MapKind::kArithmetic},
    // Fusion puts these where an operator's result would have been stored as a half type.
    {MapFunction::kRoundToFloat16, "round to float16",
     [](MapArguments v) { return static_cast<double>(Float16(v.x)); }},
    {MapFunction::kRoundToBFloat16, "round to bfloat16",
     [](MapArguments v) { return static_cast<double>(BFloat16(v.x)); }},
    {.function = MapFunction::kSubtract,
     .name = "subtract",
     .exact = [](MapArguments v) { return v.x - v.b; },
     .operands = Arity::kTwo,
     .kind = MapKind::kArithmetic},
    {.function = MapFunction::kDivide,
     .name = "divide",
     .exact = [](MapArguments v) { return v.x / v.b; },
     .operands = Arity::kTwo},
    {.function = MapFunction::kMaximum,
     .name = "maximum",
     .exact = [](MapArguments v) { return v.x > v.b || std::isnan(v.x) ? v.x : v.b; },
     .operands = Arity::kTwo,
     .kind = MapKind::kSelection},
    {.function = MapFunction::kMinimum,
     .name = "minimum",
     .exact = [](MapArguments v) { return v.x < v.b || std::isnan(v.x) ? v.x : v.b; },
     .operands = Arity::kTwo,
     .kind = MapKind::kSelection},
    {.function = MapFunction::kPow,
     .name = "pow",
     .exact = [](MapArguments v) { return std::pow(v.x, v.b); },
     .operands = Arity::kTwo,
     .kind = MapKind::kTranscendental},
    {.function = MapFunction::kNegative,
     .name = "negative",
     .exact = [](MapArguments v) { return -v.x; },
     .kind = MapKind::kArithmetic},
    {.function = MapFunction::kAbs,
     .name = "abs",
     .exact = [](MapArguments v) { return std::abs(v.x); },
     .kind = MapKind::kArithmetic},
    {.function = MapFunction::kSquare,
     .name = "square",
     .exact = [](MapArguments v) { return v.x * v.x; },
     .kind = MapKind::kArithmetic},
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
     .kind = MapKind::kTranscendental},
    {.function = MapFunction::kExpm1,
     .name = "expm1",
     .exact = [](MapArguments v) { return std::expm1(v.x); },
     .kind = MapKind::kTranscendental},
    {.function = MapFunction::kLog,
     .name = "log",
     .exact = [](MapArguments v) { return std::log(v.x); },
     .kind = MapKind::kTranscendental},
    {.function = MapFunction::kLog1p,
     .name = "log1p",
     .exact = [](MapArguments v) { return std::log1p(v.x); },
     .kind = MapKind::kTranscendental},
    {.function = MapFunction::kSin,
     .name = "sin",
     .exact = [](MapArguments v) { return std::sin(v.x); },
     .kind = MapKind::kTranscendental},
    {.function = MapFunction::kCos,
     .name = "cos",
     .exact = [](MapArguments v) { return std::cos(v.x); },
     .kind = MapKind::kTranscendental},
    {.function = MapFunction::kTanh,
     .name = "tanh",
     .exact = [](MapArguments v) { return std::tanh(v.x); },
     .kind = MapKind::kTranscendental},
    {.function = MapFunction::kErf,
     .name = "erf",
     .exact = [](MapArguments v) { return std::erf(v.x); },
     .kind = MapKind::kTranscendental},
    {.function = MapFunction::kSigmoid,
     .name = "sigmoid",
     .exact = [](MapArguments v) { return TimesSigmoid(1, v.x); },
     .kind = MapKind::kTranscendental},
    {.function = MapFunction::kSilu,
     .name = "silu",
     .exact = [](MapArguments v) { return TimesSigmoid(v.x, v.x); },
     .kind = MapKind::kTranscendental},
    {.function = MapFunction::kGeluTanh,
     .name = "gelu_tanh",
     .exact =
         [](MapArguments v) {
           return TimesSigmoid(v.x, std::sqrt(8 / std::numbers::pi_v<long double>) *
                                        (v.x + 0.044715L * v.x * v.x * v.x));
         },
     .kind = MapKind::kTranscendental},
    {.function = MapFunction::kElu,
     .name = "elu",
     .exact = [](MapArguments v) { return v.x > 0 ? v.x : v.parameter * std::expm1(v.x); },
     .kind = MapKind::kTranscendental,
     .parameter = "alpha"},
    {.function = MapFunction::kClip,
     .name = "clip",
     .exact =
         [](MapArguments v) {
           const double raised = v.b > v.x || std::isnan(v.b) ? v.b : v.x;
           return v.c < raised || std::isnan(v.c) ? v.c : raised;
         },
     .operands = Arity::kThree,
     .kind = MapKind::kSelection},
    {.function = MapFunction::kWhere,
     .name = "where",
     .exact = [](MapArguments v) { return v.c != 0 ? v.x : v.b; },
     .operands = Arity::kThree,
     .kind = MapKind::kSelection},
    {.function = MapFunction::kEqual,
     .name = "equal",
     .exact = [](MapArguments v) { return v.x == v.b ? 1.0 : 0.0; },
     .operands = Arity::kTwo,
     .kind = MapKind::kPredicate},
    {.function = MapFunction::kNotEqual,
     .name = "not_equal",
     .exact = [](MapArguments v) { return v.x != v.b ? 1.0 : 0.0; },
     .operands = Arity::kTwo,
     .kind = MapKind::kPredicate},
    {.function = MapFunction::kLess,
     .name = "less",
     .exact = [](MapArguments v) { return v.x < v.b ? 1.0 : 0.0; },
     .operands = Arity::kTwo,
     .kind = MapKind::kPredicate},
    {.function = MapFunction::kLessEqual,
     .name = "less_equal",
     .exact = [](MapArguments v) { return v.x <= v.b ? 1.0 : 0.0; },
     .operands = Arity::kTwo,
     .kind = MapKind::kPredicate},
    {.function = MapFunction::kGreater,
     .name = "greater",
     .exact = [](MapArguments v) { return v.x > v.b ? 1.0 : 0.0; },
     .operands = Arity::kTwo,
     .kind = MapKind::kPredicate},
    {.function = MapFunction::kGreaterEqual,
     .name = "greater_equal",
     .exact = [](MapArguments v) { return v.x >= v.b ? 1.0 : 0.0; },
     .operands = Arity::kTwo,
     .kind = MapKind::kPredicate},
    {.function = MapFunction::kLogicalAnd,
     .name = "logical_and",
     .exact = [](MapArguments v) { return v.x != 0 && v.b != 0 ? 1.0 : 0.0; },
     .operands = Arity::kTwo,
     .kind = MapKind::kPredicate},
    {.function = MapFunction::kLogicalOr,
     .name = "logical_or",
     .exact = [](MapArguments v) { return v.x != 0 || v.b != 0 ? 1.0 : 0.0; },
     .operands = Arity::kTwo,
     .kind = MapKind::kPredicate},
    {.function = MapFunction::kLogicalXor,
     .name = "logical_xor",
     .exact = [](MapArguments v) { return (v.x != 0) != (v.b != 0) ? 1.0 : 0.0; },
     .operands = Arity::kTwo,
     .kind = MapKind::kPredicate},
    {.function = MapFunction::kLogicalNot,
     .name = "logical_not",
     .exact = [](MapArguments v) { return v.x == 0 ? 1.0 : 0.0; },
     .kind = MapKind::kPredicate},
};

constexpr const MapFunctionInfo& InfoOf(MapFunction function) {
  return kMapFunctions[static_cast<size_t>(function)];
}

// Of any activation but kNone. Its parameter is 0.
constexpr MapFunction FunctionOf(Activation activation) {
  switch (activation) {
    case Activation::kNone:
    case Activation::kRelu:
      break;
    case Activation::kGelu:
      return MapFunction::kGelu;
    case Activation::kSilu:
      return MapFunction::kSilu;
    case Activation::kGeluTanh:
      return MapFunction::kGeluTanh;
  }
  return MapFunction::kRelu;
}

static_assert([] {
  for (size_t i = 0; i < std::size(kMapFunctions); ++i) {
    if (static_cast<size_t>(kMapFunctions[i].function) != i) return false;
  }
  return true;
}());

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_MAP_FUNCTIONS_H_
