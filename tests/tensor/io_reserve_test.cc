// Reading a file takes no memory that was not reserved, and stops when it is refused.

#include <malloc.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "tensor/io/compression.h"
#include "tensor/io/formats.h"
#include "tensor/io/tensor_file.h"
#include "tensor/io/zip.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::io {
namespace {

constexpr int64_t kCount = 50'000;

int64_t Allocated() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

// The lines that `line` gives for 1 to kCount.
template <typename Line>
std::string Repeated(Line line) {
  std::string text;
  for (int64_t i = 1; i <= kCount; ++i) text += line(i);
  return text;
}

class ReserveTest : public testing::Test {
 protected:
  ReserveTest() {
    const std::string edges = Repeated([](int64_t i) { return absl::StrCat(i, " 1\n"); });
    const std::string banner = "%%MatrixMarket matrix ";
    const DenseTensor ones = Filled({1, 4 * kCount}, 1, DType::kInt32);
    const std::string npy = EncodeNpy(ones).value();
    const auto ints = [](std::vector<int32_t> list) {
      return EncodeNpy(DenseTensor::FromVector(std::move(list))).value();
    };
    Add("widened.npy", absl::StrReplaceAll(npy, {{"<i4", ">u4"}, {"False", "True "}}));
    Add("ones.npz", EncodeNpz(ones).value());
    Add("ones.safetensors", EncodeSafetensors(ones).value());
    Add("diagonal.npz", Zip({{"format.npy", EncodeNpyWord("dia")},
                             {"shape.npy", ints({kCount, kCount})},
                             {"offsets.npy", ints({0})},
                             {"data.npy", npy}})
                            .value());
    Add("edges.txt", "0 0\n" + edges);
    // It crosses the diagonal, so that mirrored entries are looked for.
    Add("symmetric.mtx.gz", Gzip(absl::StrCat(banner, "coordinate pattern symmetric\n", kCount, " ",
                                              kCount, " ", kCount + 1, "\n", edges, "2 3\n"))
                                .value());
    Add("array.mtx", absl::StrCat(banner, "array real general\n%", std::string(1 << 20, 'x'),
                                  "\n1 ", kCount, "\n", Repeated([](int64_t) { return "1\n"; })));
    const std::string header = R"({"a":{"dtype":"U8","shape":[0],"data_offsets":[0,0],"b":[)" +
                               Repeated([](int64_t) { return "{},"; }) + "0]}}";
    const uint64_t length = header.size();
    Add("header.safetensors", std::string(reinterpret_cast<const char*>(&length), 8) + header);
  }

  void Add(const std::string& name, const std::string& bytes) {
    std::ofstream(paths_.emplace_back(folder_ / name)) << bytes;
  }

  ScratchFolder folder_;
  std::vector<std::string> paths_;
  const ReadOptions options_ = {.edge_list = {.undirected = true}};
};

TEST_F(ReserveTest, TheHeapNeverOutgrowsWhatWasReserved) {
  // zlib's window and the pieces that are read, whatever the file's size.
  constexpr int64_t kFixed = 256 << 10;
  for (const std::string& path : paths_) {
    const int64_t before = Allocated();
    int64_t reserved = 0;
    int64_t unreserved = 0;
    const Reserve reserve = [&](int64_t bytes) {
      unreserved = std::max(unreserved, Allocated() - before - reserved);
      reserved += bytes;
      return absl::OkStatus();
    };
    const absl::StatusOr<Tensor> tensor = ReadTensor(path, reserve, options_);
    ASSERT_OK(tensor);
    ASSERT_OK(reserve(0));
    EXPECT_LE(unreserved, kFixed) << path;
    EXPECT_GE(reserved, tensor->bytes()) << path;
  }
}

TEST_F(ReserveTest, ARefusalComesBackAsItIs) {
  for (const std::string& path : paths_) {
    int64_t left = 8 * kCount;
    const absl::Status status =
        ReadTensor(
            path,
            [&](int64_t bytes) {
              return (left -= bytes) < 0 ? Temporary(Exhausted("no room")) : absl::OkStatus();
            },
            options_)
            .status();
    EXPECT_THAT(status, IsExhausted("no room")) << path;
    EXPECT_TRUE(IsTemporary(status)) << path;
  }
}

TEST(TensorFileTest, APipeIsRefusedWithoutWaitingForIt) {
  const ScratchFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe.safetensors").c_str(), S_IRWXU), 0);
  EXPECT_THAT(TensorFile::Open(folder / "pipe.safetensors"), IsInvalid("not a regular file"));
  std::ofstream(folder / "m.safetensors.index.json")
      << R"({"weight_map":{"w":"pipe.safetensors"}})";
  EXPECT_THAT(ReadTensor(folder / "m.safetensors/w"), IsInvalid("not a regular file"));
}

}  // namespace
}  // namespace matlane::io
