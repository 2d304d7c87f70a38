#include "kernels/cpu/simd/edge_tiles.h"

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/edge_tiles.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStride = EdgeTile::kStride;
constexpr int kStatistics = 3;

// Into the L2 cache, which can have more requests under way than the L1 cache. The hardware follows
// a long row by itself.
template <typename Element>
HWY_INLINE void PrefetchAhead(const EdgeRows<Element>& x, int64_t edge, int64_t width) {
  constexpr int64_t kLine = 64 / sizeof(Element);
  const Element* row = x[edge + EdgeTile::kLookahead];
  const int64_t last = std::min(width, 8 * kLine) - 1;
  for (int64_t col = 0; col < last; col += kLine) __builtin_prefetch(row + col, 0, 2);
  __builtin_prefetch(row + last, 0, 2);
}

template <typename S, typename T>
void StageAs(EdgeSource x, EdgeSource addend, int64_t edges, int64_t width, T* to) {
  const EdgeRows<S> first = {{static_cast<const S*>(x.rows.data), x.rows.stride}, x.ids};
  const EdgeRows<S> second = {{static_cast<const S*>(addend.rows.data), addend.rows.stride},
                              addend.ids};
  for (int64_t e = 0; e < edges; ++e, to += width) {
    PrefetchAhead(first, e, width);
    const S* row = first[e];
    const S* added = nullptr;
    if (second.rows.data != nullptr) {
      PrefetchAhead(second, e, width);
      added = second[e];
    }
    ForEachVector<T>(width, [&](int64_t i, auto lanes) MATLANE_LAMBDA {
      const Vec<T> v = lanes.Get(row + i);
      lanes.Put(added != nullptr ? hn::Add(v, lanes.Get(added + i)) : v, to + i);
    });
  }
}

template <typename T>
void Stage(EdgeSource x, EdgeSource addend, int64_t edges, int64_t width, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    if (x.rows.dtype == DType::kFloat16) return StageAs<Float16>(x, addend, edges, width, to);
    if (x.rows.dtype == DType::kBFloat16) return StageAs<BFloat16>(x, addend, edges, width, to);
  }
  StageAs<T>(x, addend, edges, width, to);
}

// One element in every lane, for heads of one column. It spares them masks and branches.
template <typename T>
struct OneLane {
  HWY_INLINE Vec<T> Get(const T* from) const { return Splat(*from); }
  HWY_INLINE void Put(Vec<T> v, T* to) const { *to = hn::GetLane(v); }
};

template <EdgeTerm kTerm, typename T>
HWY_INLINE Vec<T> Activated(Vec<T> z, Vec<T> negative_slope) {
  const Vec<T> slope = hn::IfThenElse(hn::Gt(z, Splat<T>(0)), Splat<T>(1), negative_slope);
  return kTerm == EdgeTerm::kLeakySlope ? slope : hn::Mul(slope, z);
}

// Calls body(index) for each vector of the tile's numbers, which may overrun them.
template <typename T, typename Body>
HWY_INLINE void ForEachNumber(EdgeTile tile, Body body) {
  const int64_t edges = tile.edges();
  for (int64_t first = 0; first < tile.heads * kStride; first += kStride) {
    for (int64_t i = first; i < first + edges; i += kLanes<T>) body(i);
  }
}

// Takes edges four at a time whichever rows they are in, so that no branch depends on a row's
// length.
template <EdgeTerm kTerm, typename T>
HWY_NOINLINE void ScoresOf(EdgeTile tile, const EdgeTerms<T> terms, T* scores) {
  const int64_t edges = tile.edges();
  const int64_t depth = terms.depth;
  const Vec<T> negative_slope = Splat(terms.negative_slope);
  for (int64_t e = 0; e < edges; e += 4) {
    const T* a[4];
    const T* b[4];
    MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
      if (terms.b.prefetch) PrefetchAhead(terms.b, e + i, tile.heads * depth);
      a[i] = terms.a[e + i];
      b[i] = terms.b[e + i];
    }
    for (int64_t head = 0; head < tile.heads; ++head) {
      Vec<T> sums[4];
      MATLANE_UNROLL for (int i = 0; i < 4; ++i) sums[i] = Splat<T>(0);
      ForEachVector<T>(depth, [&](int64_t d, auto lanes) MATLANE_LAMBDA {
        const int64_t col = head * depth + d;
        MATLANE_UNROLL for (int i = 0; i < 4; ++i) {
          const Vec<T> left = lanes.Get(a[i] + col);
          const Vec<T> right = lanes.Get(b[i] + col);
          if constexpr (kTerm == EdgeTerm::kLinear) {
            sums[i] = hn::MulAdd(left, right, sums[i]);
          } else {
            sums[i] = hn::MulAdd(Activated<kTerm, T>(hn::Add(left, right), negative_slope),
                                 lanes.Get(terms.weight + col), sums[i]);
          }
        }
      });
      StoreFourSums<T>(sums, scores + head * kStride + e);
    }
  }
}

// GAT's: the lanes go along the edges instead.
template <typename T>
HWY_NOINLINE void LeakyScoresOfOneColumn(EdgeTile tile, const EdgeTerms<T> terms, T* scores) {
  for (int64_t e = 0, edges = tile.edges(); e < edges; ++e) {
    if (terms.b.prefetch) PrefetchAhead(terms.b, e, tile.heads);
    const T* a = terms.a[e];
    const T* b = terms.b[e];
    for (int64_t head = 0; head < tile.heads; ++head)
      scores[head * kStride + e] = a[head] + b[head];
  }
  for (int64_t head = 0; head < tile.heads; ++head, scores += kStride) {
    for (int64_t e = 0; e < tile.edges(); e += kLanes<T>) {
      const Vec<T> activated =
          Activated<EdgeTerm::kLeakyRelu, T>(Load<T>(scores + e), Splat(terms.negative_slope));
      Store<T>(hn::Mul(activated, Splat(terms.weight[head])), scores + e);
    }
  }
}

template <typename T>
void Scores(EdgeTile tile, const EdgeTerms<T>& terms, T* scores) {
  if (terms.term != EdgeTerm::kLinear) {
    if (terms.depth == 1) return LeakyScoresOfOneColumn(tile, terms, scores);
    return ScoresOf<EdgeTerm::kLeakyRelu>(tile, terms, scores);
  }
  ScoresOf<EdgeTerm::kLinear>(tile, terms, scores);
  if (terms.scale == 1) return;
  const Vec<T> scale = Splat(terms.scale);
  ForEachNumber<T>(tile, [&](int64_t i) MATLANE_LAMBDA {
    Store<T>(hn::Mul(Load<T>(scores + i), scale), scores + i);
  });
}

// Vectors of a row of y whose sums are in registers together: the same columns of several heads, or
// neighbouring columns of one.
struct Strip {
  int64_t col;
  int64_t col_step;
  int64_t head;
  int64_t head_step;
};

template <EdgeTerm kTerm, int kVectors, typename T, typename AnyLanes>
HWY_NOINLINE void SumStrip(EdgeTile tile, const EdgeTerms<T> terms, const T* weights, Strip strip,
                           AnyLanes lanes, Rows<T> y) {
  const Vec<T> negative_slope = Splat(terms.negative_slope);
  const bool prefetch = terms.b.prefetch && strip.col == 0;
  weights += strip.head * kStride;
  for (int64_t row = 0; row < tile.rows; ++row) {
    Vec<T> sums[kVectors];
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = Splat<T>(0);
    for (int64_t e = tile.offsets[row], end = tile.offsets[row + 1]; e < end; ++e) {
      if (prefetch) PrefetchAhead(terms.b, e, tile.heads * terms.depth);
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const int64_t col = strip.col + v * strip.col_step;
        Vec<T> term = lanes.Get(terms.b[e] + col);
        if constexpr (kTerm != EdgeTerm::kLinear) {
          term = Activated<kTerm, T>(hn::Add(lanes.Get(terms.a[e] + col), term), negative_slope);
        }
        sums[v] = hn::MulAdd(Splat(weights[v * strip.head_step * kStride + e]), term, sums[v]);
      }
    }
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t col = strip.col + v * strip.col_step;
      const Vec<T> factor =
          kTerm == EdgeTerm::kLinear ? Splat(terms.scale) : lanes.Get(terms.weight + col);
      // A row without edges gives zeros, even beside a factor that is not finite.
      const bool empty = tile.offsets[row] == tile.offsets[row + 1];
      lanes.Put(empty ? sums[v] : hn::Mul(sums[v], factor), y[row] + col);
    }
  }
}

template <EdgeTerm kTerm, typename T>
void SumsOf(EdgeTile tile, const EdgeTerms<T>& terms, const T* weights, Rows<T> y) {
  const int64_t depth = terms.depth;
  const auto sum = [&]<int kVectors>(Strip strip, auto lanes) MATLANE_LAMBDA {
    SumStrip<kTerm, kVectors>(tile, terms, weights, strip, lanes, y);
  };
  int64_t head = 0;
  for (; head + 4 <= tile.heads; head += 4) {
    if (depth == 1) {
      sum.template operator()<4>({head, 1, head, 1}, OneLane<T>());
      continue;
    }
    ForEachVector<T>(depth, [&](int64_t d, auto lanes) MATLANE_LAMBDA {
      sum.template operator()<4>({head * depth + d, depth, head, 1}, lanes);
    });
  }
  for (; head < tile.heads; ++head) {
    ForEachRun<T, 4>(depth, [&]<int kVectors>(int64_t d, auto lanes) MATLANE_LAMBDA {
      sum.template operator()<kVectors>({head * depth + d, kLanes<T>, head, 0}, lanes);
    });
  }
}

template <typename T>
void Sums(EdgeTile tile, const EdgeTerms<T>& terms, const T* weights, Rows<T> y) {
  const auto run = terms.term == EdgeTerm::kLinear      ? SumsOf<EdgeTerm::kLinear, T>
                   : terms.term == EdgeTerm::kLeakyRelu ? SumsOf<EdgeTerm::kLeakyRelu, T>
                                                        : SumsOf<EdgeTerm::kLeakySlope, T>;
  run(tile, terms, weights, y);
}

// Calls body(begin, end, statistics) for the numbers of each row in each head. The heads
// come last, since their loops are equally long and so easy to predict.
template <typename T, typename Body>
HWY_INLINE void ForEachGroup(EdgeTile tile, Rows<T> statistics, Body body) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const int64_t begin = tile.offsets[row];
    const int64_t end = tile.offsets[row + 1];
    for (int64_t head = 0; head < tile.heads; ++head) {
      body(head * kStride + begin, head * kStride + end, statistics[row] + head * kStatistics);
    }
  }
}

// The vector at x[i], with `padding` from x[end] on.
template <typename T>
HWY_INLINE Vec<T> LoadUpTo(const T* x, int64_t i, int64_t end, Vec<T> padding) {
  return hn::IfThenElse(hn::FirstN(Tag<T>(), std::min(end - i, kLanes<T>)), Load<T>(x + i),
                        padding);
}

// In short loops that do not wait for each other. A row's last stores spill into the next row's
// numbers, which overwrites them, so no loop by rows works in place.
template <typename T>
void Softmax(EdgeTile tile, EdgeSoftmax<T> x, Rows<T> statistics) {
  // Not -inf, so that a score of -inf weighs 0 whatever the others are.
  const Vec<T> lowest = Splat(std::numeric_limits<T>::lowest());
  const Vec<T> zero = Splat<T>(0);
  ForEachGroup(tile, statistics, [&](int64_t begin, int64_t end, T* found) MATLANE_LAMBDA {
    Vec<T> largest = lowest;
    for (int64_t i = begin; i < end; i += kLanes<T>) {
      largest = hn::Max(largest, LoadUpTo(x.scores, i, end, lowest));
    }
    largest = hn::MaxOfLanes(Tag<T>(), largest);
    found[0] = hn::GetLane(largest);
    for (int64_t i = begin; i < end; i += kLanes<T>) {
      Store<T>(hn::Sub(Load<T>(x.scores + i), largest), x.weights + i);
    }
  });
  T* exps = x.scores;
  ForEachNumber<T>(tile, [&](int64_t i) MATLANE_LAMBDA {
    Store<T>(ExpOfNonPositive<T>(Load<T>(x.weights + i)), exps + i);
  });
  ForEachGroup(tile, statistics, [&](int64_t begin, int64_t end, T* found) MATLANE_LAMBDA {
    Vec<T> sums = zero;
    Vec<T> dots = zero;
    for (int64_t i = begin; i < end; i += kLanes<T>) {
      const Vec<T> exp = LoadUpTo(exps, i, end, zero);
      sums = hn::Add(sums, exp);
      if (x.dweights != nullptr) dots = hn::MulAdd(exp, LoadUpTo(x.dweights, i, end, zero), dots);
    }
    const T sum = SumOf<T>(sums);
    const T g_dot_y = x.dweights != nullptr ? SumOf<T>(dots) / std::max(sum, T{1}) : 0;
    found[1] = sum;
    found[2] = g_dot_y;
    for (int64_t i = begin; i < end; i += kLanes<T>) {
      const Vec<T> weight = hn::Div(Load<T>(exps + i), Splat(sum));
      Store<T>(weight, x.weights + i);
      if (x.dweights == nullptr) continue;
      Store<T>(hn::Mul(weight, hn::Sub(Load<T>(x.dweights + i), Splat(g_dot_y))), x.dscores + i);
    }
  });
}

template <typename T>
void KnownSoftmax(EdgeTile tile, EdgeSoftmax<T> x, EdgeRows<T> statistics) {
  for (int64_t e = 0, edges = tile.edges(); e < edges; ++e) {
    if (statistics.prefetch) PrefetchAhead(statistics, e, tile.heads * kStatistics);
    const T* known = statistics[e];
    for (int64_t i = e; i < tile.heads * kStride; i += kStride, known += kStatistics) {
      x.scores[i] -= known[0];
      x.weights[i] = known[1];
      if (x.dweights != nullptr) x.dweights[i] -= known[2];
    }
  }
  ForEachNumber<T>(tile, [&](int64_t i) MATLANE_LAMBDA {
    const Vec<T> weight =
        hn::Div(ExpOfNonPositive<T>(Load<T>(x.scores + i)), Load<T>(x.weights + i));
    Store<T>(weight, x.weights + i);
    if (x.dweights != nullptr) Store<T>(hn::Mul(weight, Load<T>(x.dweights + i)), x.dscores + i);
  });
}

template <typename T>
constexpr EdgeKernels<T> kTable = {Stage, Scores, Sums, Softmax, KnownSoftmax};

const PerArithmeticType<EdgeKernels>& Tables() {
  static constexpr std::tuple kTables = {kTable<double>, kTable<float>};
  return kTables;
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(Tables);

const PerArithmeticType<EdgeKernels>& AllEdgeKernels() { return HWY_DYNAMIC_DISPATCH(Tables)(); }

}  // namespace matlane::kernels::cpu
#endif
