// Bulk transfers over a plain socket, on loopback.

#ifndef MATLANE_BENCH_SERVICE_TCP_H_
#define MATLANE_BENCH_SERVICE_TCP_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "matlane/buffer.h"

namespace matlane::bench {

// Serves one TcpClient until it leaves.
absl::Status ServeTcp(const std::function<void(int port)>& on_listening);

class TcpClient {
 public:
  static absl::StatusOr<std::shared_ptr<TcpClient>> Connect(int port);
  explicit TcpClient(int socket) : socket_(socket) {}
  TcpClient(const TcpClient&) = delete;
  ~TcpClient();

  // Returns once the server has it all: in its last buffer if it still holds that, and otherwise in
  // a new one, allocated as Matlane's are.
  absl::Status Upload(const Buffer& source) const;
  // Fills `destination` with the last upload.
  absl::Status Download(const Buffer& destination) const;
  // Makes the server free its buffer.
  absl::Status Release() const;

 private:
  int socket_;
};

}  // namespace matlane::bench

#endif  // MATLANE_BENCH_SERVICE_TCP_H_
