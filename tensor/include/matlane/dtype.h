// Element types.

#ifndef MATLANE_DTYPE_H_
#define MATLANE_DTYPE_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "matlane/half.h"

namespace matlane {

enum class DType { kFloat64, kFloat32, kFloat16, kBFloat16, kInt8, kUInt8, kInt32, kInt64, kBool };

inline constexpr DType kAllDTypes[] = {DType::kFloat64,  DType::kFloat32, DType::kFloat16,
                                       DType::kBFloat16, DType::kInt8,    DType::kUInt8,
                                       DType::kInt32,    DType::kInt64,   DType::kBool};

// Calls `visitor` with a zero of the C++ type that holds `dtype`.
template <typename Visitor>
constexpr decltype(auto) VisitDType(DType dtype, Visitor&& visitor) {
  switch (dtype) {
    case DType::kFloat64:
      return visitor(double{});
    case DType::kFloat32:
      return visitor(float{});
    case DType::kFloat16:
      return visitor(Float16{});
    case DType::kBFloat16:
      return visitor(BFloat16{});
    case DType::kInt8:
      return visitor(int8_t{});
    case DType::kUInt8:
      return visitor(uint8_t{});
    case DType::kInt32:
      return visitor(int32_t{});
    case DType::kInt64:
      return visitor(int64_t{});
    case DType::kBool:
      break;
  }
  return visitor(bool{});
}

// The dtype held by the C++ type T. Does not compile for a type that holds none.
template <typename T>
inline constexpr DType kDTypeOf = [] {
  const DType* dtype = kAllDTypes;
  while (!VisitDType(*dtype, [](auto zero) { return std::is_same_v<decltype(zero), T>; })) ++dtype;
  return *dtype;
}();

// Bytes per element.
constexpr int64_t SizeOf(DType dtype) {
  return VisitDType(dtype, [](auto zero) -> int64_t { return sizeof(zero); });
}

constexpr bool IsHalf(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }

constexpr bool IsFloat(DType dtype) {
  return dtype == DType::kFloat64 || dtype == DType::kFloat32 || IsHalf(dtype);
}

// NumPy's spelling: "float32", "bfloat16", "uint8", "bool".
const char* DTypeName(DType dtype);
std::optional<DType> ParseDType(std::string_view name);

}  // namespace matlane

#endif  // MATLANE_DTYPE_H_
