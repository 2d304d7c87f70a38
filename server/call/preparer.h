#ifndef MATLANE_SERVER_CALL_PREPARER_H_
#define MATLANE_SERVER_CALL_PREPARER_H_

#include <cstdint>

#include "absl/status/status.h"
#include "server/call/call.h"
#include "server/queue/dispatcher.h"

namespace matlane::server {

inline constexpr char kResultWouldBe[] = "the result would be ";

// One attempt at making a planned call's next part ready to queue: it lowers it, decides where the
// results go, and gives it memory and an estimate.
class Preparer {
 public:
  // What the thread that it runs on can afford.
  struct Limits {
    // For the call's whole reservation.
    int64_t most_bytes;
    // Packing weights, making a lane's memory, and waiting for a GPU's memory.
    bool may_take_long;
    // For work that asks only to go on, such as a scan.
    Clock::time_point end = kNever;
  };

  Preparer(Resources& resources, Call& call, Limits limits, Pause pause);
  Preparer(const Preparer&) = delete;
  Preparer& operator=(const Preparer&) = delete;

  // ABORTED if it needs more than the limits allow. It may then be tried again, once the call's
  // results are cleared.
  absl::Status Prepare();

 private:
  absl::Status ReserveMore(int64_t bytes);
  absl::Status CheckDeliverable(int64_t least_bytes);
  absl::Status BindToCarry(graph::Graph& graph);
  absl::Status BindToDeliver(graph::Graph& graph);
  // Sends the results through the lane's memory if there is room, and has the outputs that may lie
  // there computed in place. Gives their size.
  absl::StatusOr<int64_t> ShareResults(graph::Graph& graph);
  // As BindResults, but a call that could never have its memory gets no hint to try again.
  absl::Status BindOrRefuse(graph::Graph& graph, const Delivery& delivery,
                            ResidentMemory::Place place, int64_t reply_bytes);
  // Keeps in `place` the results that `delivery` says, and readies the others for a reply.
  absl::Status BindResults(graph::Graph& graph, const Delivery& delivery,
                           ResidentMemory::Place place, int64_t reply_bytes);

  Resources& resources_;
  const kernels::DeviceInfo& device_;
  Call& call_;
  ResidentMemory& residents_;
  const Limits limits_;
  const Pause pause_;
  // What the call has asked for so far. Its reservation may be larger, by what was admitted.
  int64_t needed_;
  // Of the outputs that are computed in the lane's memory.
  int64_t placed_bytes_ = 0;
  const Reserve reserve_ = [this](int64_t bytes) { return ReserveMore(bytes); };
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_CALL_PREPARER_H_
