// Lifting is held to protobuf's parser.

#include "proto/lifted_arrays.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <random>

#include "gmock/gmock.h"
#include "matlane/v1/operators.pb.h"
#include "tests/proto/put_back.h"

namespace matlane {
namespace {

using Request = v1::RunProgramRequest;

Request Sample() {
  Request request;
  request.mutable_options()->set_priority(1);
  v1::DenseTensor& dense = *request.add_inputs()->mutable_dense();
  dense.set_dtype(v1::DTYPE_FLOAT32);
  dense.add_shape(50);
  dense.set_data(std::string(200, 'd'));
  request.add_inputs()->set_input(3);
  v1::SparseTensor& sparse = *request.add_inputs()->mutable_sparse();
  sparse.mutable_values()->set_data("values");
  sparse.mutable_indices()->set_data("indices");
  request.add_outputs()->mutable_dense()->set_data("a constant");
  request.add_steps()->mutable_gemm()->mutable_a()->mutable_dense()->set_data("another");
  return request;
}

// Notes the sizes that it is asked for, and feeds the message in pieces of 7 bytes.
std::optional<LiftedRequest> Lift(const std::string& bytes, std::vector<int64_t>* sizes = nullptr) {
  google::protobuf::io::ArrayInputStream in(bytes.data(), static_cast<int>(bytes.size()), 7);
  return LiftArrays(*Request::descriptor(), in, std::ssize(bytes), [&](int64_t size) {
    if (sizes != nullptr) sizes->push_back(size);
    return Buffer::Allocate(size);
  });
}

// As protobuf would write it. Empty if the rest does not parse.
std::optional<std::string> Restored(const LiftedRequest& lifted) {
  Request request;
  if (!request.ParseFromString(lifted.rest)) return std::nullopt;
  PutBackOperands(request, lifted.arrays);
  return request.SerializeAsString();
}

TEST(LiftedArraysTest, TakesTheInputsArraysAndAsksMemoryOnlyForValues) {
  const std::string bytes = Sample().SerializeAsString();
  std::vector<int64_t> sizes;
  const LiftedRequest lifted = Lift(bytes, &sizes).value();
  EXPECT_THAT(sizes, testing::ElementsAre(200, 6));
  EXPECT_EQ(lifted.arrays.size(), 3);
  EXPECT_THAT(lifted.rest,
              testing::AllOf(testing::HasSubstr("a constant"), testing::HasSubstr("another")));
  EXPECT_EQ(Restored(lifted), bytes);
}

TEST(LiftedArraysTest, LeavesWhatIsUnusualToProtobuf) {
  Request offset = Sample();
  offset.mutable_inputs(0)->mutable_dense()->set_offset(1);
  Request numbers = Sample();
  numbers.mutable_inputs(0)->mutable_dense()->add_numbers(1);
  Request long_rest = Sample();
  long_rest.mutable_outputs(0)->mutable_dense()->set_data(std::string(64 << 10, 'c'));
  Request many = Sample();
  for (int i = 0; i < 2000; ++i) many.add_inputs()->mutable_dense()->set_data("x");
  for (const Request& request : {offset, numbers, long_rest, many}) {
    EXPECT_FALSE(Lift(request.SerializeAsString()));
  }
  const std::string bytes = Sample().SerializeAsString();
  EXPECT_FALSE(Lift(bytes + bytes)) << "its options come twice";
  std::vector<int64_t> sizes;
  EXPECT_FALSE(Lift(bytes.substr(0, 100), &sizes));
  EXPECT_THAT(sizes, testing::IsEmpty()) << "a length alone earns no memory";
}

TEST(LiftedArraysTest, DoesNotMendATagOrLengthThatIsTooLong) {
  using std::string_literals::operator""s;
  for (const std::string& bytes :
       {"\x92\x80\x80\x80\x80\x00\x00"s, "\x12\x80\x80\x80\x80\x80\x00"s}) {
    EXPECT_FALSE(Request().ParseFromString(bytes));
    EXPECT_FALSE(Lift(bytes));
  }
  EXPECT_TRUE(Lift("\x92\x80\x80\x80\x00\x80\x80\x80\x80\x00"s));
}

TEST(LiftedArraysTest, AgreesWithProtobufOnDamagedMessages) {
  const std::string intact = Sample().SerializeAsString();
  std::mt19937 random(1);
  int compared = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string bytes = intact;
    for (int i = 0; i <= round % 8; ++i)
      bytes[random() % bytes.size()] = static_cast<char>(random());
    const std::optional<LiftedRequest> lifted = Lift(bytes);
    Request parsed;
    if (!lifted || !parsed.ParseFromString(bytes)) continue;
    ASSERT_EQ(Restored(*lifted), parsed.SerializeAsString()) << round;
    ++compared;
  }
  EXPECT_GT(compared, 1000);
}

}  // namespace
}  // namespace matlane
