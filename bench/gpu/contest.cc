#include "bench/gpu/contest.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstring>
#include <deque>
#include <random>

#include "absl/strings/str_format.h"
#include "kernels/reference/reference_backend.h"
#include "tensor/scalar.h"
#include "tests/kernels/cuda/test_housing.h"

namespace matlane::kernels::cuda {
namespace {

constexpr int kRounds = 7;
constexpr int kCallsPerRound = 10;
constexpr int64_t kReferenceRows = 20;
// Random inputs repeat after this prime number of elements, which makes gigabytes quick to fill.
constexpr int64_t kPeriod = 100'003;

using Outputs = std::vector<std::vector<std::byte>>;

// Cuts a step down to rows at its start.
void Shorten(Step& step) {
  std::visit(
      []<typename Primitive>(Primitive& op) {
        if constexpr (std::is_same_v<Primitive, Gemm>) {
          op.groups.resize(1);
          op.groups[0].count = 1;
          op.groups[0].m = std::min<int64_t>(op.groups[0].m, 2);
        } else if constexpr (requires { op.pattern; }) {
          Pattern shorter = *op.pattern;
          shorter.rows = std::min(shorter.rows, CeilDiv(kReferenceRows, shorter.block_rows));
          op.pattern = std::make_shared<Pattern>(shorter);
        } else if constexpr (requires { op.segments; }) {
          op.segments.count = std::min(op.segments.count, kReferenceRows);
        }
      },
      step);
}

// Ends the process unless the works' outputs are within rounding of `ours`.
void Compare(const Contest& contest, const Outputs& ours, const char* other) {
  // Both sides round each sum in their own order, so the bound follows the results' typical size.
  const double relative = IsHalf(contest.dtype) ? 0x1p-8 : 0x1p-12;
  for (size_t w = 0; w < ours.size(); ++w) {
    const std::byte* theirs = contest.batch[w]->outputs[0].data();
    const int64_t count = std::ssize(ours[w]) / SizeOf(contest.dtype);
    const int64_t sample = std::min(count, kPeriod);
    double typical = 0;
    for (int64_t i = 0; i < sample; ++i) {
      typical += std::fabs(LoadScalar(theirs, contest.dtype, i)) / sample;
    }
    for (int64_t i = 0; i < count; ++i) {
      const double got = LoadScalar(ours[w].data(), contest.dtype, i);
      const double expected = LoadScalar(theirs, contest.dtype, i);
      if (std::fabs(got - expected) <= relative * (typical + std::fabs(expected))) continue;
      Must(absl::InternalError(absl::StrFormat("%s: element %d is %g, but %s gives %g",
                                               contest.name, i, got, other, expected)));
    }
  }
}

double Median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

}  // namespace

const void* AddInput(Work& work, DType dtype, int64_t count) {
  static std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(-1, 1);
  const Buffer& buffer = work.inputs.emplace_back(Must(Buffer::Allocate(count * SizeOf(dtype))));
  for (int64_t i = 0; i < std::min(count, kPeriod); ++i) {
    StoreScalar(buffer.data(), dtype, i, uniform(random));
  }
  const int64_t period = kPeriod * SizeOf(dtype);
  for (int64_t offset = period; offset < buffer.size(); offset += period) {
    std::memcpy(buffer.data() + offset, buffer.data(), std::min(period, buffer.size() - offset));
  }
  return buffer.data();
}

void* AddOutput(Work& work, DType dtype, int64_t count) {
  return work.outputs.emplace_back(Must(Buffer::Allocate(count * SizeOf(dtype)))).data();
}

PeerOperands::PeerOperands(Card& card, std::span<Work* const> batch)
    : memory_(batch), block_(card.Allocate(memory_.size())) {
  memory_.Place(block_);
  // The outputs go up as zeros, since beta = 0 may not hide NaN in them.
  for (const Extent& output : memory_.Downloads()) std::memset(output.host, 0, output.size);
  Must(card.context().staging().Upload(memory_.Downloads(), block_));
  Must(card.context().staging().Upload(memory_.Uploads(), block_));
}

void PeerOperands::Download(Card& card) const {
  Must(card.context().staging().Download(memory_.Downloads(), block_));
}

std::function<void()> Bench::PrepareKernels(std::span<Work* const> batch) {
  Context& context = card_.context();
  const auto plan = std::make_shared<BatchPlan>(batch, SparseKernels::kOwn);
  Must(plan->Upload(context, card_.Allocate(plan->device_bytes())));
  const auto launch = [plan, &context] { Must(plan->Launch(context)); };
  launch();
  Must(plan->Download(context));
  return launch;
}

std::function<void()> Bench::PrepareCalls(std::span<Work* const> batch) {
  const auto housing = std::make_shared<TestHousing>(*backend_);
  const auto works = std::make_shared<std::deque<Work>>();
  std::vector<Work*> resident_batch;
  for (const Work* original : batch) {
    Work& work = works->emplace_back(*original);
    housing->SettleOperands(work);
    work.outputs[0] = housing->Keep(work.outputs[0]);
    resident_batch.push_back(&work);
  }
  const auto call = [this, works, resident_batch] {
    stream().Run(resident_batch, [] {});
    for (const Work& work : *works) Must(work.status);
  };
  call();
  for (const Work& work : *works) Must(Residency::Of(work.outputs[0])->Fetch());
  return call;
}

Times Bench::Run(const Contest& contest) {
  const auto ours =
      contest.whole_calls ? PrepareCalls(contest.batch) : PrepareKernels(contest.batch);
  Outputs outputs;
  for (const Work* work : contest.batch) {
    const auto bytes = work->outputs[0].as<const std::byte>();
    outputs.emplace_back(bytes.begin(), bytes.end());
  }

  Work first_rows = *contest.batch[0];
  Shorten(first_rows.steps[0]);
  Must(RunAlone(*NewReferenceBackend(), first_rows));
  Compare(contest, {outputs[0]}, "the reference");

  std::function<void()> peer;
  if (contest.prepare_peer) {
    const PeerOperands operands(card_, contest.batch);
    peer = contest.prepare_peer(operands);
    peer();
    operands.Download(card_);
    if (contest.same_result) Compare(contest, outputs, "the peer");
  }
  const auto time_ours = [&] {
    return contest.whole_calls ? TimeOnHost(ours) : TimeOnDevice(ours);
  };
  const auto time_peer = [&]() -> double {
    if (!peer) return NAN;
    if (!contest.whole_calls) return TimeOnDevice(peer);
    return TimeOnHost([&] {
      peer();
      Must(card_.context().staging().Drain());
    });
  };
  const Times times = Alternate(contest.name, time_ours, time_peer);
  card_.ReleaseAll();
  return times;
}

Times Bench::Alternate(const std::string& name, const std::function<double()>& ours,
                       const std::function<double()>& peer) const {
  std::vector<double> our_times;
  std::vector<double> peer_times;
  for (int round = 0; round < (tiny_ ? 1 : kRounds); ++round) {
    our_times.push_back(ours());
    peer_times.push_back(peer());
  }
  const Times times = {Median(our_times), Median(peer_times)};
  absl::PrintF("%-52s %10.1f us", name, times.ours * 1e6);
  if (!std::isnan(times.peer)) {
    absl::PrintF("   peer %10.1f us   %6.2fx", times.peer * 1e6, times.ratio());
  }
  std::puts("");
  std::fflush(stdout);
  return times;
}

void Bench::AddRow(const std::string& name, const std::string& text) {
  absl::StrAppendFormat(&summary_, "| %-44s | %s\n", name, text);
}

void Bench::Summarise(const std::string& name, const std::vector<double>& ratios, double target) {
  double logarithms = 0;
  for (const double ratio : ratios) logarithms += std::log(ratio);
  const double mean = std::exp(logarithms / static_cast<double>(ratios.size()));
  std::string text =
      absl::StrFormat("%.2fx, least %.2fx", mean, *std::min_element(ratios.begin(), ratios.end()));
  if (target > 0) absl::StrAppend(&text, mean >= target ? "; meets " : "; MISSES ", target, "x");
  AddRow(name, text);
}

double Bench::TimeOnHost(const std::function<void()>& call) const {
  const int calls = tiny_ ? 1 : kCallsPerRound;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / calls;
}

double Bench::TimeOnDevice(const std::function<void()>& enqueue) {
  const int calls = tiny_ ? 1 : kCallsPerRound;
  OwnedEvent start;
  OwnedEvent end;
  MUST_CALL(cudaEventCreateWithFlags, start.out(), cudaEventBlockingSync);
  MUST_CALL(cudaEventCreateWithFlags, end.out(), cudaEventBlockingSync);
  MUST_CALL(cudaEventRecord, start.get(), card_.context().stream());
  for (int i = 0; i < calls; ++i) enqueue();
  MUST_CALL(cudaEventRecord, end.get(), card_.context().stream());
  MUST_CALL(cudaEventSynchronize, end.get());
  float milliseconds = 0;
  MUST_CALL(cudaEventElapsedTime, &milliseconds, start.get(), end.get());
  return milliseconds * 1e-3 / calls;
}

}  // namespace matlane::kernels::cuda
