// Times the CUDA backend beside direct cuBLAS and cuSPARSE, on device 0. Each contest is a test of
// GoogleTest's, which a wrong result fails and a missed target does not.
//
//   gpu_bench [--gtest_FLAG...] [--tiny] [FOLDER_OF_MATRIX_MARKET_FILES]

#include <optional>
#include <string>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "bench/gpu/contest.h"
#include "gtest/gtest.h"

namespace matlane::kernels::cuda {
namespace {

class ContestTest : public testing::Test {
 public:
  explicit ContestTest(std::function<absl::Status()> run) : run_(std::move(run)) {}
  void TestBody() override { EXPECT_EQ(run_(), absl::OkStatus()); }

 private:
  std::function<absl::Status()> run_;
};

// Its words, joined by underscores.
std::string TestName(const Contest& contest) {
  return absl::StrJoin(
      absl::StrSplit(contest.group + " " + contest.name, absl::ByAnyChar(" ,-"), absl::SkipEmpty()),
      "_");
}

int RunContests(Scale scale, const std::string& data) {
  // Made on first use, so that listing the contests needs no card.
  std::optional<Bench> bench;
  const auto add = [&](const char* suite, const std::vector<Contest>& contests) {
    for (const Contest& contest : contests) {
      const auto run = [&bench, scale, contest] {
        return (bench ? *bench : bench.emplace(scale)).Run(contest);
      };
      testing::RegisterTest(suite, TestName(contest).c_str(), nullptr, nullptr, __FILE__, __LINE__,
                            [run]() -> testing::Test* { return new ContestTest(run); });
    }
  };
  add("Sparse", SparseContests(scale, data));
  add("Dense", GemmContests(scale));
  add("Bandwidth", BandwidthContests(scale));
  return RUN_ALL_TESTS();
}

}  // namespace
}  // namespace matlane::kernels::cuda

int main(int argc, char** argv) {
  namespace cuda = matlane::kernels::cuda;
  testing::InitGoogleTest(&argc, argv);
  cuda::Scale scale = cuda::Scale::kFull;
  std::string data = "data";
  for (const std::string& argument : std::vector<std::string>(argv + 1, argv + argc)) {
    if (argument == "--tiny") {
      scale = cuda::Scale::kTiny;
    } else {
      data = argument;
    }
  }
  return cuda::RunContests(scale, data);
}
