#include "kernels/cuda/plan/batch_plan.h"

#include <map>
#include <optional>
#include <set>
#include <utility>

namespace matlane::kernels::cuda {
namespace {

// A few problems, with their chains.
constexpr int64_t kUsualTableBytesPerStep = 2 << 10;

// About what the batch uploads beside its inputs, so that all usually goes as one copy.
BatchMemory::Room ForeseenRoom(std::span<Work* const> batch) {
  int64_t bytes = 0;
  std::set<const Pattern*> patterns;
  for (const Work* work : batch) {
    bytes += std::ssize(work->steps) * kUsualTableBytesPerStep;
    for (const Step& step : work->steps) {
      ForEachPattern(step, [&](const std::shared_ptr<const Pattern>& pattern) {
        if (pattern == nullptr || !patterns.insert(pattern.get()).second) return;
        for (const Buffer* array : {&pattern->offset_buffer, &pattern->column_buffer}) {
          // The rest is for what is derived from it.
          if (DeviceAddress(*array) == nullptr) bytes += PaddedSize(array->size() * 5 / 4);
        }
      });
    }
  }
  return {.uploaded = bytes};
}

template <typename Primitive>
Stage PlanTasks(std::span<const Task<Primitive>> tasks, const PlanSettings& settings,
                BatchMemory& memory) {
  Stage stage;
  const auto plan = [&](std::span<const Task<Primitive>> some, const Routing& routing) {
    Planner planner = {memory, settings.sparse_kernels, routing, std::move(stage.commands)};
    PlanStage(planner, some);
    stage.commands = std::move(planner.commands);
  };
  memory.RecycleTemporaries();
  for (const Task<Primitive>& task : tasks) stage.cost += CostOf(*task.primitive);
  if (settings.chosen.empty()) {
    plan(tasks, settings.routing);
    return stage;
  }
  std::map<std::optional<Method>, std::vector<Task<Primitive>>> by_choice;
  for (const Task<Primitive>& task : tasks) {
    const auto chosen = settings.chosen.find(task.primitive);
    by_choice[chosen != settings.chosen.end() ? std::optional(chosen->second) : std::nullopt]
        .push_back(task);
  }
  Routing routing = settings.routing;
  for (const auto& [method, some] : by_choice) {
    routing.demanded = method;
    plan(some, routing);
  }
  return stage;
}

// Of the resident buffers without which the batch cannot run.
int64_t ResidentBytes(const BatchLayout& layout, const BatchMemory& memory) {
  std::map<const std::byte*, int64_t> sizes;
  for (const BatchLayout::Location& value : layout.locations()) {
    if (value.resident != nullptr) sizes[value.resident] = value.size;
  }
  for (const auto& [address, buffer] : memory.resident_constants()) sizes[address] = buffer.size();
  int64_t bytes = 0;
  for (const auto& entry : sizes) bytes += entry.second;
  return bytes;
}

absl::Status UploadAll(const BatchLayout& layout, const BatchMemory& memory, StagingRing& staging) {
  std::vector<Extent> extents;
  extents.reserve(layout.uploads().size() + memory.uploaded_regions()[0].uploads.size());
  extents = layout.uploads();
  for (const BatchMemory::Region& region : memory.uploaded_regions()) {
    extents.insert(extents.end(), region.uploads.begin(), region.uploads.end());
    if (!extents.empty()) RETURN_IF_ERROR(staging.Upload(extents, region.base));
    extents.clear();
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Stage> PlanStages(const BatchLayout& layout, const PlanSettings& settings,
                              BatchMemory& memory) {
  const ProfilerRange range("plan");
  std::vector<Stage> stages;
  ForEachStage(layout.batch(),
               [&](auto tasks) { stages.push_back(PlanTasks(tasks, settings, memory)); });
  return stages;
}

absl::Status EnqueueStages(std::span<const Stage> stages, Context& context) {
  for (const Stage& stage : stages) {
    for (const Command& command : stage.commands) RETURN_IF_ERROR(command.Enqueue(context));
  }
  return absl::OkStatus();
}

absl::StatusOr<BatchPlan> BatchPlan::Start(const BatchLayout& layout, const PlanSettings& settings,
                                           Context& context) {
  MemoryPool& pool = context.pool();
  BatchPlan plan;
  absl::Status refusal;
  const auto keep = [&](absl::StatusOr<MemoryPool::Block> block) -> std::byte* {
    refusal = block.status();
    return block.ok() ? plan.blocks.emplace_back(*std::move(block)).get() : nullptr;
  };

  BatchMemory memory(layout, /*keeps_derived=*/!settings.optional);
  const BatchMemory::Room foreseen = ForeseenRoom(layout.batch());
  // A batch whose values are all resident may need no block at all.
  memory.Start([&](int64_t bytes) { return keep(pool.AllocateIfFree(bytes, context.stream())); },
               layout.size() > 0 ? foreseen : BatchMemory::Room(), foreseen.uploaded);
  plan.stages = PlanStages(layout, settings, memory);

  if (!memory.placed()) {
    if (!absl::IsResourceExhausted(refusal) || settings.optional) return refusal;
    // Two streams that each waited with a part of their memory could wait for each other.
    plan = {};
    const MemoryPool::Holdings held = {ResidentBytes(layout, memory), settings.paused_bytes};
    // Other addresses may join products in other ways, and so need a few more tables.
    const auto wait_for_first = [&](int64_t bytes) {
      return keep(plan.blocks.empty() ? pool.Allocate(bytes, context.stream(), held)
                                      : pool.AllocateExtra(bytes, context.stream()));
    };
    memory.Start(wait_for_first, memory.room_used(), /*later_room=*/0);
    if (memory.placed()) plan.stages = PlanStages(layout, settings, memory);
    if (!memory.placed()) return refusal;
  }

  plan.values = memory.uploaded_regions()[0].base;
  for (const auto& entry : memory.resident_constants()) plan.constants.push_back(entry.second);
  memory.FencePadding();
  const Health::Deadline deadline(pool.health(), plan.MostCopySeconds());
  RETURN_IF_ERROR(UploadAll(layout, memory, context.staging()));
  return plan;
}

absl::Status BatchPlan::Restart(const BatchLayout& layout, Context& context) const {
  const Health::Deadline deadline(context.pool().health(), MostCopySeconds());
  return context.staging().Upload(layout.uploads(), values);
}

absl::Status BatchPlan::Download(const BatchLayout& layout, Context& context) const {
  return context.staging().Download(layout.downloads(), values);
}

int64_t BatchPlan::device_bytes() const { return MemoryPool::BytesOf(blocks); }

double BatchPlan::MostCopySeconds() const {
  return static_cast<double>(device_bytes()) / kLeastBytesPerSecond;
}

}  // namespace matlane::kernels::cuda
