// Resident tensors and programs through a real server, on any backend.

#include <thread>

#include "tests/server/gated_backend.h"
#include "tests/server/server_suite.h"
#include "tests/server/test_server.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

using Outcome = absl::StatusOr<Reply>;
using Operands = std::vector<Tensor>;

// Each case calls one operator on its operands, however they are held.
struct Case {
  const char* name;
  Operands operands;
  std::function<Outcome(const Client&, const Operands&, const CallOptions&)> call;
};

// Unsorted and with a duplicate, so that the server must put it in order.
SparseTensor Graph() {
  return Coo({4, 6}, {3, 0, 0, 2, 3, 0, 5, 1, 4, 2, 0, 1}, {1, 2, 3, 4, 5, 6});
}

std::vector<Case> Cases(const Client& client, Layout layout) {
  std::mt19937 random(3);
  const auto dense = [&](const Shape& shape) { return Random(shape, DType::kFloat32, random); };
  ConvertOptions to_layout = {.layout = layout};
  if (layout == Layout::kBsr || layout == Layout::kBsc) to_layout.blocksize = {2, 3};
  const Tensor converted = client.Convert(Graph(), to_layout).value().result();
  const Tensor graph = layout == Layout::kCoo ? Graph() : converted;
  const Tensor tiled = client.Convert(dense({6, 5}), {Layout::kNz}).value().result();
  const SparseTensor csr = Csr({1, 3}, {0, 2}, {2, 0}, {1, 2});
#define CALL(...) \
  [](const Client& c, const Operands& x, const CallOptions& o) { return c.__VA_ARGS__; }
  return {
      {"gemm",
       {dense({3, 6}), dense({6, 5}), dense({5}), Filled({}, 2)},
       CALL(Gemm(x[0], x[1], {.bias = x[2], .scale = x[3]}, o))},
      {"tiled gemm",
       {dense({3, 6}), tiled},
       CALL(Gemm(x[0], x[1], {.format_out = Layout::kZz}, o))},
      {"compressed gemm",
       {dense({3, 6}), Compress(dense({6, 5})).value()},
       CALL(Gemm(x[0], x[1], {}, o))},
      {"int32 gemm",
       {Filled({2, 2}, 3, DType::kInt32), Filled({2, 2}, 5, DType::kInt32)},
       CALL(Gemm(x[0], x[1], {.dst_dtype = DType::kFloat32}, o))},
      {"masked",
       {dense({4, 8}), dense({8, 6}), graph},
       CALL(MaskedMatmul(x[0], x[1], x[2], {.beta = 1}, o))},
      {"masked grad",
       {dense({4, 8}), dense({8, 6}), graph, dense({4, 6})},
       CALL(MaskedMatmulGrad(x[0], x[1], x[2], x[3], {}, o))},
      {"softmax of rows", {graph}, CALL(Softmax(x[0], -1, o))},
      {"softmax of columns", {graph}, CALL(Softmax(x[0], 0, o))},
      {"softmax grad", {graph, graph}, CALL(SoftmaxGrad(x[0], x[1], 0, o))},
      {"product", {graph, dense({6, 3})}, CALL(SparseMatmul(x[0], x[1], {}, o))},
      {"transposed product",
       {graph, dense({4, 3})},
       CALL(SparseMatmul(x[0], x[1], {.trans_a = true}, o))},
      {"product grad",
       {graph, dense({6, 3}), dense({4, 3})},
       CALL(SparseMatmulGrad(x[0], x[1], x[2], {}, o))},
      {"attention",
       {dense({4, 8}), dense({6, 8}), dense({6, 2}), graph,
        Dense({1, 6}, {1, 0, 1, 1, 1, 1}, DType::kBool)},
       CALL(SparseAttention(x[0], x[1], x[2], x[3], {.key_keep = x[4]}, o))},
      {"to dense", {graph}, CALL(Convert(x[0], {Layout::kDense}, o))},
      {"to csc", {graph}, CALL(Convert(x[0], {Layout::kCsc}, o))},
      {"from dense", {dense({3, 3})}, CALL(Convert(x[0], {Layout::kCsr}, o))},
      {"construct",
       {csr.compressed_indices, csr.plain_indices, csr.values},
       CALL(SparseCompressedTensor(x[0], x[1], x[2], {Layout::kCsr}, o))},
      {"add", {graph, graph}, CALL(Add(x[0], x[1], o))},
      {"reshape", {dense({2, 3})}, CALL(Reshape(x[0], {-1}, o))},
      {"values", {converted}, CALL(Values(x[0], o))},
      {"empty", {dense({0, 3})}, CALL(Gelu(x[0], o))},
  };
#undef CALL
}

// A handle whose elements a kernel wrote, which on a GPU leaves them there alone.
Tensor Computed(const Client& client, const Tensor& tensor) {
  if (tensor.dense() == nullptr && tensor.sparse() == nullptr) return client.Put(tensor).value();
  const Tensor wide = client.Convert(tensor, {.dtype = DType::kFloat64}).value().result();
  return client.Convert(wide, {.dtype = tensor.dtype()}, {.keep = true}).value().result();
}

void ExpectSame(const Client& client, const Outcome& actual, const Reply& expected) {
  ASSERT_OK(actual);
  ASSERT_EQ(actual->results.size(), expected.results.size());
  for (size_t i = 0; i < expected.results.size(); ++i) {
    const Tensor& result = actual->results[i];
    EXPECT_EQ(result.shape(), expected.results[i].shape());
    EXPECT_TRUE(Identical(result.local() ? result : client.Get(*result.handle()).value(),
                          expected.results[i]));
  }
}

TEST_P(ServerTest, EveryOperandMayBeResidentAndEveryResultKept) {
  const TestServer server(GetParam().make());
  const Client& client = server.client();
  for (const Layout layout :
       {Layout::kCoo, Layout::kCsr, Layout::kCsc, Layout::kBsr, Layout::kBsc}) {
    for (const Case& each : Cases(client, layout)) {
      SCOPED_TRACE(std::string(each.name) + " " + LayoutName(layout));
      const Reply expected = each.call(client, each.operands, {.reproducible = true}).value();
      Operands uploaded;
      Operands computed;
      for (const Tensor& operand : each.operands) {
        uploaded.emplace_back(client.Put(operand).value());
        computed.push_back(Computed(client, operand));
      }
      // The second use finds what the first derived.
      for (const bool keep : {false, true}) {
        ExpectSame(client, each.call(client, uploaded, {.reproducible = true, .keep = keep}),
                   expected);
        ExpectSame(client, each.call(client, computed, {.reproducible = true, .keep = !keep}),
                   expected);
      }
    }
  }
  server.AwaitMetric(kHostMemory, 0);
  server.AwaitMetric(kDeviceMemory, 0);
}

TEST_P(ServerTest, ReleasingAHandleThatACallUsesIsSafe) {
  auto backend = std::make_unique<GatedBackend>(GetParam().make());
  GatedBackend& gate = *backend;
  const TestServer server(std::move(backend));
  const Handle weights = server.client().Put(Filled({64, 64}, 2)).value();
  gate.SetOpen(false);
  const PendingReply running = server.client().async().Gemm(Filled({1, 64}, 3), weights);
  gate.AwaitBatchAtGate();
  EXPECT_OK(server.client().Release(weights));
  EXPECT_EQ(server.Metric("matlane_resident_tensors"), 0);
  EXPECT_EQ(server.Metric("matlane_resident_bytes") + server.Metric(kDeviceMemory), 64 * 64 * 4);
  gate.SetOpen(true);
  EXPECT_EQ(ValuesOf(running.Wait().value().result()), Numbers(64, 384));
  EXPECT_THAT(server.client().Gelu(weights), IsNotFound("a: the handle was released"));
  server.AwaitMetric(kHostMemory, 0);
}

TEST_P(ServerTest, GemmsOfManyClientsOnOneResidentBRunAsOneBatch) {
  auto backend = std::make_unique<GatedBackend>(GetParam().make());
  GatedBackend& gate = *backend;
  Config config = LoopbackConfig();
  // Less than B, which must not count for each call.
  config.batching.max_bytes = 256 << 10;
  const TestServer server(std::move(backend), config);
  const Handle weights = server.client().Put(Filled({512, 256}, 1)).value();
  gate.SetOpen(false);
  const PendingReply first = server.client().async().Relu(Filled({1}, 1));
  gate.AwaitBatchAtGate();
  constexpr int kClients = 8;
  std::vector<Client> clients;
  std::vector<PendingReply> calls;
  for (int id = 0; id < kClients; ++id) {
    const Client& client = clients.emplace_back(Client::Connect(server.address()).value());
    calls.push_back(
        client.async().Gemm(Filled({1, 512}, id), client.Borrow(weights.token).value()));
  }
  server.AwaitMetric("matlane_device_queue_depth", kClients);
  gate.SetOpen(true);
  for (int id = 0; id < kClients; ++id) {
    const Reply reply = calls[id].Wait().value();
    EXPECT_EQ(ValuesOf(reply.result()), Numbers(256, 512 * id));
    EXPECT_EQ(reply.batch_size, kClients);
  }
  clients.clear();
  EXPECT_OK(server.client().Get(weights));
}

// The same chain of operators, as a program or as one call after another.
template <typename Step>
std::vector<Tensor> Chain(const Step& step, const Tensor& x, const Tensor& w, const Tensor& graph) {
  const Tensor h = step([&](auto& ml) { return ml.Gemm(x, w); });
  const Tensor scores =
      step([&](auto& ml) { return ml.MaskedMatmul(h, h, graph, {.trans_y = true}); });
  const Tensor weights = step([&](auto& ml) { return ml.Softmax(scores); });
  const Tensor mixed = step([&](auto& ml) { return ml.SparseMatmul(weights, h); });
  // The host must read the operands of these, so a program is cut before each.
  const Tensor spelled_out = step([&](auto& ml) { return ml.Convert(weights, {Layout::kDense}); });
  const Tensor positive = step([&](auto& ml) { return ml.Relu(mixed); });
  const Tensor pruned = step([&](auto& ml) { return ml.Convert(positive, {Layout::kCsr}); });
  const Tensor kept = step([&](auto& ml) { return ml.Values(pruned); });
  // Smaller than the buffers that it may reuse.
  const Tensor flat = step([&](auto& ml) { return ml.Reshape(spelled_out, {2, -1}); });
  const Tensor narrow = step([&](auto& ml) { return ml.Gemm(flat, Filled({8, 3}, 1)); });
  const Tensor wide =
      step([&](auto& ml) { return ml.Gelu(step([&](auto& inner) { return inner.Gelu(h); })); });
  const Tensor last = step([&](auto& ml) { return ml.Gemm(wide, Filled({8, 3}, 1)); });
  return {weights, kept, narrow, last, last, h};
}

TEST_P(ServerTest, AProgramGivesWhatItsStepsGiveOneByOne) {
  const TestServer server(GetParam().make());
  const Client& client = server.client();
  std::mt19937 random(5);
  const Handle w = client.Put(Random({6, 8}, DType::kFloat32, random)).value();
  const SparseTensor graph = Csr({4, 4}, {0, 2, 2, 5, 6}, {3, 0, 0, 1, 2, 1}, Numbers(6, 1));
  Program program;
  const auto add_step = [&](const auto& call) -> Tensor { return call(program); };
  const std::vector<Tensor> outputs = Chain(add_step, program.Input(), w, graph);
  for (const bool keep : {false, true}) {
    const DenseTensor x = Random({4, 6}, DType::kFloat32, random);
    const auto call_now = [&](const auto& call) -> Tensor { return call(client).value().result(); };
    const Reply expected = {Chain(call_now, x, w, graph)};
    ExpectSame(client, client.Run(program, {x}, outputs, {.keep = keep}), expected);
    ExpectSame(client, client.async().Run(program, {x}, outputs, {.keep = keep}).Wait(), expected);
  }
}

TEST_P(ServerTest, AProgramNeedsMemoryOnlyForWhatIsLive) {
  Config config = LoopbackConfig();
  config.memory_limit = 8 << 20;
  const TestServer server(GetParam().make(), config);
  Program program;
  Tensor y = program.Input();
  // 16 MiB in all.
  for (int i = 0; i < 256; ++i) y = program.Add(y, Filled({}, 1));
  const absl::StatusOr<Reply> reply = server.client().Run(program, {Filled({1 << 14}, 2)}, {y});
  ASSERT_OK(reply);
  EXPECT_EQ(ValuesOf(reply->result()), Numbers(1 << 14, 258));
  EXPECT_EQ(server.Metric("matlane_batch_size_count"), 1);
}

}  // namespace
}  // namespace matlane::server
