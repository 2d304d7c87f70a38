// StridedBatchMatmul's parameters for attention over packed sequences.

#ifndef MATLANE_PACKED_H_
#define MATLANE_PACKED_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "matlane/options.h"

namespace matlane {

enum class PackedUse {
  kBmm1,       // S = Q K^T
  kBmm1Grad1,  // dQ = dS K
  kBmm1Grad2,  // dK^T = Q^T dS, transposed within each sequence and head
  kBmm2,       // O = P V
  kBmm2Grad1,  // dP = dO V^T
  kBmm2Grad2,  // dV = P^T dO
};

// "bmm1", "bmm1_grad1", ...
std::optional<PackedUse> ParsePackedUse(std::string_view name);

// Q, K, V and O are [tokens, heads * head_size]. S and P hold each sequence's [heads, length,
// length], end to end.
absl::StatusOr<StridedBatchMatmulOptions> Packed(PackedUse use, const std::vector<int64_t>& lengths,
                                                 int64_t heads, int64_t head_size);

}  // namespace matlane

#endif  // MATLANE_PACKED_H_
