#include <string>
#include <tuple>
#include <vector>

#include "tensor/io/compression.h"
#include "tensor/io/formats.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::io {
namespace {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)
using testing::ElementsAre;

absl::StatusOr<Tensor> Parse(const std::string& text, const EdgeListOptions& options = {}) {
  return ParseEdgeList(text, options, NoLimit);
}

std::vector<double> Matrix(const std::string& text, const EdgeListOptions& options = {}) {
  const absl::StatusOr<Tensor> matrix = Parse(text, options);
  EXPECT_OK(matrix);
  return matrix.ok() ? ElementsOf(*matrix) : std::vector<double>();
}

TEST(EdgeListTest, FilesAsPeopleSaveThemReadLikeCleanOnes) {
  for (const std::string text :
       {"0 1\n2 0\n",
        "0\t1\r\n2\t0",
        "0,1\r2,0\r",
        "0;1\n;\n2;0;\n",
        "  0 \t 1 \n\n2\t\t0\n",
        "0, 1\n2,\t0\n",
        "# Directed graph\n# FromNodeId\tToNodeId\n0\t1\n% c\n// c\n2\t0 # a, b",
        "\xEF\xBB\xBFsource,target\n0,1\n2,0",
        "\"from\",\"to\"\n\"0\",\"1\"\n\"2\",\"0\"",
        "node_1,node_2\n0,1\n2,0",
        "Target\tSource\n1\t0\n0\t2",
        ",src,dst\n0,0,1\n1,2,0",
        "\tsrc\tdst\n0\t0\t1\n1\t2\t0",
        "First node\tSecond node\n0\t1\n2\t0",
        "\"\",\"u\",\"v\"\n\"1\",0,1\n\"2\",2,0",
        "0.0e+00 1.0e+00\n2.0e+00 0.0e+00",
        "0 1 {}\n2 0 {}",
        "sep=;\n0;1\n2;0",
        ",0,1\n0,0,1\n1,2,0",
        "# dst src\n1 0\n0 2"}) {
    EXPECT_THAT(Matrix(text), ElementsAre(0, 1, 0, 0, 0, 0, 1, 0, 0)) << text;
    EXPECT_EQ(Matrix(Gzip(text).value()), Matrix(text));
  }
}

TEST(EdgeListTest, ColumnNumbersFromPandasAreNotTakenForAnEdge) {
  for (const std::string text : {"0,1\n0,2\n2,0\n", "0,1\n0,1\n1,0\n", "0,1,2\n0.0,2.0,0.5\n"}) {
    EXPECT_THAT(Parse(text), IsInvalid("line 1 may number the columns")) << text;
  }
  EXPECT_THAT(Matrix("0,1\n0,2\n2,0", {.skip_lines = 1}), ElementsAre(0, 0, 1, 0, 0, 0, 1, 0, 0));
  EXPECT_THAT(Matrix("0,1\n0,2\n2,0", {.skip_lines = 0}), ElementsAre(0, 1, 1, 0, 0, 0, 1, 0, 0));
  EXPECT_THAT(Matrix("0,1\n1,0"), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(Matrix("0,1,3\n1,0,2"), ElementsAre(0, 3, 2, 0));
}

TEST(EdgeListTest, ReadsWeights) {
  for (const std::string text :
       {"0 1 0.5\n1 1 -2", "u,v,weight\n0,1,.5\n1,1,-2", "0 1 {'weight': 0.5}\n1 1 {'weight': -2}",
        "Id,Source,Target,Label,Weight\n7,0,1,\"a, b\",0.5\n8,1,1,,-2", "0 1 1\n1 1 -2\n0 1 -.5"}) {
    EXPECT_THAT(Matrix(text), ElementsAre(0, 0.5, 0, -2)) << text;
  }
}

TEST(EdgeListTest, WhatIsAmbiguousNamesTheFlagThatSettlesIt) {
  using Case = std::tuple<std::string, std::string, EdgeListOptions, std::vector<double>>;
  for (const auto& [text, flag, options, matrix] : std::vector<Case>{
           {"1 2", "--first-id 1", {.first_id = 1}, {0, 1, 0, 0}},
           {"1 1", "--first-id 0", {.first_id = 0}, {0, 0, 0, 1}},
           {"# Undirected graph\n0 1", "--edges undirected", {.undirected = true}, {0, 1, 1, 0}},
           {"% sym weighted\n0 1 2", "--edges directed", {.undirected = false}, {0, 2, 0, 0}},
           {"0 1 5 1217567877", "--edge-columns", {.columns = {1, 2, 3}}, {0, 5, 0, 0}},
           {"src,dst,time\n0,1,99", "--edge-columns", {.columns = {1, 2}}, {0, 1, 0, 0}},
           {"# SRC DST UNIXTS\n0 1 99", "--edge-columns", {.columns = {1, 2}}, {0, 1, 0, 0}},
           {"0 1 knows", "--edge-columns", {.columns = {2, 1}}, {0, 0, 1, 0}},
           {"My graph\nu,v\n0,1", "--skip-lines", {.skip_lines = 1}, {0, 1, 0, 0}},
           {"Roads\n0,1", "--skip-lines 1", {.skip_lines = 1}, {0, 1, 0, 0}},
           {"2 2\n0 1\n1 1", "--skip-lines 1", {.skip_lines = 1}, {0, 1, 0, 1}},
           {"2 2 2\n0 1 3\n1 1 4", "--skip-lines 1", {.skip_lines = 1}, {0, 3, 0, 4}},
           {"# none", "--nodes", {.nodes = {1}}, {0}}}) {
    EXPECT_THAT(Parse(text), IsInvalid(flag)) << text;
    EXPECT_EQ(Matrix(text, options), matrix) << text;
  }
}

TEST(EdgeListTest, AnUndirectedEdgeCountsOnceEachWay) {
  EXPECT_THAT(Matrix("0 0 1\n0 1 2\n1 0 2\n2 1 3", {.undirected = true}),
              ElementsAre(1, 2, 0, 2, 0, 3, 0, 3, 0));
  EXPECT_THAT(Matrix("# undirected\n0 1\n1 0"), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(Parse("0 1 2\n1 0 3", {.undirected = true}),
              IsInvalid("between 0 and 1 weighs 2 one way and 3 the other"));
}

TEST(EdgeListTest, TheSizeFollowsTheIdsOrIsGiven) {
  EXPECT_THAT(Parse("0 5000000000")->shape(), ElementsAre(5'000'000'001, 5'000'000'001));
  EXPECT_THAT(Matrix("0 2", {.nodes = {1, 4}}), ElementsAre(0, 0, 1, 0));
  EXPECT_THAT(Parse("0 2", {.nodes = {2}}), IsInvalid("need a matrix of 1 x 3, but --nodes"));
  EXPECT_THAT(Parse("0 2", {.first_id = 1}), IsInvalid("there is a node 0, but --first-id is 1"));
}

TEST(EdgeListTest, NamesTheLineThatIsWrong) {
  EXPECT_THAT(Parse("0 1\n1 2 3"), IsInvalid("line 2: expected 2 columns"));
  EXPECT_THAT(Parse("0,1,2\n1,2,"), IsInvalid("line 2: expected 3 columns"));
  EXPECT_THAT(Parse("0 1\n1 -2"), IsInvalid("line 2: expected node ids that are whole numbers"));
  EXPECT_THAT(Parse("0,1\n#N/A,1"), IsInvalid("line 2: expected node ids"));
  EXPECT_THAT(Parse("0 1.5"), IsInvalid("line 1: expected node ids"));
  EXPECT_THAT(Parse("alice bob\nbob eve"), IsInvalid("line 2: expected node ids"));
  EXPECT_THAT(Parse("0;1;0,5"), IsInvalid("line 1: the weight is \"0,5\""));
  EXPECT_THAT(Parse("\xff\xfe"s + "0\0 \0001\0"s), IsInvalid("text in ASCII or UTF-8"));
}

TEST(EdgeListTest, MatrixMarketUnderAnotherNameIsStillMatrixMarket) {
  EXPECT_THAT(Matrix("%%MatrixMarket matrix coordinate real general\n1 2 1\n1 2 5"),
              ElementsAre(0, 5));
}

}  // namespace
}  // namespace matlane::io
