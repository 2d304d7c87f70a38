#include "kernels/cpu/schedule_choice.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <map>
#include <tuple>

#include "base/mutex.h"
#include "kernels/cpu/place.h"

namespace matlane::kernels::cpu {
namespace {

constexpr double kAnalysisNanosecondsPerEntry = 40;
// A pattern that goes through one forward and one backward pass is never analysed.
constexpr int64_t kFewestSteps = 3;

enum Way { kAsItIs, kRows, kGroups, kWays };

enum class Outcome { kScheduled, kNothingFound, kNoRoom, kStopped };

// Of one kind of step.
struct Timings {
  // Noise only ever adds time, so each way gets two trials, and one more on two later occasions.
  int WantedTrials() const { return 2 + (steps >= 64 ? 1 : 0) + (steps >= 1024 ? 1 : 0); }

  int64_t steps = 0;
  std::array<int, kWays> trials = {};
  // The shortest time for a unit of work.
  std::array<double, kWays> best = {kUntimed, kUntimed, kUntimed};

  static constexpr double kUntimed = std::numeric_limits<double>::infinity();
};

// What a pattern's storage remembers beside its schedule. Thread-safe.
class History : public std::enable_shared_from_this<History> {
 public:
  explicit History(const Pattern& pattern) : columns_(pattern.column_buffer.owner()) {}

  // Patterns may share their offsets.
  bool IsOf(const Pattern& pattern) const {
    return columns_.lock() == pattern.column_buffer.owner();
  }

  ScheduleChoice Choose(std::shared_ptr<const Schedule> schedule, StepKind kind, int64_t passes) {
    const MutexLock lock(mutex_);
    if (schedule == nullptr && state_ != State::kWaiting) return {};
    const Key key = {kind.name, kind.dtype, std::bit_width<uint64_t>(kind.width)};
    Way way = kAsItIs;
    if (schedule != nullptr) {
      Timings& timings = timings_[key];
      ++timings.steps;
      const int ways = schedule->groups.size() > 0 ? kWays : kGroups;
      const auto trials = timings.trials.begin();
      way = static_cast<Way>(std::min_element(trials, trials + ways) - trials);
      if (trials[way] >= timings.WantedTrials()) {
        const auto best = timings.best.begin();
        way = static_cast<Way>(std::min_element(best, best + ways) - best);
        return {way == kAsItIs ? nullptr : std::move(schedule), way == kGroups};
      }
    }
    constexpr double kWidthOfOverhead = 16;
    const double work = passes * (kind.width + kWidthOfOverhead);
    const bool scheduled = schedule != nullptr;
    return {way == kAsItIs ? nullptr : std::move(schedule), way == kGroups,
            [self = shared_from_this(), key, way, work, scheduled](double nanoseconds) {
              scheduled ? self->RecordTrial(key, way, nanoseconds / work)
                        : self->RecordPlainStep(nanoseconds);
            }};
  }

  // True for one caller, who must then call EndAnalysis.
  bool BeginAnalysisIfDue(int64_t entries) {
    const MutexLock lock(mutex_);
    if (state_ != State::kWaiting || plain_steps_ < kFewestSteps ||
        plain_nanoseconds_ < kAnalysisNanosecondsPerEntry * entries * patience_) {
      return false;
    }
    state_ = State::kAnalysing;
    return true;
  }

  // Should the schedule be missing later, it has to be earned again. An analysis that did not end
  // may have made its call miss a deadline, and so the next waits far longer.
  void EndAnalysis(Outcome outcome) {
    constexpr double kBackoff = 32;
    const MutexLock lock(mutex_);
    state_ = outcome == Outcome::kNothingFound ? State::kNothingToGain : State::kWaiting;
    if (outcome == Outcome::kStopped) patience_ *= kBackoff;
    plain_steps_ = 0;
    plain_nanoseconds_ = 0;
  }

 private:
  enum class State { kWaiting, kAnalysing, kNothingToGain };
  using Key = std::tuple<std::string_view, DType, int>;

  void RecordTrial(const Key& key, Way way, double time) {
    const MutexLock lock(mutex_);
    Timings& timings = timings_[key];
    ++timings.trials[way];
    timings.best[way] = std::min(timings.best[way], time);
  }

  void RecordPlainStep(double nanoseconds) {
    const MutexLock lock(mutex_);
    ++plain_steps_;
    plain_nanoseconds_ += nanoseconds;
  }

  const std::weak_ptr<void> columns_;
  Mutex mutex_;
  State state_ ABSL_GUARDED_BY(mutex_) = State::kWaiting;
  int64_t plain_steps_ ABSL_GUARDED_BY(mutex_) = 0;
  double plain_nanoseconds_ ABSL_GUARDED_BY(mutex_) = 0;
  double patience_ ABSL_GUARDED_BY(mutex_) = 1;
  std::map<Key, Timings> timings_ ABSL_GUARDED_BY(mutex_);
};

DerivedKey KeyOf(std::string_view what, const Pattern& pattern) {
  return {what, {pattern.rows, pattern.cols}};
}

// Null unless the pattern is resident, and can be scheduled.
std::shared_ptr<History> HistoryOf(const Pattern& pattern) {
  Storage* const storage = ResidentStorage(pattern.offset_buffer);
  if (storage == nullptr || ResidentStorage(pattern.column_buffer) == nullptr ||
      !CanSchedule(pattern)) {
    return nullptr;
  }
  const DerivedKey key = KeyOf("schedule's history", pattern);
  auto history = storage->Recall<std::shared_ptr<History>>(key);
  if (history == nullptr) history = storage->Remember(key, std::make_shared<History>(pattern));
  return (*history)->IsOf(pattern) ? *history : nullptr;
}

// Ends the analysis even if its job never runs.
struct AnalysisInProgress {
  ~AnalysisInProgress() { history->EndAnalysis(outcome); }

  std::shared_ptr<History> history;
  Outcome outcome = Outcome::kStopped;
};

}  // namespace

ScheduleChoice ChooseSchedule(const Pattern& pattern, StepKind kind, int64_t passes) {
  const std::shared_ptr<History> history = HistoryOf(pattern);
  if (history == nullptr || kind.width >= kListedElements / RowGroup::kMaxRows) return {};
  const Storage& storage = *pattern.offset_buffer.storage();
  return history->Choose(storage.Recall<Schedule>(KeyOf("schedule", pattern)), kind, passes);
}

std::optional<Job> TakeAnalysisJob(const Pattern& pattern) {
  const std::shared_ptr<History> history = HistoryOf(pattern);
  if (history == nullptr || !history->BeginAnalysisIfDue(pattern.entries())) return std::nullopt;
  const auto analysis = std::make_shared<AnalysisInProgress>();
  analysis->history = history;
  const auto run = [&pattern, analysis](int64_t /*begin*/, int64_t /*end*/, Worker& worker) {
    Storage& storage = *pattern.offset_buffer.storage();
    absl::StatusOr<Schedule> schedule = Analyse(pattern, *storage.allocator(), worker);
    if (absl::IsResourceExhausted(schedule.status())) analysis->outcome = Outcome::kNoRoom;
    if (!schedule.ok()) return;
    analysis->outcome = schedule->empty() ? Outcome::kNothingFound : Outcome::kScheduled;
    if (schedule->empty()) return;
    storage.Remember(KeyOf("schedule", pattern), *std::move(schedule));
    storage.allocator()->MarkEvictable(storage.weak_from_this(), KeyOf("schedule", pattern));
  };
  return Job{1, kAnalysisNanosecondsPerEntry * pattern.entries(), run};
}

}  // namespace matlane::kernels::cpu
