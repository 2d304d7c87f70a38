#include "graph/passes/pack_weights.h"

#include <memory>

#include "graph/lowering.h"

namespace matlane::graph {
namespace {

// Null unless all members multiply by one dense matrix, which is all of a resident buffer. So one
// buffer has few ways to be packed.
Storage* WeightOf(const Work& work, const GemmGroup& g) {
  if (g.b.data.value.role != ValueId::Role::kInput || (g.count > 1 && g.b.batch_stride != 0))
    return nullptr;
  const Buffer& b = work.value(g.b.data.value);
  const bool dense = (g.b.row_stride == g.n && g.b.col_stride == 1) ||
                     (g.b.row_stride == 1 && g.b.col_stride == g.k);
  return dense && SatMul(g.k, g.n, SizeOf(g.b.dtype)) == b.size() ? ResidentStorage(b) : nullptr;
}

DerivedKey KeyOf(std::string_view what, const GemmGroup& g) {
  return {what,
          {g.n, g.b.row_stride, static_cast<int64_t>(g.a.dtype), static_cast<int64_t>(g.y.dtype)}};
}

}  // namespace

absl::Status PackWeights(Work& work, const Backend& backend, Allocator* caller,
                         absl::FunctionRef<absl::Status()> pause) {
  // Whether there is a packed copy could change the order of a sum.
  if (work.reproducible) return absl::OkStatus();
  for (Step& step : work.steps) {
    auto* gemm = std::get_if<Gemm>(&step);
    if (gemm == nullptr) continue;
    for (GemmGroup& g : gemm->groups) {
      Storage* weight = WeightOf(work, g);
      const int64_t bytes = weight != nullptr ? backend.PackedBytes(g) : 0;
      if (bytes == 0) continue;
      const DerivedKey key = KeyOf("packed", g);
      std::shared_ptr<const Buffer> packed = weight->Recall<Buffer>(key);
      if (packed == nullptr) {
        // An activation or a weight in training is used once, which would not repay the packing.
        if (weight->Recall<bool>(KeyOf("multiplied", g)) == nullptr) {
          weight->Remember(KeyOf("multiplied", g), true);
          continue;
        }
        Allocator& payer = PayerFor(*weight, caller);
        const absl::StatusOr<Buffer> room = payer.AllocateIfFree(bytes);
        if (!room.ok()) continue;
        RETURN_IF_ERROR(pause());
        backend.Pack(g, room->as<std::byte>(), [&] { pause().IgnoreError(); });
        packed = weight->Remember(key, *room);
        payer.MarkEvictable(weight->weak_from_this(), key);
      }
      g.packed_b = work.Add(ValueId::Role::kInput, *packed);
    }
  }
  return absl::OkStatus();
}

}  // namespace matlane::graph
