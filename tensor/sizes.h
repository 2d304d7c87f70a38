// Size arithmetic that callers' numbers cannot overflow.

#ifndef MATLANE_TENSOR_SIZES_H_
#define MATLANE_TENSOR_SIZES_H_

#include <cstdint>
#include <limits>
#include <span>
#include <string>

namespace matlane {

// The most dimensions an operand or result may have.
inline constexpr int kMaxRank = 8;

// What the saturating functions give in place of overflowing. It is past every limit.
inline constexpr int64_t kTooLarge = std::numeric_limits<int64_t>::max();

// Saturating sum and product of non-negative numbers.
template <typename... Terms>
constexpr int64_t SatAdd(int64_t sum, Terms... terms) {
  ((sum = __builtin_add_overflow(sum, terms, &sum) ? kTooLarge : sum), ...);
  return sum;
}

template <typename... Factors>
constexpr int64_t SatMul(int64_t product, Factors... factors) {
  ((product = __builtin_mul_overflow(product, factors, &product) ? kTooLarge : product), ...);
  return product;
}

constexpr int64_t SatProduct(std::span<const int64_t> dims) {
  int64_t product = 1;
  for (int64_t dim : dims) product = SatMul(product, dim);
  return product;
}

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

// "[2, 3]".
std::string FormatShape(std::span<const int64_t> shape);

// "512 B", "1.5 MiB".
std::string FormatBytes(int64_t bytes);

}  // namespace matlane

#endif  // MATLANE_TENSOR_SIZES_H_
