// What Matlane writes and reads by hand, against protobuf's own serialiser and parser.

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "matlane/v1/service.pb.h"
#include "proto/chunks.h"
#include "proto/codec.h"
#include "proto/parse_cost.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane {
namespace {

using google::protobuf::io::ArrayInputStream;

std::vector<Tensor> OfEveryKind(int64_t n) {
  std::mt19937 random(1);
  const DenseTensor matrix = Random({n, 3}, DType::kFloat16, random);
  return {matrix,
          Filled({}, 1, DType::kBool),
          Filled({0, n}, 1),
          Csr({1, n}, {0, 1.0 * n}, Numbers(n, 0), Numbers(n, 2)),
          Coo({int64_t{1} << 40}, Numbers(n, 5), Numbers(n, 2)),
          TiledTensor{matrix, Layout::kZz, {n, 3}},
          Compress(matrix).value()};
}

TEST(WireWriterTest, WritesTheBytesThatProtobufWould) {
  // Lengths of one, two and three bytes, and both sides of what is lent.
  for (const int64_t n : {1, 19, 20, 21, 22, 2047, 2048, 2730, 2731, 50'000}) {
    for (const Tensor& tensor : OfEveryKind(n)) {
      for (const Elements elements : {Elements::kBytes, Elements::kNumbers}) {
        WireWriter one;
        one.Message(v1::OperatorReply::kResultsFieldNumber,
                    [&] { Encode(tensor, one, {elements}); });
        WireWriter two = one;
        two.Append(one);
        v1::OperatorReply parsed;
        ASSERT_TRUE(parsed.ParseFromString(two.ToString()));
        ASSERT_EQ(parsed.SerializeAsString(), two.ToString());
        ASSERT_EQ(parsed.ByteSizeLong(), two.size());
        ASSERT_TRUE(Identical(Decode("x", *parsed.mutable_results(1)).value(), tensor));
      }
    }
  }
}

TEST(WireWriterTest, LendsALargeArrayAndDecodingTakesItOver) {
  const DenseTensor x = Filled({1 << 16}, 1);
  WireWriter out;
  Encode(x, out);
  EXPECT_EQ(out.Pieces().back().data(), x.buffer().data());
  v1::Operand parsed;
  ASSERT_TRUE(parsed.ParseFromString(out.ToString()));
  const void* received = parsed.dense().data().data();
  EXPECT_EQ(Decode("x", parsed)->stored_values().buffer().data(), received);
}

TEST(DecodeTest, AFieldThatCameTwiceKeepsOnlyWhatItHolds) {
  WireWriter twice;
  Encode(Filled({1 << 18}, 1), twice);
  twice.Message(v1::Operand::kDense,
                [&] { twice.String(v1::DenseTensor::kDataFieldNumber, std::string(32, 'x')); });
  v1::Operand parsed;
  ASSERT_TRUE(parsed.ParseFromString(twice.ToString()));
  parsed.mutable_dense()->set_shape(0, 8);
  const Buffer kept = Decode("x", parsed)->stored_values().buffer();
  EXPECT_LT(static_cast<std::string*>(kept.owner().get())->capacity(), 128);
}

TEST(ChunkTest, ATensorSurvivesAnyChunkAndSliceSize) {
  for (const Tensor& tensor : OfEveryKind(300)) {
    for (const int most : {65, 200, 1 << 20}) {
      v1::DownloadReply first;
      ASSERT_TRUE(first.ParseFromString(OutlineMessage(tensor).ToString()));
      const Tensor copy = WithBuffers(DecodeOutline("x", *first.mutable_outline()).value(),
                                      [](const DenseTensor& array) {
                                        return Buffer::Allocate(array.buffer().size());
                                      })
                              .value();
      ByteCursor unfilled(copy);
      for (ByteCursor unsent(tensor); unsent.remaining() > 0;) {
        const std::string message = ChunkMessage(unsent, most).ToString();
        ASSERT_LE(message.size(), most);
        ArrayInputStream slices(message.data(), message.size(), /*block_size=*/most % 7 + 1);
        ASSERT_TRUE(ReadPlainChunk(slices, std::ssize(message), unfilled).value());
      }
      EXPECT_TRUE(Identical(copy, tensor));
    }
  }
}

TEST(ChunkTest, AnythingButOneDataFieldIsLeftToProtobuf) {
  using namespace std::string_literals;
  for (const std::string& message : {""s, "\x12"s, "\x12\x02z"s, "\x12\x01z\x12\x01z"s,
                                     "\x18\x01\x12\x01z"s, "\x12\x81\x00z"s, "\x92\x00\x01z"s}) {
    ByteCursor unfilled(Filled({9}, 0));
    ArrayInputStream in(message.data(), message.size());
    EXPECT_FALSE(ReadPlainChunk(in, std::ssize(message), unfilled).value());
    EXPECT_EQ(unfilled.remaining(), 36);
  }
}

TEST(ParseCostTest, BoundsWhatProtobufTakesAndIgnoresTensorData) {
  using namespace std::string_literals;
  const auto cost_of = [](const std::string& bytes) {
    ArrayInputStream in(bytes.data(), bytes.size());
    return ParseCost(*v1::RunProgramRequest::descriptor(), in);
  };
  // Empty inputs; steps with a request; unknown numbers and strings; a packed list.
  for (const std::string& field :
       {"\x12\x00"s, "\x1a\x02\x0a\x00"s, "\x1a\x02\x12\x00"s, "\x78\x00"s, "\x7a\x00"s,
        "\x12\x44\x0a\x42\x12\x40"s + std::string(64, '\0')}) {
    std::string bytes;
    for (int i = 0; i < 1025; ++i) bytes += field;
    v1::RunProgramRequest parsed;
    ASSERT_TRUE(parsed.ParseFromString(bytes));
    EXPECT_GE(cost_of(bytes), parsed.SpaceUsedLong()) << testing::PrintToString(field);
  }
  // Protobuf would parse on past a group, whatever is in it.
  EXPECT_EQ(cost_of("\x7b\x12\x01\x08\x7c\x1a\x00"s), std::nullopt);
  EXPECT_EQ(cost_of("\x12\x01\x00\x1a\x00"s), std::nullopt);
  WireWriter large;
  large.Message(v1::RunProgramRequest::kInputsFieldNumber,
                [&] { Encode(Filled({1 << 18}, 1), large); });
  EXPECT_LT(cost_of(large.ToString()).value(), 2048);
}

}  // namespace
}  // namespace matlane
