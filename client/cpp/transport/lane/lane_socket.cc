#include "client/cpp/transport/lane/lane_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstring>
#include <utility>

#include "base/status.h"

namespace matlane::internal {
namespace {

// As long as gRPC's pings take to give up.
constexpr std::chrono::seconds kLongestSilence(11);
// No wait counts for more than this, so that a suspended client does not blame the server.
constexpr std::chrono::seconds kLongestWait(1);

constexpr int64_t kHeaderBytes = sizeof(LaneFrame);
// It holds a stream's usual replies. A larger frame gets a buffer of its own.
constexpr int64_t kInboxBytes = 512 << 10;
// The kernel doubles it, which holds one of a stream's full messages. Calls gather behind that one.
constexpr int kSendBufferBytes = 256 << 10;
constexpr size_t kMostPiecesAtOnce = 64;

absl::Status Ended() { return absl::AbortedError("the lane has ended"); }

bool MayTryAgain() { return errno == EAGAIN || errno == EINTR; }

std::vector<Descriptor> DescriptorsIn(const msghdr& message) {
  std::vector<Descriptor> descriptors;
  const cmsghdr* control = CMSG_FIRSTHDR(&message);
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS) return descriptors;
  for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= control->cmsg_len; at += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(control) + at, sizeof(fd));
    descriptors.emplace_back(fd);
  }
  return descriptors;
}

}  // namespace

OutgoingFrame::OutgoingFrame(LaneFrame::Kind kind, const WireWriter& payload)
    : pieces_(payload.Pieces()) {
  const LaneFrame header = {static_cast<uint32_t>(payload.size()), kind};
  pieces_.insert(pieces_.begin(), Buffer::Adopt(std::array{header}));
}

absl::StatusOr<v1::ExecuteReply> ParseReply(const IncomingFrame& frame) {
  v1::ExecuteReply reply;
  if (frame.kind == LaneFrame::Kind::kMessage &&
      reply.ParseFromArray(frame.payload.data(), static_cast<int>(frame.payload.size()))) {
    return reply;
  }
  return absl::InternalError("the lane sent no valid matlane.v1.ExecuteReply");
}

absl::StatusOr<LaneSocket> LaneSocket::Connect(const std::string& name) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (name.size() >= sizeof(address.sun_path))
    return absl::InternalError("the name of the lane's socket is too long");
  name.copy(address.sun_path + 1, name.size());
  Descriptor end(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!end.valid() || connect(end.get(), reinterpret_cast<const sockaddr*>(&address),
                              offsetof(sockaddr_un, sun_path) + 1 + name.size()) != 0) {
    return Ended();
  }
  setsockopt(end.get(), SOL_SOCKET, SO_SNDBUF, &kSendBufferBytes, sizeof(kSendBufferBytes));
  return LaneSocket(std::move(end));
}

absl::Status LaneSocket::Authenticate(const std::string& secret, const std::string& proof,
                                      Clock::time_point deadline) {
  // A new socket has room for it.
  if (send(socket_.get(), secret.data(), secret.size(), MSG_NOSIGNAL) != std::ssize(secret))
    return Ended();
  while (end_ < std::ssize(proof)) RETURN_IF_ERROR(Wait(/*sending=*/false, deadline));
  begin_ = std::ssize(proof);
  if (std::ranges::equal(inbox_.as<const char>().first(begin_), proof)) return absl::OkStatus();
  return absl::InternalError("the lane's proof is false");
}

bool LaneSocket::Send(OutgoingFrame& frame) const {
  while (!frame.sent()) {
    std::array<iovec, kMostPiecesAtOnce> parts;
    msghdr message = {.msg_iov = parts.data()};
    message.msg_iovlen = std::min(parts.size(), frame.pieces_.size() - frame.next_);
    for (size_t i = 0; i < message.msg_iovlen; ++i) {
      const Buffer& piece = frame.pieces_[frame.next_ + i];
      parts[i] = {piece.data(), static_cast<size_t>(piece.size())};
    }
    int64_t sent = sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (sent < 0) return MayTryAgain();
    while (!frame.sent() && sent >= frame.pieces_[frame.next_].size())
      sent -= frame.pieces_[frame.next_++].size();
    if (sent > 0) {
      Buffer& piece = frame.pieces_[frame.next_];
      piece = Buffer(piece.owner(), piece.data() + sent, piece.size() - sent);
    }
  }
  return true;
}

absl::Status LaneSocket::Wait(bool sending, Clock::time_point deadline, int wake) {
  const Clock::time_point start = Clock::now();
  if (start >= deadline) return absl::DeadlineExceededError("the deadline passed");
  const Clock::duration longest = std::min<Clock::duration>(kLongestWait, deadline - start);
  const timespec timeout = {longest / std::chrono::seconds(1),
                            (longest % std::chrono::seconds(1)) / std::chrono::nanoseconds(1)};
  std::array<pollfd, 2> watched = {
      pollfd{.fd = socket_.get(), .events = static_cast<int16_t>(POLLIN | (sending ? POLLOUT : 0))},
      pollfd{.fd = wake, .events = POLLIN}};
  if (ppoll(watched.data(), watched.size(), &timeout, nullptr) < 0 && errno != EINTR)
    return Ended();
  if ((watched[0].revents & ~POLLOUT) != 0) return Read();
  silence_ += std::min(Clock::now() - start, longest);
  if (silence_ < kLongestSilence) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("the server has been silent for ", kLongestSilence.count(), " s"));
}

absl::Status LaneSocket::MakeRoom() {
  const int64_t size = std::max(kInboxBytes, awaited_bytes_);
  if (inbox_.size() == size && begin_ == 0) return absl::OkStatus();
  const Buffer old = inbox_;
  if (inbox_.size() != size) {
    absl::StatusOr<Buffer> other = Buffer::Allocate(size);
    if (!other.ok()) return Ended();
    inbox_ = *std::move(other);
  }
  std::copy(old.data() + begin_, old.data() + end_, inbox_.data());
  end_ -= std::exchange(begin_, 0);
  return absl::OkStatus();
}

absl::Status LaneSocket::Read() {
  RETURN_IF_ERROR(MakeRoom());
  iovec room = {inbox_.data() + end_, static_cast<size_t>(inbox_.size() - end_)};
  alignas(cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))];
  msghdr message = {
      .msg_iov = &room, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof(control)};
  const int64_t got = recvmsg(socket_.get(), &message, MSG_CMSG_CLOEXEC);
  if (got <= 0) return got < 0 && MayTryAgain() ? absl::OkStatus() : Ended();
  end_ += got;
  silence_ = {};
  for (Descriptor& descriptor : DescriptorsIn(message)) {
    if (received_.valid()) return absl::InternalError("the lane sent too many descriptors");
    received_ = std::move(descriptor);
  }
  // This process has no descriptor to spare.
  return (message.msg_flags & MSG_CTRUNC) != 0 ? Ended() : absl::OkStatus();
}

absl::StatusOr<std::optional<IncomingFrame>> LaneSocket::NextFrame() {
  while (end_ - begin_ >= kHeaderBytes) {
    LaneFrame header;
    std::memcpy(&header, inbox_.data() + begin_, sizeof(header));
    // Protobuf parses no more.
    if (header.size > INT_MAX || header.kind > LaneFrame::Kind::kHeartbeat) {
      return absl::InternalError(absl::StrCat("the lane sent a frame of kind ",
                                              static_cast<uint32_t>(header.kind), " and ",
                                              header.size, " bytes"));
    }
    awaited_bytes_ = kHeaderBytes + header.size;
    if (end_ - begin_ < awaited_bytes_) break;
    Buffer payload(inbox_.owner(), inbox_.data() + begin_ + kHeaderBytes, header.size);
    begin_ += std::exchange(awaited_bytes_, 0);
    if (inbox_.size() > kInboxBytes) {
      inbox_ = {};
      begin_ = end_ = 0;
    }
    if (header.kind == LaneFrame::Kind::kHeartbeat) continue;
    has_answered_ = true;
    return IncomingFrame{header.kind, std::move(payload), std::move(received_)};
  }
  return std::nullopt;
}

absl::StatusOr<IncomingFrame> LaneSocket::Exchange(LaneFrame::Kind kind, const WireWriter& payload,
                                                   Clock::time_point deadline) {
  OutgoingFrame outgoing(kind, payload);
  silence_ = {};
  for (;;) {
    if (!Send(outgoing)) return Ended();
    ASSIGN_OR_RETURN(std::optional<IncomingFrame> answer, NextFrame());
    if (answer && outgoing.sent() && answer->kind == kind) return *std::move(answer);
    if (answer) return absl::InternalError("the lane answered what it had not been asked");
    RETURN_IF_ERROR(Wait(!outgoing.sent(), deadline));
  }
}

void LaneSocket::Shutdown() const { shutdown(socket_.get(), SHUT_RDWR); }

bool LaneSocket::HasEnded() const {
  pollfd watched = {.fd = socket_.get(), .events = POLLRDHUP};
  return poll(&watched, 1, 0) > 0;
}

}  // namespace matlane::internal
