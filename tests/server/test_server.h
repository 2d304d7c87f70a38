#ifndef MATLANE_TESTS_SERVER_TEST_SERVER_H_
#define MATLANE_TESTS_SERVER_TEST_SERVER_H_

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "matlane/client.h"
#include "server/server.h"

namespace matlane::server {

inline constexpr char kHostMemory[] = "matlane_memory_in_use_bytes{memory=\"host\"}";
inline constexpr char kDeviceMemory[] = "matlane_memory_in_use_bytes{memory=\"device\"}";

inline constexpr char kProgramCache[] = "matlane_team_program_cache_bytes{team=\"default\"}";

inline const ConnectOptions kNoRetries = {.retry_for = {}};

// Polls until the condition holds. The test fails if that takes a minute.
void Await(const std::function<bool()>& condition);

// Default settings, on free loopback ports. MATLANE_TEST_WITHOUT_LANES turns lanes off.
Config LoopbackConfig();
// For a test of gRPC itself.
Config WithoutLanes(Config config = LoopbackConfig());

// A real server on loopback, with a client.
class TestServer {
 public:
  explicit TestServer(std::unique_ptr<kernels::Backend> backend,
                      const Config& config = LoopbackConfig(),
                      const ConnectOptions& options = kNoRetries);

  ~TestServer();

  // As on SIGTERM. The client stays.
  void Stop();

  const std::string& address() const { return address_; }
  const Client& client() const { return *client_; }
  bool device_failed() const { return device_failed_; }

  // A sample from /metrics, by its name and labels as they are printed.
  double Metric(const std::string& sample) const;
  // Scrapes until the sample has the value.
  void AwaitMetric(const std::string& sample, double value) const;

  // A unary call as a stock client makes it, declaring no size unless given one.
  absl::StatusOr<std::string> RawCall(const std::string& path, const std::string& request,
                                      const std::string& declared_size = "",
                                      const std::string& token = "") const;

  // Asks the standard health service.
  bool IsServing(const std::string& service = "") const;

 private:
  std::atomic<bool> device_failed_ = false;
  std::unique_ptr<Server> server_;
  const std::string address_ = server_->address();
  const int metrics_port_ = server_->metrics_port();
  std::optional<Client> client_;
};

}  // namespace matlane::server

#endif  // MATLANE_TESTS_SERVER_TEST_SERVER_H_
