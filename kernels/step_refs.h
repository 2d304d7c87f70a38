// What each primitive reads and writes.

#ifndef MATLANE_KERNELS_STEP_REFS_H_
#define MATLANE_KERNELS_STEP_REFS_H_

#include <type_traits>
#include <variant>

#include "kernels/primitives.h"

namespace matlane::kernels {

template <typename AnyRef>
inline constexpr bool kIsWritten = std::is_same_v<std::remove_cvref_t<AnyRef>, OutputRef>;

// Calls visit(ref) for each Ref that is present in a step, const or not. Those that it writes are
// OutputRefs.
template <typename AnyStep, typename Visit>
void ForEachRef(AnyStep& step, Visit visit) {
  const auto each = [&](auto&... refs) { ((refs.present() ? visit(refs) : void()), ...); };
  const auto links = [&](auto& chain) {
    for (auto& link : chain) each(link.operand.data);
  };
  std::visit(
      [&](auto& op) {
        using Op = std::remove_cvref_t<decltype(op)>;
        if constexpr (std::is_same_v<Op, Gemm>) {
          for (auto& g : op.groups) {
            each(g.a.data, g.b.data, g.c.data, g.scale.data, g.bias.data, g.packed_b, g.y.data);
            links(g.chain);
          }
        } else if constexpr (std::is_same_v<Op, Sddmm>) {
          each(op.a.data, op.b.data, op.c, op.y);
        } else if constexpr (std::is_same_v<Op, Spmm>) {
          each(op.values, op.b.data, op.c.data, op.y);
          links(op.chain);
        } else if constexpr (std::is_same_v<Op, Softmax>) {
          each(op.segments.offsets, op.x, op.y);
        } else if constexpr (std::is_same_v<Op, SoftmaxGrad>) {
          each(op.segments.offsets, op.y, op.g, op.dx);
        } else if constexpr (std::is_same_v<Op, Attention>) {
          each(op.q, op.k, op.v, op.key_keep, op.y);
        } else if constexpr (std::is_same_v<Op, Gather>) {
          each(op.indices, op.x, op.y);
        } else if constexpr (std::is_same_v<Op, Map>) {
          each(op.a.data, op.y.data);
          links(op.chain);
        } else if constexpr (std::is_same_v<Op, Sum>) {
          each(op.x, op.y);
        } else {
          static_assert(std::is_same_v<Op, LayerNorm>);
          each(op.x, op.weight, op.bias, op.y);
        }
      },
      step);
}

// Null if the step has no pattern.
inline std::shared_ptr<const Pattern>* PatternIn(Step& step) {
  return std::visit(
      [](auto& op) -> std::shared_ptr<const Pattern>* {
        if constexpr (requires { op.pattern; }) return &op.pattern;
        return nullptr;
      },
      step);
}

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_STEP_REFS_H_
