// Tokens, teams and TLS.

#include <deque>
#include <filesystem>
#include <fstream>

#include "matlane/v1/service.pb.h"
#include "proto/wire.h"
#include "server/access/token_file.h"
#include "tests/server/cpu_server.h"
#include "tests/server/raw_stream.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace matlane::server {
namespace {

using absl::StatusCode;

constexpr char kVision[] = "vision-token-0123456789";
constexpr char kSpeech[] = "speech-token-0123456789";
const DenseTensor kOne = Filled({1, 1}, 1);

auto IsUnauthenticated(const std::string& text) {
  return HasError(StatusCode::kUnauthenticated, text);
}

class TokenTest : public testing::Test {
 protected:
  void Write(const std::string& text) const {
    std::ofstream(folder_ / "next") << text;
    std::filesystem::rename(folder_ / "next", folder_ / "tokens.json");
  }

  Config TwoTeams() const {
    Write(R"({"teams": [
        {"name": "vision", "tokens": ["vision-token-0123456789"], "memory_quota": "4MiB", "max_priority": 0},
        {"name": "speech", "tokens": ["speech-token-0123456789"]}]})");
    Config config = LoopbackConfig();
    config.token_file = folder_ / "tokens.json";
    return config;
  }

  ScratchFolder folder_;
};

TEST_F(TokenTest, EveryRpcButHealthNeedsOne) {
  const TestServer server(NewCpu(), TwoTeams(), {.token = kVision});
  EXPECT_OK(server.client().async().Gemm(kOne, kOne).Wait());
  EXPECT_THAT(Client::Connect(server.address()), IsUnauthenticated("needs a token"));
  EXPECT_THAT(Client::Connect(server.address(), {.token = "wrong"}),
              IsUnauthenticated("not accepted"));
  EXPECT_THAT(Client::Connect(server.address(), {.token = "two\nlines"}),
              IsInvalid("the token has"));
  const auto* service = v1::GetInfoReply::descriptor()->file()->service(0);
  for (int i = 0; i < service->method_count(); ++i) {
    EXPECT_THAT(RawStream(server, std::string(service->method(i)->name())).Finish(),
                IsUnauthenticated("needs a token"));
  }
  EXPECT_TRUE(server.IsServing());
  EXPECT_EQ(server.Metric(R"(matlane_team_calls_total{status="OK",team="vision"})"), 1);
}

TEST_F(TokenTest, AQuotaCoversCallsAndResidentTensors) {
  const TestServer server(NewCpu(), TwoTeams(), {.token = kVision});
  const Client& vision = server.client();
  const DenseTensor three_mib = Filled({3 << 18}, 1);
  const Handle held = vision.Put(Filled({1 << 19}, 1)).value();
  EXPECT_GE(server.Metric(R"(matlane_team_memory_in_use_bytes{team="vision"})"), 2 << 20);
  EXPECT_THAT(vision.Put(three_mib), IsExhausted("of team vision's 4 MiB"));
  EXPECT_THAT(vision.Gemm(Filled({2048, 1}, 1), Filled({1, 1024}, 1)),
              IsExhausted("team vision's limit is 4 MiB (memory_quota)"));
  EXPECT_OK(Client::Connect(server.address(), {.token = kSpeech})->Relu(three_mib));
}

TEST_F(TokenTest, OneTeamsStalledRequestsDoNotHoldUpAnothers) {
  Config config = TwoTeams();
  config.memory_limit = 128 << 20;
  const TestServer server(NewCpu(), config, {.token = kVision});
  std::deque<RawStream> stalled;
  for (int i = 0; i < 4; ++i)
    stalled.emplace_back(
        server, "Gemm", RawStream::Metadata{{kAuthorizationKey, std::string("Bearer ") + kSpeech}});
  Await([&] { return server.Metric(kHostMemory) > 16 << 20; });
  RawStream other(server, "Gemm", {{kAuthorizationKey, std::string("Bearer ") + kVision}});
  other.Write("");
  EXPECT_THAT(other.Finish(), IsInvalid("is missing"));
  EXPECT_EQ(server.Metric(R"(matlane_calls_total{operator="Gemm",status="CANCELLED"})"), -1);
}

TEST_F(TokenTest, PriorityIsCappedAtTheTeamsTop) {
  Config config = TwoTeams();
  config.batching.max_jobs = 1;
  for (const auto& [token, overtakes] : {std::pair(kVision, false), std::pair(kSpeech, true)}) {
    const BusyServer busy(config, {.token = token});
    const PendingReply earlier = busy.server.client().async().Gemm(kOne, kOne);
    busy.server.AwaitMetric("matlane_device_queue_depth", 1);
    const PendingReply pushy = busy.server.client().async().Gemm(kOne, kOne, {}, {.priority = 10});
    busy.server.AwaitMetric("matlane_device_queue_depth", 2);
    // Replies may cross on their way back, so only one of the two gets to run.
    busy.gate->LetThrough(2);
    Await([&] { return earlier.ready() || pushy.ready(); });
    EXPECT_EQ(pushy.ready(), overtakes) << token;
  }
}

TEST_F(TokenTest, TheFileIsFollowed) {
  const TestServer server(NewCpu(), TwoTeams(), {.token = kVision});
  RawStream open(server, "Execute", {{kAuthorizationKey, std::string("Bearer ") + kVision}});
  Write("{");
  server.AwaitMetric("matlane_reload_failures_total", 1);
  Write(R"({"teams": [{"name": "vision", "tokens": ["rotated-token-0123456789"]}]})");
  Await([&] {
    return Client::Connect(server.address(), {.token = "rotated-token-0123456789"}).ok();
  });
  EXPECT_THAT(server.client().Gemm(kOne, kOne), IsUnauthenticated("not accepted"));
  open.Write("");
  EXPECT_THAT(open.Finish(), IsUnauthenticated("not accepted"));
}

TEST_F(TokenTest, TheFileMayBeSavedOnWindows) {
  Write(
      "\xef\xbb\xbf{\"teams\": [\r\n\t// The first.\r\n\t{\"name\": \"a\", \"tokens\": [], "
      "\"memory_quota\": \"2 GiB\"}\r\n]}");
  const auto rules = ReadTokenFile(folder_ / "tokens.json");
  ASSERT_OK(rules);
  EXPECT_EQ(rules->front().memory_quota, int64_t{2} << 30);
}

TEST_F(TokenTest, MistakesInTheFileAreNamedWithoutItsSecrets) {
  for (const auto& [team, error] : std::vector<std::pair<std::string, std::string>>{
           {R"({"name": "a", "tokens": [secret-0123456789abcdef]})", "not valid JSON"},
           {R"({"name": "a", "tokens": ["secret"]})", "teams[0]: tokens must be"},
           {R"({"name": "a", "tokens": "secret-0123456789abcdef"})", "tokens must be a list"},
           {R"({"name": "a"})", "tokens is missing"},
           {R"({"name": "a b", "tokens": []})", "name must be"},
           {R"({"name": "a", "secret-0123456789abcdef": 1})", "a field other than"},
           {R"({"name": "a", "tokens": [], "memory_quota": "lots"})", "memory_quota must be"},
           {R"({"name": "a", "tokens": [], "memory_quota": -1})", "memory_quota must be"},
           {R"({"name": "a", "tokens": [], "max_priority": 11})", "max_priority must be"},
           {R"({"name": "a", "tokens": []}, {"name": "a", "tokens": []})", "a is named twice"},
           {R"({"name": "a", "tokens": ["secret-0123456789abcdef"]},
               {"name": "b", "tokens": ["secret-0123456789abcdef"]})",
            "teams[1]: a token is listed twice"}}) {
    Write(R"({"teams": [)" + team + "]}");
    const absl::Status status = ReadTokenFile(folder_ / "tokens.json").status();
    EXPECT_THAT(status, IsInvalid(error));
    EXPECT_THAT(status.ToString(), Not(testing::HasSubstr("secret")));
  }
  Config config = LoopbackConfig();
  config.token_file = folder_ / "absent";
  EXPECT_THAT(Server::Start(config, NewCpu()), IsInvalid("absent: No such file"));
}

class TlsTest : public testing::Test {
 protected:
  // Writes NAME.crt and NAME.key. The certificate is its own authority.
  void Issue(const std::string& name) const {
    const std::string command = "cd '" + folder_ / "" +
                                "' && openssl req -x509 -nodes -days 1 -newkey ec "
                                "-pkeyopt ec_paramgen_curve:P-256 -subj /CN=" +
                                name +
                                " -addext subjectAltName=IP:127.0.0.1,DNS:matlane.test "
                                "-keyout " +
                                name + ".key -out " + name + ".crt 2>/dev/null";
    ASSERT_EQ(std::system(command.c_str()), 0);
  }

  Config WithTls() const {
    Issue("server");
    Config config = LoopbackConfig();
    config.tls_cert = folder_ / "server.crt";
    config.tls_key = folder_ / "server.key";
    return config;
  }

  ScratchFolder folder_;
};

const auto kUnreachable = HasError(StatusCode::kUnavailable, "cannot reach");

TEST_F(TlsTest, TheClientChecksTheServerWhoseCertificateMayBeReplaced) {
  const std::string trusted = folder_ / "server.crt";
  const TestServer server(NewCpu(), WithTls(), {.tls_ca = trusted});
  EXPECT_OK(server.client().async().Relu(Filled({5 << 20}, 1)).Wait());
  EXPECT_OK(
      Client::Connect(server.address(), {.tls_ca = trusted, .tls_server_name = "matlane.test"}));
  EXPECT_THAT(
      Client::Connect(server.address(), {.tls_ca = trusted, .tls_server_name = "other.test"}),
      kUnreachable);
  EXPECT_THAT(Client::Connect(server.address()), kUnreachable);
  EXPECT_THAT(Client::Connect(server.address(), {.tls_ca = folder_ / "absent"}),
              IsInvalid("tls_ca"));

  Issue("next");
  const ConnectOptions trusting_next = {.tls_ca = folder_ / "next.crt"};
  EXPECT_THAT(Client::Connect(server.address(), trusting_next), kUnreachable);
  for (const std::string part : {".key", ".crt"}) {
    std::filesystem::copy(folder_ / ("next" + part), folder_ / ("server" + part),
                          std::filesystem::copy_options::overwrite_existing);
  }
  Await([&] { return Client::Connect(server.address(), trusting_next).ok(); });
  EXPECT_OK(server.client().Gemm(kOne, kOne));
}

TEST_F(TlsTest, WithAClientCaEveryClientNeedsACertificate) {
  Config config = WithTls();
  Issue("client");
  Issue("stranger");
  config.tls_client_ca = folder_ / "client.crt";
  const auto as = [&](const std::string& name) {
    return ConnectOptions{.tls_ca = config.tls_cert,
                          .tls_cert = folder_ / (name + ".crt"),
                          .tls_key = folder_ / (name + ".key")};
  };
  const TestServer server(NewCpu(), config, as("client"));
  EXPECT_OK(server.client().Gemm(kOne, kOne));
  EXPECT_THAT(Client::Connect(server.address(), as("stranger")), kUnreachable);
  EXPECT_THAT(Client::Connect(server.address(), {.tls_ca = config.tls_cert}), kUnreachable);
}

TEST_F(TlsTest, UnusableFilesStopTheStart) {
  Config config = WithTls();
  Issue("other");
  config.tls_key = folder_ / "other.key";
  EXPECT_THAT(Server::Start(config, NewCpu()), IsInvalid("PEM key of that certificate"));
  config.tls_cert = folder_ / "absent";
  EXPECT_THAT(Server::Start(config, NewCpu()), IsInvalid("not a readable PEM certificate"));
  config.tls_key.clear();
  EXPECT_THAT(Server::Start(config, NewCpu()), IsInvalid("needs both"));
}

}  // namespace
}  // namespace matlane::server
