#include "kernels/cpu/launcher.h"

#include <algorithm>
#include <cmath>

namespace matlane::kernels::cpu {
namespace {

// Each thread must have this much to do, or waking it costs more than it saves.
constexpr double kNanosecondsPerThread = 15e3;

// Shorter pieces cost too much to hand out. The longest leaves room for a tenfold error in a job's
// estimate before a pause comes late.
constexpr double kShortestPieceNanoseconds = 6e3;
constexpr double kLongestPieceNanoseconds = 500e3;

// Lets the others make up for a thread that starts late or runs slowly.
constexpr int kPiecesPerThread = 16;
constexpr int kTaperedPiecesPerThread = 4;

// One job in several pieces, or several short jobs in one piece.
struct Share {
  std::span<const Job> jobs;
  int64_t first_piece = 0;
  int64_t pieces = 1;
};

int64_t PiecesFor(const Job& job, int threads) {
  const int wanted = threads * (job.tapered ? kTaperedPiecesPerThread : kPiecesPerThread);
  const double length =
      std::clamp(job.nanoseconds / wanted, kShortestPieceNanoseconds, kLongestPieceNanoseconds);
  return static_cast<int64_t>(
      std::max(1.0, std::min(std::floor(job.nanoseconds / length), 1.0 * job.units)));
}

std::vector<Share> Divide(std::span<const Job> jobs, int threads) {
  std::vector<Share> shares;
  int64_t first_piece = 0;
  for (size_t first = 0, end = 0; first < jobs.size(); first = end) {
    double nanoseconds = jobs[end++].nanoseconds;
    while (end < jobs.size() && nanoseconds + jobs[end].nanoseconds < kShortestPieceNanoseconds) {
      nanoseconds += jobs[end++].nanoseconds;
    }
    shares.push_back(
        {jobs.subspan(first, end - first), first_piece, PiecesFor(jobs[first], threads)});
    first_piece += shares.back().pieces;
  }
  return shares;
}

int64_t FirstUnit(const Job& job, int64_t piece, int64_t pieces) {
  if (job.tapered && piece > 0) {
    const double left = 1 - 1.0 * piece / pieces;
    return job.units - static_cast<int64_t>(left * left * job.units);
  }
  return job.units / pieces * piece + std::min(piece, job.units % pieces);
}

}  // namespace

Launcher::Launcher(int threads) : helper_scratch_(threads - 1), pool_(threads) {
  for (auto& scratch : helper_scratch_) scratch = std::make_unique_for_overwrite<ScratchMemory>();
}

void Launcher::Run(std::span<const Job> jobs, Pacer& pacer) {
  if (jobs.empty()) return;
  const std::vector<Share> shares = Divide(jobs, threads());
  const int64_t pieces = shares.back().first_piece + shares.back().pieces;
  double nanoseconds = 0;
  for (const Job& job : jobs) nanoseconds += job.nanoseconds;
  const auto useful_threads = static_cast<int>(std::clamp<double>(
      nanoseconds / kNanosecondsPerThread, 1, std::min<int64_t>(pieces, threads())));

  if (depth_ == caller_scratch_.size()) {
    caller_scratch_.push_back(std::make_unique_for_overwrite<ScratchMemory>());
  }
  ScratchMemory& own_scratch = *caller_scratch_[depth_++];
  const auto run_piece = [&](int64_t piece, int thread) {
    const Share& share = *std::prev(std::partition_point(
        shares.begin(), shares.end(), [piece](const Share& s) { return s.first_piece <= piece; }));
    const int64_t index = piece - share.first_piece;
    for (const Job& job : share.jobs) {
      if (job.cancelled()) continue;
      Worker worker = thread == 0 ? Worker(job, own_scratch, &pacer)
                                  : Worker(job, *helper_scratch_[thread - 1], nullptr);
      job.run(FirstUnit(job, index, share.pieces), FirstUnit(job, index + 1, share.pieces), worker);
    }
    if (thread == 0) pacer.PauseIfDue();
  };
  pool_.Run(pieces, useful_threads - 1, run_piece, [&pacer] { pacer.PauseIfDue(); });
  --depth_;
}

}  // namespace matlane::kernels::cpu
