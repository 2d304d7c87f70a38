#ifndef MATLANE_TESTS_CPP_CLIENT_RELAY_H_
#define MATLANE_TESTS_CPP_CLIENT_RELAY_H_

#include <atomic>
#include <cstdint>
#include <string>
#include <thread>

namespace matlane {

// Passes connections on to a port of 127.0.0.1, until it is frozen. It then behaves like a
// suspended server, for which the kernel still accepts connections and bytes.
class Relay {
 public:
  explicit Relay(const std::string& target);

  const std::string& address() const { return address_; }
  int connections() const { return connections_; }
  int64_t bytes_from_clients() const { return bytes_from_clients_; }
  void SetFrozen(bool frozen) { frozen_ = frozen; }

 private:
  void Work(const std::stop_token& stop, int listener, int target_port);

  std::string address_;
  std::atomic<int> connections_ = 0;
  std::atomic<int64_t> bytes_from_clients_ = 0;
  std::atomic<bool> frozen_ = false;
  std::jthread thread_;
};

}  // namespace matlane

#endif  // MATLANE_TESTS_CPP_CLIENT_RELAY_H_
