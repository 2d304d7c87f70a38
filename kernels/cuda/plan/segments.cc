// Plans Softmax and SoftmaxGrad.

#include <optional>

#include "kernels/cuda/plan/lean.h"
#include "kernels/cuda/plan/partition.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {
namespace {

// The vectors that a lane has in a run of the mean length, and at most in a piece.
constexpr int64_t kUsualVectorsPerLane = 2;
constexpr int64_t kMostVectorsPerLane = 16;

// The entries that a lane of the lean softmax has in a run of the mean length. Its teams have two
// lanes or more, so that only long runs are cut.
constexpr int64_t kUsualHeldPerLane = 8;
constexpr int kLeastSoftmaxLanes = 2;

struct Operands {
  InputRef x;
  InputRef g;
  OutputRef y;
};

class SegmentStage {
 public:
  SegmentStage(Planner& planner, Method method, Launcher<SegmentProblem>* launcher)
      : planner_(planner),
        method_(method),
        reduce_(method, launcher),
        merge_(method, launcher),
        finish_(method, launcher) {}

  void Add(const Work& work, const Segments& segments, DType dtype, const Operands& operands) {
    using Phase = SegmentProblem::Phase;
    BatchMemory& memory = planner_.memory;
    SegmentProblem p = {.phase = Phase::kReduce,
                        .width = segments.width,
                        .x = memory.Bind(work, operands.x),
                        .g = memory.Bind(work, operands.g),
                        .y = memory.Bind(work, operands.y)};
    p.vectorized = p.width == 1 && IsAligned(p.x) && IsAligned(p.g) && IsAligned(p.y);
    // With several columns, neighbouring threads take neighbouring columns instead.
    const int64_t vector = VectorSize(true, dtype);
    const int64_t mean_length = segments.entries() / segments.count;
    p.lanes = p.width == 1 ? LanesFor(mean_length / (vector * kUsualVectorsPerLane)) : 1;
    Runs runs = {.count = segments.count, .length = segments.length};
    if (segments.offsets.present()) {
      runs.offsets = work.value(segments.offsets.value);
      runs.first = segments.offsets.offset / int64_t{sizeof(int64_t)};
    }
    if (std::optional<LeanSoftmaxProblem> lean = LeanProblem(segments, dtype, p)) {
      p.partition = PartitionRuns(memory, runs, lean->longest);
      lean->offsets = p.partition.offsets;
      lean_.Add(dtype, *lean, segments.count * lean->lanes);
      // That leaves the pieces of the longer runs.
      p.partition.rows = 0;
    } else {
      p.partition = PartitionRuns(memory, runs, p.lanes * vector * kMostVectorsPerLane);
    }
    p.states = memory.Temporary(p.partition.piece_count * p.width * kSegmentStateBytes);
    reduce_.Add(dtype, p, p.teams() * p.lanes);

    p.phase = Phase::kFinish;
    finish_.Add(dtype, p, p.teams() * p.lanes);

    p.phase = Phase::kMerge;
    p.lanes = LanesFor(p.partition.most_pieces / kMostVectorsPerLane);
    merge_.Add(dtype, p, p.teams() * p.lanes);
  }

  void Flush() {
    lean_.Flush(planner_);
    reduce_.Flush(planner_);
    merge_.Flush(planner_);
    finish_.Flush(planner_);
  }

 private:
  // Without its offsets, if the lean kernel can take a run of the mean length.
  std::optional<LeanSoftmaxProblem> LeanProblem(const Segments& segments, DType dtype,
                                                const SegmentProblem& p) const {
    const int64_t mean_length = segments.entries() / segments.count;
    const int lanes = std::max(kLeastSoftmaxLanes, LanesFor(mean_length / kUsualHeldPerLane));
    // A run that starts inside a vector holds the entries before it too.
    const bool aligned = !segments.offsets.present() && FillsVectors(segments.length, dtype);
    const int64_t longest = lanes * kSoftmaxHeld - (aligned ? 0 : VectorSize(true, dtype) - 1);
    if (method_ == Method::kSoftmaxGrad || !IsLeanDType(dtype) || !p.vectorized ||
        mean_length > longest || segments.entries() >= kLeanLimit ||
        segments.count >= kLeanLimit / lanes) {
      return std::nullopt;
    }
    return LeanSoftmaxProblem{.runs = static_cast<uint32_t>(segments.count),
                              .length = static_cast<int>(segments.length),
                              .longest = static_cast<int>(longest),
                              .entries = static_cast<int>(segments.entries()),
                              .lanes = lanes,
                              .logarithm = method_ == Method::kLogSoftmax,
                              .x = p.x,
                              .y = p.y};
  }

  Planner& planner_;
  Method method_;
  KernelQueue<LeanSoftmaxProblem> lean_{Method::kSoftmaxLean, LaunchSoftmaxLean};
  KernelQueue<SegmentProblem> reduce_;
  KernelQueue<SegmentProblem> merge_;
  KernelQueue<SegmentProblem> finish_;
};

}  // namespace

void PlanStage(Planner& planner, std::span<const Task<Softmax>> tasks) {
  SegmentStage plain(planner, Method::kSoftmax, LaunchSoftmax);
  SegmentStage logarithms(planner, Method::kLogSoftmax, LaunchLogSoftmax);
  for (const auto& [op, work] : tasks) {
    (op->logarithm ? logarithms : plain)
        .Add(*work, op->segments, op->dtype, {.x = op->x, .y = op->y});
  }
  plain.Flush();
  logarithms.Flush();
}

void PlanStage(Planner& planner, std::span<const Task<SoftmaxGrad>> tasks) {
  SegmentStage stage(planner, Method::kSoftmaxGrad, LaunchSoftmaxGrad);
  for (const auto& [op, work] : tasks) {
    stage.Add(*work, op->segments, op->dtype, {.x = op->y, .g = op->g, .y = op->dx});
  }
  stage.Flush();
}

}  // namespace matlane::kernels::cuda
