#include "kernels/cpu/simd/reduce.h"

#include <bit>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/reduce.cc"
#include "hwy/foreach_target.h"
// Must follow foreach_target.h, which compiles this file once per target.
#include "kernels/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace matlane::kernels::cpu::HWY_NAMESPACE {
namespace {

static_assert(kLanes<int8_t> <= kColumnPadding);

// Vectors in flight, to hide an addition's latency, and to take whole cache lines from a row.
constexpr int kChains = 4;

template <typename T, typename S>
HWY_INLINE Vec<T> LoadWide(const S* from) {
  if constexpr (std::is_integral_v<T> && sizeof(S) < sizeof(T)) {
    const auto narrow = hn::LoadU(hn::Rebind<S, Tag<T>>(), from);
    if constexpr (sizeof(S) == 1) {
      return hn::PromoteTo(Tag<T>(), hn::PromoteTo(hn::Rebind<int32_t, Tag<T>>(), narrow));
    } else {
      return hn::PromoteTo(Tag<T>(), narrow);
    }
  } else {
    return Load<T>(from);
  }
}

// Reads nothing from `end` on, and gives zeros there. Short rows seldom need the slow copy, since
// the rows after them fill the vector.
template <typename T, typename S>
HWY_INLINE Vec<T> LoadBefore(const S* from, const S* end) {
  if (HWY_LIKELY(end - from >= kLanes<T>)) return LoadWide<T>(from);
  S lanes[kLanes<T>];
  CopyAndPad(from, end - from, lanes);
  return LoadWide<T>(lanes);
}

// Folds a vector's lanes into one value.
template <typename D, typename Combine>
HWY_INLINE auto FoldLanes(D /*d*/, hn::Vec<D> v, Combine combine) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(D()) > 1) {
    const hn::Half<D> half;
    return FoldLanes(half, combine(hn::LowerHalf(half, v), hn::UpperHalf(half, v)), combine);
  } else {
    return hn::GetLane(v);
  }
#else
  static_cast<void>(combine);
  return hn::GetLane(v);
#endif
}

// Combines term(vector) over a row that ends no later than `end`.
template <typename T, typename S, typename Term, typename Combine>
HWY_INLINE T FoldRow(const S* row, int64_t length, const S* end, T neutral, Term term,
                     Combine combine) {
  Vec<T> all = Splat(neutral);
  int64_t i = 0;
  if (length >= kChains * kLanes<T>) {
    Vec<T> chains[kChains] = {all, all, all, all};
    for (; i + kChains * kLanes<T> <= length; i += kChains * kLanes<T>) {
      MATLANE_UNROLL for (int v = 0; v < kChains; ++v) {
        chains[v] = combine(chains[v], term(LoadWide<T>(row + i + v * kLanes<T>)));
      }
    }
    all = combine(combine(chains[0], chains[1]), combine(chains[2], chains[3]));
  }
  for (; i + kLanes<T> <= length; i += kLanes<T>) all = combine(all, term(LoadWide<T>(row + i)));
  if (i < length) {
    all = combine(all, hn::IfThenElse(hn::FirstN(Tag<T>(), length - i),
                                      term(LoadBefore<T>(row + i, end)), Splat(neutral)));
  }
  return FoldLanes(Tag<T>(), all, combine);
}

// Goes over a few rows at a time, from left to right, so that memory is read in a few streams. It
// calls visit.operator()<kVectors>(first row, end row, column, load), where load(row, vector) may
// give anything in the lanes past the last column.
template <typename T, typename S, typename Visit>
HWY_INLINE void ForEachPatch(Rows<const S> x, int64_t rows, int64_t cols, Visit visit) {
  const S* const end = x[rows - 1] + cols;
  for (int64_t first = 0; first < rows; first += kRowsPerPass) {
    const int64_t stop = std::min(rows, first + kRowsPerPass);
    int64_t j = 0;
    for (; j + kChains * kLanes<T> <= cols; j += kChains * kLanes<T>) {
      visit.template operator()<kChains>(first, stop, j, [&](int64_t i, int v) MATLANE_LAMBDA {
        return LoadWide<T>(x[i] + j + v * kLanes<T>);
      });
    }
    for (; j < cols; j += kLanes<T>) {
      visit.template operator()<1>(first, stop, j, [&](int64_t i, int /*v*/) MATLANE_LAMBDA {
        return LoadBefore<T>(x[i] + j, end);
      });
    }
  }
}

template <typename T, typename S>
void SumRows(const void* data, int64_t rows, int64_t length, T* sums) {
  const auto* x = static_cast<const S*>(data);
  for (int64_t i = 0; i < rows; ++i) {
    sums[i] = FoldRow<T>(
        x + i * length, length, x + rows * length, 0, [](auto v) MATLANE_LAMBDA { return v; },
        [](auto a, auto b) MATLANE_LAMBDA { return hn::Add(a, b); });
  }
}

template <typename T, typename S>
void AddColumns(Source x, int64_t rows, int64_t cols, T* sums) {
  const auto add = [&]<int kVectors>(int64_t first, int64_t stop, int64_t j,
                                     auto load) MATLANE_LAMBDA {
    Vec<T> parts[kVectors];
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) parts[v] = Splat<T>(0);
    for (int64_t i = first; i < stop; ++i) {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) parts[v] = hn::Add(parts[v], load(i, v));
    }
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      T* to = sums + j + v * kLanes<T>;
      Store<T>(hn::Add(Load<T>(to), parts[v]), to);
    }
  };
  ForEachPatch<T, S>({static_cast<const S*>(x.data), x.stride}, rows, cols, add);
}

// Ranking::KeyOf, for vectors.
template <typename Key>
class Keys {
 public:
  HWY_INLINE explicit Keys(const Ranking& ranking)
      : flip_(Splat<Key>(ranking.flip)),
        infinity_(Splat<Key>(ranking.infinity)),
        negative_below_(Splat<Key>(ranking.negative_below)),
        mirror_(Splat<Key>(ranking.zero_gap == 0 ? ~ranking.most : ranking.most)) {}

  HWY_INLINE Vec<Key> Of(Vec<Key> bits) const {
    const Vec<Key> flipped = hn::Xor(bits, flip_);
    if constexpr (sizeof(Key) == 1) return flipped;
    const Vec<Key> most = Splat(std::numeric_limits<Key>::max());
    return hn::IfThenElse(hn::Gt(hn::And(bits, most), infinity_), most, Mirrored(flipped));
  }

  HWY_INLINE Vec<Key> BitsOf(Vec<Key> keys) const { return hn::Xor(Mirrored(keys), flip_); }

 private:
  // Between a sign with a magnitude and two's complement, either way.
  HWY_INLINE Vec<Key> Mirrored(Vec<Key> v) const {
    return hn::IfThenElse(hn::Lt(v, negative_below_), hn::Sub(mirror_, v), v);
  }

  const Vec<Key> flip_;
  const Vec<Key> infinity_;
  const Vec<Key> negative_below_;
  const Vec<Key> mirror_;
};

template <typename Key>
void RowMaxima(const Key* x, int64_t rows, int64_t length, const Ranking& ranking, Key* best,
               int32_t* where) {
  const Keys<Key> keys(ranking);
  const Key* const end = x + rows * length;
  for (int64_t i = 0; i < rows; ++i, x += length) {
    const Key max = best[i] = FoldRow<Key>(
        x, length, end, std::numeric_limits<Key>::min(),
        [&](Vec<Key> v) MATLANE_LAMBDA { return keys.Of(v); },
        [](auto a, auto b) MATLANE_LAMBDA { return hn::Max(a, b); });
    for (int64_t j = 0; where != nullptr; j += kLanes<Key>) {
      const intptr_t lane =
          hn::FindFirstTrue(Tag<Key>(), hn::Eq(keys.Of(LoadBefore<Key>(x + j, end)), Splat(max)));
      if (lane < 0) continue;
      where[i] = static_cast<int32_t>(j + lane);
      break;
    }
  }
}

template <typename Key, bool kNumbered>
void RaiseColumns(Rows<const Key> x, int64_t rows, int64_t cols, const Ranking& ranking, Key* best,
                  Key* where) {
  const Keys<Key> keys(ranking);
  const auto raise = [&]<int kVectors>(int64_t first, int64_t stop, int64_t j, auto load)
                         MATLANE_LAMBDA {
                           Vec<Key> max[kVectors];
                           Vec<Key> row[kVectors];
                           MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
                             max[v] = Load<Key>(best + j + v * kLanes<Key>);
                             row[v] = kNumbered ? Load<Key>(where + j + v * kLanes<Key>) : max[v];
                           }
                           for (int64_t i = first; i < stop; ++i) {
                             MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
                               const Vec<Key> key = keys.Of(load(i, v));
                               row[v] = hn::IfThenElse(hn::Gt(key, max[v]), Splat<Key>(i), row[v]);
                               max[v] = hn::Max(max[v], key);
                             }
                           }
                           MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
                             Store<Key>(max[v], best + j + v * kLanes<Key>);
                             if (kNumbered) Store<Key>(row[v], where + j + v * kLanes<Key>);
                           }
                         };
  ForEachPatch<Key>(x, rows, cols, raise);
}

template <typename Key>
void ColumnMaxima(Rows<const Key> x, int64_t rows, int64_t cols, const Ranking& ranking, Key* best,
                  Key* where) {
  if (where == nullptr) return RaiseColumns<Key, false>(x, rows, cols, ranking, best, where);
  RaiseColumns<Key, true>(x, rows, cols, ranking, best, where);
}

template <typename Key>
void ElementsOf(const Key* from, int64_t count, const Ranking& ranking, Key* y) {
  const Keys<Key> keys(ranking);
  ForEachVector<Key>(count, [&](int64_t i, auto lanes) MATLANE_LAMBDA {
    lanes.Put(keys.BitsOf(LoadBefore<Key>(from + i, from + count)), y + i);
  });
}

template <typename Key>
int64_t Filter(const Key* x, int64_t begin, int64_t end, const Ranking& ranking, Key least,
               Candidate*& found, const Candidate* full) {
  const Tag<Key> d;
  const Keys<Key> keys(ranking);
  int64_t i = begin;
  for (; i < end && found < full; i += kLanes<Key>) {
    while (i + kLanes<Key> < end &&
           hn::AllTrue(d, hn::Lt(keys.Of(Load<Key>(x + i)), Splat(least)))) {
      i += kLanes<Key>;
    }
    const Vec<Key> v = keys.Of(LoadBefore<Key>(x + i, x + end));
    const auto passes =
        hn::AndNot(hn::Lt(v, Splat(least)), hn::FirstN(d, std::min(end - i, kLanes<Key>)));
    Key lanes[kLanes<Key>];
    Store<Key>(v, lanes);
    static_assert(std::endian::native == std::endian::little);
    uint64_t bits = 0;
    hn::StoreMaskBits(d, passes, reinterpret_cast<uint8_t*>(&bits));
    for (; bits != 0; bits &= bits - 1) {
      const int lane = std::countr_zero(bits);
      *found++ = {lanes[lane], i + lane};
    }
  }
  return std::min(i, end);
}

template <typename T, typename S>
constexpr SumKernels<T> kSums = {SumRows<T, S>, AddColumns<T, S>};

template <typename Key>
constexpr RankKernels<Key> kRanks = {RowMaxima<Key>, ColumnMaxima<Key>, ElementsOf<Key>,
                                     Filter<Key>};

const ReduceKernels& Tables() {
  static constexpr ReduceKernels kTables = {
      kSums<double, double>,
      kSums<float, float>,
      kSums<float, Float16>,
      kSums<float, BFloat16>,
      kSums<int64_t, int8_t>,
      kSums<int64_t, uint8_t>,
      kSums<int64_t, int32_t>,
      kSums<int64_t, int64_t>,
      {kRanks<int8_t>, kRanks<int16_t>, kRanks<int32_t>, kRanks<int64_t>}};
  return kTables;
}

}  // namespace
}  // namespace matlane::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace matlane::kernels::cpu {

HWY_EXPORT(Tables);

const ReduceKernels& AllReduceKernels() { return HWY_DYNAMIC_DISPATCH(Tables)(); }

}  // namespace matlane::kernels::cpu
#endif
