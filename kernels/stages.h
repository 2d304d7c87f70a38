// Turns a batch of work into launches.

#ifndef MATLANE_KERNELS_STAGES_H_
#define MATLANE_KERNELS_STAGES_H_

#include <algorithm>
#include <limits>
#include <span>
#include <type_traits>
#include <variant>
#include <vector>

#include "kernels/work.h"

namespace matlane::kernels {

template <typename Primitive>
struct Task {
  const Primitive* primitive;
  Work* work;
};

// Calls launch(std::span<const Task<P>>) for each stage: the next steps, of one kind P, of the
// works that are furthest behind by their origins. Work whose status is no longer OK is left out.
template <typename Launch>
void ForEachStage(std::span<Work* const> batch, Launch&& launch) {
  struct Cursor {
    Work* work;
    size_t next = 0;
    // Its step in this round, until that is launched.
    const Step* due = nullptr;
  };
  std::vector<Cursor> cursors;
  cursors.reserve(batch.size());
  for (Work* work : batch) cursors.push_back({work});
  while (true) {
    std::erase_if(cursors, [](const Cursor& cursor) {
      return !cursor.work->status.ok() || cursor.next == cursor.work->steps.size();
    });
    if (cursors.empty()) return;
    int32_t origin = std::numeric_limits<int32_t>::max();
    for (const Cursor& c : cursors) origin = std::min(origin, c.work->OriginOf(c.next));
    for (Cursor& c : cursors) {
      if (c.work->OriginOf(c.next) == origin) c.due = &c.work->steps[c.next++];
    }
    for (const Cursor& leader : cursors) {
      if (leader.due == nullptr) continue;
      std::visit(
          [&]<typename Primitive>(const Primitive&) {
            std::vector<Task<Primitive>> tasks;
            for (Cursor& cursor : cursors) {
              if (const auto* primitive = std::get_if<Primitive>(cursor.due)) {
                tasks.push_back({primitive, cursor.work});
                cursor.due = nullptr;
              }
            }
            launch(std::span<const Task<Primitive>>(tasks));
          },
          *leader.due);
    }
  }
}

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_STAGES_H_
