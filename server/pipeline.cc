#include "server/pipeline.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "server/job_estimate.h"
#include "tensor/sizes.h"
#include "tensor/status.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;

// Requests of unknown size may hold one part in this many of the budget while they are read.
constexpr int64_t kUnsizedShare = 4;

// Preparing may scan a resident operand without allocating, so a call with more than this moves to
// a host thread at once.
constexpr int64_t kInlineResidentBytes = 1 << 20;

constexpr char kResultWouldBe[] = "the result would be ";

BatchPolicy PolicyFor(const Resources& resources) {
  BatchPolicy policy = resources.config.batching;
  if (resources.backend.info().never_waits) policy.max_inline_cost = 150us;
  return policy;
}

void ClearSteps(kernels::Work& work) {
  work = {.name = std::move(work.name), .reproducible = work.reproducible};
}

// The operand whose index arrays the result shares, or null.
const char* PatternSource(const Tensor& result, const PlannedCall& planned) {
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
  return nullptr;
}

}  // namespace

Pipeline::Pipeline(Resources& resources, std::function<void()> on_device_failure)
    : resources_(resources),
      on_device_failure_(std::move(on_device_failure)),
      unsized_reads_(std::max<int64_t>(
          1, resources.budget.limit() / kUnsizedShare / resources.max_message_size)),
      dispatcher_(PolicyFor(resources), resources.backend.info().streams, *this) {}

Pipeline::~Pipeline() {
  resources_.metrics.StopServing();
  resources_.host_threads.Finish();
}

std::optional<Clock::duration> Pipeline::RetryAfter(const absl::Status& status) const {
  if (!IsMerelyFull(status)) return std::nullopt;
  return std::clamp<Clock::duration>(dispatcher_.backlog() / 2, 10ms, 5s);
}

void Pipeline::Receive(Call& call, std::optional<int64_t> declared_bytes) {
  if (const absl::Status status = call.memory.Resize(kCallOverheadBytes); !status.ok()) {
    Finish(call, status);
  } else if (declared_bytes) {
    StartReading(call, *declared_bytes);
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
    // A team whose quota is below the limit can use no larger a message.
    const int64_t most = call.caller.team->memory.limit() / kParsingCopies;
    if (StartReading(call, std::min(resources_.max_message_size, most))) return;
  }
}

void Pipeline::EndReading(Call& call) {
  if (std::exchange(call.reading_unsized_, false)) UseTurn(unsized_reads_.Leave());
}

void Pipeline::Submit(Call& call, int64_t request_bytes) {
  const absl::Status status = call.memory.Resize(kCallOverheadBytes + request_bytes);
  if (!status.ok()) return Refuse(call, status);
  EndReading(call);
  if (request_bytes <= kInlineBytes) return Plan(call, /*on_host_thread=*/false);
  resources_.host_threads.Post([this, &call] {
    Plan(call, /*on_host_thread=*/true);
    Start();
  });
}

void Pipeline::Refuse(Call& call, const absl::Status& reason) {
  call.memory.ShrinkTo(kCallOverheadBytes);
  EndReading(call);
  Finish(call, reason);
}

void Pipeline::Cancel(Call& call) {
  unsized_reads_.GiveUp(call) ? Finish(call, CancelledError()) : dispatcher_.Cancel(call);
}

void Pipeline::Plan(Call& call, bool on_host_thread) {
  const auto plan = [&] {
    if (call.cancelled) return CancelledError();
    ASSIGN_OR_RETURN(call.planned_, call.Decode());
    return Admit(call);
  };
  if (const absl::Status status = plan(); !status.ok()) return Finish(call, status);
  if (on_host_thread || call.planned_->resident_bytes <= kInlineResidentBytes) {
    return PrepareAndQueue(call, on_host_thread);
  }
  PrepareOnHostThread(call);
}

absl::Status Pipeline::Admit(Call& call) const {
  const PlannedCall& planned = *call.planned_;
  if (!call.delivery.keep && !call.delivery.keep_above_bytes) {
    RETURN_IF_ERROR(resources_.CheckMessageSize(kResultWouldBe, planned.result_bytes));
  }
  return call.memory.Resize(SatAdd(kCallOverheadBytes, planned.operand_bytes, planned.scratch_bytes,
                                   planned.result_bytes));
}

void Pipeline::PrepareOnHostThread(Call& call) {
  resources_.host_threads.Post([this, &call] {
    PrepareAndQueue(call, /*on_host_thread=*/true);
    Start();
  });
}

// Only the data tells how much work preparing is, so it starts on this thread, and starts again on
// a host thread if it comes to need much memory.
void Pipeline::PrepareAndQueue(Call& call, bool on_host_thread) {
  const int64_t admitted = call.memory.bytes();
  const absl::Status status =
      Prepare(call, on_host_thread ? kTooLarge : kCallOverheadBytes + kInlineBytes);
  if (absl::IsAborted(status)) {
    call.results_.clear();
    ClearSteps(call.work);
    call.memory.ShrinkTo(admitted);
    return PrepareOnHostThread(call);
  }
  status.ok() ? dispatcher_.Enqueue(call) : Finish(call, status);
}

absl::Status Pipeline::Prepare(Call& call, int64_t most_bytes) {
  const Reserve reserve = [&call, most_bytes](int64_t more) {
    if (call.cancelled) return CancelledError();
    const int64_t bytes = SatAdd(call.memory.bytes(), more);
    return bytes > most_bytes ? absl::AbortedError("") : call.memory.Resize(bytes);
  };
  RETURN_IF_ERROR(reserve(0));
  ASSIGN_OR_RETURN(kernels::Lowered lowered, call.planned_->lower(reserve, call.work));
  if (lowered.last) {
    RETURN_IF_ERROR(PrepareDelivery(call, std::move(lowered.results), reserve));
    call.planned_.reset();
  } else {
    call.carried_bytes_ = kCallOverheadBytes + call.planned_->operand_bytes;
    for (const Tensor& carried : lowered.results) call.carried_bytes_ += carried.bytes();
  }
  call.work.cancel_flag = &call.cancelled;
  call.batch_key = lowered.batch_key;
  return EstimateJob(resources_.backend.info(), call.work, lowered.flops, call);
}

absl::Status Pipeline::PrepareDelivery(Call& call, std::vector<Tensor> results,
                                       const Reserve& reserve) const {
  const Delivery& delivery = call.delivery;
  int64_t bytes = 0;
  int64_t sent_bytes = 0;
  for (Tensor& tensor : results) {
    const char* pattern_from = PatternSource(tensor, *call.planned_);
    bytes += tensor.bytes();
    sent_bytes += pattern_from != nullptr ? tensor.stored_values().buffer().size() : tensor.bytes();
    call.results_.push_back({std::move(tensor), pattern_from});
  }
  const bool too_large =
      delivery.keep_above_bytes &&
      sent_bytes > std::min(*delivery.keep_above_bytes, resources_.max_message_size);
  if (!delivery.keep && !too_large) {
    RETURN_IF_ERROR(resources_.CheckMessageSize(kResultWouldBe, sent_bytes));
    // A number takes 8 bytes, where an element may take 1.
    call.reply_bytes_ = bytes + (delivery.as_numbers ? 8 * std::min<int64_t>(bytes, 1 << 20) : 0);
    const int64_t own = call.memory.bytes() - kCallOverheadBytes;
    RETURN_IF_ERROR(reserve(std::max<int64_t>(call.reply_bytes_ - own, 0)));
    for (const Result& result : call.results_) RETURN_IF_ERROR(FetchElements(result.tensor));
    return absl::OkStatus();
  }

  // From here on the results pay for themselves.
  int64_t handed_over = 0;
  for (const Buffer& output : call.work.outputs) handed_over += output.size();
  call.memory.ShrinkTo(std::max(kCallOverheadBytes, call.memory.bytes() - handed_over));
  using Place = ResidentMemory::Place;
  for (Result& result : call.results_) {
    ASSIGN_OR_RETURN(call.kept_.emplace_back(),
                     call.caller.team->residents->Keep(
                         result.tensor, delivery.keep ? Place::kDevice : Place::kHost, &call.work));
  }
  return absl::OkStatus();
}

void Pipeline::Run(int stream, std::span<Job* const> batch, absl::FunctionRef<void()> pause) {
  std::vector<kernels::Work*> works;
  works.reserve(batch.size());
  for (Job* job : batch) works.push_back(&static_cast<Call*>(job)->work);
  const Clock::time_point start = Clock::now();
  resources_.backend.stream(stream).Run(works, pause);
  const double compute_seconds = Seconds(Clock::now() - start);
  resources_.metrics.ObserveBatch(std::ssize(batch));

  absl::Status failure = resources_.backend.health();
  if (!failure.ok()) {
    failure = absl::UnavailableError(absl::StrCat("the device has failed: ", failure.message()));
    on_device_failure_();
    dispatcher_.Close(failure);
  }
  for (Job* job : batch) {
    Call& call = static_cast<Call&>(*job);
    call.stats.queue_seconds += Seconds(start - call.queued_at);
    call.stats.compute_seconds += compute_seconds;
    call.stats.batch_size = static_cast<int>(batch.size());
    call.caller.team->compute_seconds += compute_seconds / batch.size();
    const absl::Status status = failure.ok() ? call.work.status : failure;
    if (status.ok() && call.planned_) {
      ClearSteps(call.work);
      call.memory.ShrinkTo(call.carried_bytes_);
      PrepareOnHostThread(call);
      continue;
    }
    resources_.metrics.ObserveTimes(call.method, call.stats.queue_seconds,
                                    call.stats.compute_seconds);
    // Freeing and sending much would keep the device waiting.
    resources_.OnHost(call.bytes, [this, &call, status] { Finish(call, status); });
  }
}

void Pipeline::Drop(Job& job, const absl::Status& reason) {
  Finish(static_cast<Call&>(job), reason);
}

void Pipeline::Finish(Call& call, absl::Status status) {
  if (absl::IsCancelled(status) && Clock::now() >= call.deadline) {
    status = absl::DeadlineExceededError("the deadline passed");
  }
  resources_.Record(call.method, call.caller, call.request_id, call.work.name, status,
                    call.stats.batch_size);
  call.planned_.reset();
  ClearSteps(call.work);
  std::vector<Result> results = std::move(call.results_);
  for (size_t i = 0; status.ok() && i < call.kept_.size(); ++i) {
    results[i].handle = resources_.store.Add(std::move(call.kept_[i]));
  }
  call.kept_.clear();
  if (!status.ok()) results.clear();
  call.memory.ShrinkTo(kCallOverheadBytes + (status.ok() ? call.reply_bytes_ : 0));
  if (status.ok()) return call.Respond(std::move(results));
  const std::string& name = call.work.name;
  call.Respond(name.empty() ? status : WithContext(absl::StrCat("call \"", name, "\""), status));
}

}  // namespace matlane::server
