// Any bytes on a lane's socket, with the same bytes in its operand memory, through the real
// pipeline to the reference backend.

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <thread>

#include "absl/strings/str_replace.h"
#include "kernels/reference/reference_backend.h"
#include "proto/codec.h"
#include "server/observe/log.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/support/raw_lane.h"

namespace matlane::fuzz {
namespace {

using Kind = LaneFrame::Kind;
using server::Framed, server::LaneServer, server::RawLane;

constexpr int64_t kOperandBytes = 4 << 10;

// Passes over work that could take long.
class QuickBackend final : public kernels::Backend, kernels::Stream {
  const kernels::DeviceInfo& info() const override { return inner_->info(); }
  kernels::Stream& stream(int /*index*/) override { return *this; }

  void Run(std::span<kernels::Work* const> batch, server::Pause pause) override {
    for (kernels::Work* work : batch) {
      int64_t read = 1;
      int64_t written = 0;
      for (const Buffer& buffer : work->inputs) read += buffer.size();
      for (const Buffer& buffer : work->scratch) read += buffer.size();
      for (const Buffer& buffer : work->outputs) written += buffer.size();
      work->status = absl::CancelledError();
      if (read * std::max(read, written) < 1 << 27) inner_->stream(0).Run({&work, 1}, pause);
    }
  }

  const std::unique_ptr<kernels::Backend> inner_ = kernels::NewReferenceBackend();
};

struct Answers {
  int succeeded = 0;
  int shared_results = 0;
};

void CheckOutcome(v1::CallOutcome& outcome, const Buffer& memory, Answers& answers) {
  Require(outcome.code() != static_cast<int>(absl::StatusCode::kInternal),
          "bad input is the caller's error");
  answers.succeeded += outcome.code() == 0 ? 1 : 0;
  for (v1::Operand& result : *outcome.mutable_reply()->mutable_results()) {
    if (result.has_resident()) continue;
    const auto read = [&](const SharedRequest& array) {
      ++answers.shared_results;
      Require(SharedArray(memory, array.offset, array.size).ok(), "a result is within the memory");
      // A later call may be writing there.
      return DenseTensor::Zeros(DType::kUInt8, {array.size})->buffer();
    };
    Require(Decode("result", result, read).ok(), "a result is a tensor");
  }
}

Answers Converse(const std::string& bytes) {
  // Making the rest of a server takes longer than an input does.
  static LaneServer& server = *[] {
    server::SetUpLog(server::Level::kCritical, {});
    return new LaneServer(std::make_unique<QuickBackend>(),
                          {.memory_limit = 1 << 20, .max_lanes = 0});
  }();
  server::Lanes lanes(server.resources, server.pipeline, /*limit=*/1);
  const auto grant = *server.resources.teams.Authenticate("");
  RawLane lane(lanes.Offer({grant->team}, grant));
  Require(lane.open() && lane.AskForMemory(kOperandBytes), "a lane opens");
  std::copy_n(reinterpret_cast<const std::byte*>(bytes.data()),
              std::min<int64_t>(std::ssize(bytes), kOperandBytes / 2),
              lane.operands.data() + kOperandBytes / 2);
  lane.Send(bytes);
  lane.CloseWriting();
  Answers answers;
  while (const std::optional<RawLane::Frame> frame = lane.Receive()) {
    if (frame->kind != Kind::kMessage) continue;
    v1::ExecuteReply reply;
    Require(reply.ParseFromString(frame->body), "a reply parses");
    for (v1::CallOutcome& outcome : *reply.mutable_outcomes()) {
      CheckOutcome(outcome, lane.results, answers);
      for (const v1::Operand& result : outcome.reply().results()) {
        server.resources.store.Release(result.resident().handle());
      }
    }
  }
  lanes.Stop(kNever);
  // libFuzzer reports a leak of the budget as a timeout.
  for (auto& budget = server.resources.budget; budget.in_use() > 0; std::this_thread::yield()) {
    budget.Reclaim();
  }
  return answers;
}

}  // namespace

std::vector<std::string> Seeds() {
  // The first half of the memory is zeros, and the second is the input itself.
  const std::vector<std::pair<std::string, std::string>> operands = {
      {"$D", "{dense {dtype: 2 shape: [2, 2] offset: 2048}}"},
      {"$C", "{dense {dtype: 2 shape: [100, 1] offset: 2048}}"},
      {"$R", "{dense {dtype: 2 shape: [1, 100] offset: 64}}"},
      {"$I", "{dense {dtype: 8 shape: 2 offset: 64}}"},
      {"$B", "{dense {dtype: 9 shape: 2 offset: 128}}"},
      {"$S",
       "{sparse {layout: 2 shape: [2, 2] indices {dtype: 7 shape: [2, 2] offset: 64}"
       " values {dtype: 2 shape: 2 offset: 2112}}}"},
      {"$0", "{step_result {step: 0}}"}};
  const int64_t size = kOperandBytes;
  const std::string ask =
      Framed(Kind::kOperandMemory, {reinterpret_cast<const char*>(&size), sizeof(size)});
  std::vector<std::string> seeds;
  int shared_results = 0;
  // NOLINTBEGIN(bugprone-suspicious-missing-comma): the last seed takes two lines.
  for (const char* work :
       {"call {gemm {a $C b $R}}", "call {gemm {a $D b $D options {keep: true}}}",
        "call {reshape {x $D shape: 4 options {keep: true}}}", "call {take {x $D indices $I}}",
        "call {top_k {x $R k: 3}}", "call {convert {x $D layout: 3}}",
        "call {sparse_matmul {a $S b $D}}",
        "call {elementwise {function: 28 a $D b $D condition $B}}",
        "program {steps {gemm {a {input: 0} b {input: 1}}} steps {argmax {x $0}} inputs $C"
        " inputs $R outputs $0 outputs {step_result {step: 1}}}"}) {
    v1::ExecuteRequest request;
    const std::string text =
        absl::StrCat("calls {id: 1 shared_bytes: ", kOperandBytes, " timeout_seconds: 60 ",
                     absl::StrReplaceAll(work, operands), "} cancel: 2");
    Require(google::protobuf::TextFormat::ParseFromString(text, &request), "a seed parses");
    const std::string first = Framed(Kind::kMessage, request.SerializeAsString());
    request.mutable_calls(0)->set_id(3);
    seeds.push_back(first + ask + Framed(Kind::kMessage, request.SerializeAsString()));
    const Answers answers = Converse(seeds.back());
    Require(answers.succeeded == 2, "a seed's calls are valid");
    shared_results += answers.shared_results;
  }
  // NOLINTEND(bugprone-suspicious-missing-comma)
  Require(shared_results > 0, "some seeds' results are shared");
  return seeds;
}

void Try(const std::string& bytes) { Converse(bytes); }

}  // namespace matlane::fuzz
