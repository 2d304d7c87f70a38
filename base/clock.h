#ifndef MATLANE_BASE_CLOCK_H_
#define MATLANE_BASE_CLOCK_H_

#include <algorithm>
#include <chrono>

namespace matlane {

using Clock = std::chrono::steady_clock;

// Not the greatest time. Built for a glibc before 2.30, as on conda-forge, a condition variable
// adds the system clock's time to a deadline, and does not wait if that overflows.
inline constexpr Clock::time_point kNever(Clock::duration::max() / 2);

inline double Seconds(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// Any number will do: a negative wait is none, and one of a year or more, or NaN, never ends.
inline Clock::time_point After(std::chrono::duration<double> wait) {
  if (!(wait < std::chrono::years(1))) return kNever;
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::max(wait, wait.zero()));
}

}  // namespace matlane

#endif  // MATLANE_BASE_CLOCK_H_
