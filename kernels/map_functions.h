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
};

struct MapFunctionInfo {
  enum class Operands { kOne, kTwo, kTwoInAnyOrder };

  constexpr bool binary() const { return operands != Operands::kOne; }
  constexpr bool commutes() const { return operands == Operands::kTwoInAnyOrder; }

  MapFunction function;
  const char* name;
  // What it computes, from its first operand, its second and its parameter.
  double (*exact)(double x, double b, double parameter);
  Operands operands = Operands::kOne;
  // Backends approximate it, at several times the cost of arithmetic.
  bool transcendental = false;
  // For messages, if callers give one.
  const char* parameter = "the parameter";
};

// In the order of the enum.
inline constexpr MapFunctionInfo kMapFunctions[] = {
    {MapFunction::kScale, "scale", [](double x, double, double factor) { return x * factor; }},
    {.function = MapFunction::kRelu,
     .name = "relu",
     // A slope of 0 gives 0 even for -inf.
     .exact = [](double x, double,
                 double slope) { return x < 0 ? (slope == 0 ? 0 : x * slope) : x; },
     .parameter = "negative_slope"},
    {.function = MapFunction::kGelu,
     .name = "gelu",
     .exact = [](double x, double, double) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; },
     .transcendental = true},
    {MapFunction::kAdd, "add", [](double x, double b, double) { return x + b; },
     MapFunctionInfo::Operands::kTwoInAnyOrder},
    {MapFunction::kMultiply, "multiply", [](double x, double b, double) { return x * b; },
     MapFunctionInfo::Operands::kTwoInAnyOrder},
    // Fusion puts these where an operator's result would have been stored as a half type.
    {MapFunction::kRoundToFloat16, "round to float16",
     [](double x, double, double) { return static_cast<double>(Float16(x)); }},
    {MapFunction::kRoundToBFloat16, "round to bfloat16",
     [](double x, double, double) { return static_cast<double>(BFloat16(x)); }},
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
