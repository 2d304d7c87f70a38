// How the CLI reaches a server, uses what it holds, and puts it under load.

#include <fstream>
#include <nlohmann/json.hpp>

#include "kernels/reference/reference_backend.h"
#include "tests/client/cli_runner.h"
#include "tests/server/gated_backend.h"
#include "tests/server/test_server.h"
#include "tests/support/tensors.h"

namespace matlane::server {
namespace {

using enum DType;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;

class CliServerTest : public CliRunner {
 protected:
  void Start() {
    auto backend = std::make_unique<GatedBackend>(kernels::NewReferenceBackend());
    backend_ = backend.get();
    server_ = Server::Start(config_, std::move(backend), [] {}).value();
    address_ = server_->address();
  }

  void Preload(const std::string& file, const Tensor& tensor) {
    config_.preload = folder_ / "preload";
    std::filesystem::create_directory(config_.preload);
    Save("preload/" + file, tensor);
  }

  // NAME.pem and NAME.key, for the host NAME.
  void MakeCertificate(const std::string& name) {
    ASSERT_THAT(
        Shell("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=" +
              name + " -addext subjectAltName=DNS:" + name + " -keyout " + name + ".key -out " +
              name + ".pem"),
        Pair(0, testing::_));
  }

  nlohmann::json LoadTest(const std::string& flags, int exit_code = 0) {
    const auto [code, output] = Run("load-test --json --duration 50ms " + flags);
    EXPECT_EQ(code, exit_code) << output;
    return nlohmann::json::parse(output.substr(0, output.find('\n')));
  }

  Config config_ = {.listen = "127.0.0.1:0", .metrics_listen = "off"};
  GatedBackend* backend_ = nullptr;
  std::unique_ptr<Server> server_;
};

TEST_F(CliServerTest, PreloadedOperandsActAsTheirFilesDo) {
  Preload("w.npy", Dense({2, 1}, {10, 1}, kFloat16));
  Preload("bias.npy", Vector({0.5}, kFloat64));
  Preload("graph.mtx", Csr({2, 2}, {0, 2, 2}, {0, 1}, {3, 3}, kInt64));
  Save("x.npy", Dense({2, 2}, {1, 2, 3, 4}, kFloat16));
  Save("bytes.npy", Dense({1, 1}, {2}, kInt8));
  Start();
  EXPECT_THAT(Run("gemm x.npy preloaded:w --bias preloaded:bias"),
              Pair(0, "dense float16 [2, 1]\n12.5\n34.5\n"));
  EXPECT_THAT(Run("sparse-matmul preloaded:graph preloaded:w"),
              Pair(0, "dense float16 [2, 1]\n33\n0\n"));
  EXPECT_THAT(Run("sparse-attention x.npy x.npy x.npy preloaded:graph --heads 1 --scale 0"),
              Pair(0, "dense float16 [2, 2]\n2 3\n0 0\n"));
  EXPECT_THAT(Run("softmax preloaded:graph"),
              Pair(0, HasSubstr("float64 [2, 2], nnz 2\n[0, 0] 0.5\n")));
  EXPECT_THAT(Run("show preloaded:w"), Pair(0, HasSubstr("min 1, max 10")));
  EXPECT_THAT(Run("gemm bytes.npy bytes.npy preloaded:bias --dst-dtype int32"),
              Pair(1, HasSubstr("which int32 cannot hold")));
  EXPECT_THAT(Run("gemm x.npy preloaded:absent"), Pair(1, HasSubstr("absent")));
  EXPECT_THAT(Run("info"),
              Pair(0, AllOf(HasSubstr("lease          60 s\n"), HasSubstr("max steps      16384\n"),
                            HasSubstr("preloaded      graph\npreloaded      w\n"))));
}

TEST_F(CliServerTest, FilesMayBeLargerThanAMessage) {
  config_.max_message_size = 4096;
  Start();
  std::mt19937 random;
  const Tensor x = Save("x.npz", Random({100, 100}, kFloat32, random));
  ASSERT_THAT(Run("multiply x.npz 1 -o y.npy"), Pair(0, HasSubstr("y.npy: dense float32")));
  EXPECT_TRUE(Identical(io::ReadTensor(folder_ / "y.npy").value(), x));
}

TEST_F(CliServerTest, TheTokenComesFromAFileOrTheEnvironment) {
  const std::string token = "0123456789abcdef";
  config_.token_file = folder_ / "teams.json";
  std::ofstream(config_.token_file)
      << R"({"teams": [{"name": "a", "tokens": [")" << token << "\"]}]}";
  std::ofstream(folder_ / "token") << "\xEF\xBB\xBF" << token << "\r\n";
  std::ofstream(folder_ / "empty") << "\n";
  Start();
  const auto answers = Pair(0, HasSubstr("reference"));
  EXPECT_THAT(Run("info"), Pair(1, HasSubstr("token")));
  EXPECT_THAT(Run("info", "MATLANE_TOKEN=" + token), answers);
  EXPECT_THAT(Run("info --token-file token", "MATLANE_TOKEN=wrong"), answers);
  EXPECT_THAT(Run("info", "MATLANE_CLIENT_TOKEN_FILE=token"), answers);
  EXPECT_THAT(Run("info --token-file teams.json"),
              Pair(1, AllOf(HasSubstr("one token"), Not(HasSubstr(token)))));
  EXPECT_THAT(Run("info --token-file empty"), Pair(1, HasSubstr("empty: it must hold one token")));
  EXPECT_THAT(Run("info --token-file absent"), Pair(1, HasSubstr("absent: No such file")));
  EXPECT_THAT(Run("health"), Pair(0, "SERVING\n"));
}

TEST_F(CliServerTest, MutualTls) {
  MakeCertificate("server");
  MakeCertificate("client");
  config_.tls_cert = folder_ / "server.pem";
  config_.tls_key = folder_ / "server.key";
  config_.tls_client_ca = folder_ / "client.pem";
  Start();
  const std::string trust = " --tls-ca server.pem --tls-server-name server";
  const std::string identity = " --tls-cert client.pem --tls-key client.key";
  const std::string both = trust + identity;
  const std::string variables =
      "MATLANE_TLS_CA=server.pem MATLANE_TLS_SERVER_NAME=server "
      "MATLANE_CLIENT_TLS_CERT=client.pem MATLANE_CLIENT_TLS_KEY=client.key";
  for (const auto& [command, answer] : {std::pair("info", "reference"), {"health", "SERVING"}}) {
    EXPECT_THAT(Run(command + both), Pair(0, HasSubstr(answer)));
    EXPECT_THAT(Run(command, variables), Pair(0, HasSubstr(answer)));
    for (const std::string& flags :
         {std::string(), trust, identity, " --tls-ca server.pem" + identity}) {
      EXPECT_THAT(Run(command + flags), Pair(1, HasSubstr(address_))) << flags;
    }
  }
  EXPECT_THAT(Run("info --tls-ca absent.pem"),
              Pair(1, HasSubstr("absent.pem is not a readable PEM")));
}

TEST_F(CliServerTest, HealthSucceedsOnlyWhileTheServerServes) {
  EXPECT_THAT(Run("health"), Pair(1, HasSubstr("unix:absent.sock")));
  Start();
  // As in the server's container, where its own variables are set.
  EXPECT_THAT(
      Run("health", "MATLANE_TLS_CERT=a MATLANE_TLS_KEY=b MATLANE_TOKEN_FILE=c MATLANE_TLS=0"),
      Pair(0, "SERVING\n"));
  EXPECT_THAT(Run("health --tls"), Pair(1, HasSubstr(address_)));
  EXPECT_THAT(Run("health", "MATLANE_TLS=1"), Pair(1, HasSubstr(address_)));
  EXPECT_THAT(Run("health", "MATLANE_RETRY_FOR=5"), Pair(2, HasSubstr("a time with a unit")));
  backend_->Fail(absl::InternalError("the card is gone"));
  EXPECT_THAT(Run("gelu 1 --retry-for 0"), Pair(1, HasSubstr("the card is gone")));
  EXPECT_THAT(Run("health"), Pair(1, HasSubstr("is not serving")));
}

TEST_F(CliServerTest, EveryKindOfLoadGivesRightResults) {
  // Sums of these are rounded.
  Numbers thirds(12);
  for (size_t i = 0; i < thirds.size(); ++i) thirds[i] = (i + 1) / 3.0;
  Preload("w.npy", Dense({4, 3}, thirds));
  Start();
  for (const char* flags :
       {"", "--callers 1 --shape 3,5,7 --dtype bfloat16",
        "--streamed --callers 100 --dtype int8 --resident", "--rate 1000 --dtype float64",
        "--density 0.2 --shape 9,4,50 --dtype float16 --streamed", "--preloaded w --shape 2",
        "--preloaded w --density 0.5"}) {
    SCOPED_TRACE(flags);
    const nlohmann::json report = LoadTest(flags);
    EXPECT_EQ(report["errors"], nlohmann::json::object());
    EXPECT_GE(report["seconds"], 0.05);
    const double rate = report["succeeded"].get<double>() / report["seconds"].get<double>();
    EXPECT_NEAR(report["calls_per_second"], rate, rate * 1e-4);
    EXPECT_GT(report["p50_seconds"], 0);
    EXPECT_GE(report["p99_seconds"], report["p50_seconds"]);
    EXPECT_GE(report["mean_batch_size"], 1);
  }
  EXPECT_THAT(Run("load-test --duration 10ms --callers 1 --resident"),
              Pair(0, AllOf(HasSubstr("b resident\n"), HasSubstr("mean batch  1.00\n"))));
}

TEST_F(CliServerTest, ALoadTestOfAStuckServerEndsAndCountsItsErrors) {
  Start();
  backend_->SetOpen(false);
  for (const std::string flags : {"--callers 2", "--streamed", "--rate 100"}) {
    const nlohmann::json report = LoadTest("--timeout 20ms " + flags, 1);
    EXPECT_GT(report["failed"], 0);
    EXPECT_EQ(report["errors"], nlohmann::json({{"DEADLINE_EXCEEDED", report["failed"]}}));
    EXPECT_EQ(report["p50_seconds"], nullptr);
  }
  backend_->SetOpen(true);
}

TEST_F(CliServerTest, ABadLoadIsRefused) {
  Start();
  for (const auto& [flags, cause] : {std::pair("--callers 0", "from 1 to 1024"),
                                     {"--rate nan", "above 0"},
                                     {"--rate 5 --callers 2", "left out"},
                                     {"--duration inf", "at most 24h"},
                                     {"--duration 5", "a time with a unit"},
                                     {"--shape 1,2", "M,N,K"},
                                     {"--shape 0,1,1", "at least 1"},
                                     {"--shape 1,9223372036854775807,2", "too large"},
                                     {"--density 2", "at most 1"},
                                     {"--dtype bool", "a float type or int8"},
                                     {"--preloaded absent", "absent"},
                                     {"--priority 11", "priority"}}) {
    EXPECT_THAT(Run(std::string("load-test ") + flags), Pair(1, HasSubstr(cause))) << flags;
  }
}

}  // namespace
}  // namespace matlane::server
