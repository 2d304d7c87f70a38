// Leases, preloading and programs' refusals.

#include <filesystem>
#include <fstream>

#include "matlane/v1/service.pb.h"
#include "proto/chunks.h"
#include "tensor/io/tensor_file.h"
#include "tests/server/cpu_server.h"
#include "tests/server/raw_stream.h"
#include "tests/server/test_server.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;

constexpr char kTensors[] = "matlane_resident_tensors";

// [[0, 2], [4, 0]], unsorted and with a duplicate.
SparseTensor Graph() { return Coo({2, 2}, {1, 0, 1, 0, 1, 0}, {1, 2, 3}); }

TEST(HandleTest, LivesAsLongAsACopyOrItsClient) {
  const TestServer server(NewCpu());
  std::optional<Client> client = Client::Connect(server.address()).value();
  std::optional<Handle> dropped = client->Put(Graph()).value();
  EXPECT_EQ(dropped->layout, Layout::kCoo);
  EXPECT_THAT(dropped->shape, ElementsAre(2, 2));
  EXPECT_EQ(dropped->nnz, 2);
  const Handle outliving = client->Put(Filled({3}, 1, DType::kInt8)).value();
  EXPECT_EQ(outliving.dtype, DType::kInt8);
  EXPECT_EQ(server.Metric(kTensors), 2);
  dropped.reset();
  server.AwaitMetric(kTensors, 1);
  client.reset();
  EXPECT_EQ(server.Metric(kTensors), 0);
  server.AwaitMetric(kHostMemory, 0);
}

TEST(HandleTest, ALeaseLapsesUnlessItsClientRenewsIt) {
  Config config = LoopbackConfig();
  config.lease = 1500ms;
  const TestServer server(NewCpu(), config);
  const Handle renewed = server.client().Put(Filled({1}, 7)).value();
  // Each is made after the one before has lapsed, so the first outlives two leases.
  for (int lapsed = 1; lapsed <= 2; ++lapsed) {
    RawStream upload(server, "Upload");
    upload.Write(OutlineMessage(Filled({0}, 0)).ToString());
    upload.CloseWriting();
    const std::string token = upload.Read<v1::ResidentTensor>().value().handle();
    ASSERT_OK(upload.Finish());
    server.AwaitMetric("matlane_lapsed_leases_total", lapsed);
    EXPECT_THAT(server.client().Borrow(token), IsNotFound("its lease lapsed"));
  }
  EXPECT_THAT(ValuesOf(server.client().Get(renewed).value()), ElementsAre(7));
}

TEST(HandleTest, AnUnknownOneIsRefusedWithTheReason) {
  const TestServer server(NewCpu());
  const TestServer other(NewCpu());
  const Handle foreign = other.client().Put(Filled({1}, 1)).value();
  const absl::Status status = server.client().async().Gelu(foreign).Wait().status();
  EXPECT_THAT(status, IsNotFound("a: the handle is from another replica"));
  EXPECT_THAT(status.ToString(), Not(testing::HasSubstr(foreign.token)));
  EXPECT_THAT(server.client().Borrow("mine"), IsNotFound("not one that Matlane gave out"));
  EXPECT_THAT(server.client().Preloaded("a\nb"), IsNotFound("named \"a\\nb\""));
  EXPECT_THAT(server.client().Preloaded(std::string(255, 'a') + "\u00e9"),
              IsNotFound("such length"));
}

TEST(HandleTest, ASparseTensorIsCheckedOnArrivalAndAnalysedOnce) {
  const TestServer server(NewCpu());
  const Client& client = server.client();
  EXPECT_THAT(client.Put(Csr({1, 2}, {0, 1}, {2}, {1})), IsInvalid("plain_indices[0] is 2"));
  const Handle graph = client.Put(Graph()).value();
  const auto bytes_after = [&](bool transposed) {
    EXPECT_OK(client.SparseMatmul(graph, Filled({2, 1}, 1), {.trans_a = transposed}));
    return client.GetInfo()->resident_bytes;
  };
  const int64_t uploaded = client.GetInfo()->resident_bytes;
  const int64_t with_pattern = bytes_after(false);
  const int64_t with_transpose = bytes_after(true);
  EXPECT_GT(with_pattern, uploaded);
  EXPECT_GT(with_transpose, with_pattern);
  EXPECT_EQ(bytes_after(false), with_transpose);
  EXPECT_EQ(bytes_after(true), with_transpose);
}

TEST(HandleTest, ResidentTensorsLeaveRoomForCalls) {
  Config config = LoopbackConfig();
  config.memory_limit = 16 << 20;
  const TestServer server(NewCpu(), config);
  const Client& client = server.client();
  const Handle most = client.Put(Filled({11 << 20}, 1, DType::kInt8)).value();
  const DenseTensor more = Filled({1 << 18}, 1);
  const auto refused = IsExhausted("resident tensors may take 12 MiB and already hold 11 MiB");
  EXPECT_THAT(client.Put(more), refused);
  EXPECT_THAT(client.Relu(more, 0, {.keep = true}), refused);
  EXPECT_OK(client.Relu(more));
  EXPECT_OK(client.Release(most));
  EXPECT_OK(client.Put(more));
}

TEST(HandleTest, LargeOperandsAndResultsUseTheCallsShare) {
  Config config = LoopbackConfig();
  config.memory_limit = 16 << 20;
  config.max_message_size = 256 << 10;
  const TestServer server(NewCpu(), config);
  const Handle most = server.client().Put(Filled({(12 << 20) - 8192}, 1, DType::kInt8)).value();
  const DenseTensor x = Filled({1 << 18}, 1);
  EXPECT_TRUE(Identical(server.client().Relu(x).value().result(), x));
}

void Save(const std::string& path, const Tensor& tensor) {
  ASSERT_OK(io::WriteTensors(std::span(&path, 1), std::span(&tensor, 1)));
}

TEST(PreloadTest, FollowsItsFolder) {
  const ScratchFolder folder;
  Save(folder / "w.npy", Filled({1, 1}, 2));
  Save(folder / "graph.safetensors", Graph());
  std::ofstream(folder / "README.md") << "not a tensor";
  Config config = LoopbackConfig();
  config.preload = folder / "";
  const TestServer server(NewCpu(), config);
  const Client& client = server.client();
  EXPECT_THAT(client.GetInfo()->preloaded, ElementsAre("graph", "w"));
  EXPECT_EQ(client.Preloaded("graph")->nnz, 2);
  const Handle w = client.Preloaded("w").value();
  const auto squared = [&] {
    const Handle newest = client.Preloaded("w").value();
    return ValuesOf(client.Gemm(newest, newest).value().result())[0];
  };
  EXPECT_EQ(squared(), 4);
  EXPECT_THAT(client.Release(w), IsInvalid("preloaded"));

  std::ofstream(folder / "w.npy") << "broken";
  Await([&] { return server.Metric("matlane_reload_failures_total") > 0; });
  EXPECT_EQ(squared(), 4);
  Save(folder / "w.npy", Filled({1, 1}, 3));
  Await([&] { return squared() == 9; });
  EXPECT_THAT(ValuesOf(client.Gemm(w, w).value().result()), ElementsAre(4));
  std::filesystem::remove(folder / "graph.safetensors");
  server.AwaitMetric(kTensors, 1);
}

TEST(PreloadTest, NamesEachTensorOfAFileOfSeveral) {
  const ScratchFolder folder;
  const std::string header = R"({"a": {"dtype": "I8", "shape": [], "data_offsets": [0, 1]},
                                 "a/b": {"dtype": "I8", "shape": [], "data_offsets": [1, 2]}})";
  std::ofstream(folder / "model.safetensors")
      << static_cast<char>(header.size()) << std::string(7, 0) << header << "\1\2";
  Config config = LoopbackConfig();
  config.preload = folder / "";
  const TestServer server(NewCpu(), config);
  const Client& client = server.client();
  EXPECT_THAT(ValuesOf(client.Get(client.Preloaded("model/a").value()).value()), ElementsAre(1));
  EXPECT_THAT(ValuesOf(client.Get(client.Preloaded("model/a/b").value()).value()), ElementsAre(2));
}

TEST(PreloadTest, ABadFolderStopsTheStart) {
  const ScratchFolder folder;
  Config config = LoopbackConfig();
  config.preload = folder / "absent";
  EXPECT_THAT(Server::Start(config, NewCpu()), IsInvalid("absent: No such file"));
  config.preload = folder / "";
  Save(folder / "w.npy", Filled({1, 1}, 2));
  Save(folder / "w.mtx", Filled({1, 1}, 2));
  EXPECT_THAT(Server::Start(config, NewCpu()), IsInvalid("already gives a tensor named \"w\""));
  std::filesystem::rename(folder / "w.mtx", folder / "caf\xe9.mtx");
  EXPECT_THAT(Server::Start(config, NewCpu()), IsInvalid("name is not UTF-8"));
}

TEST(ProgramTest, IsCheckedWholeBeforeAnyOfItRuns) {
  const TestServer server(NewCpu());
  const Client& client = server.client();
  const DenseTensor x = Filled({2, 2}, 1);
  Program program;
  const Tensor y = program.Gelu(program.Input());
  const Tensor past_a_cut = program.Convert(program.Relu(Graph()), {Layout::kDense});
  const Tensor z = program.Gemm(past_a_cut, Filled({3, 3}, 1), {}, {.name = "projection"});
  EXPECT_THAT(client.Run(program, {x}, {y, z}),
              IsInvalid("step 3 (Gemm \"projection\"): a has shape [2, 2] and b has shape [3, 3]"));
  EXPECT_THAT(client.Run(program, {}, {y}), IsInvalid("takes 1 inputs, but was given 0"));

  Program other;
  const StepResults only = other.Gelu(x);
  EXPECT_THAT(client.Run(other, {}, {only[1]}), IsInvalid("step 0 (Elementwise) has no result 1"));
  EXPECT_THAT(client.Run(other, {}, {}), IsInvalid("no outputs"));
  EXPECT_THAT(client.Run(other, {}, {x}), IsInvalid("outputs[0] must be a step's result"));
  EXPECT_THAT(client.Run(other, {}, {y}), IsInvalid("a value of another program"));
  EXPECT_THAT(client.Gelu(y), IsInvalid("a refers to a program's value"));
  for (int i = 0; i < 16384; ++i) other.Gelu(x);
  EXPECT_THAT(client.Run(other, {}, {only}), IsExhausted("16385 steps; the limit is 16384"));
  EXPECT_EQ(server.Metric("matlane_batch_size_count"), 0);
  server.AwaitMetric(kHostMemory, server.Metric(kProgramCache));
}

TEST(ProgramTest, AStepMayReferOnlyToWhatExists) {
  const TestServer server(NewCpu());
  const auto run = [&](const std::string& operand) {
    const std::string json =
        R"({"outputs": [{"step_result": {}}], "steps": [{"values": {"x": )" + operand + "}}]}";
    return server.RawCall("/matlane.v1.TensorService/RunProgram",
                          FromJson<v1::RunProgramRequest>(json));
  };
  EXPECT_THAT(run(R"({"step_result": {"step": 0}})"), IsInvalid("x refers to step 0, but 0 come"));
  EXPECT_THAT(run(R"({"step_result": {"step": -1}})"), IsInvalid("x refers to step -1"));
  EXPECT_THAT(run(R"({"input": 0})"),
              IsInvalid("x refers to input 0, but the program was given 0"));
  EXPECT_THAT(run("{}"), IsInvalid("step 0 (Values): x is missing"));
}

TEST(ProgramTest, WhatStandsInWhileCheckingRefusesNothing) {
  const TestServer server(NewCpu());
  Program program;
  const Tensor dense = program.Convert(program.Relu(Graph()), {Layout::kDense});
  const Tensor sum = program.Add(program.Convert(dense, {Layout::kCoo}), Graph());
  const absl::StatusOr<Reply> reply = server.client().Run(program, {}, {sum});
  ASSERT_OK(reply);
  EXPECT_THAT(ValuesOf(reply->result()), ElementsAre(4, 8));
}

TEST(ProgramTest, AGradientStepGivesAllItsResults) {
  const TestServer server(NewCpu());
  Program program;
  const StepResults gradients =
      program.SparseMatmulGrad(Graph(), Dense({2, 1}, {10, 100}), program.Relu(Filled({2, 1}, 1)));
  const Reply reply = server.client().Run(program, {}, {gradients[1], gradients[0]}).value();
  EXPECT_THAT(ValuesOf(reply.results[0]), ElementsAre(4, 2));
  EXPECT_THAT(ValuesOf(reply.results[1]), ElementsAre(100, 10));
}

}  // namespace
}  // namespace matlane::server
