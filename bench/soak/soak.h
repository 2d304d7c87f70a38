// Long runs against real server processes, on loopback. Each prints what it measured, and gives an
// error if that breaks a promise of docs/server.md.

#ifndef MATLANE_BENCH_SOAK_SOAK_H_
#define MATLANE_BENCH_SOAK_SOAK_H_

#include <iostream>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "client/cli/load/workload.h"

namespace matlane::bench {

absl::Status Overload(load::Seconds duration);
absl::Status Restarts(bool lanes);
absl::Status SmallCallsBehindLargeOnes();
absl::Status TwoTeams(load::Seconds duration);
absl::Status HugeRoundTrip();
absl::Status KilledClient();

// The client that KilledClient starts. It holds tensors until it is killed.
int HoldTensors(const std::string& address);

// Prints what failed, by code.
void PrintFailures(const load::Report& report);

inline absl::Status Expect(bool holds, const char* promise) {
  return holds ? absl::OkStatus() : absl::FailedPreconditionError(promise);
}

}  // namespace matlane::bench

#endif  // MATLANE_BENCH_SOAK_SOAK_H_
