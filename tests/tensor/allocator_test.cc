#include "base/allocator.h"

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

TEST_F(PoolTest, ReusesALargeBlockForAboutTheSameSize) {
  EXPECT_FALSE(IsReused(128 * kMiB));
  EXPECT_TRUE(IsReused(128 * kMiB));
  EXPECT_TRUE(IsReused(126 * kMiB));
  EXPECT_TRUE(IsReused(128 * kMiB));
  EXPECT_FALSE(IsReused(128 * kMiB + 1));
}

TEST_F(PoolTest, GivesBackThePagesOfAReusedBlockThatWereNotAskedFor) {
  const auto use = [](size_t bytes) {
    return std::static_pointer_cast<volatile char[]>(AllocateBlock(bytes));
  };
  use(128 * kMiB)[127 * kMiB] = 'm';
  EXPECT_EQ(+use(128 * kMiB)[127 * kMiB], 'm');
  use(126 * kMiB);
  EXPECT_EQ(+use(128 * kMiB)[127 * kMiB], 0);
}

TEST_F(PoolTest, FreesItsBlocksBeforeItAllocatesAnother) {
  EXPECT_FALSE(IsReused(128 * kMiB));
  EXPECT_FALSE(IsReused(96 * kMiB));
  EXPECT_FALSE(IsReused(128 * kMiB));
}

TEST_F(PoolTest, KeepsNothingPastItsCapacityOrARelease) {
  EXPECT_FALSE(IsReused(257 * kMiB));
  EXPECT_FALSE(IsReused(257 * kMiB));
  EXPECT_FALSE(IsReused(128 * kMiB));
  ReleasePooledMemory();
  EXPECT_FALSE(IsReused(128 * kMiB));
}

TEST_F(PoolTest, NeverLendsABlockTwice) {
  EXPECT_FALSE(IsReused(128 * kMiB));
  const std::shared_ptr<void> first = AllocateBlock(128 * kMiB);
  EXPECT_NE(AllocateBlock(128 * kMiB), first);
}

}  // namespace
}  // namespace matlane
