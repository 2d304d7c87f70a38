#include "kernels/cuda/plan/route_chooser.h"

#include <algorithm>
#include <type_traits>
#include <utility>
#include <variant>

namespace matlane::kernels::cuda {
namespace {

// In a Cost's operations. Below the first, a launch takes longer than the work, so that sharing
// launches matters more than the route. Above the second, the slowest route would take too long.
constexpr double kLeastMeasured = 0x1p22;
constexpr double kMostMeasured = 0x1p37;
// For a trial that finds no room, or fails in another way.
constexpr int kMostTrials = 3;
constexpr size_t kMostEntries = 4096;
constexpr size_t kChoicesReported = 256;

constexpr DerivedKey kFirstBatch = {"cuda first batch", {}};

}  // namespace

std::vector<RouteChooser::Subject> RouteChooser::SubjectsOf(std::span<Work* const> batch,
                                                            const PlanSettings& settings) {
  const auto is_worth_it = [&](const auto& op) {
    const double operations = CostOf(op).operations;
    return operations <= kMostMeasured &&
           (operations >= kLeastMeasured || settings.routing.as_if_large);
  };
  std::vector<Subject> subjects;
  // The first work that multiplies by each weight, or null if several do.
  std::map<const Storage*, const Work*> multipliers;
  for (const Work* work : batch) {
    if (work->reproducible) continue;
    for (const Step& step : work->steps) {
      const auto add = [&]<typename Op>(const Op& op) {
        if constexpr (std::is_same_v<Op, Gemm>) {
          if (op.groups.size() != 1 || !is_worth_it(op) || !op.groups[0].b.data.present()) return;
          Storage* b = ResidentStorage(work->value(op.groups[0].b.data.value));
          if (b == nullptr) return;
          const Work*& multiplier = multipliers.try_emplace(b, work).first->second;
          if (multiplier != work) multiplier = nullptr;
          subjects.push_back({&step, b, nullptr});
        } else if constexpr (requires { op.pattern; }) {
          const bool is_forced =
              settings.sparse_kernels == SparseKernels::kCusparse && !std::is_same_v<Op, Attention>;
          Storage* columns = ResidentStorage(op.pattern->column_buffer);
          if (columns != nullptr && !is_forced && is_worth_it(op)) {
            subjects.push_back({&step, columns, op.pattern});
          }
        }
      };
      std::visit(add, step);
    }
  }
  // Products on one weight become one taller product, of which a lone one's time says nothing.
  std::erase_if(subjects, [&](const Subject& subject) {
    return subject.pattern == nullptr && multipliers[subject.resident] == nullptr;
  });
  return subjects;
}

absl::StatusOr<RouteChooser::Choices> RouteChooser::Choose(std::span<Work* const> batch,
                                                           const PlanSettings& settings,
                                                           Context& context,
                                                           absl::FunctionRef<void()> pause) {
  Choices choices;
  const int64_t batch_number = ++batches_;
  for (const Subject& subject : SubjectsOf(batch, settings)) {
    const std::optional<MockStep> mock = MockStep::Of(*subject.step);
    if (!mock) continue;
    const Key key = {subject.pattern.get(), mock->form};
    bool claimed = false;
    Entry entry = LookUp(key, subject, batch_number, claimed);
    if (claimed) {
      PlanSettings current = settings;
      current.routing.switched_off.merge(log_.routing().switched_off);
      const absl::StatusOr<std::vector<RouteTiming>> timings =
          TimeRoutes(*mock, current, context, log_);
      entry = Record(key, mock->description, timings);
      if (absl::IsUnavailable(timings.status())) return timings.status();
      pause();
      if (std::ranges::all_of(batch, &Work::cancelled)) return absl::CancelledError("cancelled");
    }
    choices.final &= entry.final;
    if (!entry.method) continue;
    const void* primitive =
        std::visit([](const auto& op) -> const void* { return &op; }, *subject.step);
    choices.methods[primitive] = *entry.method;
  }
  return choices;
}

RouteChooser::Entry RouteChooser::LookUp(const Key& key, const Subject& subject,
                                         int64_t batch_number, bool& claimed) {
  const bool is_new_weight = subject.pattern == nullptr &&
                             *subject.resident->Remember(kFirstBatch, batch_number) == batch_number;
  const MutexLock lock(mutex_);
  auto found = entries_.find(key);
  if (found != entries_.end() && found->second.pattern.lock() != subject.pattern) {
    entries_.erase(std::exchange(found, entries_.end()));
  }
  if (found == entries_.end()) {
    if (is_new_weight) return {};
    if (entries_.size() >= kMostEntries) {
      std::erase_if(entries_, [](const auto& entry) {
        return entry.first.first != nullptr && entry.second.pattern.expired();
      });
    }
    if (entries_.size() >= kMostEntries) {
      entries_.erase(std::ranges::min_element(
          entries_, {}, [](const auto& entry) { return entry.second.last_use; }));
    }
    found =
        entries_.emplace(key, Entry{.pattern = subject.pattern, .first_use = batch_number}).first;
  }
  Entry& entry = found->second;
  entry.last_use = batch_number;
  // Resident columns may be part of a new pattern in every call, whose trial would never pay.
  const bool is_new_pattern = subject.pattern != nullptr && entry.first_use == batch_number;
  claimed = !is_new_pattern && !entry.final && !std::exchange(entry.being_timed, true);
  return entry;
}

RouteChooser::Entry RouteChooser::Record(const Key& key, const std::string& description,
                                         const absl::StatusOr<std::vector<RouteTiming>>& timings) {
  const MutexLock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return {};
  Entry& entry = found->second;
  entry.being_timed = false;
  entry.final = timings.ok() || ++entry.trials == kMostTrials;
  if (!timings.ok() || timings->empty()) return entry;

  entry.method = timings->front().route.method;
  ++times_chosen_[NameOf(timings->front().route)];
  MeasuredChoice choice = {latest_.empty() ? 1 : latest_.back().number + 1, description};
  for (const RouteTiming& timing : *timings) {
    choice.timings.push_back({NameOf(timing.route), timing.seconds});
  }
  latest_.push_back(std::move(choice));
  if (latest_.size() > kChoicesReported) latest_.pop_front();
  return entry;
}

void RouteChooser::AddTo(GpuStats& stats) const {
  const MutexLock lock(mutex_);
  stats.times_chosen.assign(times_chosen_.begin(), times_chosen_.end());
  stats.latest_choices.assign(latest_.begin(), latest_.end());
}

}  // namespace matlane::kernels::cuda
