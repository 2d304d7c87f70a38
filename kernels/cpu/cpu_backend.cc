#include "kernels/cpu/cpu_backend.h"

#include <cassert>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/spare_threads.h"
#include "kernels/cpu/gemm_pack.h"
#include "kernels/cpu/jobs.h"
#include "kernels/cpu/launcher.h"
#include "kernels/cpu/schedule_choice.h"
#include "kernels/cpu/simd/target.h"
#include "kernels/stages.h"

namespace matlane::kernels {
namespace {

constexpr std::chrono::milliseconds kPauseInterval(2);

// What one core sustains on a mix of sparse and dense work, well below a large Gemm's rate.
constexpr double kFlopsPerSecondPerLane = 5e9;
constexpr double kBytesPerSecondPerThread = 8e9;
// More threads than this add little bandwidth.
constexpr int kThreadsToFillMemoryBus = 8;

DeviceInfo Describe(int threads) {
  const cpu::SimdTarget target = cpu::ChosenSimdTarget();
  return {
      .backend = "cpu",
      .description = absl::StrCat(threads, threads == 1 ? " thread, " : " threads, ", target.name),
      .host_cores = threads,
      .flops_per_second = kFlopsPerSecondPerLane * target.float_lanes * threads,
      .bytes_per_second = kBytesPerSecondPerThread * std::min(threads, kThreadsToFillMemoryBus),
      .never_waits = true};
}

class CpuBackend final : public Backend, Stream {
 public:
  CpuBackend(int threads, std::chrono::nanoseconds pause_interval)
      : info_(Describe(threads)), pause_interval_(pause_interval), launcher_(threads) {}

  const DeviceInfo& info() const override { return info_; }
  Stream& stream(int /*index*/) override { return *this; }

  int64_t PackedBytes(const GemmGroup& group) const override { return cpu::PackedBytes(group); }

  void Pack(const GemmGroup& group, std::span<std::byte> packed,
            absl::FunctionRef<void()> pause) const override {
    cpu::Pacer pacer(pause, pause_interval_);
    cpu::Pack(group, packed, pacer);
  }

 private:
  void Run(std::span<Work* const> batch, absl::FunctionRef<void()> pause) override {
    const BusyThreads busy(launcher_.threads());
    for (Work* work : batch) work->status = absl::OkStatus();
    const auto pause_and_resume = [&] {
      pause();
      launcher_.Resume();
    };
    cpu::Pacer pacer(pause_and_resume, pause_interval_);
    ForEachStage(batch, [&]<typename Primitive>(std::span<const Task<Primitive>> tasks) {
      launcher_.Run(JobsFor(tasks), pacer);
      for (const Task<Primitive>& task : tasks) {
        if (task.work->cancelled()) task.work->status = absl::CancelledError("call cancelled");
      }
    });
    // The reply and its reader need a core next.
    launcher_.Rest();
  }

  template <typename Primitive>
  std::vector<cpu::Job> JobsFor(std::span<const Task<Primitive>> tasks) const {
    std::vector<cpu::Job> jobs;
    jobs.reserve(tasks.size());
    for (const Task<Primitive>& task : tasks) {
      const auto add = [&](cpu::Job job) { jobs.emplace_back(std::move(job)).works = {task.work}; };
      const Primitive& op = *task.primitive;
      if constexpr (requires { op.pattern; }) {
        auto analysis = task.work->reproducible ? std::nullopt : cpu::TakeAnalysisJob(*op.pattern);
        if (analysis) add(*std::move(analysis));
        add(cpu::MakeJob(op, task.work->reproducible));
      } else {
        add(cpu::MakeJob(op));
      }
    }
    return jobs;
  }

  std::vector<cpu::Job> JobsFor(std::span<const Task<Gemm>> tasks) const {
    return cpu::MakeGemmJobs(tasks, launcher_.threads());
  }

  const DeviceInfo info_;
  const std::chrono::nanoseconds pause_interval_;
  cpu::Launcher launcher_;
};

}  // namespace

std::unique_ptr<Backend> NewCpuBackend(int threads) {
  return NewCpuBackend(threads, kPauseInterval);
}

std::unique_ptr<Backend> NewCpuBackend(int threads, std::chrono::nanoseconds pause_interval) {
  assert(threads >= 1);
  SetThreadLimit(threads);
  return std::make_unique<CpuBackend>(threads, pause_interval);
}

}  // namespace matlane::kernels
