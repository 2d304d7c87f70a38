// Prepared programs and their batches through a real server, on any backend.

#include "tests/server/gated_backend.h"
#include "tests/server/server_suite.h"
#include "tests/server/test_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;

constexpr char kCachedRuns[] = R"(matlane_team_program_runs_total{graph="cached",team="default"})";

Numbers NumbersOf(const absl::StatusOr<Reply>& reply) { return ElementsOf(reply.value().result()); }

// relu(x w + 1) w, whose x has any number of rows.
struct TwoLayers {
  explicit TwoLayers(const Tensor& w) {
    const Tensor x = program.Input();
    y = program.Gemm(program.Relu(program.Add(program.Gemm(x, w), Filled({}, 1))), w);
  }

  Program program;
  Tensor y;
};

TEST_P(ServerTest, RunsOfOneProgramBatchAcrossClientsAndLengthsWithTheirOwnOutcomes) {
  for (const bool own_weights : {false, true}) {
    auto backend = std::make_unique<GatedBackend>(GetParam().make());
    GatedBackend& gate = *backend;
    gate.mutable_info().flops_per_second = gate.mutable_info().bytes_per_second = 1e12;
    const TestServer server(std::move(backend));
    const DenseTensor w = Filled({256, 256}, 1.0 / 256);
    const Handle shared = server.client().Put(w).value();
    gate.SetOpen(false);
    const PendingReply first = server.client().async().Relu(Filled({1}, 1));
    gate.AwaitBatchAtGate();

    constexpr int kClients = 6;
    std::vector<Client> clients;
    std::vector<Handle> weights;
    std::vector<PendingReply> runs;
    for (int id = 0; id < kClients; ++id) {
      const Client& client = clients.emplace_back(Client::Connect(server.address()).value());
      const TwoLayers model(weights.emplace_back(
          (own_weights ? client.Put(w) : client.Borrow(shared.token)).value()));
      runs.push_back(client.async().Run(model.program, {Filled({1 + id, 256}, id)}, {model.y}));
    }
    server.AwaitMetric("matlane_device_queue_depth", kClients);
    const TwoLayers model(shared);
    const AsyncClient others = server.client().async();
    EXPECT_THAT(others.Run(model.program, {Filled({2, 255}, 1)}, {model.y}).Wait(),
                IsInvalid("step 0"));
    EXPECT_THAT(
        others.Run(model.program, {Filled({2, 256}, 1)}, {model.y}, {.timeout = 20ms}).Wait(),
        HasError(absl::StatusCode::kDeadlineExceeded, ""));
    runs[0].Cancel();
    EXPECT_THAT(runs[0].Wait(), HasError(absl::StatusCode::kCancelled, ""));
    server.AwaitMetric("matlane_device_queue_depth", kClients - 1);

    gate.SetOpen(true);
    for (int id = 1; id < kClients; ++id) {
      const absl::StatusOr<Reply> reply = runs[id].Wait();
      EXPECT_EQ(NumbersOf(reply), Numbers((1 + id) * 256, id + 1));
      EXPECT_EQ(reply->batch_size, kClients - 1);
    }
  }
}

TEST_P(ServerTest, AGraphIsReusedForInputsOfTheSameShapesAndKeepsNoTensorAlive) {
  const TestServer server(GetParam().make());
  const Client& client = server.client();
  Program program;
  const Tensor x = program.Input();
  const Tensor w = program.Input();
  const Tensor y = program.SparseMatmul(program.Input(), program.Gemm(x, w));
  const Handle graph = client.Put(Csr({1, 2}, {0, 2}, {0, 1}, {1, 1})).value();
  for (const int width : {40, 50, 40, 50}) {
    const int value = 1 + static_cast<int>(server.Metric(kCachedRuns));
    const Handle weights = client.Put(Filled({3, width}, value)).value();
    EXPECT_EQ(NumbersOf(client.Run(program, {Filled({2, 3}, value), weights, graph}, {y})),
              Numbers(width, 6 * value * value));
    EXPECT_OK(client.Release(weights));
  }
  EXPECT_EQ(server.Metric(kCachedRuns), 2);
  EXPECT_OK(client.Release(graph));
  server.AwaitMetric("matlane_resident_bytes", 0);
  server.AwaitMetric(kDeviceMemory, 0);
  server.AwaitMetric(kHostMemory, server.Metric(kProgramCache));
}

TEST_P(ServerTest, AGraphIsNotReusedForOtherElementsThatItWasMadeFrom) {
  const TestServer server(GetParam().make());
  const Client& client = server.client();
  Program program;
  const Tensor a = program.Input();
  const Tensor b = program.Input();
  const Tensor scale = program.Input();
  const Tensor mask = program.Input();
  const Tensor v = program.Gemm(a, b, {.scale = scale});
  const Tensor y = program.SparseAttention(Filled({1, 1}, 0), Filled({2, 1}, 0), v, mask);
  for (const bool resident : {false, true}) {
    const auto held = [&](const Tensor& tensor) {
      return resident ? Tensor(client.Put(tensor).value()) : tensor;
    };
    const Tensor identity = held(Dense({2, 2}, {1, 0, 0, 1}));
    const Tensor matrix = held(Dense({2, 2}, {1, 2, 3, 4}));
    const Tensor one = held(Filled({}, 1));
    const Tensor first_key = held(Csr({1, 2}, {0, 1}, {0}, {1}));
    const Tensor both_keys = held(Csr({1, 2}, {0, 2}, {0, 1}, {1, 1}));
    const std::pair<std::vector<Tensor>, Numbers> runs[] = {
        {{matrix, matrix, one, first_key}, {7, 10}},
        {{identity, matrix, one, first_key}, {1, 2}},
        {{identity, matrix, held(Filled({}, 2)), first_key}, {2, 4}},
        {{identity, matrix, one, held(Csr({1, 2}, {0, 1}, {1}, {1}))}, {3, 4}},
        {{identity, matrix, one, both_keys}, {2, 3}},
        {{identity, matrix, one, held(Csr({1, 2}, {0, 2}, {0, 1}, {0, 1}))}, {3, 4}}};
    for (int round = 0; round < 2; ++round) {
      const double cached = server.Metric(kCachedRuns);
      for (const auto& [inputs, expected] : runs)
        EXPECT_EQ(NumbersOf(client.Run(program, inputs, {y})), expected);
      if (round == 1) {
        EXPECT_EQ(server.Metric(kCachedRuns) - cached, std::size(runs));
      }
    }
  }
}

TEST_P(ServerTest, AProgramMayHaveItsMostStepsAndManyCuts) {
  const TestServer server(GetParam().make());
  const int most = server.client().GetInfo()->max_program_steps;
  ASSERT_EQ(most, 16'384);
  Program program;
  const Tensor x = program.Input();
  Tensor y = x;
  // The host reads each scale.
  constexpr int kCuts = 200;
  for (int i = 0; i < kCuts; ++i) y = program.Gemm(y, x, {.scale = program.Reshape(y, {})});
  for (int i = 2 * kCuts; i < most; ++i) y = program.Add(y, x);
  EXPECT_EQ(NumbersOf(server.client().Run(program, {Filled({1, 1}, 1)}, {y})),
            Numbers(1, 1 + most - 2 * kCuts));
  EXPECT_EQ(server.Metric("matlane_batch_size_count"), kCuts);
}

}  // namespace
}  // namespace matlane::server
