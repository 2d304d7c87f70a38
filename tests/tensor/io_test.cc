#include <fstream>
#include <numeric>

#include "absl/strings/str_replace.h"
#include "tensor/io/formats.h"
#include "tensor/io/tensor_file.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::io {
namespace {

using namespace std::string_literals;  // NOLINT(google-build-using-namespace)
using testing::ElementsAre;

// The header's length, little-endian, then the header and the data.
std::string Framed(size_t length_bytes, const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), length_bytes) + header + data;
}

std::string Npy(const std::string& header, const std::string& data, char version = 1) {
  return "\x93NUMPY"s + version + '\0' + Framed(version == 1 ? 2 : 4, header, data);
}

absl::StatusOr<Tensor> ParseMtx(const std::string& bytes) {
  return ParseMatrixMarket(TextOf(bytes), NoLimit);
}

absl::StatusOr<DenseTensor> ParseArray(const std::string& bytes) {
  return ParseNpy(bytes, NoLimit);
}

absl::StatusOr<Tensor> ParseSafetensors(const std::string& bytes, const std::string& key) {
  const auto archive = OpenSafetensors(bytes, NoLimit);
  return archive.ok() ? (*archive)->Read(key, NoLimit) : archive.status();
}

TEST(NpyTest, ReadsEveryVersionOrderAndEndianness) {
  for (char version : {1, 2, 3}) {
    const Tensor t = ParseArray(Npy("{'descr': '|i1', 'fortran_order': True, 'shape': (2L, 3L), }",
                                    "\1\4\2\5\3\6", version))
                         .value();
    EXPECT_TRUE(Identical(t, Dense({2, 3}, {1, 2, 3, 4, 5, 6}, DType::kInt8)));
  }
  EXPECT_TRUE(Identical(
      ParseArray(Npy(R"({"shape":(),"fortran_order":False,"descr":">f4"})", "\x3f\xc0\0\0"s))
          .value(),
      Dense({}, {1.5})));
}

TEST(NpyTest, ReadsFortranOrderLongerThanOnePiece) {
  const Shape shape = {7, 1, 501, 303};
  std::vector<int32_t> stored;
  for (int k = 0; k < 303; ++k) {
    for (int j = 0; j < 501; ++j) {
      for (int i = 0; i < 7; ++i) stored.push_back((i * 501 + j) * 303 + k);
    }
  }
  const DenseTensor array =
      ParseArray(Npy("{'descr': '<i4', 'fortran_order': True, 'shape': (7, 1, 501, 303)}",
                     std::string(BytesOf(DenseTensor::FromVector(stored)))))
          .value();
  std::iota(stored.begin(), stored.end(), 0);
  EXPECT_TRUE(Identical(array, DenseTensor::FromVector(shape, stored).value()));
}

TEST(NpyTest, WritesWhatNumPyWrites) {
  std::string header = "{'descr': '<i4', 'fortran_order': False, 'shape': (1,), }";
  header.resize(117, ' ');
  EXPECT_EQ(EncodeNpy(Vector({7}, DType::kInt32)).value(), Npy(header + "\n", "\7\0\0\0"s));
}

TEST(NpyTest, NamesWhatIsWrong) {
  const std::string good = Npy("{'descr': '<f4', 'fortran_order': False, 'shape': (1,), }", "1234");
  for (size_t size = 0; size < good.size(); ++size)
    EXPECT_THAT(ParseArray(good.substr(0, size)), IsInvalid(""));
  EXPECT_THAT(ParseArray(good + "5"), IsInvalid("needs 4 bytes, but the data has 5"));
  EXPECT_THAT(
      ParseArray(absl::StrReplaceAll(good, {{"f4", "c8"}})),
      HasError(absl::StatusCode::kUnimplemented, "dtype complex (\"<c8\") is not supported"));
  EXPECT_THAT(ParseArray(absl::StrReplaceAll(good, {{"(1", "(x"}})),
              IsInvalid("the header is damaged"));
  EXPECT_THAT(EncodeNpy(Vector({1}, DType::kBFloat16)), IsInvalid("use .safetensors"));
}

TEST(MatrixMarketTest, FilesAsPeopleSaveThemReadLikeCleanOnes) {
  const std::string clean =
      "%%MatrixMarket matrix coordinate real general\n2 3 2\n1 3 1.5e1\n2 1 -2\n";
  using Edits = std::vector<std::pair<std::string, std::string>>;
  for (const Edits& edits : std::vector<Edits>{{},
                                               {{"\n", "\r\n"}},
                                               {{"\n", "\r"}},
                                               {{"%%", "\xEF\xBB\xBF%%"}},
                                               {{" ", " \t "}},
                                               {{"\n", " \n\n  % note\n  "}},
                                               {{"real", "REAL"}},
                                               {{"1.5e1", "+0.15D+02"}},
                                               {{"-2\n", "-2."}},
                                               {{"-2", "-2 % last"}}}) {
    const auto matrix = ParseMtx(absl::StrReplaceAll(clean, edits));
    ASSERT_OK(matrix);
    EXPECT_THAT(ElementsOf(*matrix), ElementsAre(0, 0, 15, -2, 0, 0));
  }
}

TEST(MatrixMarketTest, ReadsEveryFieldAndSymmetry) {
  const auto read = [](const std::string& rest) {
    return ElementsOf(ParseMtx("%%MatrixMarket matrix " + rest).value());
  };
  EXPECT_THAT(read("coordinate pattern symmetric\n2 2 2\n1 1\n2 1"), ElementsAre(1, 1, 1, 0));
  EXPECT_THAT(read("coordinate integer skew-symmetric\n2 2 1\n2 1 4"), ElementsAre(0, -4, 4, 0));
  EXPECT_THAT(read("coordinate unsigned-integer symmetric\n3 3 3\n2 1 4\n1 3 5\n2 1 2"),
              ElementsAre(0, 6, 5, 6, 0, 0, 5, 0, 0));
  EXPECT_THAT(read("array real general\n2 2\n1\n2\n3\n4"), ElementsAre(1, 3, 2, 4));
  EXPECT_THAT(read("array real symmetric\n2 2\n1\n2\n3"), ElementsAre(1, 2, 2, 3));
  EXPECT_THAT(read("array integer skew-symmetric\n3 3\n1\n2\n3"),
              ElementsAre(0, -1, -2, 1, 0, -3, 2, 3, 0));
}

TEST(MatrixMarketTest, ReadsARealHermitianMatrixAsSymmetric) {
  EXPECT_THAT(
      ElementsOf(ParseMtx("%%MatrixMarket matrix coordinate real hermitian\n2 2 1\n2 1 4").value()),
      ElementsAre(0, 4, 4, 0));
}

TEST(MatrixMarketTest, ReadsIntegersExactlyHoweverTheyAreSpelt) {
  const std::string head = "%%MatrixMarket matrix coordinate integer general\n1e0 2.0 1\n1.0 2e0 ";
  for (const auto& [text, value] :
       std::vector<std::pair<std::string, int64_t>>{{"3.0", 3},
                                                    {"3.", 3},
                                                    {"1e+05", 100'000},
                                                    {"-1.5E1", -15},
                                                    {"+.5e1", 5},
                                                    {"2500e-2", 25},
                                                    {"-0.0", 0},
                                                    {"0e999", 0},
                                                    {"1.0D+02", 100},
                                                    {"9007199254740993.0", 9'007'199'254'740'993},
                                                    {"9.223372036854775807e18", INT64_MAX},
                                                    {"-9223372036854775808.0", INT64_MIN}}) {
    const auto matrix = ParseMtx(head + text);
    ASSERT_OK(matrix);
    EXPECT_THAT(matrix->stored_values().elements<int64_t>(), ElementsAre(value)) << text;
  }
  for (const std::string text : {"3.5", "1e-1", "1.0000000000000000001", "9223372036854775808",
                                 "1e19", "1e2000000000", "nan", ".", "e5", "1e", "--1", "1.0.0"}) {
    EXPECT_THAT(ParseMtx(head + text), IsInvalid("fits int64, but found \"1.0 2e0 " + text));
  }
}

TEST(MatrixMarketTest, NamesTheLineThatIsWrong) {
  for (const auto& [rest, message] : std::vector<std::pair<std::string, std::string>>{
           {"coordinate complex general\n1 1 0", "line 1: the field is \"complex\""},
           {"coordinate real general\n2 2 2\n1 1 1", "line 3: the file ends after 1 of 2 entries"},
           {"coordinate real general\n2 2 0\n\n1 1 1", "line 4: there are more than the 0 entries"},
           {"coordinate real general\r\n2 2 1\r\n0 1 1", "line 3: entry (0, 1) is outside"},
           {"coordinate real general\n2 2 1\n1 1 1,5",
            "line 3: expected a row, a column and a number"},
           {"array real general\n1 1\n1e999", "line 3: expected one number"},
           {"array real general\n1 1\n1e-999", "line 3: expected one number"},
           {"coordinate real symmetric\n2 3 0", "line 2: a symmetric matrix is square"},
           {"coordinate pattern symmetric\n3 3 3\n2 1\n1 3\n1 2",
            "line 5: entries (2, 1) and (1, 2) are both listed"},
           {"coordinate pattern symmetric\n3 3 3\n2 1\n1 3\n3 1",
            "line 5: entries (1, 3) and (3, 1) are both listed"},
           {"coordinate real skew-symmetric\n2 2 1\n1 1 1", "zeros on its diagonal"},
           {"array real general\n4000000000 4000000000\n1", "the file ends after 1 of"}}) {
    EXPECT_THAT(ParseMtx("%%MatrixMarket matrix " + rest), IsInvalid(message));
  }
  EXPECT_THAT(ParseMtx(""s), IsInvalid("line 1: expected \"%%MatrixMarket"));
}

TEST(MatrixMarketTest, WritesValuesThatReadBackExactly) {
  for (const Tensor& matrix :
       {Tensor(Dense({2, 3}, {0.1, 1e-300, 3, 4, 5, 1.0 / 3}, DType::kFloat64)),
        Tensor(Dense({1, 2}, {0.1, 1e30})), Tensor(Dense({1, 1}, {0.1}, DType::kFloat16)),
        Tensor(Csr({2, 3}, {0, 0, 2}, {0, 2}, {0x1p60, -0x1p63}, DType::kInt64))}) {
    EXPECT_EQ(ElementsOf(ParseMtx(EncodeMatrixMarket(matrix).value()).value()), ElementsOf(matrix));
  }
  EXPECT_THAT(EncodeMatrixMarket(Filled({1, 1, 1}, 1)), IsInvalid("use .safetensors"));
}

TEST(MatrixMarketTest, ReadsThePublicGraph) {
  const std::string path = MATLANE_DATA_DIR "/pubmed.mtx";
  if (!std::filesystem::exists(path)) GTEST_SKIP() << path << " is absent";
  EXPECT_EQ(ReadTensor(path).value().sparse()->nnz(), 108'365);
}

TEST(MatrixMarketTest, ReadsThePublicSamples) {
  const std::string folder = MATLANE_DATA_DIR "/matrix-market/";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << folder << " is absent";
  const auto read = [&](const char* name) { return ElementsOf(ReadTensor(folder + name).value()); };
  for (const auto& file : std::filesystem::directory_iterator(folder))
    EXPECT_OK(ReadTensor(file.path()));
  EXPECT_THAT(read("eye3_array.mtx"), ElementsAre(1, 0, 0, 0, 1, 0, 0, 0, 1));
  EXPECT_EQ(read("eye3_pattern.mtx"), read("eye3_array.mtx"));
  EXPECT_EQ(read("nist_ex1_freeformat.mtx"), read("nist_ex1.mtx"));
  EXPECT_EQ(read("windows_lineendings_nist_ex1_more_freeformat.mtx"), read("nist_ex1.mtx"));
}

// The text is read in pieces, which may end anywhere: within a number, or between CR and LF.
TEST(MatrixMarketTest, CountsLinesAcrossPieces) {
  std::string entries;
  for (int i = 0; i < 20'000; ++i) entries += "125\r\n";
  for (int shift = 0; shift < 5; ++shift) {
    const std::string text =
        std::string(shift, ' ') + "%%MatrixMarket matrix array real general\n20000 1\n" + entries;
    EXPECT_TRUE(ElementsOf(ParseMtx(text).value()) == std::vector<double>(20'000, 125));
    EXPECT_THAT(ParseMtx(text + "1"), IsInvalid("line 20003: there are more"));
  }
  EXPECT_THAT(ParseMtx(std::string(17 << 20, 'x')),
              IsInvalid("line 1: the line is longer than 16"));
}

// Stored files must always open, so these bytes never change.
const std::string kVersion1 = Framed(
    8,
    R"({"__metadata__":{"matlane.layout":"coo","matlane.shape":"[9]","matlane.version":"1"},)"
    R"("indices":{"data_offsets":[0,4],"dtype":"I32","shape":[1,1]},"values":{"data_offsets":[4,6],"dtype":"BF16","shape":[1]}})",
    "\7\0\0\0\xc0\x3f"s);

TEST(SafetensorsTest, ReadsFormatVersion1) {
  EXPECT_THAT(ElementsOf(ParseSafetensors(kVersion1, "").value()),
              ElementsAre(0, 0, 0, 0, 0, 0, 0, 1.5, 0));
  EXPECT_THAT(ValuesOf(ParseSafetensors(kVersion1, "indices").value()), ElementsAre(7));
}

TEST(SafetensorsTest, WritesFormatVersion1) {
  const std::string written = EncodeSafetensors(ParseSafetensors(kVersion1, "").value()).value();
  // Only the header's padding, and so its length, may differ.
  EXPECT_EQ(absl::StrReplaceAll(written.substr(8), {{" ", ""}}),
            absl::StrReplaceAll(kVersion1.substr(8), {{" ", ""}}));
}

TEST(SafetensorsTest, HoldsEveryKindOfTensor) {
  std::mt19937 random(1);
  for (DType dtype : kAllDTypes) {
    const DenseTensor matrix = Random({3, 17}, dtype, random);
    SparseTensor hybrid_blocks = Csr({2, 2, 3, 5}, {0, 1, 0, 0}, {0}, {});
    hybrid_blocks.layout = Layout::kBsc;
    hybrid_blocks.values = Random({1, 2, 3, 5}, dtype, random);
    const CompressedWeights weights = Compress(matrix).value();
    for (const Tensor& tensor : std::vector<Tensor>{
             matrix, Dense({}, {1}, dtype), Dense({0}, {}, dtype), hybrid_blocks,
             Coo({4}, {1}, {2}), weights, TiledTensor{weights.tiles, Layout::kZz, {3, 17}}}) {
      EXPECT_TRUE(
          Identical(ParseSafetensors(EncodeSafetensors(tensor).value(), "").value(), tensor));
    }
  }
}

TEST(SafetensorsTest, NamesWhatIsWrong) {
  const auto edited = [](const char* from, const char* to) {
    return ParseSafetensors(absl::StrReplaceAll(kVersion1, {{from, to}}), "");
  };
  EXPECT_THAT(edited("\"1\"", "\"2\""), IsInvalid("version \"2\" needs a newer Matlane"));
  EXPECT_THAT(edited("matlane.version", "another.version"),
              IsInvalid("pick a tensor as FILE/KEY; the file holds 2 tensors"));
  EXPECT_THAT(edited("I32", "C64"),
              HasError(absl::StatusCode::kUnimplemented, "dtype \"C64\" is not supported"));
  EXPECT_THAT(edited("[4,6]", "[4,8]"), IsInvalid("the file's data ends at 6"));
  EXPECT_THAT(edited("[4,6]", "[0,6]"), IsInvalid("the tensors overlap"));
  EXPECT_THAT(edited("[1,1]", "[1.5]"), IsInvalid("shape is not a list of sizes"));
  EXPECT_THAT(edited("[4,6]", "12345"), IsInvalid("the header is damaged"));
  for (size_t size = 0; size < kVersion1.size(); ++size) {
    EXPECT_THAT(ParseSafetensors(kVersion1.substr(0, size), ""), IsInvalid(""));
  }
}

TEST(TensorFileTest, AFailedWriteLeavesOldFilesAndNoNewOnes) {
  const ScratchFolder folder;
  const std::vector<std::string> paths = {folder / "old.safetensors", folder / "new.npy"};
  ASSERT_OK(WriteTensors({paths.data(), 1}, std::vector<Tensor>{Vector({1})}));
  EXPECT_THAT(WriteTensors(paths, std::vector<Tensor>{Vector({2}), Coo({4}, {1}, {2})}),
              IsInvalid("new.npy: .npy holds dense"));
  EXPECT_THAT(ValuesOf(ReadTensor(paths[0] + "/data").value()), ElementsAre(1));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder / ""), {}), 1);
  EXPECT_THAT(ReadTensor(paths[1]), HasError(absl::StatusCode::kNotFound, "new.npy: No such file"));
  EXPECT_THAT(ReadTensor(folder / "table.xlsx"), IsInvalid("must end in"));
}

TEST(TensorFileTest, RefusesATensorThatIsNotLocal) {
  const ScratchFolder folder;
  for (const char* name : {"t.npy", "t.npz", "t.mtx", "t.mtx.gz", "t.safetensors"}) {
    const Tensor tensor(RemoteTensor{.shape = {1, 1}});
    EXPECT_THAT(WriteTensors(std::vector{folder / name}, {&tensor, 1}), IsInvalid("get it first"));
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder / ""));
}

TEST(TensorFileTest, NamesAFilesOneTensorAfterItAndOutlivesTheFile) {
  const ScratchFolder folder;
  const Tensor dense = Dense({1, 2}, {1, 2});
  const Tensor sparse = Csr({1, 2}, {0, 2}, {0, 1}, {1, 2});
  for (const auto& [extension, tensor] : std::map<std::string, Tensor>{{".NPY", dense},
                                                                       {".npz", sparse},
                                                                       {".mtx", dense},
                                                                       {".mtx.gz", sparse},
                                                                       {".safetensors", dense}}) {
    const std::string path = folder / ("w.v2" + extension);
    EXPECT_TRUE(IsTensorFile(path));
    ASSERT_OK(WriteTensors({&path, 1}, {&tensor, 1}));
    TensorFile file = TensorFile::Open(path).value();
    EXPECT_EQ(file.name(), "w.v2");
    EXPECT_THAT(file.keys(), ElementsAre(""));
    const Tensor read = file.Read("").value();
    std::ofstream(path) << "rewritten";
    EXPECT_THAT(ElementsOf(read), ElementsAre(1, 2));
    EXPECT_THAT(ReadTensor(path), IsInvalid(path));
  }
  for (const char* other : {"notes.txt", "w.gz", "w.npy.1.0.part", "dir/.npy"})
    EXPECT_FALSE(IsTensorFile(other));
}

TEST(TensorFileTest, NamesUnrelatedArraysByKey) {
  const ScratchFolder folder;
  const std::string path = folder / "m.safetensors";
  std::ofstream(path) << absl::StrReplaceAll(kVersion1, {{"matlane.", "another."}});
  EXPECT_THAT(TensorFile::Open(path)->keys(), ElementsAre("indices", "values"));
  EXPECT_EQ(TensorFile::Open(path)->default_key(), std::nullopt);
  // Its data starts at an odd offset.
  std::ofstream(path) << Framed(8, R"({"a/b":{"data_offsets":[0,4],"dtype":"I32","shape":[1]}} )",
                                "\7\0\0\0"s);
  EXPECT_EQ(TensorFile::Open(path)->default_key(), "a/b");
  EXPECT_EQ(reinterpret_cast<uintptr_t>(ReadTensor(path)->dense()->buffer().data()) % 64, 0);
  EXPECT_THAT(ValuesOf(ReadTensor(path + "/a/b").value()), ElementsAre(7));
}

}  // namespace
}  // namespace matlane::io
