#include "server/lane/frames.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

namespace matlane::server {
namespace {

// The pieces that one system call is given. Each is large, or lies between large ones.
constexpr size_t kMostPieces = 32;

Progress AfterFailure() {
  return errno == EAGAIN || errno == EINTR ? Progress::kWouldBlock : Progress::kEnded;
}

}  // namespace

Progress Fill(const Descriptor& socket, std::span<std::byte> bytes, size_t& filled) {
  if (filled == bytes.size()) return Progress::kComplete;
  const ssize_t count = recv(socket.get(), bytes.data() + filled, bytes.size() - filled, 0);
  if (count <= 0) return count == 0 ? Progress::kEnded : AfterFailure();
  filled += count;
  return filled == bytes.size() ? Progress::kComplete : Progress::kWouldBlock;
}

OutgoingFrame::OutgoingFrame(LaneFrame::Kind kind, std::vector<Buffer> pieces, Descriptor file)
    : header_{.kind = kind}, pieces_(std::move(pieces)), file_(std::move(file)) {
  for (const Buffer& piece : pieces_) header_.size += piece.size();
}

Progress OutgoingFrame::Send(const Descriptor& socket) {
  std::array<iovec, kMostPieces> parts;
  msghdr message = {.msg_iov = parts.data()};
  int64_t skip = sent_;
  const auto add = [&](void* data, int64_t size) {
    const int64_t skipped = std::min(skip, size);
    skip -= skipped;
    if (skipped == size || message.msg_iovlen == kMostPieces) return;
    parts[message.msg_iovlen++] = {static_cast<char*>(data) + skipped,
                                   static_cast<size_t>(size - skipped)};
  };
  add(&header_, sizeof(header_));
  for (const Buffer& piece : pieces_) add(piece.data(), piece.size());

  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  if (const int file = file_.get(); file >= 0) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_len = CMSG_LEN(sizeof(file));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &file, sizeof(file));
  }
  const ssize_t count = sendmsg(socket.get(), &message, MSG_NOSIGNAL);
  if (count < 0) return AfterFailure();
  file_ = Descriptor();
  sent_ += count;
  return sent_ == int64_t{sizeof(header_)} + header_.size ? Progress::kComplete
                                                          : Progress::kWouldBlock;
}

}  // namespace matlane::server
