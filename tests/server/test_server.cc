#include "tests/server/test_server.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "base/status.h"
#include "gtest/gtest.h"
#include "proto/wire.h"
#include "tests/server/raw_stream.h"

namespace matlane::server {
namespace {

std::string Scrape(int port) {
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  const std::string request = "GET /metrics HTTP/1.0\r\n\r\n";
  const sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  EXPECT_EQ(connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  EXPECT_EQ(write(fd, request.data(), request.size()), request.size());
  std::string text;
  char chunk[4096];
  for (ssize_t got = 0; (got = read(fd, chunk, sizeof(chunk))) > 0;) text.append(chunk, got);
  close(fd);
  return text;
}

}  // namespace

void Await(const std::function<bool()>& condition) {
  const auto give_up = After(std::chrono::minutes(1));
  for (int polls = 1; !condition(); ++polls) {
    ASSERT_LT(Clock::now(), give_up) << "a condition never came to hold";
    std::this_thread::sleep_for(std::chrono::milliseconds(std::min(polls, 50)));
  }
}

Config LoopbackConfig() {
  Config config = {.listen = "127.0.0.1:0", .metrics_listen = "127.0.0.1:0"};
  if (std::getenv("MATLANE_TEST_WITHOUT_LANES") != nullptr) config.max_lanes = 0;
  return config;
}

Config WithoutLanes(Config config) {
  config.max_lanes = 0;
  return config;
}

TestServer::TestServer(std::unique_ptr<kernels::Backend> backend, const Config& config,
                       const ConnectOptions& options)
    : server_(Server::Start(config, std::move(backend), [this] { device_failed_ = true; }).value()),
      client_(Client::Connect(address_, options).value()) {}

TestServer::~TestServer() {
  client_.reset();
  Stop();
}

void TestServer::Stop() { server_.reset(); }

double TestServer::Metric(const std::string& sample) const {
  const std::string text = Scrape(metrics_port_);
  const size_t at = text.find("\n" + sample + " ");
  return at == std::string::npos ? -1 : std::stod(text.substr(at + sample.size() + 2));
}

void TestServer::AwaitMetric(const std::string& sample, double value) const {
  Await([&] { return Metric(sample) == value; });
  if (!testing::Test::HasFailure()) return;
  EXPECT_EQ(Metric(sample), value) << sample;
}

absl::StatusOr<std::string> TestServer::RawCall(const std::string& path, const std::string& request,
                                                const std::string& declared_size,
                                                const std::string& token) const {
  RawStream::Metadata metadata;
  if (!token.empty()) metadata[kAuthorizationKey] = "Bearer " + token;
  if (!declared_size.empty()) metadata[kRequestBytesKey] = declared_size;
  RawStream stream(*this, path, metadata);
  stream.Write(request);
  stream.CloseWriting();
  const std::optional<std::string> reply = stream.ReadBytes();
  RETURN_IF_ERROR(stream.Finish());
  return reply.value();
}

bool TestServer::IsServing(const std::string& service) const {
  // Both messages have one field, number 1. SERVING is 1.
  const std::string request = "\x0a" + std::string(1, static_cast<char>(service.size())) + service;
  return RawCall("/grpc.health.v1.Health/Check", request).value() == "\x08\x01";
}

}  // namespace matlane::server
