// .npz and gzip.

#include <zlib.h>

#include <cstring>

#include "tensor/io/compression.h"
#include "tensor/io/formats.h"
#include "tensor/io/zip.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::io {
namespace {

using testing::ElementsAre;
using Arrays = std::map<std::string, DenseTensor>;

DenseTensor Ints(const std::vector<double>& values) { return Vector(values, DType::kInt32); }

// A SciPy file, or with no format an np.savez one.
std::string Npz(const std::string& format, const Arrays& arrays) {
  std::vector<std::pair<std::string, std::string>> members;
  if (!format.empty()) members.emplace_back("format.npy", EncodeNpyWord(format));
  for (const auto& [key, array] : arrays)
    members.emplace_back(key + ".npy", EncodeNpy(array).value());
  return Zip(members).value();
}

absl::StatusOr<Tensor> ParseMtx(const std::string& bytes) {
  return ParseMatrixMarket(TextOf(bytes), NoLimit);
}

absl::StatusOr<Tensor> ParseNpz(const std::string& bytes, const std::string& key = "") {
  const auto archive = OpenNpz(bytes, NoLimit);
  return archive.ok() ? (*archive)->Read(key, NoLimit) : archive.status();
}

// [[0, 0, 5], [6, 0, 0]], after `changes`.
absl::StatusOr<Tensor> ParseCsr(Arrays changes, const std::string& format = "csr") {
  changes.merge(Arrays{{"shape", Ints({2, 3})},
                       {"indptr", Ints({0, 1, 2})},
                       {"indices", Ints({2, 0})},
                       {"data", Vector({5, 6})}});
  return ParseNpz(Npz(format, changes));
}

TEST(NpzTest, HoldsWhatSciPyHoldsWithoutLoss) {
  SparseTensor csc = Csr({2, 2}, {0, 0, 2}, {0, 1}, {1, 2}, DType::kInt64);
  csc.layout = Layout::kCsc;
  SparseTensor bsr = Csr({2, 4}, {0, 1}, {1}, {});
  bsr.layout = Layout::kBsr;
  bsr.values = Dense({1, 2, 2}, {1, 2, 3, 4});
  for (const Tensor& tensor :
       std::vector<Tensor>{Csr({2, 3}, {0, 1, 2}, {2, 0}, {5, 6}), Csr({1, 1}, {0, 0}, {}, {}), csc,
                           bsr, Coo({3, 4}, {2, 0, 3, 1}, {1, 2}), Coo({2, 3, 4}, {1, 2, 3}, {7}),
                           Coo({4}, {1}, {2}), Dense({2, 1}, {1, 2}, DType::kFloat16)}) {
    EXPECT_TRUE(Identical(ParseNpz(EncodeNpz(tensor).value()).value(), tensor));
  }
  bsr.layout = Layout::kBsc;
  bsr.shape = {4, 2};
  EXPECT_THAT(EncodeNpz(bsr), IsInvalid("SciPy has no float32 bsc [4, 2]; use .safetensors"));
  EXPECT_THAT(EncodeNpz(Csr({1, 1}, {0, 1}, {0}, {1}, DType::kFloat16)), IsInvalid("no float16"));
}

TEST(NpzTest, ReadsDiagonalsVectorsSpareRoomAndMixedIndexTypes) {
  const Tensor diagonals = ParseCsr({{"offsets", Ints({1, -1, 7})},
                                     {"data", Dense({3, 4}, {9, 1, 0, 9, 2, 9, 9, 9, 9, 9, 9, 9})}},
                                    "dia")
                               .value();
  EXPECT_THAT(ElementsOf(diagonals), ElementsAre(0, 1, 0, 2, 0, 0));
  EXPECT_EQ(diagonals.sparse()->nnz(), 2);
  EXPECT_THAT(ElementsOf(ParseCsr({{"shape", Ints({3})}, {"indptr", Ints({0, 2})}}).value()),
              ElementsAre(6, 0, 5));
  EXPECT_THAT(ElementsOf(ParseCsr({{"indptr", Vector({0, 1, 1}, DType::kInt64)}}).value()),
              ElementsAre(0, 0, 5, 0, 0, 0));
}

TEST(NpzTest, NamesWhatIsContradictory) {
  EXPECT_THAT(ParseCsr({{"indices", Ints({3, 0})}}), IsInvalid("indices[0] is 3"));
  EXPECT_THAT(ParseCsr({{"indices", Vector({2, 0})}}), IsInvalid("indices is float32"));
  EXPECT_THAT(ParseCsr({{"shape", Ints({2, -3})}}), IsInvalid("cannot have shape [2, -3]"));
  EXPECT_THAT(ParseCsr({{"data", Dense({}, {1})}}), IsInvalid("data has shape []"));
  EXPECT_THAT(ParseCsr({}, "lil"), IsInvalid("the format is \"lil\""));
  EXPECT_THAT(ParseCsr({}, "coo"), IsInvalid("there is no tensor \"row\""));
  EXPECT_THAT(ParseCsr({{"row", Ints({0, 1})}, {"col", Ints({0})}}, "coo"),
              IsInvalid("row has 2 entries, but col has 1"));
}

TEST(NpzTest, HoldsUnrelatedArraysByKey) {
  // SciPy's keys, but this format is a number.
  const std::string bytes =
      Npz("", {{"data", Vector({1})}, {"format", Vector({2})}, {"shape", Vector({3})}});
  EXPECT_THAT(ValuesOf(ParseNpz(bytes, "shape").value()), ElementsAre(3));
  EXPECT_THAT(ParseNpz(bytes), IsInvalid("pick a tensor as FILE/KEY; the file holds 3 tensors"));
  EXPECT_THAT(OpenNpz(bytes, NoLimit).value()->keys(), ElementsAre("data", "format", "shape"));
}

TEST(NpzTest, ADamagedFileIsNeverMisread) {
  const DenseTensor array = Vector({1, 2, 3});
  const std::string good = EncodeNpz(array).value();
  for (size_t at = 0; at < good.size(); ++at) {
    EXPECT_THAT(ParseNpz(good.substr(0, at)), IsInvalid("not a zip archive"));
    std::string flipped = good;
    flipped[at] ^= 4;
    const auto read = ParseNpz(flipped);
    EXPECT_TRUE(!read.ok() || Identical(*read, array)) << at;
  }
}

TEST(NpzTest, RefusesSizesThatTheDataCannotBear) {
  const auto declaring = [](size_t field, uint32_t size) {
    std::string bytes = EncodeNpz(Vector({1})).value();
    std::memcpy(&bytes[bytes.rfind("PK\1\2") + field], &size, sizeof(size));
    return ParseNpz(bytes);
  };
  // Offsets in the central directory's entry.
  constexpr size_t kCompressedSize = 20;
  constexpr size_t kSize = 24;
  EXPECT_THAT(declaring(kSize, 1 << 30), IsInvalid("declares 1073741824 bytes, which its"));
  EXPECT_THAT(declaring(kCompressedSize, 1 << 30), IsInvalid("declare 1073741824 bytes"));
  EXPECT_THAT(declaring(kSize, 1 << 10), IsInvalid("needs 4 bytes"));
}

TEST(GzipTest, ReadsOneMemberOrSeveralAndNamesDamage) {
  const std::string head = "%%MatrixMarket matrix array real general\n2 1\n1";
  const std::string good = Gzip(head + "5\n2\n").value();
  EXPECT_THAT(ElementsOf(ParseMtx(good).value()), ElementsAre(15, 2));
  EXPECT_THAT(
      ElementsOf(ParseMtx(Gzip(head).value() + Gzip("").value() + Gzip("5\n2").value()).value()),
      ElementsAre(15, 2));
  for (size_t size = 2; size < good.size(); ++size) {
    EXPECT_THAT(ParseMtx(good.substr(0, size)), IsInvalid(": the gzip data ends early"));
  }
  std::string wrong_checksum = good;
  wrong_checksum[good.size() - 8] ^= 1;
  EXPECT_THAT(ParseMtx(wrong_checksum), IsInvalid("the gzip data is damaged"));
}

TEST(GzipTest, RefusesGigabytesOfComments) {
  std::string comment = "%" + std::string(1 << 20, 'x') + "\n";
  std::string member(comment.size(), '\0');
  z_stream stream = {.next_in = reinterpret_cast<Bytef*>(comment.data()),
                     .avail_in = static_cast<uInt>(comment.size()),
                     .next_out = reinterpret_cast<Bytef*>(member.data()),
                     .avail_out = static_cast<uInt>(member.size())};
  deflateInit2(&stream, Z_BEST_COMPRESSION, Z_DEFLATED, MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY);
  ASSERT_EQ(deflate(&stream, Z_FINISH), Z_STREAM_END);
  member.resize(stream.total_out);
  deflateEnd(&stream);
  std::string bomb = Gzip("%%MatrixMarket matrix array real general\n").value();
  for (int i = 0; i < 4096; ++i) bomb += member;
  EXPECT_THAT(ParseMtx(bomb), IsInvalid("hold only 0 lines of data"));
}

}  // namespace
}  // namespace matlane::io
