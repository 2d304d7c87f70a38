// Arrays as binary files store them.

#ifndef MATLANE_TENSOR_IO_STORED_ARRAY_H_
#define MATLANE_TENSOR_IO_STORED_ARRAY_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "tensor/io/archive.h"
#include "tensor/io/input.h"
#include "tensor/reserve.h"

namespace matlane::io {

// A type of element that can be read.
struct StoredType {
  const char* name;
  // Without the byte order. Empty if NumPy has no such type.
  const char* npy_code;
  const char* safetensors_code;
  int64_t size;
  DType read_as;
};

// Matlane's own come first, in the order of DType. The others are read as a type that holds them.
inline constexpr StoredType kStoredTypes[] = {
    {"float64", "f8", "F64", 8, DType::kFloat64}, {"float32", "f4", "F32", 4, DType::kFloat32},
    {"float16", "f2", "F16", 2, DType::kFloat16}, {"bfloat16", "", "BF16", 2, DType::kBFloat16},
    {"int8", "i1", "I8", 1, DType::kInt8},        {"uint8", "u1", "U8", 1, DType::kUInt8},
    {"int32", "i4", "I32", 4, DType::kInt32},     {"int64", "i8", "I64", 8, DType::kInt64},
    {"bool", "b1", "BOOL", 1, DType::kBool},      {"int16", "i2", "I16", 2, DType::kInt32},
    {"uint16", "u2", "U16", 2, DType::kInt32},    {"uint32", "u4", "U32", 4, DType::kInt64},
    {"uint64", "u8", "U64", 8, DType::kInt64}};

inline const StoredType& StoredTypeOf(DType dtype) { return kStoredTypes[static_cast<int>(dtype)]; }

struct StoredArray {
  // Null if it cannot be read.
  const StoredType* type = nullptr;
  // What to call such a type. Safe to print.
  std::string foreign_type;
  Shape shape;
  // The elements' place in the input, in bytes.
  int64_t offset = 0;
  int64_t length = 0;
  bool big_endian = false;
  bool fortran_order = false;

  Description Describe() const;

  // Reserves the result before it reads any of it, and never holds it twice.
  absl::StatusOr<DenseTensor> Read(const Input& input, const Reserve& reserve) const;
};

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_STORED_ARRAY_H_
