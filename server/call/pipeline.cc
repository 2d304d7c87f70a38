#include "server/call/pipeline.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/status.h"
#include "server/call/preloaded_program.h"
#include "server/call/preparer.h"
#include "tensor/sizes.h"

namespace matlane::server {
namespace {

using namespace std::chrono_literals;
using Preparation = PlannedCall::Preparation;

// A call that may scan more than this of its resident operands moves to a host thread at once. Any
// other with so much moves once it has taken this long.
constexpr int64_t kInlineResidentBytes = 1 << 20;
constexpr Clock::duration kLongestInlineScan = 300us;

// A sparse call that needs this much more than its plan shows is sorting or transposing.
constexpr int64_t kSlowPreparationBytes = 2 << 20;

// Freeing memory and lending it to a reply is this many times quicker than copying it.
constexpr int64_t kFinishingSpeedup = 8;

// Freeing scratch costs next to nothing while malloc keeps it.
constexpr int64_t kMostBytesFreedInline = 4 << 20;

BatchPolicy PolicyFor(const Resources& resources) {
  BatchPolicy policy = resources.config.batching;
  if (resources.backend.info().never_waits) policy.max_inline_cost = 150us;
  return policy;
}

bool NeedsHostThreadsCores(const kernels::DeviceInfo& device) {
  return device.host_cores > 0 && device.host_cores + HostThreads() > AvailableCores();
}

void ClearSteps(kernels::Work& work) {
  work = {.name = std::move(work.name), .reproducible = work.reproducible};
}

}  // namespace

Pipeline::Pipeline(Resources& resources, std::function<void()> on_device_failure)
    : resources_(resources),
      on_device_failure_(std::move(on_device_failure)),
      needs_host_threads_cores_(NeedsHostThreadsCores(resources.backend.info())),
      dispatcher_(PolicyFor(resources), resources.backend.info().streams, *this) {}

Pipeline::~Pipeline() {
  dispatcher_.Stop();
  resources_.host.Stop();
}

bool Pipeline::Advanced() {
  const bool on_device = dispatcher_.Advanced();
  return resources_.host.Advanced() && on_device;
}

std::optional<Clock::duration> Pipeline::RetryAfter(const absl::Status& status) const {
  if (!absl::IsResourceExhausted(status) || !IsTemporary(status)) return std::nullopt;
  return std::clamp<Clock::duration>(dispatcher_.backlog() / 2, 10ms, 5s);
}

void Pipeline::Receive(Call& call, std::optional<int64_t> declared_bytes) {
  const absl::Status status = call.memory.Resize(kCallOverheadBytes);
  if (!status.ok()) return Finish(call, status);
  if (declared_bytes) {
    StartReading(call, *declared_bytes);
    return;
  }
  Team& team = *call.caller.team;
  const int64_t turns = resources_.MemoryOf(team) / kUnsizedShare /
                        std::max<int64_t>(resources_.UnsizedBytes(team), 1);
  if (team.unsized_reads.Enter(call, std::max<int64_t>(turns, 1))) UseTurn(&call);
}

bool Pipeline::StartReading(Call& call, int64_t bytes) {
  // Requests must not fill the memory so that none of them can be parsed.
  const int64_t to_parse = call.reading_unsized_ ? 0 : (kParsingCopies - 1) * bytes;
  const absl::Status status = call.memory.Resize(kCallOverheadBytes + bytes, to_parse);
  status.ok() ? call.StartReading() : Finish(call, status);
  return status.ok();
}

void Pipeline::UseTurn(Job* next) {
  while (next != nullptr) {
    Call& call = static_cast<Call&>(*next);
    Team& team = *call.caller.team;
    call.reading_unsized_ = true;
    if (StartReading(call, resources_.UnsizedBytes(team))) return;
    next = team.unsized_reads.Leave();
  }
}

void Pipeline::EndReading(Call& call) {
  if (std::exchange(call.reading_unsized_, false)) UseTurn(call.caller.team->unsized_reads.Leave());
}

void Pipeline::Submit(Call& call, int64_t request_bytes) {
  const absl::Status status = call.memory.Resize(kCallOverheadBytes + request_bytes);
  if (!status.ok()) return Refuse(call, status);
  EndReading(call);
  const int64_t to_decode =
      request_bytes + (call.copies_shared_operands ? call.shared_operands.size() : 0);
  if (to_decode <= kInlineBytes) return Plan(call, Task::kInline, [] {});
  resources_.host.Post(call.host_slot_, AccountOf(*call.caller.team), CopyTime(to_decode),
                       [this, &call](Pause pause) {
                         Plan(call, Task::kPass, pause);
                         Start();
                       });
}

void Pipeline::Refuse(Call& call, const absl::Status& reason) {
  call.memory.ShrinkTo(kCallOverheadBytes);
  EndReading(call);
  Finish(call, reason);
}

void Pipeline::Cancel(Call& call) {
  if (call.caller.team->unsized_reads.GiveUp(call)) return Finish(call, CancelledError());
  dispatcher_.Cancel(call);
  resources_.host.Cancel(call.host_slot_);
}

void Pipeline::Plan(Call& call, Task task, Pause pause) {
  const auto plan = [&] {
    if (call.cancelled) return CancelledError();
    ASSIGN_OR_RETURN(call.planned_, call.Decode());
    return Admit(call);
  };
  if (const absl::Status status = plan(); !status.ok()) return Finish(call, status);
  call.host_slot_.set_priority(call.priority);
  // Keeping a result, or fetching a resident operand's elements, may wait for a GPU.
  const int64_t resident_bytes = call.planned_->resident_bytes;
  const bool scans = call.planned_->scanned_bytes() > kInlineResidentBytes;
  const bool waits =
      resources_.backend.info().never_waits ? scans : resident_bytes > 0 || call.delivery.keep;
  const bool heavy = call.planned_->preparation == Preparation::kHeavy;
  const bool move_on = task == Task::kInline ? waits : heavy;
  move_on ? PrepareAfter(call, task) : PrepareAndQueue(call, task, pause);
}

absl::Status Pipeline::Admit(Call& call) const {
  const PlannedCall& planned = *call.planned_;
  if (!call.delivery.keep && !call.delivery.keep_above_bytes) {
    RETURN_IF_ERROR(resources_.CheckMessageSize(kResultWouldBe, planned.plan.result_bytes));
  }
  for (const auto& [values, bytes] : planned.staged) call.staged_bytes_ += bytes;
  call.memory.AlsoHolds(call.staged_bytes_);
  const bool stays_on_gpu = call.delivery.keep && resources_.backend.info().has_own_memory();
  return call.memory.Resize(SatAdd(planned.held_bytes(), planned.plan.host_bytes,
                                   stays_on_gpu ? 0 : planned.plan.result_bytes));
}

void Pipeline::PrepareAfter(Call& call, Task task) {
  const PlannedCall& planned = *call.planned_;
  const Task next =
      task == Task::kPass || planned.preparation == Preparation::kHeavy ? Task::kSort : Task::kPass;
  const Clock::duration cost = next == Task::kSort
                                   ? SortTime(call.memory.bytes() + planned.resident_bytes)
                                   : CopyTime(planned.operand_bytes + call.staged_bytes_);
  resources_.host.Post(call.host_slot_, AccountOf(*call.caller.team, call.priority), cost,
                       [this, &call, next](Pause pause) {
                         PrepareAndQueue(call, next, pause);
                         Start();
                       });
}

// Only the data tells how much work preparing is, so it starts in this task, and starts again in a
// longer one if it comes to need much memory.
void Pipeline::PrepareAndQueue(Call& call, Task task, Pause pause) {
  const int64_t admitted = call.memory.bytes();
  Preparer::Limits limits = {kTooLarge, task != Task::kInline};
  const Preparation preparation = call.planned_->preparation;
  if (task == Task::kInline && preparation != Preparation::kNone) {
    limits.most_bytes = kCallOverheadBytes + kInlineBytes;
    if (call.planned_->resident_bytes > kInlineResidentBytes)
      limits.end = After(kLongestInlineScan);
  } else if (task == Task::kPass && preparation > Preparation::kLight) {
    limits.most_bytes = admitted + kSlowPreparationBytes;
  }
  const absl::Status status = Preparer(resources_, call, limits, pause).Prepare();
  if (absl::IsAborted(status)) {
    call.results_.clear();
    call.kept_.clear();
    call.shared_results.reset();
    call.memory.ShrinkTo(admitted);
    return PrepareAfter(call, task);
  }
  status.ok() ? dispatcher_.Enqueue(call) : Finish(call, status);
}

absl::Status Pipeline::CheckDevice() {
  const absl::Status health = resources_.backend.health();
  if (health.ok()) return absl::OkStatus();
  absl::Status failure =
      absl::UnavailableError(absl::StrCat("the device has failed: ", health.message()));
  on_device_failure_();
  dispatcher_.Close(failure);
  return failure;
}

void Pipeline::Run(int stream, std::span<Job* const> batch, Pause pause) {
  std::vector<kernels::Work*> works;
  works.reserve(batch.size());
  int priority = -kMaxPriority;
  for (Job* job : batch) {
    works.push_back(&static_cast<Call*>(job)->work);
    priority = std::max(priority, job->priority);
  }
  const auto claim_cores = [&] {
    if (needs_host_threads_cores_) resources_.host.ShareCoresWith(priority);
  };
  claim_cores();
  const Clock::duration computing =
      TimeOutsidePauses([&](Pause timed) { resources_.backend.stream(stream).Run(works, timed); },
                        [&] {
                          pause();
                          claim_cores();
                        });
  resources_.host.StopSharingCores();
  const double compute_seconds = Seconds(computing);
  const Clock::time_point end = Clock::now();
  resources_.metrics.ObserveBatch(std::ssize(batch));

  const absl::Status failure = CheckDevice();
  for (Job* job : batch) {
    Call& call = static_cast<Call&>(*job);
    call.stats.queue_seconds += Seconds(end - call.queued_at - computing);
    call.stats.compute_seconds += compute_seconds;
    call.stats.batch_size = static_cast<int>(batch.size());
    call.caller.team->compute_seconds += compute_seconds / batch.size();
    const absl::Status status = failure.ok() ? call.work.Outcome() : failure;
    if (status.ok() && call.planned_) {
      ClearSteps(call.work);
      call.memory.ShrinkTo(call.planned_->held_bytes());
      PrepareAfter(call, Task::kInline);
      continue;
    }
    resources_.metrics.ObserveTimes(call.method, call.stats.queue_seconds,
                                    call.stats.compute_seconds);
    const int64_t to_free = call.freed_bytes_;
    if (call.reply_bytes_ <= kInlineBytes && to_free <= kMostBytesFreedInline) {
      Finish(call, status);
      continue;
    }
    // Freeing and sending much would keep the device waiting.
    resources_.host.Post(
        AccountOf(*call.caller.team, call.priority),
        CopyTime(to_free / kFinishingSpeedup + (call.shared_results ? call.reply_bytes_ : 0)),
        [this, &call, status](Pause) { Finish(call, status); });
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
  if (call.preloaded_program != nullptr) {
    resources_.program_usage.Count(call.preloaded_program->name, status.code(),
                                   call.stats.queue_seconds, call.stats.compute_seconds,
                                   call.stats.batch_size);
  }
  call.planned_.reset();
  ClearSteps(call.work);
  std::vector<Result> results = std::move(call.results_);
  for (auto& [i, kept] : call.kept_) {
    if (!status.ok()) break;
    results[i].handle = resources_.store.Add(std::move(kept), call.caller.client_id);
    // The others were only too large to send.
    if (call.delivery.expendable && call.delivery.Keeps(i)) {
      resources_.store.MarkExpendable(results[i].handle);
    }
  }
  call.kept_.clear();
  if (!status.ok()) results.clear();
  call.memory.ShrinkTo(kCallOverheadBytes + (status.ok() ? call.reply_bytes_ : 0));
  if (status.ok()) return call.Respond(std::move(results));
  if (call.delivery.expendable) status.ErasePayload(kTemporaryPayload);
  const std::string& name = call.work.name;
  call.Respond(name.empty() ? status : WithContext(absl::StrCat("call \"", name, "\""), status));
}

}  // namespace matlane::server
