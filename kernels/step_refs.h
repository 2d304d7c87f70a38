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
    for (auto& link : chain) each(link.operand.data, link.third.data);
  };
  const auto sparse_attention = [&](auto& op) {
    each(op.q, op.k, op.v, op.key_keep, op.weight, op.edge_ids, op.bias, op.edge_k, op.edge_v,
         op.seed, op.y);
  };
  const auto dense_attention = [&](auto& op) {
    each(op.q.data, op.k.data, op.v.data, op.offsets, op.bias.data, op.y);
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
          each(op.a.data, op.b.data, op.c, op.ties.extremes.data, op.y);
        } else if constexpr (std::is_same_v<Op, Spmm>) {
          each(op.values, op.b.data, op.c.data, op.ties.extremes.data, op.ties.factors.data, op.y);
          links(op.chain);
        } else if constexpr (std::is_same_v<Op, Softmax>) {
          each(op.segments.offsets, op.x, op.y);
        } else if constexpr (std::is_same_v<Op, SoftmaxGrad>) {
          each(op.segments.offsets, op.y, op.g, op.dx);
        } else if constexpr (std::is_same_v<Op, Attention>) {
          sparse_attention(op);
        } else if constexpr (std::is_same_v<Op, AttentionGrad>) {
          sparse_attention(op.forward);
          each(op.g, op.statistics, op.statistics_out, op.dq, op.dweight_parts, op.dbias,
               op.dedge_k, op.dedge_v, op.dk, op.dv);
        } else if constexpr (std::is_same_v<Op, DenseAttention>) {
          dense_attention(op);
        } else if constexpr (std::is_same_v<Op, DenseAttentionGrad>) {
          dense_attention(op.forward);
          each(op.g, op.statistics, op.statistics_out, op.dq, op.dscores, op.dk, op.dv);
        } else if constexpr (std::is_same_v<Op, Spgemm>) {
          each(op.a_values, op.b_values, op.offsets, op.counts, op.columns, op.values);
        } else if constexpr (std::is_same_v<Op, Dropout>) {
          each(op.seed, op.x, op.y);
        } else if constexpr (std::is_same_v<Op, Gather>) {
          each(op.indices, op.x, op.y, op.fault);
        } else if constexpr (std::is_same_v<Op, Map>) {
          each(op.a.data, op.y.data);
          links(op.chain);
        } else if constexpr (std::is_same_v<Op, Reduce>) {
          each(op.x, op.y, op.indices);
        } else {
          static_assert(std::is_same_v<Op, LayerNorm>);
          each(op.x, op.weight, op.bias, op.y);
        }
      },
      step);
}

// Calls visit(pattern) for each std::shared_ptr<const Pattern> in a step, even one that is null.
template <typename AnyStep, typename Visit>
void ForEachPattern(AnyStep& step, Visit visit) {
  std::visit(
      [&](auto& op) {
        if constexpr (requires { op.pattern; }) {
          visit(op.pattern);
        } else if constexpr (requires { op.forward.pattern; }) {
          visit(op.forward.pattern);
        } else if constexpr (requires { op.sampled; }) {
          for (auto* pattern : {&op.a, &op.b, &op.sampled}) visit(*pattern);
        }
      },
      step);
}

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_STEP_REFS_H_
