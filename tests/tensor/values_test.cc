// Elements, sizes and sorting.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tensor/coordinates.h"
#include "tensor/scalar.h"
#include "tensor/sizes.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane {
namespace {

template <typename Half>
double ValueOf(int bits) {
  return static_cast<double>(std::bit_cast<Half>(static_cast<uint16_t>(bits)));
}

// Every finite value converts to itself, and the point halfway to the next goes to the even one.
template <typename Half>
void CheckRounding(int infinity_bits) {
  for (int bits = 0; bits < infinity_bits; ++bits) {
    const double value = ValueOf<Half>(bits);
    const double gap = bits + 1 < infinity_bits ? ValueOf<Half>(bits + 1) - value
                                                : value - ValueOf<Half>(bits - 1);
    const double halfway = value + gap / 2;
    ASSERT_EQ(Half(value).bits, bits);
    ASSERT_EQ(Half(-value).bits, bits | 0x8000);
    ASSERT_EQ(Half(halfway).bits, bits + bits % 2);
    // Going through float would round these two to the halfway point first.
    ASSERT_EQ(Half(std::nextafter(halfway, 0)).bits, bits);
    ASSERT_EQ(Half(std::nextafter(halfway, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(Half(1e300).bits, infinity_bits);
  EXPECT_EQ(ValueOf<Half>(infinity_bits), INFINITY);
  EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::bit_cast<float>(0x7f800001)))));
}

TEST(HalfTest, RoundsOnceToNearestEven) {
  CheckRounding<Float16>(0x7c00);
  CheckRounding<BFloat16>(0x7f80);
  EXPECT_EQ(ValueOf<Float16>(1), 0x1p-24);
  EXPECT_EQ(ValueOf<Float16>(0x3c00), 1);
  EXPECT_EQ(ValueOf<Float16>(0x7bff), 65504);
  EXPECT_EQ(ValueOf<BFloat16>(0x3fc0), 1.5);
}

TEST(ScalarTest, CastsToIntegersRoundAndSaturate) {
  EXPECT_EQ(CastScalar<int32_t>(2.5F), 2);
  EXPECT_EQ(CastScalar<uint8_t>(-3.0), 0);
  EXPECT_EQ(CastScalar<int64_t>(0x1p63), INT64_MAX);
  EXPECT_EQ(CastScalar<int8_t>(int64_t{1000}), 127);
  EXPECT_EQ(CastScalar<int32_t>(NAN), 0);
  EXPECT_TRUE(CastScalar<bool>(NAN));
}

TEST(SizesTest, SaturateInsteadOfOverflowing) {
  EXPECT_EQ(SatMul(int64_t{1} << 32, int64_t{1} << 32, 4), kTooLarge);
  EXPECT_EQ(SatMul(kTooLarge, 2, 0), 0);
  EXPECT_EQ(SatAdd(kTooLarge, 1), kTooLarge);
  EXPECT_EQ(FormatBytes(3 << 19), "1.5 MiB");
  EXPECT_THAT(DenseTensor::Allocate(DType::kInt8, {0, int64_t{1} << 40, int64_t{1} << 40}),
              IsInvalid("overflows"));
}

TEST(SortCoordinatesTest, MatchesAStableComparisonSort) {
  std::mt19937_64 random(1);
  // Sizes that take no pass, one, and several; keys that are narrow, fill a word, and need
  // several.
  for (int64_t count : {0, 30, 3000, 70'000}) {
    for (const std::vector<int>& widths :
         std::vector<std::vector<int>>{{}, {3}, {0, 12, 5}, {32, 32}, {2, 63, 1, 40}}) {
      Coordinates coordinates(widths.size(), std::vector<int64_t>(count));
      for (size_t axis = 0; axis < widths.size(); ++axis) {
        for (int64_t& index : coordinates[axis]) index = random() % (uint64_t{1} << widths[axis]);
      }
      std::vector<int64_t> expected(count);
      std::iota(expected.begin(), expected.end(), 0);
      std::stable_sort(expected.begin(), expected.end(), [&](int64_t a, int64_t b) {
        for (const auto& axis : coordinates) {
          if (axis[a] != axis[b]) return axis[a] < axis[b];
        }
        return false;
      });
      Coordinates sorted = coordinates;
      EXPECT_TRUE(SortCoordinates(sorted, count, NoLimit).value() == expected)
          << count << " " << widths.size();
      for (size_t axis = 0; axis < widths.size(); ++axis) {
        for (int64_t i = 0; i < count; ++i)
          ASSERT_EQ(sorted[axis][i], coordinates[axis][expected[i]]);
      }
    }
  }
}

TEST(SortCoordinatesTest, StopsAtWhicheverAskIsRefused) {
  constexpr int64_t kPieces = 3;
  constexpr int64_t kCount = kPieces * Pacer::kElementsPerAsk;
  std::mt19937_64 random(1);
  std::vector<int64_t> axis(kCount);
  for (int64_t& index : axis) index = random() % 256;
  int refused = 0;
  for (bool stopped = true; stopped;) {
    ++refused;
    int asks = 0;
    Coordinates coordinates = {axis};
    stopped =
        absl::IsCancelled(SortCoordinates(coordinates, kCount, [&](int64_t /*bytes*/) {
                            return ++asks == refused ? absl::CancelledError("") : absl::OkStatus();
                          }).status());
    ASSERT_EQ(asks, stopped ? refused : refused - 1);
  }
  // Keys are set, counted, scattered and read back, and each such pass asks for each piece.
  EXPECT_GT(refused, 4 * kPieces);
}

}  // namespace
}  // namespace matlane
