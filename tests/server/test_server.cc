#include "tests/server/test_server.h"

#include <arpa/inet.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "gtest/gtest.h"
#include "proto/wire.h"

namespace matlane::server {
namespace {

std::string Scrape(int port) {
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  const std::string request = "GET /metrics HTTP/1.0\r\n\r\n";
  EXPECT_EQ(connect(fd, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  EXPECT_EQ(write(fd, request.data(), request.size()), request.size());
  std::string text;
  char chunk[4096];
  for (ssize_t got = 0; (got = read(fd, chunk, sizeof(chunk))) > 0;) text.append(chunk, got);
  close(fd);
  return text;
}

}  // namespace

Config LoopbackConfig() { return {.listen = "127.0.0.1:0", .metrics_listen = "127.0.0.1:0"}; }

TestServer::TestServer(std::unique_ptr<kernels::Backend> backend, const Config& config)
    : server_(Server::Start(config, std::move(backend), [this] { device_failed_ = true; }).value()),
      client_(Client::Connect(server_->address()).value()) {}

double TestServer::Metric(const std::string& sample) const {
  const std::string text = Scrape(server_->metrics_port());
  const size_t at = text.find("\n" + sample + " ");
  return at == std::string::npos ? -1 : std::stod(text.substr(at + sample.size() + 2));
}

void TestServer::AwaitMetric(const std::string& sample, double value) const {
  const auto give_up = Clock::now() + std::chrono::minutes(1);
  while (Metric(sample) != value && Clock::now() < give_up) std::this_thread::yield();
  EXPECT_EQ(Metric(sample), value) << sample;
}

absl::StatusOr<std::string> TestServer::RawCall(const std::string& path, const std::string& request,
                                                const std::string& declared_size) const {
  grpc::GenericStub stub(grpc::CreateChannel(address(), grpc::InsecureChannelCredentials()));
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  if (!declared_size.empty()) context.AddMetadata(kRequestBytesKey, declared_size);
  grpc::Slice bytes(request);
  const auto reader = stub.PrepareUnaryCall(&context, path, grpc::ByteBuffer(&bytes, 1), &queue);
  grpc::ByteBuffer reply;
  grpc::Status status;
  reader->StartCall();
  reader->Finish(&reply, &status, &queue);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  if (status.ok()) status = reply.DumpToSingleSlice(&bytes);
  if (!status.ok()) {
    return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  }
  return std::string(bytes.begin(), bytes.end());
}

bool TestServer::IsServing(const std::string& service) const {
  // Both messages have one field, number 1. SERVING is 1.
  const std::string request = "\x0a" + std::string(1, static_cast<char>(service.size())) + service;
  return RawCall("/grpc.health.v1.Health/Check", request).value() == "\x08\x01";
}

}  // namespace matlane::server
