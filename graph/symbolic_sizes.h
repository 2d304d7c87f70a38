// Integers that follow from the shapes of a program's inputs. See v1::SymbolicSize.

#ifndef MATLANE_GRAPH_SYMBOLIC_SIZES_H_
#define MATLANE_GRAPH_SYMBOLIC_SIZES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "matlane/tensor.h"

namespace matlane::graph {

struct SymbolicSize {
  // With the wire's numbers.
  enum class Kind : int32_t {
    kConstant = 1,
    kDimension,
    kAdd,
    kSubtract,
    kMultiply,
    kFloorDivide,
    kRemainder,
    kMinimum,
    kMaximum,
  };

  Kind kind;
  int64_t a;
  int64_t b;
};

// That each has a known kind, and refers only to earlier ones and to the first `inputs` inputs.
absl::Status CheckSizes(std::span<const SymbolicSize> sizes, int inputs);

// For sizes that have been checked. An error spreads to those that follow from it, and no others.
std::vector<absl::StatusOr<int64_t>> EvaluateSizes(std::span<const SymbolicSize> sizes,
                                                   std::span<const Tensor> inputs);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_SYMBOLIC_SIZES_H_
