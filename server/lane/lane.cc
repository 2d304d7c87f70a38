#include "server/lane/lane.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/status.h"
#include "proto/parse_cost.h"
#include "server/call/methods.h"
#include "server/call/parse_within.h"

namespace matlane::server {
namespace {

using Kind = LaneFrame::Kind;

absl::Status Malformed() { return Invalid("the lane's message is not a valid ExecuteRequest"); }

Clock::time_point EndOf(Clock::duration age) { return age > age.zero() ? After(age) : kNever; }

}  // namespace

void Lane::Open(const LaneTerms& terms, Descriptor socket) {
  const auto lane = std::make_shared<Lane>(terms, std::move(socket));
  terms.resources.teams.Enter(lane, terms.grant);
  lane->Begin();
  terms.poller.Put(terms.id, lane);
}

Lane::Lane(const LaneTerms& terms, Descriptor socket)
    : ExecuteSession(terms.resources, terms.pipeline, terms.caller, std::nullopt,
                     std::make_shared<LaneMemory>(
                         terms.resources.backend, terms.caller.team->memory,
                         terms.most_shared_bytes, terms.resources.config.stall_timeout)),
      terms_(terms),
      socket_(std::move(socket)),
      expires_(EndOf(terms.resources.config.max_connection_age)) {}

void Lane::OnReady(uint32_t events) {
  if ((events & (EPOLLHUP | EPOLLERR)) != 0) return OnHangUp();
  if ((events & EPOLLOUT) != 0) Flush();
  if ((events & EPOLLIN) != 0) Read();
}

void Lane::Drain() { Close(absl::UnavailableError("the server is stopping")); }

// The poller then sees a hang-up.
void Lane::Disconnect() { shutdown(socket_.get(), SHUT_RDWR); }

void Lane::OnHangUp() {
  MutexLock lock(mutex_);
  if (ended_ || std::exchange(hung_up_, true)) return;
  terms_.poller.Watch(EPOLL_CTL_DEL, socket_, terms_.id, 0);
  lock.unlock();
  Disconnect();
  Flush();
  OnAbandoned();
}

void Lane::End(const absl::Status& status) {
  // The client learns of any other reason from gRPC, where it is counted.
  if (absl::IsInvalidArgument(status)) {
    Resources& resources = terms_.resources;
    resources.Record(NumberOf(Method::kExecute), terms_.caller, resources.NewRequestId(), "",
                     status);
  }
  const MutexLock lock(mutex_);
  ended_ = true;
  // The poller may not have seen it yet.
  pollfd state = {.fd = socket_.get()};
  hung_up_ = poll(&state, 1, /*timeout=*/0) > 0;
  terms_.poller.Watch(EPOLL_CTL_DEL, socket_, terms_.id, 0);
  Disconnect();
}

bool Lane::DoChores(bool stopping) {
  lane_memory().DropUnused();
  const bool has_calls = HasUnanswered();
  const Clock::time_point now = Clock::now();
  MutexLock lock(mutex_);
  const bool ended = ended_;
  const bool hung_up = hung_up_;
  const bool stalled =
      !outgoing_.empty() && now - writing_since_ > terms_.resources.config.stall_timeout;
  const bool silent = (has_calls || making_memory_) && outgoing_.empty() &&
                      now - last_frame_ > kHeartbeatInterval / 2;
  lock.unlock();
  if (!ended) {
    if (stalled) Disconnect();
    if (silent) Send({Kind::kHeartbeat, {}, Descriptor()});
    if (now > expires_) Close(absl::OkStatus());
    return false;
  }
  if (!hung_up && lane_memory().AwaitsClient()) {
    if (!stopping) return false;
    lane_memory().GiveAway();
  }
  OnEnded();
  terms_.resources.teams.Leave(self());
  return true;
}

void Lane::Watch(bool input, bool output) {
  if (ended_ || hung_up_ || (input == watching_input_ && output == watching_output_)) return;
  watching_input_ = input;
  watching_output_ = output;
  terms_.poller.Watch(EPOLL_CTL_MOD, socket_, terms_.id,
                      (input ? EPOLLIN : 0U) | (output ? EPOLLOUT : 0U));
}

void Lane::StartRead() {
  const MutexLock lock(mutex_);
  wants_frame_ = true;
  Watch(true, watching_output_);
}

void Lane::StopReading(const absl::Status& status) {
  MutexLock lock(mutex_);
  wants_frame_ = false;
  lock.unlock();
  Close(status);
}

// One frame at most, so that lanes take turns.
void Lane::Read() {
  MutexLock lock(mutex_);
  if (!wants_frame_ || making_memory_ || ended_) return Watch(false, watching_output_);
  lock.unlock();
  Progress progress = Progress::kComplete;
  if (header_filled_ < sizeof(header_)) {
    progress = Fill(socket_, std::as_writable_bytes(std::span(&header_, 1)), header_filled_);
    if (progress == Progress::kComplete) {
      if (const absl::Status status = MakeRoomForBody(); !status.ok()) return StopReading(status);
    }
  }
  if (progress == Progress::kComplete)
    progress = Fill(socket_, body_.as<std::byte>(), body_filled_);
  if (progress == Progress::kEnded) return StopReading(absl::OkStatus());
  if (progress == Progress::kComplete) OnFrame();
}

absl::Status Lane::MakeRoomForBody() {
  if (header_.kind == Kind::kMessage) {
    RETURN_IF_ERROR(ExpectMessage(header_.size));
  } else if (header_.kind != Kind::kOperandMemory || header_.size != sizeof(int64_t)) {
    return Invalid("a lane takes no frame of kind ", static_cast<uint32_t>(header_.kind),
                   " and size ", header_.size);
  }
  ASSIGN_OR_RETURN(body_, Buffer::Allocate(header_.size));
  return absl::OkStatus();
}

void Lane::OnFrame() {
  header_filled_ = body_filled_ = 0;
  const bool is_message = header_.kind == Kind::kMessage;
  MutexLock lock(mutex_);
  last_frame_ = Clock::now();
  wants_frame_ = !is_message;
  making_memory_ = !is_message;
  lock.unlock();
  if (is_message) return OnMessage(header_.size);
  const int64_t bytes = body_.as<const int64_t>().front();
  terms_.resources.PostToHost(
      *terms_.caller.team, CopyTime(std::clamp<int64_t>(bytes, 0, terms_.most_shared_bytes)),
      [lane = self(), bytes](Pause) {
        lane->Send({Kind::kOperandMemory, {}, lane->lane_memory().NewOperands(bytes)});
      });
}

absl::Status Lane::ParseMessage(MemoryBudget::Reservation& memory, int64_t least_bytes,
                                v1::ExecuteRequest& request) {
  Buffer bytes = std::exchange(body_, {});
  const int size = static_cast<int>(bytes.size());
  const auto cost = [&]() -> absl::StatusOr<int64_t> {
    google::protobuf::io::ArrayInputStream stream(bytes.data(), size);
    const std::optional<int64_t> objects = ParseCost(*request.GetDescriptor(), stream);
    if (!objects) return Malformed();
    return *objects;
  };
  return ParseWithin(memory, size, least_bytes, cost, [&] {
    return request.ParseFromArray(std::exchange(bytes, {}).data(), size) ? absl::OkStatus()
                                                                         : Malformed();
  });
}

void Lane::StartPipeline() {
  // A large message is a batch by itself. Joined with others it would be left to a worker.
  if (!terms_.poller.IsThisThread() || header_.size > kInlineBytes) terms_.pipeline.Start();
}

void Lane::StartWrite(const WireWriter& reply) {
  Send({Kind::kMessage, reply.Pieces(), lane_memory().TakeResultFile()});
}

void Lane::Send(OutgoingFrame frame) {
  MutexLock lock(mutex_);
  if (outgoing_.empty()) writing_since_ = Clock::now();
  outgoing_.push_back(std::move(frame));
  lock.unlock();
  Flush();
}

void Lane::Flush() {
  // The session writes one message at a time.
  std::optional<bool> message_written;
  MutexLock lock(mutex_);
  while (!outgoing_.empty()) {
    const Progress progress = outgoing_.front().Send(socket_);
    if (progress == Progress::kWouldBlock) break;
    // No frame may follow one that was lost.
    if (progress == Progress::kEnded) Disconnect();
    const Kind kind = outgoing_.front().kind();
    if (kind == Kind::kMessage) message_written = progress == Progress::kComplete;
    if (kind == Kind::kOperandMemory) making_memory_ = false;
    outgoing_.pop_front();
    last_frame_ = writing_since_ = Clock::now();
  }
  Watch(watching_input_ || (wants_frame_ && !making_memory_), !outgoing_.empty());
  lock.unlock();
  if (message_written) OnWritten(*message_written);
}

}  // namespace matlane::server
