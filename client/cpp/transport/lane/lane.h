#ifndef MATLANE_CLIENT_CPP_TRANSPORT_LANE_LANE_H_
#define MATLANE_CLIENT_CPP_TRANSPORT_LANE_LANE_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/call_context.h"
#include "client/cpp/transport/lane/lane_socket.h"
#include "client/cpp/transport/transport.h"
#include "proto/codec.h"

namespace matlane::internal {

// A blocking call, as a lane needs to know it.
struct LaneCall {
  // What its operands' arrays take in a shared memory, by SharedWriter::RoomFor.
  int64_t operand_room = 0;
  int64_t most_message_bytes = 0;
  // Writes the field of an ExecuteCall that holds the request. `shared` may be null.
  absl::FunctionRef<void(SharedWriter* shared, WireWriter& out)> encode;
  // Takes in the reply of a call that succeeded. The results are void unless Lane::Call is OK.
  absl::FunctionRef<absl::Status(v1::OperatorReply& reply, const SharedReader& shared,
                                 const Replica& from)>
      decode;
};

// One socket to a server on this machine, and its two shared memories. docs/lane.md has the
// protocol. For one thread at a time.
class Lane {
 public:
  // Checks the offer, and that the socket is its server's.
  static absl::StatusOr<std::unique_ptr<Lane>> Connect(const v1::OpenLaneReply& offer,
                                                       Replica replica, CallContext& context);

  // ABORTED if the call should go over gRPC instead. If `fault` is set, to CANCELLED or one of
  // LaneSocket's errors, the lane is of no more use.
  absl::Status Call(const LaneCall& call, CallContext& context, absl::Status& fault);

  LaneSocket& socket() { return socket_; }

  const Replica replica;
  const Clock::time_point opened_at = Clock::now();

 private:
  Lane(Replica replica, LaneSocket socket, int64_t most_shared_bytes);

  // Nothing if the call does not fit. An error is the lane's fault, and not the call's.
  absl::StatusOr<std::optional<v1::CallOutcome>> Perform(const LaneCall& call,
                                                         CallContext& context);
  absl::Status Conclude(const LaneCall& call, v1::CallOutcome& outcome) const;
  // False if there is no room.
  absl::StatusOr<bool> ClaimOperandMemory(int64_t bytes, Clock::time_point deadline);
  absl::StatusOr<Buffer> Map(const Descriptor& file) const;

  LaneSocket socket_;
  const int64_t most_shared_bytes_;
  // Empty until the server has sent one.
  Buffer operand_memory_;
  Buffer result_memory_;
};

}  // namespace matlane::internal

#endif  // MATLANE_CLIENT_CPP_TRANSPORT_LANE_LANE_H_
