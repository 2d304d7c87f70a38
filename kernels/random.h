// Dropout's random numbers. They are part of the contract: every backend must give the same.

#ifndef MATLANE_KERNELS_RANDOM_H_
#define MATLANE_KERNELS_RANDOM_H_

#include <cstdint>

namespace matlane::kernels {

// Decides for each position, from the seed alone. 32-bit arithmetic, so that it vectorises.
class DropoutMask {
 public:
  constexpr DropoutMask(int64_t seed, double probability)
      : key_(Mix64(static_cast<uint64_t>(seed) + 0x9E3779B97F4A7C15)),
        threshold_(static_cast<uint64_t>(probability * 0x1p32)) {}

  constexpr bool Keeps(int64_t position) const {
    const auto low = static_cast<uint32_t>(position);
    const auto high = static_cast<uint32_t>(position >> 32);
    return Mix32(Mix32(low ^ static_cast<uint32_t>(key_)) + high +
                 static_cast<uint32_t>(key_ >> 32)) >= threshold_;
  }

  constexpr uint64_t key() const { return key_; }
  // Up to 2^32, which drops everything.
  constexpr uint64_t threshold() const { return threshold_; }

  // The constants are those of Chris Wellons's lowbias32.
  static constexpr uint32_t kFirstFactor = 0x7FEB352D;
  static constexpr uint32_t kSecondFactor = 0x846CA68B;
  static constexpr uint32_t Mix32(uint32_t x) {
    x = (x ^ x >> 16) * kFirstFactor;
    x = (x ^ x >> 15) * kSecondFactor;
    return x ^ x >> 16;
  }

 private:
  // SplitMix64's.
  static constexpr uint64_t Mix64(uint64_t x) {
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return x ^ x >> 31;
  }

  uint64_t key_;
  uint64_t threshold_;
};

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_RANDOM_H_
