// The contenders of each row, for Row::make.

#ifndef MATLANE_BENCH_SERVICE_ROWS_H_
#define MATLANE_BENCH_SERVICE_ROWS_H_

#include <memory>
#include <string>
#include <vector>

#include "bench/process.h"
#include "bench/service/contest.h"
#include "matlane/client.h"

namespace matlane::bench {

// A Matlane server in its own process, and a client of it. Peers have no lanes, so by default it
// has none.
struct Matlane {
  static absl::StatusOr<std::shared_ptr<Matlane>> Start(std::vector<std::string> flags = {},
                                                        bool lanes = false);

  std::unique_ptr<ServerProcess> process;
  Client client;
};

absl::StatusOr<std::vector<Contender>> BlockingCalls(const Settings& settings);
// With an RPC for each call, as a generated client makes them.
absl::StatusOr<std::vector<Contender>> UnaryCalls(const Settings& settings);
absl::StatusOr<std::vector<Contender>> StreamedCalls(const Settings& settings);
absl::StatusOr<std::vector<Contender>> LoneCaller(const Settings& settings);
absl::StatusOr<std::vector<Contender>> SharedWeights(const Settings& settings);

// Beside Matlane over gRPC.
absl::StatusOr<std::vector<Contender>> BlockingCallsOnLanes(const Settings& settings);
absl::StatusOr<std::vector<Contender>> StreamedCallsOnLanes(const Settings& settings);
absl::StatusOr<std::vector<Contender>> LoneCallerOnALane(const Settings& settings);

absl::StatusOr<std::vector<Contender>> Uploads(const Settings& settings);
absl::StatusOr<std::vector<Contender>> Downloads(const Settings& settings);

}  // namespace matlane::bench

#endif  // MATLANE_BENCH_SERVICE_ROWS_H_
