#include "server/cgroup.h"

#include <fstream>

#include "tests/support/scratch_folder.h"

namespace matlane::server {
namespace {

class CgroupTest : public testing::Test {
 protected:
  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ / path).parent_path());
    std::ofstream(root_ / path) << text << "\n";
  }

  CgroupLimits Read() const { return ReadCgroupLimits(root_ / ""); }

  ScratchFolder root_;
};

TEST_F(CgroupTest, Version2TakesTheTightestOfTheGroupAndItsAncestors) {
  Write("proc/self/cgroup", R"(0::/user.slice/a\x2db:c.scope)");
  Write("proc/self/mountinfo",
        "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  const std::string parent = "sys/fs/cgroup/user.slice/";
  const std::string own = parent + R"(a\x2db:c.scope/)";
  Write(own + "memory.max", "max");
  Write(own + "cpu.max", "max 100000");
  Write(parent + "sibling.scope/memory.max", "1000");
  EXPECT_EQ(Read().memory_bytes, std::nullopt);
  EXPECT_EQ(Read().cores, std::nullopt);

  Write(own + "memory.max", "8589934592");
  Write(own + "cpu.max", "250000 100000");
  EXPECT_EQ(Read().memory_bytes, 8589934592);
  EXPECT_EQ(Read().cores, 3);

  Write(parent + "memory.max", "5000");
  Write(parent + "cpu.max", "20000 100000");
  EXPECT_EQ(Read().memory_bytes, 5000);
  EXPECT_EQ(Read().cores, 1);

  Write(own + "memory.high", "4000");
  EXPECT_EQ(Read().memory_bytes, 4000);
}

TEST_F(CgroupTest, Version2InAContainersNamespace) {
  Write("proc/self/cgroup", "0::/");
  Write("proc/self/mountinfo", R"(30 22 0:26 / /my\040groups ro - cgroup2 cgroup rw)");
  Write("my groups/memory.max", "5000");
  Write("my groups/cpu.max", "200000 100000");
  EXPECT_EQ(Read().memory_bytes, 5000);
  EXPECT_EQ(Read().cores, 2);
}

TEST_F(CgroupTest, Version1HasAGroupForEachController) {
  Write("proc/self/cgroup",
        "5:cpu,cpuacct:/slurm/job/step\n4:memory:/batch/job\n3:cpuset:/other\n0::/");
  Write("proc/self/mountinfo",
        "37 36 0:33 / /cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
        "39 36 0:35 / /cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
        "40 36 0:36 / /cgroup/memory rw - cgroup cgroup rw,memory\n"
        "46 36 0:42 / /cgroup/unified rw - cgroup2 cgroup2 rw");
  Write("cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  Write("cgroup/memory/batch/memory.limit_in_bytes", "5000");
  Write("cgroup/memory/batch/job/memory.limit_in_bytes", "7000");
  for (const auto& [group, quota] : {std::pair("slurm/job/step", "-1"), {"slurm/job", "200000"}}) {
    Write("cgroup/cpu,cpuacct/" + std::string(group) + "/cpu.cfs_quota_us", quota);
    Write("cgroup/cpu,cpuacct/" + std::string(group) + "/cpu.cfs_period_us", "50000");
  }
  EXPECT_EQ(Read().memory_bytes, 5000);
  EXPECT_EQ(Read().cores, 4);
}

TEST_F(CgroupTest, Version1InAContainerThatSeesOnlyItsOwnGroup) {
  Write("proc/self/cgroup", "4:memory:/docker/abc");
  Write("proc/self/mountinfo",
        "40 36 0:36 /docker/abc /sys/fs/cgroup/memory ro master:9 - cgroup cgroup rw,memory\n"
        "41 36 0:36 /docker/other /other ro - cgroup cgroup rw,memory");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000");
  Write("other/memory.limit_in_bytes", "1000");
  EXPECT_EQ(Read().memory_bytes, 7000);
  Write("sys/fs/cgroup/memory/memory.stat", "cache 12\nhierarchical_memory_limit 5000\nrss 3");
  EXPECT_EQ(Read().memory_bytes, 5000);
}

TEST_F(CgroupTest, WithoutGroupsThereAreNoLimits) {
  EXPECT_EQ(Read().memory_bytes, std::nullopt);
  EXPECT_EQ(Read().cores, std::nullopt);
}

}  // namespace
}  // namespace matlane::server
