#include "tests/server/server_suite.h"

#include <thread>

#include "tests/server/gated_backend.h"
#include "tests/server/test_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

// Starts a call that only caller `id` makes, and gives the values that it must return.
using Caller = std::pair<PendingReply, Numbers> (*)(const AsyncClient& client, int id);

std::pair<PendingReply, Numbers> EqualGemm(const AsyncClient& client, int id) {
  return {client.Gemm(Filled({16, 16}, id), Filled({16, 16}, 2)), Numbers(256, 32 * id)};
}

std::pair<PendingReply, Numbers> UnequalGemm(const AsyncClient& client, int id) {
  const int m = id % 5 + 1;
  const int k = id % 3 + 1;
  return {client.Gemm(Filled({m, k}, id), Filled({k, 4}, 1)), Numbers(m * 4, k * id)};
}

// One full row, of a length that depends on the caller.
SparseTensor Row(int length, double value) {
  Numbers columns;
  for (int i = 0; i < length; ++i) columns.push_back(i);
  return Csr({1, length}, {0, 1.0 * length}, columns, Numbers(length, value));
}

std::pair<PendingReply, Numbers> MaskedMatmul(const AsyncClient& client, int id) {
  const int n = id % 7 + 1;
  return {client.MaskedMatmul(Filled({1, 8}, id), Filled({8, n}, 1), Row(n, 0)),
          Numbers(n, 8 * id)};
}

std::pair<PendingReply, Numbers> Softmax(const AsyncClient& client, int id) {
  const int n = 1 << id % 5;
  return {client.Softmax(Row(n, id)), Numbers(n, 1.0 / n)};
}

std::pair<PendingReply, Numbers> SparseMatmul(const AsyncClient& client, int id) {
  const int k = id % 7 + 1;
  return {client.SparseMatmul(Row(k, id), Filled({k, 3}, 1)), Numbers(3, k * id)};
}

std::pair<PendingReply, Numbers> Attention(const AsyncClient& client, int id) {
  const int n = 1 << id % 4;
  return {
      client.SparseAttention(Filled({1, 4}, 0), Filled({n, 4}, 1), Filled({n, 2}, id), Row(n, 1)),
      Numbers(2, id)};
}

constexpr Caller kCallers[] = {EqualGemm, UnequalGemm,  MaskedMatmul,
                               Softmax,   SparseMatmul, Attention};

void ExpectRight(const std::pair<PendingReply, Numbers>& call) {
  const absl::StatusOr<Reply> reply = call.first.Wait();
  ASSERT_OK(reply);
  EXPECT_THAT(ValuesOf(reply->result()), testing::Pointwise(testing::FloatEq(), call.second));
}

TEST_P(ServerTest, CallsFromManyClientsBehindABusyDeviceRunAsOneBatch) {
  auto backend = std::make_unique<GatedBackend>(GetParam().make());
  GatedBackend& gate = *backend;
  const TestServer server(std::move(backend));
  std::vector<Client> clients;
  clients.reserve(4);
  for (int i = 0; i < 4; ++i) clients.push_back(Client::Connect(server.address()).value());

  constexpr int kCalls = 64;
  for (Caller caller : kCallers) {
    gate.SetOpen(false);
    const auto first = caller(server.client().async(), 0);
    gate.AwaitBatchAtGate();
    std::vector<std::pair<PendingReply, Numbers>> calls;
    for (int id = 1; id <= kCalls; ++id) calls.push_back(caller(clients[id % 4].async(), id));
    server.AwaitMetric("matlane_device_queue_depth", kCalls);
    gate.SetOpen(true);
    ExpectRight(first);
    for (const auto& call : calls) {
      ExpectRight(call);
      EXPECT_EQ(call.first.Wait().value().batch_size, kCalls);
    }
  }
  EXPECT_EQ(server.Metric("matlane_batch_size_count"), 2 * std::size(kCallers));
  EXPECT_EQ(server.Metric("matlane_batch_size_sum"), (kCalls + 1) * std::size(kCallers));
}

TEST_P(ServerTest, BadAndCancelledCallsDisturbNoOther) {
  const TestServer server(GetParam().make());
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&server, thread] {
      const Client client = Client::Connect(server.address()).value();
      for (int round = 0; round < 5; ++round) {
        std::vector<std::pair<PendingReply, Numbers>> calls;
        for (Caller caller : kCallers) {
          calls.push_back(caller(client.async(), 5 * thread + round));
          caller(client.async(), 1).first.Cancel();
        }
        EXPECT_THAT(client.Softmax(Csr({1, 2}, {0, 1}, {2}, {1})),
                    IsInvalid("x.plain_indices[0] is 2"));
        EXPECT_THAT(client.Gemm(Filled({1 << 24, 0}, 1), Filled({0, 1 << 24}, 1)),
                    IsExhausted("--memory-limit"));
        for (const auto& call : calls) ExpectRight(call);
      }
    });
  }
  threads.clear();
  server.AwaitMetric(kHostMemory, 0);
  EXPECT_TRUE(server.IsServing());
}

}  // namespace
}  // namespace matlane::server
