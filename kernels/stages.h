// Turns a batch of work into launches.

#ifndef MATLANE_KERNELS_STAGES_H_
#define MATLANE_KERNELS_STAGES_H_

#include <algorithm>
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

// Calls launch(std::span<const Task<P>>) for the steps of each kind P at each position, in an order
// that keeps every work's own. Work whose status is no longer OK is left out.
template <typename Launch>
void ForEachStage(std::span<Work* const> batch, Launch&& launch) {
  size_t depth = 0;
  for (const Work* work : batch) depth = std::max(depth, work->steps.size());
  for (size_t position = 0; position < depth; ++position) {
    const auto step_of = [position](const Work* work) {
      return work->status.ok() && position < work->steps.size() ? &work->steps[position] : nullptr;
    };
    bool launched[std::variant_size_v<Step>] = {};
    for (const Work* leader : batch) {
      const Step* first = step_of(leader);
      if (first == nullptr || launched[first->index()]) continue;
      launched[first->index()] = true;
      std::visit(
          [&]<typename Primitive>(const Primitive&) {
            std::vector<Task<Primitive>> tasks;
            for (Work* work : batch) {
              if (const auto* primitive = std::get_if<Primitive>(step_of(work))) {
                tasks.push_back({primitive, work});
              }
            }
            launch(std::span<const Task<Primitive>>(tasks));
          },
          *first);
    }
  }
}

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_STAGES_H_
