#ifndef MATLANE_BENCH_GPU_PATTERNS_H_
#define MATLANE_BENCH_GPU_PATTERNS_H_

#include <memory>
#include <string>
#include <vector>

#include "kernels/pattern.h"

namespace matlane::kernels::cuda {

struct NamedPattern {
  std::string name;
  Pattern pattern;
};

// Square patterns: cora, pubmed and bcsstk13 from `data`, where they are found, and then window,
// pruned and rmat from fixed seeds. `tiny` shrinks those three.
std::vector<NamedPattern> StandardPatterns(const std::string& data, bool tiny);

// Copies of a pattern along a diagonal: the fewest that have `entries` together.
std::shared_ptr<const Pattern> ScaleUp(const Pattern& pattern, int64_t entries);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_BENCH_GPU_PATTERNS_H_
