#include "client/cpp/leases.h"

#include <utility>

#include "base/status.h"

namespace matlane::internal {
namespace {

constexpr int kRenewalsPerLease = 3;
// After a renewal that failed, the next comes this many times sooner.
constexpr int kHurry = 4;
constexpr std::chrono::seconds kLongestWait(2);

// The server takes 64 KiB of handles in a message.
constexpr int64_t kMostTokenBytes = 64 << 10;
constexpr int64_t kBytesPerToken = 64;

absl::Status Send(Transport& transport, CallContext& context, const char* method,
                  const Replica& replica, const google::protobuf::Message& request,
                  google::protobuf::Message& reply) {
  const auto attempt = [&] {
    Replica asked = replica;
    return transport.Call(context, method, asked, ToWire(request), reply);
  };
  const absl::Status status = attempt();
  return absl::IsAborted(status) ? attempt() : status;
}

}  // namespace

Lease::Lease(std::string address, Place place, const std::shared_ptr<LeaseKeeper>& keeper,
             double seconds, std::optional<Source> source)
    : address_(std::move(address)),
      keeper_(keeper),
      place_(std::move(place)),
      source_(std::move(source)) {
  if (keeper != nullptr) keeper->Hold(place_, seconds);
}

Lease::~Lease() {
  if (const auto keeper = keeper_.lock()) keeper->Drop(place_);
}

Place Lease::place() const {
  const MutexLock lock(mutex_);
  return place_;
}

std::optional<Source> Lease::source() const {
  const MutexLock lock(mutex_);
  return source_;
}

bool Lease::restorable() const {
  const MutexLock lock(mutex_);
  return source_.has_value();
}

void Lease::MoveTo(Place place, double seconds) {
  const MutexLock lock(mutex_);
  if (const auto keeper = keeper_.lock()) {
    keeper->Drop(place_);
    keeper->Hold(place, seconds);
  }
  place_ = std::move(place);
}

void Lease::End() {
  const MutexLock lock(mutex_);
  source_.reset();
  if (const auto keeper = keeper_.lock()) keeper->Drop(place_, /*release=*/false);
}

LeaseKeeper::LeaseKeeper(Transport& transport, int64_t max_message_bytes)
    : transport_(transport),
      tokens_per_message_(std::min(kMostTokenBytes, max_message_bytes) / kBytesPerToken) {}

LeaseKeeper::~LeaseKeeper() = default;

void LeaseKeeper::Close() {
  MutexLock lock(mutex_);
  closed_ = true;
  for (auto& [replica, tokens] : std::exchange(held_, {})) dropped_[replica].merge(tokens);
  const std::jthread thread = std::move(thread_);
  lock.unlock();
  changed_.notify_one();
}

void LeaseKeeper::Hold(const Place& place, double lease_seconds) {
  const MutexLock lock(mutex_);
  if (closed_) return;
  held_[place.replica].insert(place.token);
  if (std::unique_ptr<LeaseHold>& hold = holds_[place.replica]; hold == nullptr || hold->HasEnded())
    hold = transport_.HoldLeases(place.replica);
  const auto interval = std::chrono::round<Clock::duration>(
      std::chrono::duration<double>(lease_seconds / kRenewalsPerLease));
  if (renew_at_ == kNever || interval < interval_) {
    interval_ = interval;
    renew_at_ = std::min(renew_at_, After(interval));
    changed_.notify_one();
  }
  if (!thread_.joinable()) thread_ = std::jthread([this] { Work(); });
}

void LeaseKeeper::Drop(const Place& place, bool release) {
  const MutexLock lock(mutex_);
  const auto tokens = held_.find(place.replica);
  if (tokens == held_.end() || tokens->second.erase(place.token) == 0) return;
  if (tokens->second.empty()) held_.erase(tokens);
  if (!release) return;
  dropped_[place.replica].insert(place.token);
  changed_.notify_one();
}

absl::StatusOr<bool> Renew(Transport& transport, CallContext& context, const Place& place) {
  v1::RenewLeasesRequest request;
  request.add_handles(place.token);
  v1::RenewLeasesReply reply;
  RETURN_IF_ERROR(Send(transport, context, "RenewLeases", place.replica, request, reply));
  return reply.lost().empty();
}

absl::Status Release(Transport& transport, CallContext& context, const Place& place) {
  v1::ReleaseRequest request;
  request.add_handles(place.token);
  v1::ReleaseReply reply;
  return Send(transport, context, "Release", place.replica, request, reply);
}

template <typename Request, typename Reply>
bool LeaseKeeper::SendAll(const char* method, const Tokens& tokens, Clock::duration timeout) {
  const CallOptions options = {.timeout = timeout};
  bool all_answered = true;
  for (const auto& [replica, own] : tokens) {
    bool answered = true;
    for (auto token = own.begin(); token != own.end() && answered;) {
      Request request;
      while (token != own.end() && request.handles_size() < tokens_per_message_)
        request.add_handles(*token++);
      CallContext context(options);
      Reply reply;
      answered = Send(transport_, context, method, replica, request, reply).ok();
    }
    all_answered = all_answered && answered;
  }
  return all_answered;
}

void LeaseKeeper::ReviewHolds() {
  // Ending a hold waits for the transport's threads, which may want the lock.
  decltype(holds_) unwanted;
  const MutexLock lock(mutex_);
  unwanted.swap(holds_);
  for (const auto& [replica, tokens] : held_) {
    std::unique_ptr<LeaseHold>& old = unwanted[replica];
    const bool stands = old != nullptr && !old->HasEnded() && !old->may_be_misrouted();
    holds_[replica] = stands ? std::move(old) : transport_.HoldLeases(replica);
  }
}

// A release that fails is left to the lease.
void LeaseKeeper::Work() {
  MutexLock lock(mutex_);
  while (!closed_ || !dropped_.empty()) {
    const Clock::time_point now = Clock::now();
    const Clock::duration interval = interval_;
    const Clock::duration timeout = std::min<Clock::duration>(interval, kLongestWait);
    if (const Clock::time_point renew_at = renew_at_; now >= renew_at) {
      const Tokens held = held_;
      renew_at_ = held.empty() ? kNever : now + interval;
      lock.unlock();
      ReviewHolds();
      const bool renewed =
          SendAll<v1::RenewLeasesRequest, v1::RenewLeasesReply>("RenewLeases", held, timeout);
      lock.lock();
      if (!renewed) renew_at_ = After(interval / kHurry);
    } else if (dropped_.empty()) {
      changed_.wait_until(lock, renew_at);
    }
    if (dropped_.empty()) continue;
    const Tokens dropped = std::exchange(dropped_, {});
    lock.unlock();
    SendAll<v1::ReleaseRequest, v1::ReleaseReply>("Release", dropped, timeout);
    lock.lock();
  }
  lock.unlock();
  ReviewHolds();
}

}  // namespace matlane::internal
