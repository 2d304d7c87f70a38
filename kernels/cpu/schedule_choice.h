// Decides when a resident pattern is analysed, and times the ways to go through it.
//
// A pattern is analysed once its steps have taken about as long as that will, so the analysis can
// at most double the time spent on it. The next steps of each kind then take each way in turn, and
// later ones the fastest. No step runs twice for this.

#ifndef MATLANE_KERNELS_CPU_SCHEDULE_CHOICE_H_
#define MATLANE_KERNELS_CPU_SCHEDULE_CHOICE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "kernels/cpu/job.h"
#include "kernels/cpu/schedule.h"

namespace matlane::kernels::cpu {

// Steps that are alike in these, and in their width within a factor of two, share their timings.
struct StepKind {
  // A literal.
  std::string_view name;
  DType dtype;
  int64_t width;
};

struct ScheduleChoice {
  // Null to take the pattern as it is.
  std::shared_ptr<const Schedule> schedule;
  // Whether to use the schedule's groups.
  bool grouped = false;
  // If set, it wants the nanoseconds that all threads together spend on the step, unless that is
  // cancelled.
  std::function<void(double)> report;
};

// For a step that goes over the pattern `passes` times.
ScheduleChoice ChooseSchedule(const Pattern& pattern, StepKind kind, int64_t passes);

// The analysis, if it is due. It refers to the pattern, and leaves Job::works to the caller. The
// schedule is charged to the pattern's owner, and dropped when memory runs short.
std::optional<Job> TakeAnalysisJob(const Pattern& pattern);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SCHEDULE_CHOICE_H_
