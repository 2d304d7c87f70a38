#include "kernels/cuda/plan/plan_cache.h"

#include <algorithm>
#include <functional>
#include <string_view>
#include <utility>

namespace matlane::kernels::cuda {
namespace {

constexpr size_t kMostPlans = 64;
constexpr int64_t kMostHostBytes = 16 << 20;
constexpr size_t kMostKeyWords = kMostHostBytes / 8 / sizeof(int64_t);
// A command's arguments, and its nodes in a graph.
constexpr int64_t kHostBytesPerCommand = 2 << 10;
constexpr size_t kNotedKeys = 1024;

}  // namespace

PlanCache::~PlanCache() {
  for (const Entry& entry : entries_) pool_.Discard(entry.blocks);
}

std::optional<BatchKey> PlanCache::KeyOf(const BatchLayout& layout, const Routing& routing) {
  // Planning a lone step takes no longer than finding its plan would.
  const auto is_program = [](const Work* work) { return work->steps.size() > 1; };
  if (!std::ranges::all_of(layout.batch(), is_program)) return std::nullopt;
  return BatchKey::Of(layout, routing, kMostKeyWords);
}

std::optional<ReusablePlan> PlanCache::Take(const BatchKey& key) {
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.key.words == key.words; });
  if (found == entries_.end()) return std::nullopt;
  Entry entry = std::move(*found);
  entries_.erase(found);
  host_bytes_ -= entry.host_bytes;

  std::optional<std::vector<MemoryPool::Block>> blocks = pool_.Unpark(entry.blocks, stream_);
  if (!blocks || std::ranges::any_of(entry.key.subjects, &std::weak_ptr<const void>::expired)) {
    return std::nullopt;
  }
  BatchPlan& plan = entry.reusable.plan;
  plan.blocks = *std::move(blocks);
  for (const std::weak_ptr<Storage>& constant : entry.constants) {
    const std::shared_ptr<Storage> storage = constant.lock();
    if (storage == nullptr) return std::nullopt;
    plan.constants.push_back(storage->buffer());
  }
  entry.reusable.reused = true;
  return std::move(entry.reusable);
}

void PlanCache::Offer(BatchKey key, ReusablePlan reusable) {
  BatchPlan& plan = reusable.plan;
  auto host_bytes = static_cast<int64_t>(key.words.capacity() * sizeof(int64_t) +
                                         key.subjects.capacity() * sizeof(key.subjects[0]));
  for (const Stage& stage : plan.stages) {
    host_bytes += std::ssize(stage.commands) * kHostBytesPerCommand;
  }
  if (!(reusable.reused || Note(key)) || !reusable.final || host_bytes > kMostHostBytes / 2) return;
  const std::optional<MemoryPool::Ticket> blocks = pool_.Park(std::exchange(plan.blocks, {}));
  if (!blocks) return;
  std::vector<std::weak_ptr<Storage>> constants;
  for (const Buffer& constant : std::exchange(plan.constants, {})) {
    constants.push_back(constant.storage()->weak_from_this());
  }
  entries_.push_front(
      {std::move(key), std::move(reusable), *blocks, std::move(constants), host_bytes});
  host_bytes_ += host_bytes;
  while (entries_.size() > kMostPlans || host_bytes_ > kMostHostBytes) {
    pool_.Discard(entries_.back().blocks);
    host_bytes_ -= entries_.back().host_bytes;
    entries_.pop_back();
  }
}

bool PlanCache::Note(const BatchKey& key) {
  const size_t hash = std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(key.words.data()), key.words.size() * sizeof(int64_t)});
  noted_.resize(kNotedKeys);
  return std::exchange(noted_[hash % kNotedKeys], hash) == hash;
}

}  // namespace matlane::kernels::cuda
