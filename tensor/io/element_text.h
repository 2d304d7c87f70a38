#ifndef MATLANE_TENSOR_IO_ELEMENT_TEXT_H_
#define MATLANE_TENSOR_IO_ELEMENT_TEXT_H_

#include <charconv>
#include <cstdint>
#include <iterator>
#include <string>

#include "matlane/dense_tensor.h"
#include "tensor/scalar.h"

namespace matlane::io {

// The shortest text that reads back as the same element.
inline std::string ElementText(const DenseTensor& array, int64_t index) {
  char text[32];
  const auto print = [&](auto zero) {
    const auto value = LoadScalar<decltype(zero)>(array.buffer().data(), array.dtype(), index);
    return std::string(text, std::to_chars(text, std::end(text), value).ptr);
  };
  if (!IsFloat(array.dtype())) return print(int64_t{});
  return array.dtype() == DType::kFloat64 ? print(double{}) : print(float{});
}

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_ELEMENT_TEXT_H_
