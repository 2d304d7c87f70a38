// Lets long work on the host, such as sorting, borrow the threads that the process may compute on
// while no kernel needs them.

#ifndef MATLANE_BASE_SPARE_THREADS_H_
#define MATLANE_BASE_SPARE_THREADS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace matlane {

// How many threads may compute at once, in the whole process. It starts as 1, which lends none.
void SetThreadLimit(int threads);

// Counts threads against that limit while it lives. It never waits: borrowed threads make room as
// they finish their pieces.
class BusyThreads {
 public:
  explicit BusyThreads(int count);
  BusyThreads(const BusyThreads&) = delete;
  BusyThreads& operator=(const BusyThreads&) = delete;
  ~BusyThreads();

 private:
  const int count_;
};

// Calls `body` once for each piece from `first` on, here and on spare threads, until `end` or until
// this thread has done `own_pieces`. Gives the first piece that is left. No call is still running
// by then, and it never waits for a thread that has taken no piece.
int64_t RunWithSpareThreads(int64_t first, int64_t end, int64_t own_pieces,
                            absl::FunctionRef<void(int64_t piece)> body);

// Calls body(begin, end) for all of [0, count), in pieces that spare threads share if they are
// several. For one pass at the speed of memory, which needs no pause.
void ScanInPieces(int64_t count, int64_t element_bytes,
                  absl::FunctionRef<void(int64_t begin, int64_t end)> body);

}  // namespace matlane

#endif  // MATLANE_BASE_SPARE_THREADS_H_
