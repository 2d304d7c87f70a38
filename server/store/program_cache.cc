#include "server/store/program_cache.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

namespace matlane::server {
namespace {

constexpr int64_t kMostBytes = 128 << 20;
// One part in so many of the team's memory.
constexpr int64_t kShare = 16;

// An entry's own objects.
constexpr int64_t kEntryBytes = 512;

// Graphs for inputs of one signature differ in what they read, such as a mask. Each is tried in
// turn.
constexpr size_t kMostGraphsPerKey = 16;

}  // namespace

int64_t ProgramCache::capacity() const {
  return std::min(kMostBytes, std::min(budget_.limit(), server_limit_) / kShare);
}

int64_t ProgramCache::bytes() const {
  const MutexLock lock(mutex_);
  return bytes_;
}

std::shared_ptr<const PreparedProgram> ProgramCache::FindProgram(const std::string& digest) {
  const MutexLock lock(mutex_);
  const auto found = index_.find(digest);
  if (found == index_.end()) return nullptr;
  const std::shared_ptr<Entry>& entry = *found->second.entry;
  if (entry->program == nullptr) return nullptr;
  Touch(found->second);
  return {entry, entry->program.get()};
}

std::shared_ptr<const PreparedProgram> ProgramCache::AddProgram(
    const std::string& digest, std::shared_ptr<const PreparedProgram> program, int64_t bytes) {
  const auto entry = std::make_shared<Entry>(digest, budget_);
  entry->program = std::move(program);
  if (!Add(entry, bytes, 1)) return nullptr;
  return {entry, entry->program.get()};
}

std::optional<ProgramCache::Instance> ProgramCache::FindGraph(const std::string& key,
                                                              std::span<const Tensor> inputs) {
  std::vector<std::shared_ptr<const Entry>> candidates;
  MutexLock lock(mutex_);
  for (auto [place, end] = index_.equal_range(key); place != end; ++place)
    candidates.push_back(*place->second.entry);
  lock.unlock();
  for (const std::shared_ptr<const Entry>& entry : candidates) {
    std::optional<graph::Graph> graph = entry->graph->Instantiate(inputs);
    if (!graph) continue;
    const MutexLock again(mutex_);
    if (const auto place = PlaceOf(*entry); place != index_.end()) Touch(place->second);
    return Instance{*std::move(graph), entry->graph->graph_bytes()};
  }
  return std::nullopt;
}

void ProgramCache::AddGraph(const std::string& key,
                            std::shared_ptr<const graph::GraphTemplate> graph) {
  const auto entry = std::make_shared<Entry>(key, budget_);
  entry->graph = std::move(graph);
  Add(entry, entry->graph->bytes(), kMostGraphsPerKey);
}

bool ProgramCache::Add(const std::shared_ptr<Entry>& entry, int64_t bytes, size_t most_alike) {
  std::call_once(registered_, [this] { budget_.AddCache(weak_from_this()); });
  bytes += kEntryBytes + std::ssize(entry->key);
  // A program and one graph of it must fit together.
  if (bytes > capacity() / 2 || !entry->charge.GrowIfFree(bytes)) return false;
  Entries evicted;
  const MutexLock lock(mutex_);
  if (index_.count(entry->key) >= most_alike) {
    const auto [first, end] = index_.equal_range(entry->key);
    Evict(std::min_element(
              first, end,
              [](const auto& a, const auto& b) { return a.second.used_at < b.second.used_at; }),
          evicted);
  }
  while (!entries_.empty() && bytes_ + bytes > capacity()) EvictOldest(evicted);
  entries_.push_front(entry);
  index_.emplace(entry->key, Place{entries_.begin(), ++uses_});
  bytes_ += bytes;
  return true;
}

bool ProgramCache::EvictOne() {
  Entries evicted;
  const MutexLock lock(mutex_);
  if (entries_.empty()) return false;
  EvictOldest(evicted);
  return true;
}

void ProgramCache::Touch(Place& place) {
  entries_.splice(entries_.begin(), entries_, place.entry);
  place.used_at = ++uses_;
}

void ProgramCache::Evict(Index::iterator place, Entries& evicted) {
  bytes_ -= (*place->second.entry)->charge.bytes();
  evicted.splice(evicted.end(), entries_, place->second.entry);
  index_.erase(place);
}

void ProgramCache::EvictOldest(Entries& evicted) { Evict(PlaceOf(*entries_.back()), evicted); }

ProgramCache::Index::iterator ProgramCache::PlaceOf(const Entry& entry) {
  for (auto [place, end] = index_.equal_range(entry.key); place != end; ++place) {
    if (place->second.entry->get() == &entry) return place;
  }
  return index_.end();
}

}  // namespace matlane::server
