#include "client/cpp/transport/lane/lane.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "client/cpp/retry_after.h"
#include "tensor/storage.h"

namespace matlane::internal {
namespace {

// Whatever the server says, since all of a memory is mapped in at once.
constexpr int64_t kMostSharedBytes = 1 << 30;

// No asynchronous call has it, and a blocking one is alone on its lane.
constexpr uint64_t kCallId = 0;

bool IsAlive(const Buffer& memory) {
  return memory.size() > 0 && SharedHeader::Of(memory).alive != 0;
}

// Lets the server take the memory back, or unmaps it if it has.
void Unclaim(Buffer& memory) {
  if (IsAlive(memory)) {
    SharedHeader::Of(memory).claimed = 0;
  } else {
    memory = {};
  }
}

absl::StatusOr<Buffer> CopyOut(const Buffer& memory, const SharedRequest& request) {
  ASSIGN_OR_RETURN(const Buffer array, SharedArray(memory, request.offset, request.size));
  return PrivateCopy(array);
}

// While it lives, cancelling the call ends the lane.
auto EndOnCancel(const LaneSocket& socket, CallContext& context) {
  context.SetInterrupt([&socket] { socket.Shutdown(); });
  return absl::Cleanup([&context] { context.SetInterrupt(nullptr); });
}

WireWriter RequestFor(const LaneCall& call, const CallContext& context, SharedWriter* shared) {
  using Call = v1::ExecuteCall;
  WireWriter out;
  out.Message(v1::ExecuteRequest::kCallsFieldNumber, [&] {
    out.Varint(Call::kIdFieldNumber, kCallId);
    call.encode(shared, out);
    out.Varint(Call::kSharedBytesFieldNumber, shared != nullptr ? shared->used() : 0);
    if (context.traced()) out.String(Call::kTraceparentFieldNumber, context.options.traceparent);
    if (context.deadline != kNever)
      out.Double(Call::kTimeoutSecondsFieldNumber, Seconds(context.deadline - Clock::now()));
  });
  return out;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Lane>> Lane::Connect(const v1::OpenLaneReply& offer, Replica replica,
                                                    CallContext& context) {
  if (offer.host().empty() || offer.host() != LaneHost() ||
      !absl::StartsWith(offer.socket(), kLaneSocketPrefix) ||
      offer.secret().size() != kLaneSecretBytes || offer.proof().size() != kLaneSecretBytes) {
    return absl::AbortedError("no lane is offered here");
  }
  ASSIGN_OR_RETURN(LaneSocket socket, LaneSocket::Connect(offer.socket()));
  {
    const auto interruptible = EndOnCancel(socket, context);
    RETURN_IF_ERROR(socket.Authenticate(offer.secret(), offer.proof(), context.deadline));
  }
  return std::unique_ptr<Lane>(
      new Lane(std::move(replica), std::move(socket), offer.max_shared_bytes()));
}

Lane::Lane(Replica replica, LaneSocket socket, int64_t most_shared_bytes)
    : replica(std::move(replica)),
      socket_(std::move(socket)),
      most_shared_bytes_(std::clamp<int64_t>(most_shared_bytes, 0, kMostSharedBytes)) {}

absl::StatusOr<Buffer> Lane::Map(const Descriptor& file) const {
  // Reading past the end of a file that has shrunk would kill the process.
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0)
    return absl::InternalError("the lane sent a memory that is not sealed");
  struct stat about = {};
  if (fstat(file.get(), &about) != 0 || about.st_size < kSharedAlignment ||
      about.st_size > kMostSharedBytes) {
    return absl::InternalError(absl::StrCat("the lane sent a memory of ", about.st_size, " bytes"));
  }
  const int64_t size = about.st_size;
  void* data =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file.get(), 0);
  if (data == MAP_FAILED) return absl::AbortedError("the lane's memory cannot be mapped");
  return Buffer(std::shared_ptr<void>(data, [size](void* start) { munmap(start, size); }), data,
                size);
}

absl::StatusOr<bool> Lane::ClaimOperandMemory(int64_t bytes, Clock::time_point deadline) {
  if (operand_memory_.size() >= bytes) {
    SharedHeader::Of(operand_memory_).claimed = 1;
    if (IsAlive(operand_memory_)) return true;
  }
  operand_memory_ = {};
  WireWriter size;
  size.Append({reinterpret_cast<const char*>(&bytes), sizeof(bytes)});
  ASSIGN_OR_RETURN(const IncomingFrame answer,
                   socket_.Exchange(LaneFrame::Kind::kOperandMemory, size, deadline));
  if (!answer.descriptor.valid()) return false;
  ASSIGN_OR_RETURN(operand_memory_, Map(answer.descriptor));
  if (operand_memory_.size() >= bytes) return true;
  return absl::InternalError("the lane sent a smaller memory than was asked for");
}

absl::StatusOr<std::optional<v1::CallOutcome>> Lane::Perform(const LaneCall& call,
                                                             CallContext& context) {
  std::optional<SharedWriter> shared;
  if (call.operand_room > kLeastSharedBytes) {
    if (call.operand_room > most_shared_bytes_ - kSharedAlignment) return std::nullopt;
    ASSIGN_OR_RETURN(const bool claimed,
                     ClaimOperandMemory(kSharedAlignment + call.operand_room, context.deadline));
    if (!claimed) return std::nullopt;
    shared.emplace(operand_memory_);
  }
  const WireWriter request = RequestFor(call, context, shared ? &*shared : nullptr);
  if (request.size() > call.most_message_bytes) return std::nullopt;

  ASSIGN_OR_RETURN(const IncomingFrame answer,
                   socket_.Exchange(LaneFrame::Kind::kMessage, request, context.deadline));
  if (answer.descriptor.valid()) {
    ASSIGN_OR_RETURN(result_memory_, Map(answer.descriptor));
  }
  ASSIGN_OR_RETURN(v1::ExecuteReply reply, ParseReply(answer));
  if (reply.outcomes_size() != 1 || reply.outcomes(0).id() != kCallId)
    return absl::InternalError("the lane answered another call");
  return std::move(*reply.mutable_outcomes(0));
}

absl::Status Lane::Conclude(const LaneCall& call, v1::CallOutcome& outcome) const {
  if (outcome.code() != 0) {
    absl::Status error(static_cast<absl::StatusCode>(outcome.code()), outcome.message());
    // These are no answer. The call may get one from another replica, or else the reason.
    if (absl::IsUnavailable(error) || absl::IsCancelled(error) || absl::IsUnknown(error))
      return absl::AbortedError(error.message());
    if (absl::IsResourceExhausted(error) && operand_memory_.size() + result_memory_.size() > 0)
      return absl::AbortedError("the lane's memories may have taken the call's room");
    return WithRetryAfter(std::move(error), outcome.retry_after_seconds());
  }
  bool copied = false;
  const SharedReader reader = [&](const SharedRequest& request) {
    copied = result_memory_.size() > 0;
    return CopyOut(result_memory_, request);
  };
  absl::Status decoded = call.decode(*outcome.mutable_reply(), reader, replica);
  std::atomic_thread_fence(std::memory_order_acquire);
  if (copied && !IsAlive(result_memory_)) return absl::AbortedError("the results were taken back");
  return decoded;
}

absl::Status Lane::Call(const LaneCall& call, CallContext& context, absl::Status& fault) {
  const auto interruptible = EndOnCancel(socket_, context);
  const absl::Cleanup unclaim = [this] {
    Unclaim(operand_memory_);
    Unclaim(result_memory_);
  };
  absl::StatusOr<std::optional<v1::CallOutcome>> outcome = Perform(call, context);
  if (!outcome.ok()) {
    fault = context.cancelled() ? absl::CancelledError("the call was cancelled") : outcome.status();
    return fault;
  }
  if (!outcome->has_value()) return absl::AbortedError("the call does not fit the lane");
  return Conclude(call, **outcome);
}

}  // namespace matlane::internal
