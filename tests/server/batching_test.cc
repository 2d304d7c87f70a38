// Batching with default settings and nothing staged: the device is kept busy by real work.

#include <latch>
#include <thread>

#include "kernels/cpu/cpu_backend.h"
#include "tests/server/test_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

TEST(BatchingTest, SmallGemmsKeptInFlightBehindLargeOnesFormBatches) {
  constexpr int kCallers = 64;
  constexpr int kCallsEach = 100;
  const TestServer server(kernels::NewCpuBackend(AvailableCores()));
  // Two callers, so that one large product is queued while the other runs.
  const DenseTensor large = Filled({1024, 4000}, 0, DType::kFloat16);
  const auto keep_busy = [&](const std::stop_token& stop) {
    const Client client = Client::Connect(server.address()).value();
    while (!stop.stop_requested()) EXPECT_OK(client.Gemm(large, large, {.trans_b = true}));
  };
  const std::jthread busy[] = {std::jthread(keep_busy), std::jthread(keep_busy)};

  std::vector<DenseTensor> operands;
  operands.reserve(kCallers);
  for (int id = 0; id < kCallers; ++id) operands.push_back(Filled({16, 16}, id));
  std::latch finished(kCallers);
  const std::function<void(int, int)> call = [&](int id, int left) {
    server.client().async().Gemm(operands[id], operands[1]).Then([&, id, left](const auto& reply) {
      EXPECT_TRUE(reply.ok() && ValuesOf(reply->result()) == Numbers(256, 16 * id));
      left > 1 ? call(id, left - 1) : finished.count_down();
    });
  };
  for (int id = 0; id < kCallers; ++id) call(id, kCallsEach);
  finished.wait();

  const double mean =
      server.Metric("matlane_batch_size_sum") / server.Metric("matlane_batch_size_count");
  std::cout << "mean of matlane_batch_size: " << mean << "\n";
  EXPECT_GE(mean, 4);
}

}  // namespace
}  // namespace matlane::server
