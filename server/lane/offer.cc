#include "server/lane/offer.h"

#include <openssl/crypto.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <string>
#include <utility>

#include "absl/strings/escaping.h"

namespace matlane::server {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

bool Randomize(auto& bytes) { return getentropy(bytes.data(), bytes.size()) == 0; }

}  // namespace

bool LaneOffer::Listen(v1::OpenLaneReply& reply) {
  const MutexLock lock(mutex_);
  std::string random(16, '\0');
  const bool has_secrets = Randomize(random) && Randomize(secret_) && Randomize(proof_);
  const std::string name = kLaneSocketPrefix + absl::BytesToHexString(random);
  // An abstract name starts with a zero.
  sockaddr_un address = {.sun_family = AF_UNIX};
  name.copy(address.sun_path + 1, name.size());
  const socklen_t size = offsetof(sockaddr_un, sun_path) + 1 + name.size();
  listener_ = Descriptor(socket(AF_UNIX, SOCK_STREAM | kSocketFlags, 0));
  if (withdrawn_ || !has_secrets ||
      bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), size) != 0 ||
      listen(listener_.get(), 1) != 0 ||
      !terms_.poller.Watch(EPOLL_CTL_ADD, listener_, terms_.id, EPOLLIN | EPOLLONESHOT)) {
    Withdraw();
    return false;
  }
  reply.set_socket(name);
  reply.set_secret(secret_.data(), secret_.size());
  reply.set_proof(proof_.data(), proof_.size());
  return true;
}

void LaneOffer::OnReady(uint32_t /*events*/) {
  const MutexLock lock(mutex_);
  if (!withdrawn_ && !Greet()) Withdraw();
}

bool LaneOffer::Greet() {
  if (!connection_.valid()) {
    connection_ = Descriptor(accept4(listener_.get(), nullptr, nullptr, kSocketFlags));
    if (!terms_.poller.Watch(EPOLL_CTL_ADD, connection_, terms_.id, EPOLLIN)) return false;
  }
  const Progress progress = Fill(connection_, given_, given_bytes_);
  if (progress != Progress::kComplete) return progress == Progress::kWouldBlock;
  if (CRYPTO_memcmp(given_.data(), secret_.data(), secret_.size()) != 0 ||
      send(connection_.get(), proof_.data(), proof_.size(), MSG_NOSIGNAL) != kLaneSecretBytes) {
    return false;
  }
  taken_ = true;
  listener_ = Descriptor();
  Lane::Open(terms_, std::move(connection_));
  return true;
}

bool LaneOffer::DoChores(bool /*stopping*/) {
  const MutexLock lock(mutex_);
  if (Clock::now() > expires_) Withdraw();
  // The lane has its place now.
  return withdrawn_ && !taken_;
}

void LaneOffer::Disconnect() {
  const MutexLock lock(mutex_);
  Withdraw();
}

void LaneOffer::Withdraw() {
  withdrawn_ = true;
  connection_ = Descriptor();
  listener_ = Descriptor();
}

}  // namespace matlane::server
