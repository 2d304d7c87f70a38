#include "kernels/cpu/launcher.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/borrowed_time.h"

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

// A piece is at least one unit, which may be long. This often, a helper within one looks whether
// its batch has been paused.
constexpr std::chrono::microseconds kHelperLookInterval(500);

constexpr size_t kMostSpareScratch = 4;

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

Launcher::Launcher(int threads) : helpers_(threads - 1), pool_(threads) {
  for (auto& helper : helpers_) helper = std::make_unique_for_overwrite<Helper>();
}

void Launcher::Run(std::span<const Job> jobs, Pacer& pacer) {
  if (jobs.empty()) return;
  const std::vector<Share> shares = Divide(jobs, threads());
  const int64_t pieces = shares.back().first_piece + shares.back().pieces;
  double nanoseconds = 0;
  for (const Job& job : jobs) nanoseconds += job.nanoseconds;
  const auto useful_threads = static_cast<int>(std::clamp<double>(
      nanoseconds / kNanosecondsPerThread, 1, std::min<int64_t>(pieces, threads())));

  const double piece_length = nanoseconds / pieces;

  const auto run_piece = [&](int64_t piece, ScratchMemory& scratch, Pacer* piece_pacer) {
    const Share& share = *std::prev(std::partition_point(
        shares.begin(), shares.end(), [piece](const Share& s) { return s.first_piece <= piece; }));
    const int64_t index = piece - share.first_piece;
    for (const Job& job : share.jobs) {
      if (job.cancelled()) continue;
      Worker worker(job, scratch, piece_pacer);
      job.run(FirstUnit(job, index, share.pieces), FirstUnit(job, index + 1, share.pieces), worker);
    }
  };
  const auto run_on_helper = [&](int64_t piece, int thread) {
    Helper& helper = *helpers_[thread - 1];
    BorrowedTime borrowed(piece_length);
    auto looked = std::chrono::steady_clock::now();
    const auto look = [&] {
      const std::chrono::duration<double, std::nano> worked =
          std::chrono::steady_clock::now() - looked;
      const double waiting = pool_.WaitingPieceLength();
      if (borrowed.ShouldRepay(worked.count(), waiting)) pool_.HelpMeanwhile(thread, waiting);
      looked = std::chrono::steady_clock::now();
    };
    Pacer looks(look, kHelperLookInterval);
    const int depth = helper.pieces_begun++;
    run_piece(piece, helper.scratch[depth], depth == 0 ? &looks : nullptr);
    --helper.pieces_begun;
  };

  if (spare_scratch_.empty()) {
    spare_scratch_.push_back(std::make_unique_for_overwrite<ScratchMemory>());
  }
  std::unique_ptr<ScratchMemory> own_scratch = std::move(spare_scratch_.back());
  spare_scratch_.pop_back();
  const auto body = [&](int64_t piece, int thread) {
    if (thread != 0) return run_on_helper(piece, thread);
    run_piece(piece, *own_scratch, &pacer);
    pacer.PauseIfDue();
  };
  pool_.Run(
      pieces, useful_threads - 1, body, [&pacer] { pacer.PauseIfDue(); }, piece_length);
  if (spare_scratch_.size() < kMostSpareScratch) spare_scratch_.push_back(std::move(own_scratch));
}

}  // namespace matlane::kernels::cpu
