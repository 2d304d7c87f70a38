#include "tests/support/raw_lane.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>

namespace matlane::server {
namespace {

Buffer Map(const Descriptor& file) {
  const int64_t size = lseek(file.get(), 0, SEEK_END);
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) std::abort();
  return {std::shared_ptr<void>(data, [size](void* mapped) { munmap(mapped, size); }), data, size};
}

std::optional<std::string> ReadExactly(const Descriptor& socket, size_t size) {
  std::string bytes(size, '\0');
  if (size > 0 && recv(socket.get(), bytes.data(), size, MSG_WAITALL) != size) return std::nullopt;
  return bytes;
}

template <typename T>
std::string BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

}  // namespace

v1::OpenLaneReply LaneServer::Offer(const std::string& token) {
  const std::shared_ptr<const Grant> grant =
      resources.teams.Authenticate("Bearer " + token).value();
  return lanes.Offer({grant->team}, grant);
}

std::string Framed(LaneFrame::Kind kind, std::string_view body) {
  return BytesOf(LaneFrame{static_cast<uint32_t>(body.size()), kind}).append(body);
}

RawLane::RawLane(const v1::OpenLaneReply& offer) : socket_(socket(AF_UNIX, SOCK_STREAM, 0)) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 +
                         offer.socket().copy(address.sun_path + 1, offer.socket().size());
  open_ = !offer.socket().empty() &&
          connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), size) == 0 &&
          Send(offer.secret()) && ReadExactly(socket_, kLaneSecretBytes) == offer.proof();
}

bool RawLane::Send(std::string_view bytes) {
  return send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL) == bytes.size();
}

void RawLane::CloseWriting() { shutdown(socket_.get(), SHUT_WR); }

std::optional<RawLane::Frame> RawLane::Receive() {
  LaneFrame header;
  iovec part = {&header, sizeof(header)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control;
  msghdr message = {.msg_iov = &part,
                    .msg_iovlen = 1,
                    .msg_control = control.data(),
                    .msg_controllen = control.size()};
  if (recvmsg(socket_.get(), &message, MSG_WAITALL) != sizeof(header)) return std::nullopt;
  if (cmsghdr* rights = CMSG_FIRSTHDR(&message)) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights), sizeof(number));
    Descriptor file(number);
    const bool is_operands = header.kind == LaneFrame::Kind::kOperandMemory;
    (is_operands ? operands : results) = Map(file);
    if (is_operands) operand_file = std::move(file);
  }
  std::optional<std::string> body = ReadExactly(socket_, header.size);
  return body ? std::optional(Frame{header.kind, *std::move(body)}) : std::nullopt;
}

bool RawLane::AskForMemory(int64_t bytes) {
  operands = {};
  Send(Framed(LaneFrame::Kind::kOperandMemory, BytesOf(bytes)));
  while (const std::optional<Frame> frame = Receive()) {
    if (frame->kind == LaneFrame::Kind::kOperandMemory) break;
  }
  return operands.size() > 0;
}

std::optional<v1::CallOutcome> RawLane::Outcome() {
  while (const std::optional<Frame> frame = Receive()) {
    v1::ExecuteReply reply;
    if (frame->kind != LaneFrame::Kind::kMessage) continue;
    if (!reply.ParseFromString(frame->body) || reply.outcomes_size() != 1) std::abort();
    return reply.outcomes(0);
  }
  return std::nullopt;
}

std::optional<v1::CallOutcome> RawLane::Call(const v1::ExecuteCall& call) {
  v1::ExecuteRequest request;
  *request.add_calls() = call;
  Send(Framed(LaneFrame::Kind::kMessage, request.SerializeAsString()));
  return Outcome();
}

}  // namespace matlane::server
