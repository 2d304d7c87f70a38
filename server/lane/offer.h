#ifndef MATLANE_SERVER_LANE_OFFER_H_
#define MATLANE_SERVER_LANE_OFFER_H_

#include <array>
#include <cstddef>

#include "base/descriptor.h"
#include "base/mutex.h"
#include "matlane/v1/service.pb.h"
#include "server/lane/lane.h"

namespace matlane::server {

// A socket that takes one connection, which becomes a lane if it knows the secret.
class LaneOffer final : public LanePoller::Member {
 public:
  explicit LaneOffer(LaneTerms terms) : terms_(std::move(terms)) {}

  // Once it is in the poller. Fills in the socket's name and the secrets, unless it fails.
  bool Listen(v1::OpenLaneReply& reply);

 private:
  using Secret = std::array<std::byte, kLaneSecretBytes>;

  void OnReady(uint32_t events) override;
  bool DoChores(bool stopping) override;
  void Drain() override { Disconnect(); }
  void Disconnect() override;

  // False if the connection is not, and will not be, the client's.
  bool Greet() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Withdraw() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const LaneTerms terms_;
  const Clock::time_point expires_ = After(std::chrono::seconds(5));
  Mutex mutex_;
  Secret secret_ ABSL_GUARDED_BY(mutex_);
  Secret proof_ ABSL_GUARDED_BY(mutex_);
  // It keeps its name for as long as the secret is good, so nobody else can listen for that.
  Descriptor listener_ ABSL_GUARDED_BY(mutex_);
  Descriptor connection_ ABSL_GUARDED_BY(mutex_);
  Secret given_ ABSL_GUARDED_BY(mutex_);
  size_t given_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool withdrawn_ ABSL_GUARDED_BY(mutex_) = false;
  bool taken_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_LANE_OFFER_H_
