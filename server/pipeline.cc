#include "server/pipeline.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "tensor/sizes.h"
#include "tensor/status.h"

namespace matlane::server {
namespace {

// Up to this size, parsing, preparing or encoding costs less than handing it to another thread.
constexpr int64_t kInlineBytes = 64 << 10;

// A request is held twice while it is parsed, and a reply while it is encoded.
constexpr int64_t kCodecCopies = 2;

// The objects that stand for a call, here and in gRPC, however small its tensors.
constexpr int64_t kCallOverheadBytes = 16 << 10;

// Requests of unknown size may hold one part in this many of the budget while they are read.
constexpr int64_t kUnsizedShare = 4;

absl::Status PastMessageLimit(const char* subject, int64_t bytes, int64_t limit) {
  return Exhausted(subject, FormatBytes(bytes), ", but the limit on a message is ",
                   FormatBytes(limit),
                   FormatBytes(bytes) == FormatBytes(limit)
                       ? absl::StrCat(", which is ", FormatBytes(bytes - limit), " less")
                       : "",
                   " (--max-message-size)");
}

double Seconds(Clock::duration duration) { return std::chrono::duration<double>(duration).count(); }

int64_t BytesOf(const std::vector<Buffer>& buffers) {
  int64_t bytes = 0;
  for (const Buffer& buffer : buffers) bytes += buffer.size();
  return bytes;
}

Clock::duration EstimateCost(const kernels::DeviceInfo& device, double flops, int64_t bytes) {
  constexpr double kLongest = 3600;
  const double seconds = flops / device.flops_per_second + bytes / device.bytes_per_second;
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double>(std::min(seconds, kLongest)));
}

}  // namespace

Pipeline::Pipeline(const Config& config, const std::vector<std::string>& operators,
                   kernels::Backend& backend, std::function<void()> on_device_failure)
    : backend_(backend),
      on_device_failure_(std::move(on_device_failure)),
      max_message_size_(std::min(config.max_message_size, config.memory_limit / kCodecCopies)),
      budget_(config.memory_limit),
      unsized_reads_(std::max<int64_t>(1, config.memory_limit / kUnsizedShare / max_message_size_)),
      metrics_(operators, [this] { return levels(); }),
      host_threads_(std::max(2, AvailableCores() / 4)),
      dispatcher_(config.batching, backend.info().streams, *this) {}

Levels Pipeline::levels() const {
  return {dispatcher_.depth(), budget_.in_use(), budget_.limit(), backend_.memory_in_use(),
          backend_.info().memory_limit};
}

template <typename Task>
void Pipeline::OnHost(int64_t bytes, Task task) {
  if (bytes <= kInlineBytes) {
    task();
  } else {
    host_threads_.Post(std::move(task));
  }
}

void Pipeline::Receive(Call& call, std::optional<int64_t> declared_bytes) {
  if (declared_bytes > max_message_size_) {
    return Finish(call, PastMessageLimit("the request is ", *declared_bytes, max_message_size_));
  }
  if (declared_bytes) {
    StartReading(call, *declared_bytes);
  } else if (const absl::Status status = call.memory.Resize(kCallOverheadBytes); !status.ok()) {
    Finish(call, status);
  } else if (unsized_reads_.Enter(call)) {
    UseTurn(&call);
  }
}

bool Pipeline::StartReading(Call& call, int64_t bytes) {
  const absl::Status status = call.memory.Resize(kCallOverheadBytes + bytes);
  status.ok() ? call.StartReading() : Finish(call, status);
  return status.ok();
}

void Pipeline::UseTurn(Job* next) {
  for (; next != nullptr; next = unsized_reads_.Leave()) {
    Call& call = static_cast<Call&>(*next);
    call.reading_unsized_ = true;
    if (StartReading(call, max_message_size_)) return;
  }
}

void Pipeline::EndReading(Call& call) {
  if (std::exchange(call.reading_unsized_, false)) UseTurn(unsized_reads_.Leave());
}

void Pipeline::Submit(Call& call, int64_t request_bytes) {
  const absl::Status status = call.memory.Resize(kCallOverheadBytes + kCodecCopies * request_bytes);
  if (!status.ok()) return Refuse(call, status);
  EndReading(call);
  OnHost(request_bytes, [this, &call] { Plan(call); });
}

void Pipeline::Refuse(Call& call, const absl::Status& reason) {
  call.memory.ShrinkTo(kCallOverheadBytes);
  EndReading(call);
  Finish(call, reason);
}

void Pipeline::Cancel(Call& call) {
  unsized_reads_.GiveUp(call) ? Finish(call, CancelledError()) : dispatcher_.Cancel(call);
}

void Pipeline::Plan(Call& call) {
  absl::StatusOr<PlannedCall> planned = call.Decode();
  const absl::Status status = planned.ok() ? Admit(call, *planned) : planned.status();
  if (!status.ok()) {
    planned = status;  // Frees the operands before their reservation goes.
    return Finish(call, status);
  }
  PrepareAndQueue(call, *std::move(planned), kCallOverheadBytes + kInlineBytes);
}

// Only the data tells how much work preparing is, so it starts on this thread, and starts again on
// a host thread if it comes to need more than `most_bytes`.
void Pipeline::PrepareAndQueue(Call& call, PlannedCall planned, int64_t most_bytes) {
  const int64_t admitted = call.memory.bytes();
  const absl::Status status = Prepare(call, planned, most_bytes);
  if (absl::IsAborted(status)) {
    call.results_.clear();
    call.work = {.name = std::move(call.work.name), .reproducible = call.work.reproducible};
    call.memory.ShrinkTo(admitted);
    return host_threads_.Post([this, &call, planned = std::move(planned)]() mutable {
      PrepareAndQueue(call, std::exchange(planned, {}), kTooLarge);
    });
  }
  planned = {};
  status.ok() ? dispatcher_.Submit(call) : Finish(call, status);
}

absl::Status Pipeline::CheckReplySize(int64_t bytes) const {
  if (bytes <= max_message_size_) return absl::OkStatus();
  return PastMessageLimit("the result would be ", bytes, max_message_size_);
}

absl::Status Pipeline::Admit(Call& call, const PlannedCall& planned) {
  const kernels::Plan& plan = planned.plan;
  RETURN_IF_ERROR(CheckReplySize(plan.result_bytes));
  return call.memory.Resize(SatAdd(kCallOverheadBytes, planned.operand_bytes, plan.scratch_bytes,
                                   kCodecCopies * plan.result_bytes));
}

absl::Status Pipeline::Prepare(Call& call, const PlannedCall& planned, int64_t most_bytes) {
  const kernels::Plan& plan = planned.plan;
  const auto reserve = [&](int64_t more) {
    if (call.cancelled) return CancelledError();
    const int64_t bytes = SatAdd(call.memory.bytes(), more);
    return bytes > most_bytes ? absl::AbortedError("") : call.memory.Resize(bytes);
  };
  RETURN_IF_ERROR(reserve(0));
  ASSIGN_OR_RETURN(call.results_, kernels::Prepare(plan, reserve, call.work));
  call.result_bytes_ = 0;
  for (const Tensor& result : call.results_) call.result_bytes_ += result.bytes();
  RETURN_IF_ERROR(CheckReplySize(call.result_bytes_));
  RETURN_IF_ERROR(reserve(std::max<int64_t>(call.result_bytes_ - plan.result_bytes, 0)));

  const kernels::DeviceInfo& device = backend_.info();
  kernels::Work& work = call.work;
  work.cancel_flag = &call.cancelled;
  call.batch_key = plan.batch_key;
  call.bytes = BytesOf(work.inputs) + BytesOf(work.scratch) + BytesOf(work.outputs);
  call.cost = EstimateCost(device, plan.flops, call.bytes);
  if (device.memory_limit > 0 && call.bytes > device.memory_limit) {
    return Exhausted("the call needs ", FormatBytes(call.bytes),
                     " of device memory, but the limit is ", FormatBytes(device.memory_limit),
                     " (--device-memory-limit)");
  }
  return absl::OkStatus();
}

void Pipeline::Run(int worker, std::span<Job* const> batch, absl::FunctionRef<void()> pause) {
  std::vector<kernels::Work*> works;
  works.reserve(batch.size());
  for (Job* job : batch) works.push_back(&static_cast<Call*>(job)->work);
  const Clock::time_point start = Clock::now();
  backend_.stream(worker).Run(works, pause);
  const double compute_seconds = Seconds(Clock::now() - start);
  metrics_.ObserveBatch(std::ssize(batch));

  absl::Status failure = backend_.health();
  if (!failure.ok()) {
    failure = absl::UnavailableError(absl::StrCat("the device has failed: ", failure.message()));
    on_device_failure_();
    dispatcher_.Close(failure);
  }
  for (Job* job : batch) {
    Call& call = static_cast<Call&>(*job);
    call.stats = {Seconds(start - call.queued_at), compute_seconds, static_cast<int>(batch.size())};
    metrics_.ObserveTimes(call.op, call.stats.queue_seconds, compute_seconds);
    const absl::Status status = failure.ok() ? call.work.status : failure;
    OnHost(call.result_bytes_, [this, &call, status] { Finish(call, status); });
  }
}

void Pipeline::Drop(Job& job, const absl::Status& reason) {
  Finish(static_cast<Call&>(job), reason);
}

void Pipeline::Finish(Call& call, const absl::Status& status) {
  metrics_.CountCall(call.op, status.code());
  call.work = {.name = std::move(call.work.name)};
  if (!status.ok()) call.results_.clear();
  call.memory.ShrinkTo(kCallOverheadBytes + (status.ok() ? kCodecCopies * call.result_bytes_ : 0));
  call.Respond(status.ok() ? kernels::Results(std::move(call.results_)) : status);
}

}  // namespace matlane::server
