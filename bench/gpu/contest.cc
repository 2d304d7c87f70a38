#include "bench/gpu/contest.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "tensor/scalar.h"
#include "tests/support/test_allocator.h"

namespace matlane::kernels::cuda {
namespace {

constexpr int kRounds = 7;
// A round makes as many calls as fit in this time, within a limit that keeps the card's queue
// short.
constexpr double kSecondsPerRound = 2e-3;
constexpr double kMostCallsPerRound = 50;

// Makes that many calls, and gives the seconds that each took.
using Timer = std::function<double(int calls)>;

Timer OnHost(const Enqueue& call) {
  return [call](int calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) Must(call());
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
  };
}

Timer OnDevice(cudaStream_t stream, const Enqueue& enqueue) {
  return [stream, enqueue](int calls) {
    const SpinEvent start(/*timed=*/true);
    const SpinEvent end(/*timed=*/true);
    start.Record(stream);
    for (int i = 0; i < calls; ++i) Must(enqueue());
    end.Record(stream);
    end.Await();
    return end.SecondsSince(start) / calls;
  };
}

// Each timer's median, over rounds in which they take turns.
std::vector<double> Medians(const std::vector<Timer>& timers, int rounds) {
  std::vector<std::vector<double>> times(timers.size());
  std::vector<double> medians;
  medians.reserve(timers.size());
  for (const Timer& timer : timers) medians.push_back(timer(1));
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < timers.size(); ++i) {
      const double calls = std::clamp(kSecondsPerRound / medians[i], 1.0, kMostCallsPerRound);
      times[i].push_back(timers[i](static_cast<int>(calls)));
      std::sort(times[i].begin(), times[i].end());
      medians[i] = times[i][times[i].size() / 2];
    }
  }
  return medians;
}

// The CPU backend's results for a batch.
class Expected {
 public:
  Expected(const Contest& contest, std::span<const Work> works)
      : dtype_(contest.dtype), relative_(Tolerance(contest.precision)), works_(works) {
    for (const Work& work : works) {
      const auto bytes = work.outputs[0].as<const std::byte>();
      outputs_.emplace_back(bytes.begin(), bytes.end());
    }
  }

  // Whether the works' outputs on the host are within rounding of them.
  absl::Status Compare() const {
    for (size_t i = 0; i < works_.size(); ++i) {
      RETURN_IF_ERROR(VisitDType(dtype_, [&]<typename T>(T) {
        return Compare(works_[i].outputs[0].as<const T>(),
                       reinterpret_cast<const T*>(outputs_[i].data()));
      }));
    }
    return absl::OkStatus();
  }

 private:
  static double Tolerance(DType precision) {
    if (!IsFloat(precision)) return 0;
    if (IsHalf(precision)) return precision == DType::kFloat16 ? 0x1p-8 : 0x1p-7;
    return precision == DType::kFloat32 ? 0x1p-12 : 0x1p-40;
  }

  // Both sides round each sum in their own order, so the bound follows the results' typical size.
  template <typename T>
  absl::Status Compare(std::span<const T> actual, const T* expected) const {
    const size_t sample = std::min<size_t>(actual.size(), 1 << 16);
    double typical = 0;
    for (size_t i = 0; i < sample; ++i) {
      typical += std::fabs(CastScalar<double>(expected[i])) / static_cast<double>(sample);
    }
    for (size_t i = 0; i < actual.size(); ++i) {
      const auto got = CastScalar<double>(actual[i]);
      const auto wanted = CastScalar<double>(expected[i]);
      if (got == wanted || std::fabs(got - wanted) <= relative_ * (typical + std::fabs(wanted)))
        continue;
      return absl::DataLossError(
          absl::StrFormat("element %d is %g, but the CPU backend gives %g", i, got, wanted));
    }
    return absl::OkStatus();
  }

  DType dtype_;
  double relative_;
  std::span<const Work> works_;
  std::vector<std::vector<std::byte>> outputs_;
};

// Copies of some works, whose results stay on the device until they are fetched.
class KeptBatch {
 public:
  KeptBatch(std::span<const Work> works, TestAllocator& allocator)
      : works_(works.begin(), works.end()) {
    for (Work& work : works_) {
      work.outputs[0] = allocator.Keep(work.outputs[0]);
      pointers_.push_back(&work);
    }
  }

  std::span<Work* const> pointers() const { return pointers_; }

  absl::Status Run(Stream& stream) {
    stream.Run(pointers_, [] {});
    for (const Work& work : works_) RETURN_IF_ERROR(work.status);
    return absl::OkStatus();
  }

  absl::Status FetchAndCompare(const Expected& expected) const {
    for (const Work& work : works_) RETURN_IF_ERROR(Download(work.outputs[0]));
    return expected.Compare();
  }

 private:
  std::vector<Work> works_;
  std::vector<Work*> pointers_;
};

int64_t Refusals(const Backend& backend) {
  int64_t refusals = 0;
  for (const auto& route : backend.routes()) refusals += route.refusals;
  return refusals;
}

int64_t ChoicesMade(const GpuBackend& backend) {
  const GpuStats stats = backend.stats();
  return stats.latest_choices.empty() ? 0 : stats.latest_choices.back().number;
}

// The fastest that the library takes and whose result is right. It logs what became of each.
std::optional<Peer> BestPeer(const Contest& contest, const PeerOperands& operands,
                             const Expected& expected, int rounds) {
  std::vector<std::pair<double, Peer>> ranking;
  for (Peer& peer : contest.peers(operands)) {
    operands.ClearOutputs();
    const absl::Status status = peer.enqueue.ok() ? (*peer.enqueue)() : peer.enqueue.status();
    if (!status.ok()) {
      absl::PrintF("peer %s is refused: %s\n", peer.name, status.message());
      continue;
    }
    const double seconds = Medians({OnDevice(operands.card().stream(), *peer.enqueue)}, rounds)[0];
    absl::PrintF("peer %s takes %.1f us\n", peer.name, seconds * 1e6);
    ranking.emplace_back(seconds, std::move(peer));
  }
  std::sort(ranking.begin(), ranking.end(),
            [](const auto& a, const auto& b) { return a.first < b.first; });
  for (const auto& [seconds, peer] : ranking) {
    if (!peer.same_result) return peer;
    operands.ClearOutputs();
    Must((*peer.enqueue)());
    operands.DownloadOutputs();
    const absl::Status status = expected.Compare();
    if (status.ok()) return peer;
    absl::PrintF("peer %s is wrong: %s\n", peer.name, status.message());
  }
  return std::nullopt;
}

}  // namespace

Bench::Bench(Scale scale)
    : scale_(scale),
      backend_(Must(NewCudaBackend({.streams = 1}))),
      cpu_(NewCpuBackend(static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U)))) {}

absl::Status Bench::Run(const Contest& contest) {
  const auto allocator = std::make_shared<TestAllocator>(*backend_);
  std::vector<Work> works = contest.make_batch();
  for (Work& work : works) {
    RETURN_IF_ERROR(RunAlone(*cpu_, work));
    allocator->MakeOperandsResident(work);
  }
  const Expected expected(contest, works);

  const int64_t earlier_refusals = Refusals(*backend_);
  KeptBatch whole(works, *allocator);
  const Enqueue call = [&] { return whole.Run(backend_->stream(0)); };
  RETURN_IF_ERROR(call());
  RETURN_IF_ERROR(WithContext("the whole call", whole.FetchAndCompare(expected)));
  // A second call on the same operands measures the routes, and takes the one that will be timed.
  const int64_t earlier_choices = ChoicesMade(*backend_);
  KeptBatch again(works, *allocator);
  RETURN_IF_ERROR(again.Run(backend_->stream(0)));
  if (ChoicesMade(*backend_) > earlier_choices) {
    const GpuStats stats = backend_->stats();
    for (const MeasuredChoice::Timing& timing : stats.latest_choices.back().timings) {
      absl::PrintF("route %s takes %.1f us\n", timing.route, timing.seconds * 1e6);
    }
  }
  RETURN_IF_ERROR(WithContext("the second call", again.FetchAndCompare(expected)));
  if (Refusals(*backend_) > earlier_refusals) return absl::InternalError("a route was refused");

  const absl::Cleanup release = [&] { card_.ReleaseAll(); };
  const int rounds = scale_ == Scale::kTiny ? 1 : kRounds;
  const std::optional<Peer> peer =
      BestPeer(contest, PeerOperands(card_, works), expected, rounds / 2);
  const auto report = [&](const char* way, const Timer& ours, const Timer& theirs, double target) {
    const Timer absent = [](int) { return 0.0; };
    const std::vector<double> times = Medians({ours, peer ? theirs : absent}, rounds);
    absl::PrintF("timing\t%s\t%s\t%s\t%.2f\t%.2f\t%s\t%g\n", contest.group, way, contest.name,
                 times[0] * 1e6, times[1] * 1e6, peer ? peer->name : "", target);
  };
  const Enqueue enqueue_peer = [&] { return (*peer->enqueue)(); };
  const Enqueue call_peer = [&] {
    absl::Status status = enqueue_peer();
    card_.Wait();
    return status;
  };
  report("whole calls", OnHost(call), OnHost(call_peer), contest.target);
  if (!contest.kernels_alone) return absl::OkStatus();

  const KeptBatch alone(works, *allocator);
  ASSIGN_OR_RETURN(const Enqueue launch, kernels_alone_.Prepare(alone.pointers()));
  RETURN_IF_ERROR(WithContext("the kernels alone", alone.FetchAndCompare(expected)));
  report("kernels", OnDevice(kernels_alone_.stream(), launch),
         OnDevice(card_.stream(), enqueue_peer), /*target=*/0);
  return absl::OkStatus();
}

}  // namespace matlane::kernels::cuda
