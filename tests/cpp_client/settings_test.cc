// None of these connects. tests/python/test_settings.py holds the Python client to the same cases.

#include "client/cpp/settings.h"

#include <fstream>

#include "gtest/gtest.h"
#include "tests/cpp_client/environment.h"
#include "tests/support/scratch_folder.h"
#include "tests/support/status_matchers.h"

namespace matlane::internal {
namespace {

using namespace std::chrono_literals;

constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
constexpr char kFar[] = "192.0.2.1:50051";

Settings Resolved(const std::string& address, const ConnectOptions& options = {}) {
  return ResolveSettings(address, options).value();
}

TEST(SettingsTest, VariablesFillWhatIsUnset) {
  EXPECT_EQ(Resolved("").address, "127.0.0.1:50051");
  EXPECT_EQ(Resolved("").options.retry_for, 10s);
  const Environment environment = {{"MATLANE_SERVER", kFar},
                                   {"MATLANE_TLS", "Yes"},
                                   {"MATLANE_TOKEN", "secret\n"},
                                   {"MATLANE_RETRY_FOR", "1m30s"}};
  const Settings settings = Resolved("");
  EXPECT_EQ(settings.address, kFar);
  EXPECT_TRUE(settings.options.tls);
  EXPECT_EQ(settings.options.token, "secret");
  EXPECT_EQ(settings.options.retry_for, 90s);
  EXPECT_EQ(Resolved("", {.retry_for = {}}).options.retry_for, 0s);
  EXPECT_EQ(Resolved("", {.token = "own"}).options.token, "own");
  const Settings alone = Resolved("", {.use_environment = false});
  EXPECT_EQ(alone.address, "127.0.0.1:50051");
  EXPECT_FALSE(alone.options.tls);
  EXPECT_EQ(alone.options.token, "");
}

TEST(SettingsTest, AnInvalidVariableIsRefusedByName) {
  for (const char* name : {"MATLANE_TLS", "MATLANE_ALLOW_PLAINTEXT_TOKEN", "MATLANE_RETRY_FOR"}) {
    for (const char* value : {"ture", "5", "-1s"}) {
      const Environment environment = {{name, value}};
      EXPECT_THAT(ResolveSettings("", {}), HasError(kInvalid, name)) << value;
    }
  }
}

TEST(SettingsTest, ATokenFileHoldsOneToken) {
  const ScratchFolder folder;
  const std::string path = folder / "token";
  const Environment environment = {{"MATLANE_CLIENT_TOKEN_FILE", path}, {"MATLANE_TOKEN", "other"}};
  EXPECT_THAT(ResolveSettings("", {}), HasError(kInvalid, path));
  std::ofstream(path) << "\xEF\xBB\xBFsecret\r\n";
  EXPECT_EQ(Resolved("").options.token, "secret");
  for (const char* text : {"", "two\ntokens"}) {
    std::ofstream(path) << text;
    EXPECT_THAT(ResolveSettings("", {}), HasError(kInvalid, "one token"));
  }
}

TEST(SettingsTest, TheEnvironmentsTokenIsForItsServer) {
  const Environment environment = {{"MATLANE_SERVER", kFar},
                                   {"MATLANE_TOKEN", "secret"},
                                   {"MATLANE_ALLOW_PLAINTEXT_TOKEN", "1"}};
  EXPECT_EQ(Resolved(kFar).options.token, "secret");
  EXPECT_OK(CheckTokenIsProtected(Resolved(kFar)));
  EXPECT_EQ(Resolved("127.0.0.1:1").options.token, "");
  EXPECT_THAT(CheckTokenIsProtected(Resolved("192.0.2.2:1", {.token = "own"})),
              HasError(kInvalid, "plain text"));
}

TEST(SettingsTest, ATokenLeavesTheMachineOnlyUnderTlsOrByPermission) {
  for (const char* local : {"127.0.0.1:1", "127.8.9.1:1", "LocalHost:1", "dns:///localhost:1",
                            "[::1]:1", "0.0.0.0:1", "ipv4:127.0.0.1:1,127.0.0.2:1", "unix:/s"}) {
    EXPECT_OK(CheckTokenIsProtected(Resolved(local, {.token = "secret"}))) << local;
  }
  for (const char* far : {kFar, "localhost.example:1", "127.0.0.1.example:1", "[2001:db8::1]:1",
                          "ipv4:127.0.0.1:1,192.0.2.1:1", "dns://192.0.2.1/localhost:1",
                          "dns://localhost:53/example"}) {
    EXPECT_THAT(CheckTokenIsProtected(Resolved(far, {.token = "secret"})), HasError(kInvalid, far));
    EXPECT_OK(CheckTokenIsProtected(Resolved(far)));
    EXPECT_OK(CheckTokenIsProtected(Resolved(far, {.token = "secret", .tls = true})));
    EXPECT_OK(
        CheckTokenIsProtected(Resolved(far, {.token = "secret", .allow_plaintext_token = true})));
  }
}

}  // namespace
}  // namespace matlane::internal
