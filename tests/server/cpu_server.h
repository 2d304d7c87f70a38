// For tests of the server itself, which need no particular backend.

#ifndef MATLANE_TESTS_SERVER_CPU_SERVER_H_
#define MATLANE_TESTS_SERVER_CPU_SERVER_H_

#include <memory>
#include <optional>
#include <string>

#include "google/protobuf/util/json_util.h"
#include "gtest/gtest.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/server/gated_backend.h"
#include "tests/server/test_server.h"
#include "tests/support/tensors.h"

namespace matlane::server {

inline std::unique_ptr<kernels::Backend> NewCpu() { return kernels::NewCpuBackend(2); }

// A message's bytes.
template <typename Message>
std::string FromJson(const std::string& json) {
  Message message;
  EXPECT_TRUE(google::protobuf::util::JsonStringToMessage(json, &message).ok()) << json;
  return message.SerializeAsString();
}

// A server whose device is busy with a first call, until its gate opens.
struct BusyServer {
  explicit BusyServer(const Config& config = LoopbackConfig(),
                      const ConnectOptions& options = kNoRetries)
      : gate(new GatedBackend(NewCpu())),
        server(std::unique_ptr<kernels::Backend>(gate), config, options) {
    gate->SetOpen(false);
    first = server.client().async().Gemm(Filled({1, 1}, 1), Filled({1, 1}, 1));
    gate->AwaitBatchAtGate();
  }
  ~BusyServer() {
    if (gate != nullptr) gate->SetOpen(true);
  }

  // Set it to null after stopping the server.
  GatedBackend* gate;
  TestServer server;
  std::optional<PendingReply> first;
};

}  // namespace matlane::server

#endif  // MATLANE_TESTS_SERVER_CPU_SERVER_H_
