// Seeded trials of attention along a graph, and of any sparse attention's backward pass.

#ifndef MATLANE_KERNELS_CHECK_EDGE_SAMPLES_H_
#define MATLANE_KERNELS_CHECK_EDGE_SAMPLES_H_

#include "kernels/check/samples.h"

namespace matlane::kernels {

struct EdgeSample {
  // A trial has one output, in which the results of one dtype lie end to end.
  enum class Results {
    kForward,
    // dq, dk, dv, dedge_k and dedge_v.
    kGradients,
    // dweight_parts and dbias.
    kNumberGradients,
    kValueGradient,
  };

  AttentionSample attention;
  Results results = Results::kGradients;
  // The rest needs this. The pattern's entries are then shuffled, some are doubled, and they are
  // numbered at random unless `in_order`.
  bool graph = false;
  bool in_order = false;
  // Also the first key's edges become at least so many.
  int64_t hub_edges = 0;
  bool additive = false;
  bool weight = false;
  bool bias = false;
  bool shared_bias = false;
  bool edge_k = false;
  bool edge_v = false;
  double dropout = 0;
  int64_t queries_per_part = 2;
};

Trial EdgeTrial(const EdgeSample& sample, uint64_t seed);

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_CHECK_EDGE_SAMPLES_H_
