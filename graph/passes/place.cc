#include "graph/passes/place.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <utility>
#include <vector>

namespace matlane::graph {
namespace {

// As strict as any backend is with a buffer's start, so that no choice of kernel depends on a
// place.
constexpr int64_t kAlignment = 256;

// Best fit, in a range that grows at its end.
class Arena {
 public:
  int64_t Take(int64_t bytes) {
    int64_t start = end_;
    if (const auto fit = by_size_.lower_bound({Padded(bytes), 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      Remove(by_offset_.find(offset));
      if (size > Padded(bytes)) Insert(offset + Padded(bytes), size - Padded(bytes));
      start = offset;
    } else {
      end_ = SatAdd(end_, Padded(bytes));
    }
    peak_ = std::max(peak_, SatAdd(start, bytes));
    return start;
  }

  void Give(int64_t start, int64_t bytes) {
    int64_t end = SatAdd(start, Padded(bytes));
    if (const auto next = by_offset_.find(end); next != by_offset_.end()) {
      end += next->second;
      Remove(next);
    }
    if (auto gap = by_offset_.lower_bound(start); gap != by_offset_.begin()) {
      if (--gap; gap->first + gap->second == start) {
        start = gap->first;
        Remove(gap);
      }
    }
    if (end == end_) {
      end_ = start;
    } else {
      Insert(start, end - start);
    }
  }

  int64_t peak() const { return peak_; }

 private:
  static int64_t Padded(int64_t bytes) { return CeilDiv(bytes, kAlignment) * kAlignment; }

  void Insert(int64_t offset, int64_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }

  void Remove(std::map<int64_t, int64_t>::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  // The gaps below end_. No two touch.
  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t end_ = 0;
  int64_t peak_ = 0;
};

template <typename Visit>
void ForEachScratchRef(Step& step, Visit visit) {
  ForEachRef(step, [&](auto& ref) {
    if (ref.value.role == ValueId::Role::kScratch) visit(ref);
  });
}

}  // namespace

void Place(Work& work) {
  struct Life {
    // Those of steps that are not placed yet.
    int refs = 0;
    int64_t start = -1;
  };
  if (std::ranges::all_of(work.scratch, [](const Buffer& value) { return value.size() == 0; })) {
    return work.scratch.clear();
  }
  std::vector<Life> lives(work.scratch.size());
  for (Step& step : work.steps) {
    ForEachScratchRef(step, [&](auto& ref) { ++lives[ref.value.index].refs; });
  }
  Arena arena;
  std::vector<int> ended;
  for (Step& step : work.steps) {
    ForEachScratchRef(step, [&](auto& ref) {
      Life& life = lives[ref.value.index];
      if (life.start < 0) life.start = arena.Take(work.scratch[ref.value.index].size());
      if (--life.refs == 0) ended.push_back(ref.value.index);
      ref.value.index = 0;
      ref.offset = SatAdd(ref.offset, life.start);
    });
    for (const int value : ended) arena.Give(lives[value].start, work.scratch[value].size());
    ended.clear();
  }
  work.scratch = std::vector<Buffer>();
  if (arena.peak() > 0) work.scratch.emplace_back(nullptr, nullptr, arena.peak());
}

}  // namespace matlane::graph
