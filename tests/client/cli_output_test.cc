// What the CLI prints without a server: show, and the progress of transfers.

#include <cmath>
#include <sstream>

#include "client/cli/progress.h"
#include "tests/client/cli_runner.h"
#include "tests/support/tensors.h"

namespace matlane::cli {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;

class ShowTest : public CliRunner {
 protected:
  std::string Show(const Tensor& tensor, const std::string& file = "x.safetensors") {
    Save(file, tensor);
    const auto [code, output] = Run("show " + file);
    EXPECT_EQ(code, 0) << output;
    return output;
  }
};

TEST_F(ShowTest, ASparseMatrix) {
  const Tensor x = Csr({3, 4}, {0, 1, 1, 4}, {3, 0, 1, 2}, {-1, 0, 2, 3});
  const std::string after_memory =
      "values   4, of which 1 zero, 0 NaN, 0 infinite\n"
      "finite   min -1, max 3, mean 1, std 1.58114\n"
      "density  33.3%\n"
      "per row  min 0, max 3, mean 1.33; empty rows: 1\n"
      "pattern  stored entries, 1 x 1 to a character\n"
      "┌────┐\n"
      "│   █│\n"
      "│    │\n"
      "│███ │\n"
      "└────┘\n";
  EXPECT_EQ(Show(x), "csr float32 [3, 4], nnz 4\nmemory   80 B\n" + after_memory);
  EXPECT_THAT(Show(x, "x.mtx.gz"), EndsWith(after_memory));
  EXPECT_THAT(Show(x, "x.npz"), EndsWith(after_memory));
}

TEST_F(ShowTest, CostFollowsTheData) {
  const int64_t n = int64_t{1} << 40;
  const std::string blanks(62, ' ');
  EXPECT_THAT(Show(Coo({n, n}, {0, 0, n - 1, 0, 1, n - 1}, {1, 2, 3})),
              AllOf(HasSubstr("min 0, max 2, mean 2.73e-12; empty rows: 1099511627774\n"),
                    HasSubstr("┐\n│█" + blanks + " │\n"), HasSubstr("│ " + blanks + "▒│\n└")));
  EXPECT_THAT(Show(Coo({n, n}, {}, {})),
              EndsWith("values   0, of which 0 zero, 0 NaN, 0 infinite\n"));
  EXPECT_THAT(Show(Dense({0, n}, {})),
              EndsWith("values   0, of which 0 zero, 0 NaN, 0 infinite\n"));
}

TEST_F(ShowTest, DuplicatesAreSummed) {
  EXPECT_THAT(Show(Coo({3}, {2, 0, 2}, {1, 2, 4})),
              AllOf(HasSubstr("leaves nnz 2\n"), HasSubstr("min 2, max 5"), HasSubstr("│█ █│")));
}

TEST_F(ShowTest, DenseTensorsAndSpecialValues) {
  EXPECT_THAT(Show(Dense({2, 1, 3}, {NAN, 0, 0, -INFINITY, 0, 4}, DType::kFloat16)),
              AllOf(HasSubstr("6, of which 3 zero, 1 NaN, 1 infinite\n"),
                    HasSubstr("min 0, max 4, mean 1,"), HasSubstr("of all the matrices"),
                    HasSubstr("│█ ▒│")));
  EXPECT_THAT(Show(Dense({}, {NAN})), EndsWith("1, of which 0 zero, 1 NaN, 0 infinite\n"));
  EXPECT_THAT(Show(Vector({1e308, 1e308}, DType::kFloat64)), HasSubstr("mean 1e+308, std 0\n"));
  EXPECT_THAT(Show(Filled({2, 2}, 0)), HasSubstr("│  │\n│  │"));
  // The last cell of each axis is smaller, but as full.
  EXPECT_THAT(Show(Filled({33, 65}, 1, DType::kBool)),
              AllOf(HasSubstr("2 x 2 to a"), Not(HasSubstr("▒")), Not(HasSubstr("░"))));
  EXPECT_THAT(Run("show absent.npy"), Pair(1, HasSubstr("absent.npy: No such file")));
}

// What is printed for an upload of 100 KiB that is `done_kib` along at these times.
std::string Printed(bool terminal,
                    const std::vector<std::pair<int, int64_t>>& milliseconds_and_done_kib) {
  std::ostringstream out;
  ProgressPrinter printer(out, terminal);
  for (const auto& [milliseconds, done_kib] : milliseconds_and_done_kib) {
    printer.Update({true, done_kib << 10, 100 << 10},
                   ProgressPrinter::Time(std::chrono::milliseconds(milliseconds)));
  }
  printer.Finish();
  return out.str();
}

TEST(ProgressTest, ShortTransfersAreSilent) {
  EXPECT_EQ(Printed(true, {{0, 1}, {400, 100}, {9000, 1}, {9400, 100}}), "");
}

TEST(ProgressTest, APipeGetsALineForEachQuarter) {
  EXPECT_EQ(Printed(false, {{0, 0}, {1000, 10}, {2000, 20}, {3000, 30}, {4000, 40}, {5000, 100}}),
            "uploading 10 KiB of 100 KiB (10%), 10 KiB/s\n"
            "uploading 30 KiB of 100 KiB (30%), 10 KiB/s\n"
            "uploading 100 KiB of 100 KiB (100%), 20 KiB/s\n");
}

TEST(ProgressTest, ATerminalsLineIsRedrawnAndAlwaysEnded) {
  EXPECT_EQ(Printed(true, {{0, 0}, {1000, 10}, {1010, 11}, {2000, 20}}),
            "\ruploading 10 KiB of 100 KiB (10%), 10 KiB/s\x1b[K"
            "\ruploading 20 KiB of 100 KiB (20%), 10 KiB/s\x1b[K\n");
}

}  // namespace
}  // namespace matlane::cli
