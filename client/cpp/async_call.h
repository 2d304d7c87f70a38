#ifndef MATLANE_CLIENT_CPP_ASYNC_CALL_H_
#define MATLANE_CLIENT_CPP_ASYNC_CALL_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "base/timers.h"
#include "client/cpp/call_context.h"
#include "client/cpp/reply_state.h"
#include "client/cpp/request.h"
#include "client/cpp/transport/transport.h"
#include "proto/wire_writer.h"

namespace matlane::internal {

// An asynchronous call, until it has its outcome.
struct AsyncCall {
  explicit AsyncCall(Request given) : request(std::move(given)), context(request.call) {}

  const Request request;
  CallContext context;
  const std::shared_ptr<PendingReply::State> outcome = std::make_shared<PendingReply::State>();
  uint64_t id = 0;
  // The replica that it needs, or empty.
  Replica replica;
  // The field of its ExecuteCall that holds the request.
  WireWriter work;
  // Fires at the deadline, or at once on cancellation.
  std::optional<Timer> give_up;
};

using AsyncCallPointer = std::shared_ptr<AsyncCall>;

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_ASYNC_CALL_H_
