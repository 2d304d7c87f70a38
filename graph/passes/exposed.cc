#include "graph/passes/exposed.h"

#include <algorithm>

#include "base/status.h"
#include "tensor/storage.h"

namespace matlane::graph {
namespace {

using Role = kernels::ValueId::Role;

template <typename Op, typename... Ops>
constexpr bool kIsAnyOf = (std::is_same_v<Op, Ops> || ...);

// Whether it touches the same addresses whatever floats it reads. Only floats are exposed as
// inputs. A new primitive does not count until it is listed here.
bool IsOblivious(const Step& step) {
  return std::visit(
      []<typename Op>(const Op& op) {
        if constexpr (std::is_same_v<Op, Reduce>) return op.kind == Reduce::Kind::kSum;
        return kIsAnyOf<Op, Gemm, Sddmm, Spmm, Softmax, SoftmaxGrad, Attention, AttentionGrad,
                        DenseAttention, DenseAttentionGrad, Gather, Map, LayerNorm, Dropout>;
      },
      step);
}

}  // namespace

absl::Status CopySteeringInputs(Work& work, const Reserve& reserve) {
  if (std::ranges::none_of(work.inputs, IsExposed)) return absl::OkStatus();
  std::vector<bool> steers(work.inputs.size());
  for (const Step& step : work.steps) {
    if (IsOblivious(step)) continue;
    kernels::ForEachRef(step, [&](const auto& ref) {
      if (ref.value.role == Role::kInput) steers[ref.value.index] = true;
    });
  }
  for (size_t i = 0; i < steers.size(); ++i) {
    Buffer& input = work.inputs[i];
    if (!steers[i] || !IsExposed(input)) continue;
    RETURN_IF_ERROR(reserve(input.size()));
    ASSIGN_OR_RETURN(input, PrivateCopy(input));
  }
  return absl::OkStatus();
}

std::vector<bool> ExposableOutputs(const Work& work) {
  std::vector<bool> exposable(work.outputs.size(), true);
  for (const Step& step : work.steps) {
    const bool oblivious = IsOblivious(step);
    kernels::ForEachRef(step, [&](const auto& ref) {
      if (ref.value.role != Role::kOutput) return;
      if (!oblivious || !kernels::kIsWritten<decltype(ref)>) exposable[ref.value.index] = false;
    });
  }
  return exposable;
}

}  // namespace matlane::graph
