#ifndef MATLANE_CLIENT_CLI_PROGRESS_H_
#define MATLANE_CLIENT_CLI_PROGRESS_H_

#include <chrono>
#include <optional>
#include <ostream>

#include "matlane/operators.h"

namespace matlane::cli {

// Reports the transfers that last: on a terminal in a line that is redrawn, and elsewhere in a line
// for each quarter. Transfers come one after another.
class ProgressPrinter {
 public:
  using Time = std::chrono::steady_clock::time_point;

  ProgressPrinter(std::ostream& out, bool terminal) : out_(out), terminal_(terminal) {}

  void Update(const Progress& progress, Time now);
  // Ends the line of a transfer that broke off.
  void Finish();

 private:
  struct Transfer {
    Time began;
    int64_t bytes_when_begun = 0;
    Progress latest;
    std::optional<Time> shown_at;
    int64_t shown_quarters = -1;
  };

  std::ostream& out_;
  const bool terminal_;
  std::optional<Transfer> transfer_;
};

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_PROGRESS_H_
