#ifndef MATLANE_SERVER_ACCESS_ACCEPTOR_H_
#define MATLANE_SERVER_ACCESS_ACCEPTOR_H_

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "base/clock.h"
#include "server/access/listening_sockets.h"
#include "server/observe/metrics.h"
#include "server/observe/watchdog.h"

namespace matlane::server {

// How long a new connection may take to begin speaking, and then to finish its handshake.
inline constexpr std::chrono::seconds kHandshakeTimeout(10);

// Accepts one address's connections on a thread of its own, and bounds their number. gRPC's own
// listener has no bound, and stops for good once the process has run out of descriptors.
//
// At the limit, a new connection takes the place of one that has never spoken, or else of the one
// that has been quiet longest and has no call under way. It is refused only if all have calls.
class Acceptor {
 public:
  // Called on the acceptor's thread.
  struct Protocol {
    // Whether these first bytes are enough to begin serving.
    std::function<bool(std::string_view)> has_spoken = [](std::string_view) { return true; };
    // Takes over a non-blocking connection, none of whose bytes has been read.
    std::function<void(int listener, Descriptor connection)> serve;
    // The PeerPort of each connection with a call under way.
    std::function<std::set<int>()> busy_peers = [] { return std::set<int>(); };
  };

  // The most that `has_spoken` is shown.
  static constexpr size_t kOpeningBytes = 16 << 10;

  // `name` labels its metrics and log lines.
  explicit Acceptor(std::string name) : name_(std::move(name)) {}

  // Connections wait until Start. See ListeningSockets::Open.
  absl::Status Open(const std::string& address, int limit);
  void Start(Protocol protocol);
  // Leaves alone the connections that it has handed over.
  void Close();

  const std::string& address() const { return listeners_.address(); }
  int port() const { return listeners_.port(); }

  // These two are thread-safe.
  PortLevels levels() const;
  // For the watchdog. An acceptor that has no descriptor to accept with does not advance.
  bool Advanced() { return pulse_.Take(); }

 private:
  struct Silent {
    Descriptor socket;
    int listener;
    Clock::time_point since;
  };
  // Whoever serves it closes it without notice. Its descriptor then has another inode, or none.
  struct Served {
    ino_t inode;
    int peer_port;
    Clock::time_point since;
  };

  void Run(const std::stop_token& stop);
  bool Watch(int fd, uint32_t events) const;
  // False if the process is out of descriptors or memory.
  bool Accept(int listener);
  void HandOverIfSpoken(int fd);
  bool MakeRoom();
  bool DropOldestSilent();
  bool DropQuietest();
  void ForgetClosed();
  void ListIdle();
  void DoChores();
  int64_t size() const { return std::ssize(silent_) + std::ssize(served_); }

  const std::string name_;
  int limit_ = 0;
  ListeningSockets listeners_;
  Descriptor epoll_;
  Descriptor stop_event_;

  // These belong to the thread. The maps are by descriptor.
  Protocol protocol_;
  std::map<int, Silent> silent_;
  std::map<int, Served> served_;
  // Of served_, with the quietest last.
  std::vector<int> idle_;
  bool all_busy_ = false;
  Clock::time_point idle_list_expires_;
  Clock::time_point next_chores_;
  Clock::time_point next_warning_;
  int64_t drops_logged_ = 0;

  Pulse pulse_;
  std::atomic<int64_t> open_ = 0;
  std::atomic<int64_t> dropped_silent_ = 0;
  std::atomic<int64_t> dropped_idle_ = 0;
  std::atomic<int64_t> refused_ = 0;
  std::jthread thread_;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_ACCESS_ACCEPTOR_H_
