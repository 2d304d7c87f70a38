// The parts of attention that go edge by edge, with several heads of an edge together.

#ifndef MATLANE_KERNELS_CPU_SIMD_EDGE_TILES_H_
#define MATLANE_KERNELS_CPU_SIMD_EDGE_TILES_H_

#include "kernels/cpu/simd/types.h"

namespace matlane::kernels::cpu {

// The edges of some consecutive rows, or some of one long row's. An edge is any pair that attends.
// An array of numbers for each head and edge has head h's from h * kStride on.
struct EdgeTile {
  static constexpr int64_t kCapacity = kLongestChain;
  static constexpr int64_t kMaxHeads = 16;
  static constexpr int64_t kStride = kCapacity + kPadding;
  // How many edges ahead a row is requested. It takes so many to cover the latency of memory.
  static constexpr int64_t kLookahead = 96;
  // How many more valid ids follow the edges'.
  static constexpr int64_t kIdPadding = kLookahead + 4;

  int64_t rows = 0;
  // rows + 1, from 0 on.
  const int32_t* offsets = nullptr;
  int64_t heads = 1;

  int64_t edges() const { return offsets[rows]; }
};

// A row for each edge of a tile. It holds the tile's heads one after another.
template <typename Element>
struct EdgeRows {
  Rows<const Element> rows;
  const int32_t* ids = nullptr;
  // Whether the rows are likely to be far from the core.
  bool prefetch = false;

  const Element* operator[](int64_t edge) const { return rows[ids[edge]]; }
};

// The same, for elements whose type is known at run time.
struct EdgeSource {
  Source rows;
  const int32_t* ids = nullptr;
};

// What an edge has in each column of a head, from rows a and b.
enum class EdgeTerm {
  // scale * a * b in a score, and scale * b in a sum.
  kLinear,
  // weight * leaky_relu(a + b).
  kLeakyRelu,
  // Its derivative by a. Only in a sum.
  kLeakySlope,
};

template <typename T>
struct EdgeTerms {
  EdgeTerm term = EdgeTerm::kLinear;
  EdgeRows<T> a;
  EdgeRows<T> b;
  // The columns of each head.
  int64_t depth = 0;
  T scale = 1;
  T negative_slope = 0;
  // [heads, depth].
  const T* weight = nullptr;
};

// Numbers for each head and edge.
template <typename T>
struct EdgeSoftmax {
  T* scores;
  T* weights;
  // The gradients of those two, or null.
  T* dweights;
  T* dscores;
};

template <typename T>
struct EdgeKernels {
  // to[e] = x[e] + addend[e] for `width` columns. The addend has x's dtype, or no data.
  void (*stage)(EdgeSource x, EdgeSource addend, int64_t edges, int64_t width, T* to);

  // The sum of each edge's terms in each head. Exchanging a and b changes no bit.
  void (*scores)(EdgeTile tile, const EdgeTerms<T>& terms, T* scores);

  // y[row] = the sum over the row's edges of their terms times their heads' weights.
  void (*sums)(EdgeTile tile, const EdgeTerms<T>& terms, const T* weights, Rows<T> y);

  // Both give weights and dscores from scores and dweights, which they may overwrite. Statistics
  // are AttentionGrad's. The first finds them for each row, and the second is given each edge's.
  // Where all scores are -inf, the sum is 0, and g . y is 0 or NaN.
  void (*softmax)(EdgeTile tile, EdgeSoftmax<T> arrays, Rows<T> statistics);
  void (*known_softmax)(EdgeTile tile, EdgeSoftmax<T> arrays, EdgeRows<T> statistics);
};

const PerArithmeticType<EdgeKernels>& AllEdgeKernels();

template <typename T>
const EdgeKernels<T>& EdgeParts() {
  return std::get<EdgeKernels<T>>(AllEdgeKernels());
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_EDGE_TILES_H_
