#include "server/call/preparer.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "graph/passes/pack_weights.h"
#include "proto/wire.h"
#include "server/call/job_estimate.h"
#include "tensor/arrays.h"

namespace matlane::server {
namespace {

using Place = ResidentMemory::Place;

// The operand whose index arrays the result shares, if any.
std::string PatternSource(const Tensor& result, const PlannedCall& planned) {
  const SparseTensor* y = result.sparse();
  for (const auto& [name, x] : planned.known_patterns) {
    const auto same = [y, &x = x](DenseTensor SparseTensor::*array) {
      return (x.*array).buffer().data() == (y->*array).buffer().data() &&
             (x.*array).dtype() == (y->*array).dtype() && (x.*array).shape() == (y->*array).shape();
    };
    if (y != nullptr && y->layout == x.layout && same(&SparseTensor::indices) &&
        same(&SparseTensor::compressed_indices) && same(&SparseTensor::plain_indices)) {
      return name;
    }
  }
  return "";
}

}  // namespace

Preparer::Preparer(Resources& resources, Call& call, Limits limits, Pause pause)
    : resources_(resources),
      device_(resources.backend.info()),
      call_(call),
      residents_(*call.caller.team->residents),
      limits_(limits),
      pause_(pause),
      needed_(call.planned_->held_bytes()) {}

absl::Status Preparer::ReserveMore(int64_t bytes) {
  pause_();
  if (call_.cancelled) return CancelledError();
  needed_ = SatAdd(needed_, bytes);
  const int64_t total = std::max(needed_, call_.memory.bytes());
  return total > limits_.most_bytes ? absl::AbortedError("") : call_.memory.Resize(total);
}

absl::Status Preparer::Prepare() {
  RETURN_IF_ERROR(reserve_(0));
  ASSIGN_OR_RETURN(graph::Graph graph, call_.planned_->Lower(device_, reserve_, &residents_));
  kernels::Work& work = graph.work;
  work.reproducible = call_.work.reproducible;
  RETURN_IF_ERROR(graph.last ? BindToDeliver(graph) : BindToCarry(graph));
  RETURN_IF_ERROR(reserve_(resources_.backend.HostBytesToRun(work)));
  RETURN_IF_ERROR(EstimateJob(device_, work, graph.flops, call_));
  // Last, so that the packed copies take no memory that this call needs.
  RETURN_IF_ERROR(graph::PackWeights(work, resources_.backend, &residents_, [this] {
    return limits_.may_take_long ? reserve_(0) : absl::AbortedError("");
  }));

  if (graph.last) {
    call_.planned_.reset();
  } else {
    call_.planned_->Advance(graph);
  }
  call_.batch_key = graph.batch_key;
  work.name = std::move(call_.work.name);
  work.cancel_flag = &call_.cancelled;
  call_.work = std::move(work);
  return absl::OkStatus();
}

absl::Status Preparer::BindToCarry(graph::Graph& graph) {
  if (device_.has_own_memory() && !limits_.may_take_long) return absl::AbortedError("");
  return Bind(graph, device_, reserve_, [this](int64_t bytes) {
    if (device_.has_own_memory()) {
      absl::StatusOr<Buffer> on_device = residents_.AllocateOutput(bytes, Place::kDevice);
      if (!absl::IsResourceExhausted(on_device.status())) return on_device;
    }
    return graph::AllocateOnHost(reserve_, bytes);
  });
}

absl::Status Preparer::BindToDeliver(graph::Graph& graph) {
  const Delivery& delivery = call_.delivery;
  int64_t bytes = 0;
  int64_t sent_bytes = 0;
  for (const Tensor& tensor : graph.results) {
    const std::string pattern_from = PatternSource(tensor, *call_.planned_);
    bytes = SatAdd(bytes, tensor.bytes());
    sent_bytes = SatAdd(sent_bytes, !pattern_from.empty() ? tensor.stored_values().buffer().size()
                                                          : tensor.bytes());
    if (delivery.as_numbers) {
      for (const DenseTensor* array : ArraysOf(tensor)) {
        if (array->size() > kMaxNumbers) continue;
        bytes = SatAdd(bytes, array->size() * int64_t{sizeof(double)});
        sent_bytes =
            SatAdd(sent_bytes, array->size() * int64_t{sizeof(double)} - array->buffer().size());
      }
    }
    call_.results_.push_back({.pattern_from = pattern_from});
  }
  if (delivery.keep) return BindToKeep(graph, Place::kDevice);
  if (delivery.keep_above_bytes &&
      sent_bytes > std::min(*delivery.keep_above_bytes, resources_.max_message_size)) {
    return BindToKeep(graph, Place::kHost);
  }
  RETURN_IF_ERROR(resources_.CheckMessageSize(kResultWouldBe, sent_bytes));
  return BindToSend(graph, bytes);
}

absl::Status Preparer::BindToSend(graph::Graph& graph, int64_t reply_bytes) {
  RETURN_IF_ERROR(Bind(graph, device_, reserve_,
                       [this](int64_t bytes) { return graph::AllocateOnHost(reserve_, bytes); }));
  for (size_t i = 0; i < graph.results.size(); ++i) {
    ASSIGN_OR_RETURN(call_.results_[i].tensor,
                     FetchElements(std::move(graph.results[i]), reserve_));
  }
  call_.reply_bytes_ = reply_bytes;
  return reserve_(std::max<int64_t>(kCallOverheadBytes + reply_bytes - needed_, 0));
}

absl::Status Preparer::BindToKeep(graph::Graph& graph, Place place) {
  // From here on the results pay for themselves, also for arrays that the call has paid for.
  for (const Tensor& result : graph.results) {
    for (const DenseTensor* array : ArraysOf(result)) {
      if (array->buffer().storage() == nullptr) needed_ -= array->buffer().size();
    }
  }
  needed_ = std::max(needed_, kCallOverheadBytes);
  call_.memory.ShrinkTo(needed_);
  RETURN_IF_ERROR(Bind(graph, device_, reserve_,
                       [&](int64_t bytes) { return residents_.AllocateOutput(bytes, place); }));
  for (size_t i = 0; i < graph.results.size(); ++i) {
    ASSIGN_OR_RETURN(call_.kept_.emplace_back(), residents_.Keep({graph.results[i]}, place));
    call_.results_[i].tensor = call_.kept_.back().tensor;
  }
  return absl::OkStatus();
}

}  // namespace matlane::server
