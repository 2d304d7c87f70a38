#ifndef MATLANE_KERNELS_CUDA_DEVICE_DIVISOR_H_
#define MATLANE_KERNELS_CUDA_DEVICE_DIVISOR_H_

#include <bit>
#include <cstdint>

namespace matlane::kernels::cuda {

// Divides numbers below 2^31 by a multiplication and a shift (Granlund and Montgomery, 1994).
class Divisor {
 public:
  struct Result {
    uint32_t quotient, remainder;
  };

  Divisor() = default;
  // `value` is from 1 to 2^30.
  explicit Divisor(int64_t value)
      : value_(value),
        shift_(std::bit_width(value_ - 1)),
        multiplier_((((uint64_t{1} << shift_) - value_) << 32) / value_ + 1) {}

  constexpr uint32_t value() const { return value_; }

  constexpr Result Divide(uint32_t n) const {
    const uint32_t quotient =
        (static_cast<uint32_t>(uint64_t{n} * multiplier_ >> 32) + n) >> shift_;
    return {quotient, n - quotient * value_};
  }

 private:
  uint32_t value_ = 1;
  uint32_t shift_ = 0;
  uint32_t multiplier_ = 1;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_DIVISOR_H_
