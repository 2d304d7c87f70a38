#include "kernels/cuda/plan/route_trial.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"

namespace matlane::kernels::cuda {
namespace {

using Role = ValueId::Role;

// An operand repeats so many random elements. It is prime, so that neighbouring rows differ.
constexpr int64_t kPeriod = 1021;
// The shortest of these runs counts, since other streams may get in the way of any.
constexpr int kMostRuns = 4;
// A route is run again only while it has had less time than this.
constexpr double kSecondsPerRoute = 5e-3;

// A block that steps use in place, and whose bytes never travel.
class TrialMemory final : public DeviceMemory {
 public:
  explicit TrialMemory(MemoryPool::Block block) : block_(std::move(block)) {}

  std::byte* address() const override { return block_.get(); }
  absl::Status Upload(std::span<const std::byte> /*host*/) override { return NoTransfer(); }
  absl::Status Download(std::span<std::byte> /*host*/) const override { return NoTransfer(); }

 private:
  static absl::Status NoTransfer() {
    return absl::InternalError("a trial's memory has no transfers");
  }

  const MemoryPool::Block block_;
};

// kPeriod of -1, 0 and 1, or of the last two for an unsigned type.
Buffer RandomPeriod(DType dtype, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> period(kPeriod);
  const int choices = dtype == DType::kUInt8 || dtype == DType::kBool ? 2 : 3;
  for (float& element : period)
    element = static_cast<float>(1 - static_cast<int>(random() % choices));
  return Buffer::Adopt(std::move(period));
}

class RouteTrial {
 public:
  RouteTrial(const MockStep& mock, PlanSettings settings, Context& context, RouteLog& log)
      : mock_(mock), settings_(std::move(settings)), context_(context), log_(log) {
    settings_.optional = true;
  }

  absl::StatusOr<std::vector<RouteTiming>> Run() {
    RETURN_IF_CUDA_ERROR(cudaEventCreateWithFlags, start_.out(), cudaEventDefault);
    RETURN_IF_CUDA_ERROR(cudaEventCreateWithFlags, end_.out(), cudaEventDefault);
    RETURN_IF_ERROR(MakeOperands());
    ASSIGN_OR_RETURN(const Buffer expected, NewBuffer(mock_.result));
    ASSIGN_OR_RETURN(const Buffer other, NewBuffer(mock_.result));
    std::vector<RouteTiming> timings;
    for (const Method method : mock_.methods) {
      const bool first = timings.empty();
      const Buffer& result = first ? expected : other;
      ASSIGN_OR_RETURN(const std::optional<RouteTiming> timing, Time(method, result, first));
      if (!timing) continue;
      // The first differs from itself if it holds NaN or infinity.
      ASSIGN_OR_RETURN(const float distance, Distance(result, expected));
      if (distance <= mock_.tolerance) {
        timings.push_back(*timing);
      } else if (first) {
        return absl::DataLossError("the general kernel's result is not finite");
      } else {
        log_.CountRefusal(timing->route,
                          absl::DataLossError(absl::StrCat(
                              "its result for a ", mock_.description, " differs from that of ",
                              NameOf(timings[0].route.method), " by ", distance)));
      }
    }
    std::ranges::stable_sort(timings, {}, &RouteTiming::seconds);
    return timings;
  }

 private:
  absl::StatusOr<Buffer> NewBuffer(const MockStep::Operand& operand) {
    const int64_t bytes = CeilDiv(operand.elements, kPeriod) * kPeriod * SizeOf(operand.dtype);
    ASSIGN_OR_RETURN(MemoryPool::Block block,
                     context_.pool().AllocateIfFree(bytes, context_.stream()));
    return Storage::New(bytes, {.device = std::make_unique<TrialMemory>(std::move(block))});
  }

  absl::Status MakeOperands() {
    Work fill;
    for (const MockStep::Operand& operand : mock_.operands) {
      ASSIGN_OR_RETURN(Buffer buffer, NewBuffer(operand));
      const Buffer period = RandomPeriod(operand.dtype, fill.steps.size());
      fill.steps.emplace_back(
          Map{.rank = 2,
              .shape = {CeilDiv(operand.elements, kPeriod), kPeriod},
              .a = {fill.Add(Role::kInput, period), DType::kFloat32, {0, 1}},
              .y = {fill.Add(Role::kOutput, std::move(buffer)), operand.dtype, {kPeriod, 1}}});
    }
    operands_ = fill.outputs;
    return RunToEnd(fill);
  }

  // The largest difference between two results, or NaN.
  absl::StatusOr<float> Distance(const Buffer& result, const Buffer& expected) {
    const auto [count, rows, cols] = std::tuple(mock_.shape[0], mock_.shape[1], mock_.shape[2]);
    float distance = 0;
    Work compare;
    const auto view = [&](const Buffer& buffer) {
      return StridedView{compare.Add(Role::kInput, buffer).Advanced(mock_.view.data.offset),
                         mock_.view.dtype, mock_.view.strides};
    };
    const OutputRef differences = compare.Add(
        Role::kScratch, Buffer(nullptr, nullptr, count * rows * cols * int64_t{sizeof(float)}));
    compare.steps.emplace_back(
        Map{.rank = 3,
            .shape = mock_.shape,
            .a = view(result),
            .chain = {{MapFunction::kSubtract, 0, view(expected)}, {MapFunction::kAbs}},
            .y = {differences, DType::kFloat32, {rows * cols, cols, 1}}});
    compare.steps.emplace_back(
        Reduce{.length = count * rows * cols,
               .x = differences,
               .y = compare.Add(Role::kOutput, Buffer(nullptr, &distance, sizeof(distance))),
               .kind = Reduce::Kind::kLargest});
    RETURN_IF_ERROR(RunToEnd(compare));
    return distance;
  }

  absl::Status RunToEnd(Work& work) {
    Work* const batch[] = {&work};
    const BatchLayout layout(batch);
    ASSIGN_OR_RETURN(const BatchPlan plan, BatchPlan::Start(layout, settings_, context_));
    const Health::Deadline deadline(context_.pool().health(), MostSeconds(plan));
    absl::Status status = EnqueueStages(plan.stages, context_);
    if (status.ok()) status = plan.Download(layout, context_);
    return status.ok() ? status : context_.staging().Examine(status);
  }

  static double MostSeconds(const BatchPlan& plan) {
    double seconds = plan.MostCopySeconds();
    for (const Stage& stage : plan.stages) seconds += stage.cost.MostSeconds();
    return seconds;
  }

  // Empty if the step cannot take that route. It is an error if the `first` is refused.
  absl::StatusOr<std::optional<RouteTiming>> Time(Method method, const Buffer& result, bool first) {
    Work work = {.steps = {mock_.step}, .inputs = operands_, .outputs = {result}};
    Work* const batch[] = {&work};
    const BatchLayout layout(batch);
    PlanSettings settings = settings_;
    settings.routing.demanded = method;
    ASSIGN_OR_RETURN(const BatchPlan plan, BatchPlan::Start(layout, settings, context_));
    const std::vector<Command>& commands = plan.stages[0].commands;
    const auto lead = std::ranges::find(
        commands, method, [](const Command& command) { return command.route.method; });
    if (lead == commands.end()) return std::nullopt;

    const Health::Deadline deadline(context_.pool().health(), kMostRuns * MostSeconds(plan));
    const absl::StatusOr<double> seconds = ShortestRun(commands, result);
    if (seconds.ok()) return RouteTiming{lead->route, *seconds};
    absl::Status status = context_.staging().Examine(seconds.status());
    if (absl::IsUnavailable(status) || !refused_) return status;
    log_.CountRefusal(*std::exchange(refused_, std::nullopt), status);
    if (first) return status;
    return std::nullopt;
  }

  // Sets refused_ if a command fails.
  absl::StatusOr<double> ShortestRun(std::span<const Command> commands, const Buffer& result) {
    // NaN, so that an element that is skipped shows.
    RETURN_IF_CUDA_ERROR(cudaMemsetAsync, DeviceAddress(result), 0xff, result.size(),
                         context_.stream());
    double shortest = std::numeric_limits<double>::infinity();
    double spent = 0;
    // The first run may have to load a kernel, so its time is never all that is known.
    for (int run = 0; run < kMostRuns && spent < kSecondsPerRoute; ++run) {
      RETURN_IF_CUDA_ERROR(cudaEventRecord, start_.get(), context_.stream());
      for (const Command& command : commands) {
        if (absl::Status status = command.Enqueue(context_); !status.ok()) {
          refused_ = command.route;
          return status;
        }
        log_.CountLaunch(command.route);
      }
      RETURN_IF_CUDA_ERROR(cudaEventRecord, end_.get(), context_.stream());
      RETURN_IF_ERROR(context_.pool().health().Await(end_.get()));
      float milliseconds = 0;
      RETURN_IF_CUDA_ERROR(cudaEventElapsedTime, &milliseconds, start_.get(), end_.get());
      shortest = std::min(shortest, milliseconds * 1e-3);
      if (run > 0) spent += milliseconds * 1e-3;
    }
    return shortest;
  }

  const MockStep& mock_;
  PlanSettings settings_;
  Context& context_;
  RouteLog& log_;
  OwnedEvent start_;
  OwnedEvent end_;
  std::vector<Buffer> operands_;
  std::optional<Route> refused_;
};

}  // namespace

absl::StatusOr<std::vector<RouteTiming>> TimeRoutes(const MockStep& mock,
                                                    const PlanSettings& settings, Context& context,
                                                    RouteLog& log) {
  const ProfilerRange range("trial");
  const MemoryPool::OptionalUse use(context.pool());
  absl::StatusOr<std::vector<RouteTiming>> timings = RouteTrial(mock, settings, context, log).Run();
  return timings.ok() ? timings : context.staging().Examine(timings.status());
}

}  // namespace matlane::kernels::cuda
