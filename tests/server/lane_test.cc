// The server's side of the lane, against clients that break its rules.

#include <fcntl.h>
#include <google/protobuf/text_format.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <thread>

#include "absl/strings/str_replace.h"
#include "kernels/cpu/cpu_backend.h"
#include "proto/codec.h"
#include "tensor/arrays.h"
#include "tests/support/raw_lane.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;
using Kind = LaneFrame::Kind;
using testing::HasSubstr;

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kSide = 128;
constexpr char kDouble[] = "call {elementwise {function: 1 a $0 b $0}}";

void Await(const std::function<bool()>& condition) {
  const Clock::time_point give_up = After(1min);
  while (!condition()) {
    ASSERT_LT(Clock::now(), give_up);
    std::this_thread::sleep_for(1ms);
  }
}

// A call in protobuf's text form, where $N is operands[N], which it puts in the lane's memory.
v1::ExecuteCall SharedCall(RawLane& lane, const std::string& text,
                           const std::vector<Tensor>& operands) {
  if (lane.operands.size() == 0) {
    EXPECT_TRUE(lane.AskForMemory(kMiB));
  }
  SharedWriter shared(lane.operands);
  std::vector<std::pair<std::string, std::string>> replacements;
  for (const Tensor& operand : operands) {
    WireWriter bytes;
    Encode(operand, bytes, {.shared = &shared});
    v1::Operand message;
    EXPECT_TRUE(message.ParseFromString(bytes.ToString()));
    std::string printed;
    google::protobuf::TextFormat::PrintToString(message, &printed);
    replacements.emplace_back(absl::StrCat("$", replacements.size()), "{" + printed + "}");
  }
  v1::ExecuteCall call;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(absl::StrReplaceAll(text, replacements),
                                                            &call));
  call.set_shared_bytes(lane.operands.size());
  return call;
}

StatusCode CodeOf(const v1::CallOutcome& outcome) {
  return static_cast<StatusCode>(outcome.code());
}

Tensor ResultOf(const RawLane& lane, v1::CallOutcome outcome, int index = 0) {
  EXPECT_EQ(CodeOf(outcome), StatusCode::kOk) << outcome.message();
  const auto read = [&](const SharedRequest& array) {
    return PrivateCopy(SharedArray(lane.results, array.offset, array.size).value());
  };
  return Decode("result", outcome.mutable_reply()->mutable_results()->at(index), read).value();
}

// One call with shared operands and results, whose memories stay claimed.
void ExpectWorks(RawLane& lane, double value = 3) {
  const v1::CallOutcome outcome =
      lane.Call(SharedCall(lane, kDouble, {Filled({kSide, kSide}, value)})).value();
  EXPECT_TRUE(Identical(ResultOf(lane, outcome), Filled({kSide, kSide}, 2 * value)));
  EXPECT_GT(outcome.reply().results(0).dense().offset(), 0);
}

void Unclaim(const RawLane& lane) {
  for (const Buffer* memory : {&lane.operands, &lane.results})
    SharedHeader::Of(*memory).claimed = 0;
}

int64_t AllocatedBytes(const Descriptor& file) {
  struct stat status = {};
  EXPECT_EQ(fstat(file.get(), &status), 0);
  return status.st_blocks * 512;
}

class LaneTest : public testing::Test {
 protected:
  LaneServer& Start(const Config& config = {.memory_limit = 64 * kMiB}) {
    return server_.emplace(kernels::NewCpuBackend(2), config);
  }
  void AwaitNoMemory() {
    Await([&] { return server_->resources.budget.in_use() == 0; });
  }

  std::optional<LaneServer> server_;
};

TEST_F(LaneTest, ASecretWorksOnceAndAWrongOneSpoilsItsOffer) {
  LaneServer& server = Start();
  const v1::OpenLaneReply offer = server.Offer();
  EXPECT_EQ(offer.host(), LaneHost());
  RawLane lane(offer);
  ASSERT_TRUE(lane.open());
  EXPECT_FALSE(RawLane(offer).open());
  ExpectWorks(lane);

  const v1::OpenLaneReply second = server.Offer();
  v1::OpenLaneReply guess = second;
  guess.set_secret(offer.secret());
  EXPECT_FALSE(RawLane(guess).open());
  EXPECT_FALSE(RawLane(second).open());
}

TEST_F(LaneTest, LanesAndOffersAreBounded) {
  LaneServer& server = Start({.max_lanes = 2});
  RawLane lane(server.Offer());
  EXPECT_NE(server.Offer().socket(), "");
  EXPECT_EQ(server.Offer().socket(), "");
  EXPECT_EQ(server.lanes.levels().refused, 1);
  lane.Close();
  Await([&] { return RawLane(server.Offer()).open(); });
  EXPECT_EQ(Start({.max_lanes = 0}).Offer().socket(), "");
}

TEST_F(LaneTest, MemoryIsAllocatedSealedChargedAndBounded) {
  LaneServer& server = Start();
  server.resources.teams.SetRules({{"small", {"token"}, 16 * kMiB}});
  const v1::OpenLaneReply offer = server.Offer("token");
  EXPECT_EQ(offer.max_shared_bytes(), 2 * kMiB);
  RawLane lane(offer);
  EXPECT_EQ(server.resources.budget.in_use(), 0);
  for (const int64_t bytes : {int64_t{-1}, int64_t{0}, 2 * kMiB + 1, INT64_MAX, INT64_MIN}) {
    EXPECT_FALSE(lane.AskForMemory(bytes)) << bytes;
  }
  ASSERT_TRUE(lane.AskForMemory(2 * kMiB));
  EXPECT_EQ(server.resources.teams.levels().back().memory_in_use, 2 * kMiB);
  EXPECT_EQ(AllocatedBytes(lane.operand_file), 2 * kMiB);
  EXPECT_NE(ftruncate(lane.operand_file.get(), 0), 0);
  EXPECT_NE(ftruncate(lane.operand_file.get(), 4 * kMiB), 0);
  EXPECT_NE(fcntl(lane.operand_file.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE), 0);

  // A client that keeps an old memory keeps none of its pages.
  const Descriptor old = std::move(lane.operand_file);
  ASSERT_TRUE(lane.AskForMemory(kMiB));
  EXPECT_EQ(AllocatedBytes(old), 0);
  ExpectWorks(lane);
}

TEST_F(LaneTest, MemoryGivesWayUnlessItIsClaimed) {
  LaneServer& server = Start();
  RawLane lane(server.Offer());
  ExpectWorks(lane);
  MemoryBudget::Reservation all(server.resources.budget);
  EXPECT_FALSE(all.Resize(64 * kMiB).ok());
  EXPECT_EQ(SharedHeader::Of(lane.results).alive, 1);
  Unclaim(lane);
  Await([&] { return all.Resize(64 * kMiB).ok(); });
  EXPECT_EQ(SharedHeader::Of(lane.results).alive, 0);
  EXPECT_EQ(SharedHeader::Of(lane.operands).alive, 0);
  all.ShrinkTo(0);
  // Its operands are gone.
  EXPECT_EQ(lane.Call(SharedCall(lane, kDouble, {Filled({kSide}, 1)})), std::nullopt);
}

TEST_F(LaneTest, ClaimedMemoriesLeaveRoomForCalls) {
  LaneServer& server = Start();
  std::vector<RawLane> hoarders;
  for (int64_t bytes = 8 * kMiB; bytes >= 4096; bytes /= 2) {
    while (hoarders.emplace_back(server.Offer()).AskForMemory(bytes)) continue;
  }
  EXPECT_EQ(server.resources.budget.in_use(), 48 * kMiB);
}

TEST_F(LaneTest, AProgramThatReadsAScalarKeepsItsGraph) {
  LaneServer& server = Start();
  RawLane lane(server.Offer());
  const DenseTensor ones = Filled({kSide, kSide}, 1);
  for (const double scale : {2, 2, 3, 2}) {
    const v1::ExecuteCall call =
        SharedCall(lane,
                   "program {inputs [$0, $1] outputs {step_result {}}"
                   " steps {gemm {a {input: 0} b {input: 0} scale {input: 1}}}}",
                   {ones, Filled({}, scale)});
    EXPECT_EQ(ValuesOf(ResultOf(lane, lane.Call(call).value())),
              Numbers(ones.size(), scale * kSide));
  }
  EXPECT_EQ(server.resources.teams.levels().back().reused_runs, 2);
}

TEST_F(LaneTest, AGraphThatDependsOnExposedBytesIsNotKept) {
  LaneServer& server = Start();
  RawLane lane(server.Offer());
  std::set<int64_t> cache_bytes;
  for (const double value : {1, 0, 2}) {
    const DenseTensor x = Filled({kSide, kSide}, value);
    const char* text =
        "program {inputs $0 outputs {step_result {}} steps {convert {x {input: 0} layout: 3}}}";
    EXPECT_EQ(ElementsOf(ResultOf(lane, lane.Call(SharedCall(lane, text, {x})).value())),
              ValuesOf(x));
    cache_bytes.insert(server.resources.teams.levels().back().program_cache_bytes);
  }
  EXPECT_EQ(cache_bytes.size(), 1);
}

TEST_F(LaneTest, UnusedMemoryGoesAndTheLaneStays) {
  RawLane lane(Start().Offer());
  ExpectWorks(lane);
  Unclaim(lane);
  AwaitNoMemory();
  ASSERT_TRUE(lane.AskForMemory(kMiB));
  ExpectWorks(lane);
}

TEST_F(LaneTest, AClientThatStallsLosesItsMemoryAndItsLane) {
  LaneServer& server = Start({.memory_limit = 64 * kMiB, .stall_timeout = 300ms});
  RawLane claims(server.Offer());
  ExpectWorks(claims);
  RawLane writes_half(server.Offer());
  writes_half.Send(Framed(Kind::kMessage, std::string(1000, 'x')).substr(0, 500));
  RawLane never_reads(server.Offer());
  v1::ExecuteRequest large;
  *large.add_calls() = SharedCall(never_reads, "call {gemm {a $0 b $1}}",
                                  {Filled({2000, 1}, 1), Filled({1, 2000}, 1)});
  never_reads.Send(Framed(Kind::kMessage, large.SerializeAsString()));
  Await([&] { return server.lanes.levels().connections == 0; });
  AwaitNoMemory();
  EXPECT_EQ(SharedHeader::Of(claims.results).alive, 0);
}

TEST_F(LaneTest, ResultsOutlastALaneThatTheServerEnds) {
  LaneServer& server = Start({.max_connection_age = 500ms});
  RawLane aged(server.Offer());
  ExpectWorks(aged);
  while (aged.Receive()) continue;
  RawLane stopped(server.Offer());
  ExpectWorks(stopped);
  server_.reset();
  for (const RawLane* lane : {&aged, &stopped}) {
    EXPECT_EQ(SharedHeader::Of(lane->results).alive, 1);
    EXPECT_EQ(lane->results.as<float>()[kSharedAlignment], 6);
  }
}

TEST_F(LaneTest, AWithdrawnTokenEndsItsLanesAndOffers) {
  LaneServer& server = Start();
  server.resources.teams.SetRules({{"a", {"old", "new"}}});
  RawLane lane(server.Offer("old"));
  RawLane other(server.Offer("new"));
  const v1::OpenLaneReply unused = server.Offer("old");
  server.resources.teams.SetRules({{"a", {"new"}}});
  EXPECT_FALSE(lane.AskForMemory(kMiB));
  EXPECT_FALSE(RawLane(unused).AskForMemory(kMiB));
  ExpectWorks(other);
}

TEST_F(LaneTest, ABadOffsetFailsItsCallAlone) {
  RawLane lane(Start().Offer());
  const v1::ExecuteCall good = SharedCall(lane, kDouble, {Filled({kSide, kSide}, 1)});
  const auto error = [&](const std::function<void(v1::ExecuteCall&, v1::DenseTensor&)>& spoil) {
    v1::ExecuteCall call = good;
    spoil(call, *call.mutable_call()->mutable_elementwise()->mutable_b()->mutable_dense());
    const v1::CallOutcome outcome = lane.Call(call).value();
    EXPECT_EQ(CodeOf(outcome), StatusCode::kInvalidArgument);
    return outcome.message();
  };
  for (const int64_t offset : {int64_t{-64}, int64_t{4}, INT64_MIN, INT64_MAX}) {
    EXPECT_THAT(error([&](auto&, auto& b) { b.set_offset(offset); }), HasSubstr("b: offset is"));
  }
  for (const int64_t offset : {lane.operands.size() - 64, INT64_MAX - 63}) {
    EXPECT_THAT(error([&](auto& call, auto& b) {
                  call.set_shared_bytes(INT64_MAX);
                  b.set_offset(offset);
                }),
                HasSubstr("not within"));
  }
  for (const int64_t dim : {int64_t{-1}, INT64_MAX, INT64_MIN}) {
    EXPECT_THAT(error([&](auto&, auto& b) { b.set_shape(0, dim); }), HasSubstr("b"));
  }
  EXPECT_THAT(error([](auto& call, auto&) { call.set_shared_bytes(-1); }), HasSubstr("not within"));
  EXPECT_THAT(error([](auto& call, auto&) { call.set_shared_bytes(kSide * kSide * 6); }),
              HasSubstr("arrays take more"));
  EXPECT_THAT(error([](auto& call, auto&) { call.clear_shared_bytes(); }), HasSubstr("on a lane"));
  EXPECT_THAT(error([](auto&, auto& b) { b.set_data("abcd"); }), HasSubstr("both"));

  // A prepared program would keep it.
  const char* constant = "program {steps {sum {x $0}} outputs {step_result {}}}";
  EXPECT_THAT(lane.Call(SharedCall(lane, constant, {Filled({2}, 1)})).value().message(),
              HasSubstr("has an offset"));
  ExpectWorks(lane);
}

TEST_F(LaneTest, ABadFrameEndsItsLaneAlone) {
  LaneServer& server = Start();
  RawLane good(server.Offer());
  for (const std::string& bytes :
       {Framed(Kind::kHeartbeat, ""), Framed(Kind::kOperandMemory, "abc"),
        Framed(Kind::kMessage, "\xff\xff"), std::string("\xff\xff\xff\xff\0\0\0\0", 8)}) {
    RawLane lane(server.Offer());
    lane.Send(bytes);
    EXPECT_FALSE(lane.Receive().has_value());
  }
  ExpectWorks(good);
}

TEST_F(LaneTest, AClientMayDieAtAnyPoint) {
  // They come faster than their memories are freed.
  LaneServer& server = Start({.memory_limit = 512 * kMiB});
  for (int part = 0; part <= 40; ++part) {
    RawLane lane(server.Offer());
    v1::ExecuteRequest request;
    *request.add_calls() = SharedCall(lane, "call {gemm {a $0 b $0}}", {Filled({384, 384}, 1)});
    const std::string frame = Framed(Kind::kMessage, request.SerializeAsString());
    lane.Send(frame.substr(0, frame.size() * std::min(part, 20) / 20));
    std::this_thread::sleep_for(std::max(part - 20, 0) * 100us);
  }
  Await([&] { return server.lanes.levels().connections == 0; });
  AwaitNoMemory();
}

TEST_F(LaneTest, NothingThatIsKeptLiesInSharedMemory) {
  LaneServer& server = Start();
  RawLane lane(server.Offer());
  const DenseTensor x = Filled({kSide, kSide}, 1);
  const v1::CallOutcome outcome =
      lane.Call(SharedCall(lane,
                           "program {options {keep_results: [0, 1]} inputs $0"
                           " steps {reshape {x {input: 0} shape: -1}}"
                           " steps {elementwise {function: 1 a {input: 0} b {input: 0}}}"
                           " steps {reshape {x {step_result {step: 1}} shape: -1}}"
                           " outputs [{step_result {}}, {step_result {step: 1}},"
                           " {step_result {step: 2}}]}",
                           {x}))
          .value();
  EXPECT_EQ(ValuesOf(ResultOf(lane, outcome, 2)), Numbers(x.size(), 2));
  ASSERT_GT(lane.results.size(), 0);
  for (const Buffer* memory : {&lane.operands, &lane.results}) {
    std::ranges::fill(memory->as<float>(), 7);
  }
  for (const int i : {0, 1}) {
    const std::string& handle = outcome.reply().results(i).resident().handle();
    EXPECT_EQ(ValuesOf(server.resources.store.Find(handle).value()), Numbers(x.size(), i + 1));
  }
}

TEST_F(LaneTest, ASlowCallHasHeartbeats) {
  RawLane lane(Start({.batching = {.max_delay = 1min}}).Offer());
  v1::ExecuteRequest request;
  *request.add_calls() = SharedCall(lane, kDouble, {Filled({1}, 1)});
  lane.Send(Framed(Kind::kMessage, request.SerializeAsString()));
  EXPECT_EQ(lane.Receive().value().kind, Kind::kHeartbeat);
}

// Until it is destroyed, spoils words of the memories and puts them right again, so that a check
// may pass on bytes that then change.
std::jthread Scribble(std::vector<Buffer> memories) {
  return std::jthread([memories = std::move(memories)](const std::stop_token& stop) {
    std::mt19937 random(1);
    // As floats, these are a NaN, zero, one and the lowest.
    constexpr uint32_t kSpoilers[] = {0x7fffffff, 0, 0x3f800000, 0xff7fffff};
    std::vector<uint32_t> saved;
    while (!stop.stop_requested()) {
      const std::span<uint32_t> all =
          memories[random() % memories.size()].as<uint32_t>().subspan(kSharedAlignment / 4);
      const std::span<uint32_t> rest = all.subspan(random() % all.size());
      const std::span<uint32_t> words =
          rest.first(std::min<size_t>(rest.size(), 1 << random() % 15));
      saved.assign(words.begin(), words.end());
      std::ranges::fill(words, kSpoilers[random() % std::size(kSpoilers)]);
      if (random() % 16 == 0) std::this_thread::yield();
      std::ranges::copy(saved, words.begin());
    }
  });
}

// AddressSanitizer makes this a sharper test, but the values above are far enough out to crash.
TEST_F(LaneTest, AClientThatRewritesItsMemorySpoilsOnlyItsOwnResults) {
  LaneServer& server = Start();
  std::mt19937 random(2);
  Numbers offsets, columns, coordinates, ids;
  for (int64_t i = 0; i <= kSide; ++i) offsets.push_back(i * kSide / 4.0);
  for (int64_t i = 0; i < kSide * kSide / 4; ++i) columns.push_back(i * 4 % kSide);
  for (size_t i = 0; i < 2 * columns.size(); ++i) coordinates.push_back(random() % kSide);
  ids.assign(coordinates.begin(), coordinates.begin() + kSide);
  const Numbers ones(columns.size(), 1);
  const std::vector<Tensor> operands = {Random({kSide, kSide}, DType::kFloat32, random),
                                        Csr({kSide, kSide}, offsets, columns, ones),
                                        Coo({kSide, kSide}, coordinates, ones),
                                        Indices(ids),
                                        Dense({2, std::ssize(columns)}, coordinates, DType::kInt64),
                                        Indices({kSide / 4.0, kSide / 2.0, kSide / 4.0}),
                                        Filled({kSide, kSide}, 1, DType::kBool)};
  const std::string chain = " inputs $0 outputs [{step_result {}}, {step_result {step: 1}}]}";
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): some calls take several lines.
  const std::vector<std::string> calls = {
      "call {sparse_matmul {a $1 b $0}}",
      "call {sparse_matmul {a $2 b $0 trans_a: true reduce: 3}}",
      "call {sparse_matmul {a $1 b $2 top_k: 5}}",
      "call {sparse_matmul {a $0 b $1}}",
      "call {masked_matmul {x $0 y $0 mask $1}}",
      "call {sparse_softmax {x $0}}",
      "call {sparse_attention {q $0 k $0 v $0 mask $1 heads: 2}}",
      "call {sparse_attention_grad {q $0 k $0 v $0 mask $2 grad $0}}",
      "call {graph_attention {q $0 k $0 v $0 edges $4 heads: 4}}",
      "call {attention {q $0 k $0 v $0 heads: 2 causal: true lengths $5}}",
      "call {attention {q $0 k $0 v $0 bias $0}}",
      "call {take {x $0 indices $3}}",
      "call {segment_reduce {x $0 index $3 size: 128 reduce: 3}}",
      "call {top_k {x $0 k: 100}}",
      "call {convert {x $0 layout: 3}}",
      "call {convert {x $0 layout: 7}}",
      "call {convert {x $2 layout: 1}}",
      "call {eliminate_zeros {x $1}}",
      "call {layer_norm {x $0}}",
      "call {elementwise {function: 28 a $0 b $0 condition $6}}",
      "program {steps {gemm {a {input: 0} b {input: 0}}} steps {top_k {x {step_result {}} k: 99}}" +
          chain,
      "program {steps {reshape {x {input: 0} shape: -1}}"
      " steps {take {x {step_result {}} indices {step_result {}}}} inputs $3"
      " outputs [{step_result {}}, {step_result {step: 1}}]}",
      "program {steps {argmax {x {input: 0} axis: 0}}"
      " steps {take {x {input: 0} indices {step_result {}}}}" +
          chain};
  // NOLINTEND(bugprone-suspicious-missing-comma)

  RawLane bystander(server.Offer());
  RawLane lane(server.Offer());
  int refused = 0;
  for (const std::string& text : calls) {
    SCOPED_TRACE(text);
    const v1::ExecuteCall call = SharedCall(lane, text, operands);
    ResultOf(lane, lane.Call(call).value());
    int64_t used = kSharedAlignment;
    for (const Tensor& operand : operands) used += operand.bytes() + 3 * kSharedAlignment;
    const std::jthread writer =
        Scribble({Buffer(lane.operands.owner(), lane.operands.data(), used), lane.results});
    for (int round = 0; round < 40; ++round) {
      const v1::CallOutcome outcome = lane.Call(call).value();
      refused += outcome.code() != 0 ? 1 : 0;
      ASSERT_THAT(CodeOf(outcome), testing::AnyOf(StatusCode::kOk, StatusCode::kInvalidArgument))
          << outcome.message();
    }
    ExpectWorks(bystander, refused);
  }
  EXPECT_GT(refused, 0) << "the writer never got in";
}

}  // namespace
}  // namespace matlane::server
