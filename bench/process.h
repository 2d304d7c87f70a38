#ifndef MATLANE_BENCH_PROCESS_H_
#define MATLANE_BENCH_PROCESS_H_

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace matlane::bench {

// A server in a child process. It ends with this object, or with the thread that started it.
class ServerProcess {
 public:
  // Waits until the command writes a line with `announcement` to stderr.
  static absl::StatusOr<std::unique_ptr<ServerProcess>> Start(
      std::vector<std::string> command,
      const std::string& announcement = "listening on 127.0.0.1:");
  // A CPU server without metrics, on a free port unless `port` is given.
  static absl::StatusOr<std::unique_ptr<ServerProcess>> StartMatlane(std::vector<std::string> flags,
                                                                     int port = 0);
  ServerProcess(const ServerProcess&) = delete;
  ~ServerProcess();

  pid_t id() const { return id_; }
  int port() const { return port_; }
  std::string address() const { return "127.0.0.1:" + std::to_string(port_); }

  // Gives its exit code, or minus the signal that ended it.
  int End(int signal);

  // A size from /proc/PID/status, such as VmRSS. 0 once it has ended.
  int64_t StatusBytes(const std::string& field) const;

 private:
  explicit ServerProcess(pid_t id) : id_(id) {}

  pid_t id_;
  int port_ = 0;
};

// A program that was built into the same folder as this one.
std::string SiblingProgram(const std::string& name);

}  // namespace matlane::bench

#endif  // MATLANE_BENCH_PROCESS_H_
