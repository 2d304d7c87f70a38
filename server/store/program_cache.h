#ifndef MATLANE_SERVER_STORE_PROGRAM_CACHE_H_
#define MATLANE_SERVER_STORE_PROGRAM_CACHE_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/mutex.h"
#include "graph/graph_template.h"
#include "server/queue/memory_budget.h"

namespace matlane::server {

struct PreparedProgram;

// One team's prepared programs by digest, and their graphs by digest and inputs. It takes only
// memory that is free, and the least recently used entries give way, to newer ones and to anything
// else that needs the room. Create it as a shared_ptr. Thread-safe.
class ProgramCache final : public MemoryBudget::Cache,
                           public std::enable_shared_from_this<ProgramCache> {
 public:
  // It charges `budget`, and takes a small share of that or of `server_limit`.
  ProgramCache(MemoryBudget& budget, int64_t server_limit)
      : budget_(budget), server_limit_(server_limit) {}

  int64_t capacity() const;
  int64_t bytes() const;

  std::shared_ptr<const PreparedProgram> FindProgram(const std::string& digest);
  // The same program, paid for until its last run ends; or null, if there is no room for it.
  std::shared_ptr<const PreparedProgram> AddProgram(const std::string& digest,
                                                    std::shared_ptr<const PreparedProgram> program,
                                                    int64_t bytes);

  struct Instance {
    graph::Graph graph;
    // The host memory that it takes.
    int64_t bytes;
  };
  // `key` is a program's digest followed by the inputs' signature.
  std::optional<Instance> FindGraph(const std::string& key, std::span<const Tensor> inputs);
  void AddGraph(const std::string& key, std::shared_ptr<const graph::GraphTemplate> graph);

  bool EvictOne() override;

  // Runs that found their graph here, and those that lowered their steps.
  std::atomic<int64_t> reused_runs = 0;
  std::atomic<int64_t> lowered_runs = 0;

 private:
  // It has a program or a graph.
  struct Entry {
    Entry(std::string key, MemoryBudget& budget)
        : key(std::move(key)), charge(budget, MemoryBudget::Term::kEvictable) {}

    const std::string key;
    MemoryBudget::Reservation charge;
    std::shared_ptr<const PreparedProgram> program;
    std::shared_ptr<const graph::GraphTemplate> graph;
  };
  // The most recently used comes first.
  using Entries = std::list<std::shared_ptr<Entry>>;
  struct Place {
    Entries::iterator entry;
    uint64_t used_at;
  };
  using Index = std::unordered_multimap<std::string_view, Place>;

  // False if there is no room. Its key is left with at most `most_alike` entries.
  bool Add(const std::shared_ptr<Entry>& entry, int64_t bytes, size_t most_alike);
  void Touch(Place& place) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // These two move the entry to `evicted`, for the caller to destroy outside the lock.
  void Evict(Index::iterator place, Entries& evicted) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EvictOldest(Entries& evicted) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // The end, if the entry has been evicted.
  Index::iterator PlaceOf(const Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  MemoryBudget& budget_;
  const int64_t server_limit_;
  std::once_flag registered_;
  mutable Mutex mutex_;
  Entries entries_ ABSL_GUARDED_BY(mutex_);
  Index index_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t uses_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace matlane::server

#endif  // MATLANE_SERVER_STORE_PROGRAM_CACHE_H_
