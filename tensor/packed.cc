#include "matlane/packed.h"

#include "base/status.h"
#include "tensor/sizes.h"

namespace matlane {
namespace {

// How one operand lies in memory.
struct Placement {
  int64_t leading;
  int64_t head_stride;
};

}  // namespace

std::optional<PackedUse> ParsePackedUse(std::string_view name) {
  static constexpr const char* kNames[] = {"bmm1", "bmm1_grad1", "bmm1_grad2",
                                           "bmm2", "bmm2_grad1", "bmm2_grad2"};
  for (size_t i = 0; i < std::size(kNames); ++i) {
    if (name == kNames[i]) return static_cast<PackedUse>(i);
  }
  return std::nullopt;
}

absl::StatusOr<StridedBatchMatmulOptions> Packed(PackedUse use, const std::vector<int64_t>& lengths,
                                                 int64_t heads, int64_t head_size) {
  using enum PackedUse;
  if (heads < 1) return Invalid("heads is ", heads, ", but must be at least 1");
  if (head_size < 0) return Invalid("head_size is ", head_size, ", but cannot be negative");
  StridedBatchMatmulOptions options = {.head_num = heads,
                                       .transpose_a = use == kBmm1Grad2 || use == kBmm2Grad2,
                                       .transpose_b = use == kBmm1 || use == kBmm2Grad1};
  const auto add = [&](int64_t m, int64_t k, int64_t n, Placement a, Placement b, Placement c) {
    options.m.push_back(m);
    options.k.push_back(k);
    options.n.push_back(n);
    options.lda.push_back(a.leading);
    options.ldb.push_back(b.leading);
    options.ldc.push_back(c.leading);
    options.stride_a.push_back(a.head_stride);
    options.stride_b.push_back(b.head_stride);
    options.stride_c.push_back(c.head_stride);
  };
  const Placement tokens = {SatMul(heads, head_size), head_size};
  for (int64_t length : lengths) {
    if (length < 0) return Invalid("lengths holds ", length, ", but a length cannot be negative");
    const Placement scores = {length, SatMul(length, length)};
    if (options.transpose_b) {
      add(length, head_size, length, tokens, tokens, scores);
    } else if (use == kBmm1Grad2) {
      add(head_size, length, length, tokens, scores, {length, SatMul(length, head_size)});
    } else {
      add(length, length, head_size, scores, tokens, tokens);
    }
  }
  return options;
}

}  // namespace matlane
