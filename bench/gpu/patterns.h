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
  // One of the three that stand for all, in the other dtypes and widths.
  bool representative = false;
};

// Square patterns: cora, pubmed and bcsstk13 from `data`, where they are found, and then window,
// pruned and rmat from fixed seeds. `tiny` shrinks those three, and keeps a corner of the others.
std::vector<NamedPattern> StandardPatterns(const std::string& data, bool tiny);

// A tenth of a matrix's 16 x 16 blocks.
NamedPattern BlockPattern(bool tiny);

std::shared_ptr<const Pattern> AlongDiagonal(const Pattern& pattern, int64_t copies);

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_BENCH_GPU_PATTERNS_H_
