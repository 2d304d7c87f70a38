#include "base/allocator.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>

#include "gtest/gtest.h"

namespace matlane {
namespace {

constexpr size_t kMiB = 1 << 20;

class PoolTest : public testing::Test {
 protected:
  PoolTest() { PoolFreedMemory(); }
  ~PoolTest() override { ReleasePooledMemory(); }

  // Allocates, marks and frees a block. True if it had the mark already, as no fresh page does.
  static bool IsReused(size_t bytes) {
    const std::shared_ptr<void> block = AllocateBlock(bytes);
    volatile char& mark = static_cast<char*>(block.get())[kMiB];
    const bool marked = mark == 'm';
    mark = 'm';
    return marked;
  }
};

TEST_F(PoolTest, ReusesABlockForAnySmallerSize) {
  EXPECT_FALSE(IsReused(128 * kMiB));
  for (const size_t mebibytes : {128, 40, 128, 5, 127}) EXPECT_TRUE(IsReused(mebibytes * kMiB));
  EXPECT_FALSE(IsReused(128 * kMiB + 1));
}

TEST_F(PoolTest, JoinsThePartsOfABlockInWhateverOrderTheyReturn) {
  EXPECT_FALSE(IsReused(96 * kMiB));
  std::array<int, 3> order = {0, 1, 2};
  do {
    std::array<std::shared_ptr<void>, 3> parts;
    for (auto& part : parts) part = AllocateBlock(32 * kMiB);
    for (const int i : order) parts[i].reset();
    EXPECT_TRUE(IsReused(96 * kMiB));
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(PoolTest, FreesItsBlocksBeforeItAllocatesAnother) {
  EXPECT_FALSE(IsReused(96 * kMiB));
  const std::shared_ptr<void> larger = AllocateBlock(128 * kMiB);
  EXPECT_FALSE(IsReused(96 * kMiB));
}

TEST_F(PoolTest, KeepsNothingPastItsCapacityOrARelease) {
  EXPECT_FALSE(IsReused(257 * kMiB));
  EXPECT_FALSE(IsReused(257 * kMiB));
  EXPECT_FALSE(IsReused(128 * kMiB));
  ReleasePooledMemory();
  EXPECT_FALSE(IsReused(128 * kMiB));
}

TEST_F(PoolTest, NeverLendsAByteTwice) {
  std::mt19937 random(7);
  std::array<std::pair<std::shared_ptr<void>, size_t>, 8> held;
  for (int i = 0; i < 2000; ++i) {
    auto& [block, bytes] = held[random() % held.size()];
    block.reset();
    bytes = 4 * kMiB + random() % (30 * kMiB);
    block = AllocateBlock(bytes);
    char* const start = static_cast<char*>(block.get());
    for (const auto& [other, other_bytes] : held) {
      const char* const other_start = static_cast<char*>(other.get());
      if (other == nullptr || &other == &block) continue;
      ASSERT_TRUE(start + bytes <= other_start || other_start + other_bytes <= start);
    }
    if (i % 50 == 0) start[0] = start[bytes - 1] = 1;
  }
}

TEST_F(PoolTest, RefusesWhatCannotBeHad) {
  EXPECT_EQ(AllocateBlock(SIZE_MAX), nullptr);
  EXPECT_EQ(AllocateBlock(SIZE_MAX / 2), nullptr);
}

}  // namespace
}  // namespace matlane
