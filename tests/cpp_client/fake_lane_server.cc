#include "tests/cpp_client/fake_lane_server.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstring>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

namespace matlane {

std::string FakeLane::Read(size_t size) const {
  std::string bytes(size, '\0');
  bytes.resize(std::max<ssize_t>(0, recv(socket_.get(), bytes.data(), size, MSG_WAITALL)));
  return bytes;
}

std::optional<std::string> FakeLane::ReadFrame() const {
  LaneFrame header;
  if (recv(socket_.get(), &header, sizeof(header), MSG_WAITALL) != sizeof(header))
    return std::nullopt;
  return Read(header.size);
}

v1::ExecuteCall FakeLane::ReadCall() const {
  v1::ExecuteRequest request;
  EXPECT_TRUE(request.ParseFromString(ReadFrame().value()));
  return request.calls().at(0);
}

void FakeLane::Write(const std::string& bytes, std::span<const int> descriptors) const {
  iovec part = {const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
  std::vector<char> control(CMSG_SPACE(descriptors.size_bytes()));
  if (!descriptors.empty()) {
    const cmsghdr header = {.cmsg_len = CMSG_LEN(descriptors.size_bytes()),
                            .cmsg_level = SOL_SOCKET,
                            .cmsg_type = SCM_RIGHTS};
    std::memcpy(control.data(), &header, sizeof(header));
    std::memcpy(control.data() + CMSG_LEN(0), descriptors.data(), descriptors.size_bytes());
    message.msg_control = control.data();
    message.msg_controllen = control.size();
  }
  EXPECT_EQ(sendmsg(socket_.get(), &message, MSG_NOSIGNAL), bytes.size());
}

void FakeLane::WriteFrame(LaneFrame::Kind kind, const std::string& payload,
                          std::span<const int> descriptors) const {
  const LaneFrame header = {static_cast<uint32_t>(payload.size()), kind};
  Write(std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + payload, descriptors);
}

void FakeLane::WriteOutcome(const v1::CallOutcome& outcome,
                            std::span<const int> descriptors) const {
  v1::ExecuteReply reply;
  *reply.add_outcomes() = outcome;
  WriteFrame(LaneFrame::Kind::kMessage, reply.SerializeAsString(), descriptors);
}

FakeLaneServer::FakeLaneServer(std::function<void(const FakeLane&)> script,
                               const std::function<void(v1::OpenLaneReply&)>& spoil)
    : listener_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const std::string secret(kLaneSecretBytes, 's');
  const std::string proof(kLaneSecretBytes, 'p');
  offer_.set_host(LaneHost());
  offer_.set_socket(
      absl::StrCat(kLaneSocketPrefix, "fake-", getpid(), "-", std::random_device()()));
  offer_.set_secret(secret);
  offer_.set_proof(proof);
  offer_.set_max_shared_bytes(1 << 20);
  if (spoil) spoil(offer_);

  sockaddr_un address = {.sun_family = AF_UNIX};
  const size_t size = offer_.socket().copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  EXPECT_EQ(bind(listener_.get(), reinterpret_cast<sockaddr*>(&address),
                 offsetof(sockaddr_un, sun_path) + 1 + size),
            0);
  EXPECT_EQ(listen(listener_.get(), 1), 0);
  thread_ = std::jthread([this, secret, proof, script = std::move(script)] {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!socket.valid()) return;
    shutdown(listener_.get(), SHUT_RDWR);
    const FakeLane lane(std::move(socket));
    EXPECT_EQ(lane.Read(secret.size()), secret);
    lane.Write(proof);
    script(lane);
  });
  service_.emplace(std::bind_front(&FakeLaneServer::Answer, this));
}

FakeLaneServer::~FakeLaneServer() { shutdown(listener_.get(), SHUT_RDWR); }

v1::CallOutcome FakeLaneServer::Giving(float value, uint64_t id) {
  v1::CallOutcome outcome;
  outcome.set_id(id);
  v1::DenseTensor& result = *outcome.mutable_reply()->add_results()->mutable_dense();
  result.set_dtype(v1::DTYPE_FLOAT32);
  result.set_data(std::string(reinterpret_cast<const char*>(&value), sizeof(value)));
  return outcome;
}

absl::StatusOr<std::string> FakeLaneServer::Answer(const std::string& method,
                                                   const std::string& bytes) {
  if (method == "GetInfo") {
    v1::GetInfoReply info;
    info.set_max_message_bytes(16 << 20);
    info.set_lane_host(LaneHost());
    return info.SerializeAsString();
  }
  if (method == "OpenLane") {
    ++offers_;
    return offer_.SerializeAsString();
  }
  if (method != "Execute") return Giving(kOverGrpc, 0).reply().SerializeAsString();
  v1::ExecuteRequest request;
  EXPECT_TRUE(request.ParseFromString(bytes));
  v1::ExecuteReply reply;
  for (const v1::ExecuteCall& call : request.calls())
    *reply.add_outcomes() = Giving(kOverGrpc, call.id());
  return reply.SerializeAsString();
}

}  // namespace matlane
