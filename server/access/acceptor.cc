#include "server/access/acceptor.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <span>
#include <system_error>

#include "base/status.h"
#include "server/observe/log.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;

constexpr auto kChoreInterval = 500ms;
constexpr auto kIdleListLifetime = 100ms;
constexpr auto kAcceptRetryDelay = 50ms;
constexpr auto kWarningInterval = 10s;

// Silent connections make way first only while they hold over one place in this many. The last few
// may be clients whose first bytes are on their way.
constexpr int kSilentShare = 8;

std::string LastError() { return std::generic_category().message(errno); }

ino_t InodeOf(int fd) {
  struct stat file = {};
  return fstat(fd, &file) == 0 && S_ISSOCK(file.st_mode) ? file.st_ino : 0;
}

// A Unix socket does not tell, so its age stands in.
Clock::duration QuietTime(int fd, Clock::time_point since) {
  tcp_info info = {};
  socklen_t size = sizeof(info);
  if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return Clock::now() - since;
  return std::chrono::milliseconds(info.tcpi_last_data_recv);
}

}  // namespace

absl::Status Acceptor::Open(const std::string& address, int limit) {
  limit_ = limit;
  RETURN_IF_ERROR(listeners_.Open(address));
  epoll_ = Descriptor(epoll_create1(EPOLL_CLOEXEC));
  stop_event_ = Descriptor(eventfd(0, EFD_CLOEXEC));
  bool ready = epoll_.valid() && stop_event_.valid() && Watch(stop_event_.get(), EPOLLIN);
  for (const Descriptor& each : listeners_.sockets()) ready = ready && Watch(each.get(), EPOLLIN);
  return ready ? absl::OkStatus() : absl::UnavailableError(LastError());
}

void Acceptor::Start(Protocol protocol) {
  protocol_ = std::move(protocol);
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

void Acceptor::Close() {
  thread_ = {};
  protocol_ = {};
  listeners_.Close();
  silent_.clear();
  pulse_.Retire();
}

PortLevels Acceptor::levels() const {
  return {name_, open_, limit_, dropped_silent_, dropped_idle_, refused_};
}

bool Acceptor::Watch(int fd, uint32_t events) const {
  epoll_event event = {.events = events, .data = {.fd = fd}};
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) == 0;
}

void Acceptor::Run(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { eventfd_write(stop_event_.get(), 1); });
  std::array<epoll_event, 64> events;
  while (!stop.stop_requested()) {
    const int count = epoll_wait(epoll_.get(), events.data(), events.size(), kChoreInterval / 1ms);
    bool able = true;
    for (const epoll_event& event : std::span(events.data(), std::max(count, 0))) {
      const int fd = event.data.fd;
      const auto is_it = [fd](const Descriptor& listener) { return listener.get() == fd; };
      if (std::any_of(listeners_.sockets().begin(), listeners_.sockets().end(), is_it)) {
        able = Accept(fd);
      } else {
        HandOverIfSpoken(fd);
      }
    }
    // An interrupted wait, as after a suspension, has not shown who has spoken meanwhile.
    if (count >= 0 && Clock::now() >= next_chores_) DoChores();
    open_ = size();
    able ? pulse_.Beat() : std::this_thread::sleep_for(kAcceptRetryDelay);
  }
}

bool Acceptor::Accept(int listener) {
  Descriptor socket(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket.valid()) {
    // Other errors concern only that connection.
    if (errno != EMFILE && errno != ENFILE && errno != ENOBUFS && errno != ENOMEM) return true;
    if (const std::string cause = LastError(); Clock::now() >= next_warning_) {
      next_warning_ = After(kWarningInterval);
      Log(Level::kError, "cannot accept a connection: " + cause, {{"port", name_}});
    }
    if (DropOldestSilent()) return true;
    ListIdle();
    DropQuietest();
    return false;
  }
  const int fd = socket.get();
  served_.erase(fd);
  if (MakeRoom() && Watch(fd, EPOLLIN | EPOLLET)) {
    silent_.emplace(fd, Silent{std::move(socket), listener, Clock::now()});
  } else {
    ++refused_;
  }
  return true;
}

void Acceptor::HandOverIfSpoken(int fd) {
  const auto found = silent_.find(fd);
  if (found == silent_.end()) return;
  std::array<char, kOpeningBytes> opening;
  const ssize_t got = recv(fd, opening.data(), opening.size(), MSG_PEEK);
  if (got < 0 && errno == EAGAIN) return;
  if (got > 0 && !protocol_.has_spoken(std::string_view(opening.data(), got))) return;
  Silent connection = std::move(silent_.extract(found).mapped());
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr);
  if (got <= 0) return;
  served_[fd] = {InodeOf(fd), PeerPort(fd), connection.since};
  protocol_.serve(connection.listener, std::move(connection.socket));
}

bool Acceptor::MakeRoom() {
  if (size() < limit_) return true;
  if (Clock::now() >= idle_list_expires_ || (idle_.empty() && !all_busy_)) ListIdle();
  if (size() < limit_) return true;
  return std::ssize(silent_) > limit_ / kSilentShare ? DropOldestSilent() : DropQuietest();
}

bool Acceptor::DropOldestSilent() {
  if (silent_.empty()) return false;
  silent_.erase(std::min_element(silent_.begin(), silent_.end(),
                                 [](auto& a, auto& b) { return a.second.since < b.second.since; }));
  ++dropped_silent_;
  return true;
}

bool Acceptor::DropQuietest() {
  while (!idle_.empty()) {
    const auto connection = served_.extract(idle_.back());
    idle_.pop_back();
    if (connection.empty()) continue;
    // A copy cannot turn into another file between the check and the shutdown. With no descriptor
    // to spare for one, the original has to do.
    const Descriptor copy(fcntl(connection.key(), F_DUPFD_CLOEXEC, 0));
    const int fd = copy.valid() ? copy.get() : connection.key();
    if (InodeOf(fd) == connection.mapped().inode && shutdown(fd, SHUT_RDWR) == 0) ++dropped_idle_;
    return true;
  }
  return false;
}

void Acceptor::ForgetClosed() {
  std::erase_if(served_, [](const auto& each) { return InodeOf(each.first) != each.second.inode; });
}

void Acceptor::ListIdle() {
  ForgetClosed();
  const std::set<int> busy = protocol_.busy_peers();
  std::multimap<Clock::duration, int> by_quiet_time;
  for (const auto& [fd, connection] : served_) {
    if (busy.contains(connection.peer_port)) continue;
    by_quiet_time.emplace(QuietTime(fd, connection.since), fd);
  }
  idle_.clear();
  for (const auto& each : by_quiet_time) idle_.push_back(each.second);
  all_busy_ = idle_.empty() && size() >= limit_;
  idle_list_expires_ = After(kIdleListLifetime);
}

void Acceptor::DoChores() {
  const Clock::time_point now = Clock::now();
  next_chores_ = now + kChoreInterval;
  ForgetClosed();
  dropped_silent_ += static_cast<int64_t>(std::erase_if(
      silent_, [now](const auto& each) { return now - each.second.since > kHandshakeTimeout; }));
  const int64_t drops = dropped_silent_ + dropped_idle_ + refused_;
  if (drops == drops_logged_ || now < next_warning_) return;
  drops_logged_ = drops;
  next_warning_ = now + kWarningInterval;
  Log(Level::kWarning,
      absl::StrCat("connections dropped so far: ", dropped_silent_.load(), " silent, ",
                   dropped_idle_.load(), " idle and ", refused_.load(), " refused; ", size(),
                   " are open, and the limit is ", limit_),
      {{"port", name_}});
}

}  // namespace matlane::server
