#include "server/call/preparer.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "graph/passes/exposed.h"
#include "graph/passes/pack_weights.h"
#include "proto/wire.h"
#include "server/call/job_estimate.h"
#include "server/call/preloaded_program.h"
#include "tensor/arrays.h"

namespace matlane::server {
namespace {

using Place = ResidentMemory::Place;

// Names the operand whose index arrays the result shares, if any, but has no tensor yet.
Result WithPatternSource(const Tensor& result, const PlannedCall& planned) {
  const SparseTensor* y = result.sparse();
  for (const auto& [name, x, known] : planned.patterns) {
    const auto same = [y, &x = x](DenseTensor SparseTensor::*array) {
      return (x.*array).buffer().data() == (y->*array).buffer().data() &&
             (x.*array).dtype() == (y->*array).dtype() && (x.*array).shape() == (y->*array).shape();
    };
    if (y != nullptr && y->layout == x.layout && same(&SparseTensor::indices) &&
        same(&SparseTensor::compressed_indices) && same(&SparseTensor::plain_indices)) {
      return known ? Result{.pattern_from = name} : Result{.pattern_same_as = name};
    }
  }
  return {};
}

// The host's bytes of the values that are neither resident nor exposed.
int64_t OwnBytes(const kernels::Work& work) {
  int64_t bytes = 0;
  for (const auto* buffers : {&work.inputs, &work.scratch, &work.outputs}) {
    for (const Buffer& buffer : *buffers) {
      const bool stays = ResidentStorage(buffer) != nullptr || IsExposed(buffer);
      if (!stays && buffer.data() != nullptr) bytes = SatAdd(bytes, buffer.size());
    }
  }
  return bytes;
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
  if (bytes == 0 && limits_.end != kNever && Clock::now() > limits_.end)
    return absl::AbortedError("");
  needed_ = SatAdd(needed_, bytes);
  const int64_t total = std::max(needed_, call_.memory.bytes());
  // A lane's call may never need the room for its results that it was admitted with.
  const int64_t used = call_.lane_memory != nullptr ? needed_ : total;
  return used > limits_.most_bytes ? absl::AbortedError("") : call_.memory.Resize(total);
}

absl::Status Preparer::Prepare() {
  RETURN_IF_ERROR(reserve_(0));
  absl::StatusOr<graph::Graph> lowered = call_.planned_->Lower(device_, reserve_, &residents_);
  if (!lowered.ok() && call_.preloaded_program != nullptr) {
    return WithInputs(*call_.preloaded_program, call_.planned_->program->run().inputs(),
                      lowered.status());
  }
  ASSIGN_OR_RETURN(graph::Graph graph, std::move(lowered));
  kernels::Work& work = graph.work;
  work.reproducible = call_.work.reproducible;
  RETURN_IF_ERROR(graph::CopySteeringInputs(work, [this](int64_t bytes) {
    return limits_.may_take_long || bytes <= kInlineBytes ? reserve_(bytes)
                                                          : absl::AbortedError("");
  }));
  RETURN_IF_ERROR(graph.last ? BindToDeliver(graph) : BindToCarry(graph));
  RETURN_IF_ERROR(reserve_(resources_.backend.HostBytesToRun(work)));
  RETURN_IF_ERROR(EstimateJob(device_, work, graph.flops, call_));
  // Last, so that the packed copies take no memory that this call needs.
  RETURN_IF_ERROR(graph::PackWeights(work, resources_.backend, &residents_, [this] {
    return limits_.may_take_long ? reserve_(0) : absl::AbortedError("");
  }));

  if (graph.last) {
    call_.steps_worth_saving = std::move(graph.steps_worth_saving);
    call_.planned_.reset();
  } else {
    call_.planned_->Advance(graph);
  }
  call_.freed_bytes_ = OwnBytes(work) - placed_bytes_;
  call_.batch_key = graph.batch_key;
  work.name = std::move(call_.work.name);
  work.cancel_flag = &call_.cancelled;
  call_.work = std::move(work);
  return absl::OkStatus();
}

absl::Status Preparer::CheckDeliverable(int64_t least_bytes) {
  const Delivery& delivery = call_.delivery;
  if (delivery.keep) {
    // On a GPU, the values need none of the host's share.
    return device_.has_own_memory() ? absl::OkStatus() : residents_.CheckRoomInShare(least_bytes);
  }
  if (delivery.keep_above_bytes) return absl::OkStatus();
  return resources_.CheckMessageSize("the result would be at least ", least_bytes);
}

absl::Status Preparer::BindToCarry(graph::Graph& graph) {
  if (device_.has_own_memory() && !limits_.may_take_long) return absl::AbortedError("");
  if (call_.planned_->program == nullptr) {
    RETURN_IF_ERROR(CheckDeliverable(graph.least_result_bytes));
  }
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
  const int count = static_cast<int>(graph.results.size());
  for (const int result : delivery.keep_only) {
    if (result >= 0 && result < count) continue;
    return Invalid("options.keep_results has ", result, ", but there are ", count, " results");
  }
  int64_t bytes = 0;
  int64_t sent_bytes = 0;
  for (int i = 0; i < count; ++i) {
    const Tensor& tensor = graph.results[i];
    const std::string& pattern_from =
        call_.results_.emplace_back(WithPatternSource(tensor, *call_.planned_)).pattern_from;
    // Keeping a view of an exposed operand, or of another team's, copies it.
    for (const DenseTensor* array : ArraysOf(tensor)) {
      const Buffer& buffer = array->buffer();
      if (limits_.may_take_long || buffer.size() <= kInlineBytes || IsPending(buffer)) continue;
      if (delivery.Keeps(i) ? residents_.NeedsCopy(buffer, Place::kDevice) : IsExposed(buffer)) {
        return absl::AbortedError("");
      }
    }
    if (delivery.Keeps(i)) continue;
    bytes = SatAdd(bytes, tensor.bytes());
    sent_bytes = SatAdd(
        sent_bytes, pattern_from.empty() ? tensor.bytes() : tensor.stored_values().buffer().size());
    if (delivery.as_numbers) {
      for (const DenseTensor* array : ArraysOf(tensor)) {
        if (array->size() > kMaxNumbers) continue;
        bytes = SatAdd(bytes, array->size() * int64_t{sizeof(double)});
        sent_bytes =
            SatAdd(sent_bytes, array->size() * int64_t{sizeof(double)} - array->buffer().size());
      }
    }
  }
  if (call_.lane_memory != nullptr && !delivery.as_numbers && sent_bytes > kLeastSharedBytes) {
    ASSIGN_OR_RETURN(const int64_t in_place, ShareResults(graph));
    if (call_.shared_results)
      return BindOrRefuse(graph, delivery, Place::kDevice, bytes - in_place);
  }
  if (delivery.keep_above_bytes &&
      sent_bytes > std::min(*delivery.keep_above_bytes, resources_.max_message_size)) {
    return BindOrRefuse(graph, {.keep = true}, delivery.keep ? Place::kDevice : Place::kHost, 0);
  }
  RETURN_IF_ERROR(resources_.CheckMessageSize(kResultWouldBe, sent_bytes));
  return BindOrRefuse(graph, delivery, Place::kDevice, bytes);
}

absl::StatusOr<int64_t> Preparer::ShareResults(graph::Graph& graph) {
  std::vector<bool> in_place = graph::ExposableOutputs(graph.work);
  int64_t room = kSharedAlignment;
  for (int i = 0; i < std::ssize(graph.results); ++i) {
    const Tensor& result = graph.results[i];
    const int output = graph.result_outputs[i];
    if (call_.delivery.Keeps(i)) {
      if (output != graph::Graph::kNotComputed) in_place[output] = false;
      continue;
    }
    for (const DenseTensor* array : ArraysOf(result)) {
      if (array != &result.stored_values() && !call_.results_[i].pattern_from.empty()) continue;
      room = SatAdd(room, SharedWriter::RoomFor(array->buffer().size()));
    }
  }
  Buffer memory = call_.lane_memory->IdleResults(room);
  if (memory.size() == 0) {
    if (!limits_.may_take_long) return absl::AbortedError("");
    memory = call_.lane_memory->NewResults(room);
    if (memory.size() == 0) return 0;
  }
  SharedWriter& shared = call_.shared_results.emplace(std::move(memory));
  int64_t placed = 0;
  for (const int output : graph.result_outputs) {
    if (output == graph::Graph::kNotComputed || !in_place[output]) continue;
    in_place[output] = false;
    Buffer& buffer = graph.work.outputs[output];
    buffer = shared.Take(buffer.size());
    placed += buffer.size();
  }
  placed_bytes_ = placed;
  // The call was admitted with room of its own for them.
  call_.memory.ShrinkTo(std::max(needed_, call_.memory.bytes() - placed));
  return placed;
}

absl::Status Preparer::BindOrRefuse(graph::Graph& graph, const Delivery& delivery, Place place,
                                    int64_t reply_bytes) {
  const bool keeps_on_host = delivery.keep && (place == Place::kHost || !device_.has_own_memory());
  int64_t output_bytes = 0;
  for (const Buffer& output : graph.work.outputs)
    output_bytes = SatAdd(output_bytes, output.size());
  absl::Status status = BindResults(graph, delivery, place, reply_bytes);
  if (!keeps_on_host || !IsTemporary(status)) return status;
  // Kept results are charged apart from the call, so it may have been waiting for itself.
  for (const Buffer& output : graph.work.outputs) {
    if (output.storage() == nullptr) output_bytes -= output.size();
  }
  graph = {};
  call_.results_.clear();
  call_.kept_.clear();
  const absl::Status together = call_.memory.Resize(SatAdd(needed_, output_bytes));
  return together.ok() ? status : together;
}

absl::Status Preparer::BindResults(graph::Graph& graph, const Delivery& delivery, Place place,
                                   int64_t reply_bytes) {
  const int count = static_cast<int>(graph.results.size());
  if (delivery.keep && delivery.keep_only.empty()) {
    // From here on the results pay for themselves, also for arrays that the call has paid for.
    for (const Tensor& result : graph.results) {
      for (const DenseTensor* array : ArraysOf(result)) {
        if (array->buffer().storage() == nullptr) needed_ -= array->buffer().size();
      }
    }
    needed_ = std::max(needed_, kCallOverheadBytes);
    call_.memory.ShrinkTo(needed_);
  }
  std::vector<bool> is_sent(graph.work.outputs.size());
  for (int i = 0; i < count; ++i) {
    const int output = graph.result_outputs[i];
    if (!delivery.Keeps(i) && output != graph::Graph::kNotComputed) is_sent[output] = true;
  }
  // A result that is kept may be a view of one that is sent. It then stays in host memory.
  const auto also_sent = [&](int i) {
    return graph.result_outputs[i] != graph::Graph::kNotComputed &&
           is_sent[graph.result_outputs[i]];
  };
  for (const bool kept : {true, false}) {
    for (int i = 0; i < count; ++i) {
      if (delivery.Keeps(i) != kept || !also_sent(i)) continue;
      Buffer& output = graph.work.outputs[graph.result_outputs[i]];
      if (output.data() != nullptr) continue;
      if (!kept) RETURN_IF_ERROR(reserve_(output.size()));
      ASSIGN_OR_RETURN(output, kept ? residents_.AllocateOutput(output.size(), Place::kHost)
                                    : residents_.in_transit().Allocate(output.size()));
    }
  }
  RETURN_IF_ERROR(Bind(graph, device_, reserve_,
                       [&](int64_t bytes) { return residents_.AllocateOutput(bytes, place); }));
  for (int i = 0; i < count; ++i) {
    if (delivery.Keeps(i)) {
      ASSIGN_OR_RETURN(Resident kept,
                       residents_.Keep({graph.results[i]}, also_sent(i) ? Place::kHost : place));
      call_.results_[i].tensor = call_.kept_.emplace_back(i, std::move(kept)).second.tensor;
    } else {
      ASSIGN_OR_RETURN(call_.results_[i].tensor,
                       FetchElements(std::move(graph.results[i]), reserve_));
    }
  }
  call_.reply_bytes_ = reply_bytes;
  return reserve_(std::max<int64_t>(kCallOverheadBytes + reply_bytes - needed_, 0));
}

}  // namespace matlane::server
