#ifndef MATLANE_TESTS_CPP_CLIENT_FAKE_SERVICE_H_
#define MATLANE_TESTS_CPP_CLIENT_FAKE_SERVICE_H_

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace matlane {

// A gRPC server on loopback. It answers each message of a call, until the client has no more or an
// answer is an error.
class FakeService {
 public:
  // Called on gRPC's threads, with a method's name, such as "GetInfo", and a message's bytes.
  using Answer = std::function<absl::StatusOr<std::string>(const std::string& method,
                                                           const std::string& request)>;

  explicit FakeService(Answer answer);
  ~FakeService();

  const std::string& address() const { return address_; }

 private:
  struct Server;
  std::string address_;
  std::unique_ptr<Server> server_;
};

}  // namespace matlane

#endif  // MATLANE_TESTS_CPP_CLIENT_FAKE_SERVICE_H_
