// The client's end of a lane, against a server that says what the test wants.

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <future>
#include <thread>

#include "matlane/client.h"
#include "tests/cpp_client/fake_lane_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane {
namespace {

using namespace std::chrono_literals;
using absl::StatusCode;
using Kind = LaneFrame::Kind;
using Script = std::function<void(const FakeLane&)>;

constexpr float kOnLane = 3;
constexpr float kOverGrpc = FakeLaneServer::kOverGrpc;
constexpr char kMemoryName[] = "fake-lane-memory";

const DenseTensor kSmall = Filled({1}, 1);
const DenseTensor kLarge = Filled({1 << 16}, 1);

Client ClientOf(const FakeLaneServer& server) {
  return Client::Connect(server.address(), {.retry_for = {}}).value();
}

double ValueOf(const absl::StatusOr<Reply>& reply) {
  EXPECT_OK(reply);
  return reply.ok() ? ValuesOf(reply->result())[0] : -1;
}

// With kOnLane as its first array.
Descriptor Memory(int64_t size = 4096, int seals = F_SEAL_SHRINK, uint8_t alive = 1) {
  Descriptor file(memfd_create(kMemoryName, MFD_CLOEXEC | MFD_ALLOW_SEALING));
  EXPECT_EQ(pwrite(file.get(), &alive, 1, 0), 1);
  EXPECT_EQ(pwrite(file.get(), &kOnLane, sizeof(kOnLane), kSharedAlignment), sizeof(kOnLane));
  EXPECT_EQ(ftruncate(file.get(), size), 0);
  EXPECT_EQ(fcntl(file.get(), F_ADD_SEALS, seals), 0);
  return file;
}

int OpenMemories() {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    const std::string file = std::filesystem::read_symlink(entry, closed);
    if (file.find(kMemoryName) != std::string::npos) ++count;
  }
  return count;
}

// Answers a call with so many floats at an offset, and `copies` descriptors of the memory.
Script SharedResult(const std::function<Descriptor()>& memory, int64_t offset = kSharedAlignment,
                    int64_t floats = 1, int copies = 1) {
  return [=](const FakeLane& lane) {
    v1::CallOutcome outcome = FakeLaneServer::Giving(0, lane.ReadCall().id());
    v1::DenseTensor& result = *outcome.mutable_reply()->mutable_results(0)->mutable_dense();
    result.clear_data();
    result.add_shape(floats);
    result.set_offset(offset);
    const Descriptor file = memory();
    lane.WriteOutcome(outcome, std::vector(copies, file.get()));
  };
}

Script AnswerWith(const std::string& bytes) {
  return [=](const FakeLane& lane) {
    lane.ReadFrame();
    lane.Write(bytes);
  };
}

TEST(LaneOfferTest, AFalseProofIsSentNothing) {
  for (const bool streamed : {false, true}) {
    std::promise<std::string> heard;
    const FakeLaneServer server(
        [&](const FakeLane& lane) { heard.set_value(lane.Read(1)); },
        [](v1::OpenLaneReply& offer) { offer.mutable_proof()->back() = 0; });
    const Client client = ClientOf(server);
    EXPECT_EQ(ValueOf(streamed ? client.async().Relu(kLarge).Wait() : client.Relu(kLarge)),
              kOverGrpc);
    EXPECT_EQ(heard.get_future().get(), "");
  }
}

TEST(LaneOfferTest, ADoubtfulOfferIsNotTakenNorAskedForWithEachCall) {
  using Offer = v1::OpenLaneReply;
  for (const auto& spoil : std::vector<std::function<void(Offer&)>>{
           [](Offer& offer) { offer.set_host("another machine"); },
           [](Offer& offer) { offer.set_socket("not-a-" + offer.socket()); },
           [](Offer& offer) { offer.set_socket(offer.socket() + std::string(200, 'x')); },
           [](Offer& offer) { offer.clear_proof(); }}) {
    const FakeLaneServer server([](const FakeLane&) { ADD_FAILURE() << "it connected"; }, spoil);
    const Client client = ClientOf(server);
    for (int i = 0; i < 100; ++i) ASSERT_EQ(ValueOf(client.Relu(kSmall)), kOverGrpc);
    EXPECT_THAT(server.offers(), testing::AllOf(testing::Ge(1), testing::Le(10)));
  }
}

TEST(LaneWireTest, ACallCarriesItsTraceAndDeadlineAndBringsBackTheHint) {
  const std::string trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
  const FakeLaneServer server([&](const FakeLane& lane) {
    const v1::ExecuteCall call = lane.ReadCall();
    EXPECT_EQ(call.traceparent(), trace);
    EXPECT_NEAR(call.timeout_seconds(), 3600, 600);
    v1::CallOutcome full;
    full.set_id(call.id());
    full.set_code(static_cast<int>(StatusCode::kResourceExhausted));
    full.set_retry_after_seconds(0.25);
    lane.WriteOutcome(full);
  });
  EXPECT_EQ(
      RetryAfter(ClientOf(server).Relu(kSmall, 0, {.timeout = 1h, .traceparent = trace}).status()),
      250ms);
}

TEST(LaneWireTest, StreamsLeaveTheLanesOfAFullServer) {
  const FakeLaneServer server([](const FakeLane& lane) {
    v1::CallOutcome full;
    full.set_id(lane.ReadCall().id());
    full.set_code(static_cast<int>(StatusCode::kResourceExhausted));
    full.set_retry_after_seconds(0.25);
    lane.WriteOutcome(full);
    EXPECT_FALSE(lane.ReadFrame());
  });
  const Client client = ClientOf(server);
  EXPECT_TRUE(RetryAfter(client.async().Relu(kSmall).Wait().status()));
  // Too large for the first stream.
  EXPECT_EQ(ValueOf(client.async().Relu(kLarge).Wait()), kOverGrpc);
  EXPECT_EQ(server.offers(), 1);
}

TEST(LaneWireTest, AProgramGoesByNameUnlessTheServerHasLostIt) {
  const FakeLaneServer server([](const FakeLane& lane) {
    for (const bool whole : {true, false, true}) {
      const v1::ExecuteCall call = lane.ReadCall();
      EXPECT_EQ(call.program().steps_size(), whole ? 1 : 0);
      EXPECT_EQ(call.program().prepared_program(), whole ? "" : "name");
      v1::CallOutcome outcome = FakeLaneServer::Giving(kOnLane, call.id());
      outcome.mutable_reply()->set_prepared_program("name");
      if (!whole) outcome.set_code(static_cast<int>(StatusCode::kFailedPrecondition));
      lane.WriteOutcome(outcome);
    }
  });
  const Client client = ClientOf(server);
  Program program;
  const Tensor y = program.Relu(program.Input());
  for (int run = 0; run < 2; ++run) EXPECT_EQ(ValueOf(client.Run(program, {kSmall}, {y})), kOnLane);
}

TEST(LaneWireTest, AWrongServerGivesAnError) {
  const auto sound = [] { return Memory(); };
  const auto check = [](const Script& script, const Tensor& operand, const std::string& error) {
    const FakeLaneServer server(script);
    EXPECT_THAT(ClientOf(server).Relu(operand), HasError(StatusCode::kInternal, error));
  };
  EXPECT_EQ(ValueOf(ClientOf(FakeLaneServer(SharedResult(sound))).Relu(kSmall)), kOnLane);
  check(SharedResult(sound, 4096), kSmall, "not within");
  check(SharedResult(sound, 64, int64_t{1} << 62), kSmall, "not within");
  check(SharedResult(sound, -64), kSmall, "offset is -64");
  check(SharedResult(sound, 64, 1, /*copies=*/0), kSmall, "not within the 0");
  check(SharedResult(sound, 64, 1, /*copies=*/5), kSmall, "too many descriptors");
  check(SharedResult([] { return Memory(4096, /*seals=*/0); }), kSmall, "not sealed");
  check(SharedResult([] { return Descriptor(open("/dev/null", O_RDWR)); }), kSmall, "not sealed");
  check(SharedResult([] { return Memory(1); }), kSmall, "a memory of 1 bytes");
  check(SharedResult([] { return Memory(int64_t{1} << 40); }), kSmall, "a memory of");
  check(AnswerWith({"\xff\xff\xff\xff\0\0\0\0", 8}), kSmall, "4294967295 bytes");
  check(AnswerWith({"\0\0\0\0\x09\0\0\0", 8}), kSmall, "kind 9");
  check(AnswerWith({"\0\0\0\0\x01\0\0\0", 8}), kSmall, "not been asked");
  check(AnswerWith({"\x01\0\0\0\0\0\0\0\xff", 9}), kSmall, "no valid");
  check(AnswerWith({"\0\0\0\0\0\0\0\0", 8}), kSmall, "another call");
  check(
      [](const FakeLane& lane) {
        lane.ReadFrame();
        lane.WriteFrame(Kind::kOperandMemory, "", std::array{Memory().get()});
      },
      kLarge, "smaller memory");
  EXPECT_EQ(OpenMemories(), 0);
}

TEST(LaneWireTest, GrpcTakesOverWhatTheLaneDoesNotFinish) {
  const auto check = [](const Script& script, const Tensor& operand, bool streamed = false) {
    const FakeLaneServer server(script);
    const Client client = ClientOf(server);
    EXPECT_EQ(ValueOf(streamed ? client.async().Relu(operand).Wait() : client.Relu(operand)),
              kOverGrpc);
  };
  const Script half_a_frame = AnswerWith({"\x09\0\0\0\0\0\0\0ab", 10});
  const Script closing = [](const FakeLane&) {};
  for (const bool streamed : {false, true}) {
    check(half_a_frame, kSmall, streamed);
    check(closing, kSmall, streamed);
  }
  check(AnswerWith({"\x01\0\0\0\0\0\0\0\xff", 9}), kSmall, /*streamed=*/true);
  // More than the socket holds, so the write fails.
  check(closing, Filled({1 << 20}, 1), /*streamed=*/true);
  // No room for the operands.
  check(AnswerWith({"\0\0\0\0\x01\0\0\0", 8}), kLarge);
  // Results that were taken back.
  check(SharedResult([] { return Memory(4096, F_SEAL_SHRINK, /*alive=*/0); }), kSmall);
  // A refusal that the operand memory may have caused.
  check(
      [](const FakeLane& lane) {
        lane.ReadFrame();
        lane.WriteFrame(Kind::kOperandMemory, "", std::array{Memory(1 << 20).get()});
        v1::CallOutcome full;
        full.set_id(lane.ReadCall().id());
        full.set_code(static_cast<int>(StatusCode::kResourceExhausted));
        lane.WriteOutcome(full);
      },
      kLarge);
}

// Each case outlasts the 11 s of silence, so they run together.
TEST(LaneSilenceTest, OnlyAServerThatIsSilentWhileTheClientWaitsIsGivenUp) {
  const Script frozen = [](const FakeLane& lane) {
    while (lane.ReadFrame()) continue;
  };
  const Script slow = [](const FakeLane& lane) {
    const uint64_t id = lane.ReadCall().id();
    for (int i = 0; i < 12; ++i) {
      std::this_thread::sleep_for(1s);
      lane.WriteFrame(Kind::kHeartbeat);
    }
    lane.WriteOutcome(FakeLaneServer::Giving(kOnLane, id));
  };
  std::vector<std::jthread> cases;
  cases.emplace_back([&] {
    EXPECT_THAT(ClientOf(FakeLaneServer(frozen)).Relu(kSmall),
                HasError(StatusCode::kUnavailable, "silent"));
  });
  cases.emplace_back([&] {
    EXPECT_EQ(ValueOf(ClientOf(FakeLaneServer(frozen)).async().Relu(kSmall).Wait()), kOverGrpc);
  });
  cases.emplace_back(
      [&] { EXPECT_EQ(ValueOf(ClientOf(FakeLaneServer(slow)).Relu(kSmall)), kOnLane); });
  cases.emplace_back([&] {
    EXPECT_EQ(ValueOf(ClientOf(FakeLaneServer(slow)).async().Relu(kSmall).Wait()), kOnLane);
  });

  // The caller is held in a signal handler, as if both were suspended and it woke first.
  const auto previous = std::signal(SIGUSR1, [](int) { sleep(12); });
  const FakeLaneServer suspended([caller = pthread_self()](const FakeLane& lane) {
    const uint64_t id = lane.ReadCall().id();
    std::this_thread::sleep_for(100ms);
    pthread_kill(caller, SIGUSR1);
    std::this_thread::sleep_for(12500ms);
    lane.WriteOutcome(FakeLaneServer::Giving(kOnLane, id));
  });
  EXPECT_EQ(ValueOf(ClientOf(suspended).Relu(kSmall)), kOnLane);
  std::signal(SIGUSR1, previous);
}

}  // namespace
}  // namespace matlane
