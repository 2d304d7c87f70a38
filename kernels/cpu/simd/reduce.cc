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

constexpr int64_t kPrefetchBytes = 4096;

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

// Also prefetches what lies so many bytes on, even past the array. The loops here do too much with
// each vector to keep enough loads in flight by themselves.
template <typename T, typename S>
HWY_INLINE Vec<T> LoadStreaming(const S* from, int64_t ahead) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + ahead));
  return LoadWide<T>(from);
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

// Combines `all` with term(vector) over a few more elements, which end no later than `end`.
template <typename T, typename S, typename Term, typename Combine>
HWY_INLINE T FinishRow(Vec<T> all, const S* rest, int64_t count, const S* end, Term term,
                       Combine combine) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) all = combine(all, term(LoadWide<T>(rest + i)));
  if (i < count) {
    all = hn::IfThenElse(hn::FirstN(Tag<T>(), count - i),
                         combine(all, term(LoadBefore<T>(rest + i, end))), all);
  }
  return FoldLanes(Tag<T>(), all, combine);
}

// Rows `first` to `stop` of a few vectors of columns, whose results start at `result`.
struct Pass {
  int64_t first;
  int64_t stop;
  int64_t result;
  bool resumes;
};

// Goes over a few rows at a time, from left to right, so that memory is read in a few streams. It
// calls visit.operator()<kVectors>(pass, load), where load(row, vector) may give anything in the
// lanes past the last column.
template <typename T, typename S, typename Visit>
HWY_INLINE void ForEachPass(const S* data, const Patch patch, Visit visit) {
  const Rows<const S> all = {data + patch.first, patch.stride};
  const S* const end = all[patch.members * patch.rows - 1] + patch.cols;
  // To the next pass, unless that is far.
  const int64_t ahead = patch.cols * sizeof(S) <= kPrefetchBytes
                            ? kRowsPerPass * patch.stride * sizeof(S)
                            : kPrefetchBytes / kRowsPerPass;
  for (int64_t member = 0; member < patch.members; ++member) {
    const Rows<const S> x = all.From(member * patch.rows);
    for (int64_t first = 0; first < patch.rows; first += kRowsPerPass) {
      const auto pass = [&](int64_t j) {
        return Pass{first, std::min(patch.rows, first + kRowsPerPass), member * patch.cols + j,
                    patch.resumes || first > 0};
      };
      int64_t j = 0;
      for (; j + kChains * kLanes<T> <= patch.cols; j += kChains * kLanes<T>) {
        visit.template operator()<kChains>(pass(j), [&](int64_t i, int v) MATLANE_LAMBDA {
          return LoadStreaming<T>(x[i] + j + v * kLanes<T>, ahead);
        });
      }
      for (; j < patch.cols; j += kLanes<T>) {
        visit.template operator()<1>(pass(j), [&](int64_t i, int /*v*/) MATLANE_LAMBDA {
          return LoadBefore<T>(x[i] + j, end);
        });
      }
    }
  }
}

template <typename T, typename S>
void SumRows(const void* data, int64_t rows, int64_t length, T* sums) {
  const auto* x = static_cast<const S*>(data);
  const S* const end = x + rows * length;
  for (int64_t i = 0; i < rows; ++i, x += length) {
    Vec<T> sum = Splat<T>(0);
    int64_t j = 0;
    if (length >= kChains * kLanes<T>) {
      Vec<T> chains[kChains] = {sum, sum, sum, sum};
      for (; j + kChains * kLanes<T> <= length; j += kChains * kLanes<T>) {
        MATLANE_UNROLL for (int v = 0; v < kChains; ++v) {
          chains[v] = hn::Add(chains[v], LoadStreaming<T>(x + j + v * kLanes<T>, kPrefetchBytes));
        }
      }
      sum = hn::Add(hn::Add(chains[0], chains[1]), hn::Add(chains[2], chains[3]));
    }
    sums[i] = FinishRow<T>(
        sum, x + j, length - j, end, [](auto v) MATLANE_LAMBDA { return v; },
        [](auto a, auto b) MATLANE_LAMBDA { return hn::Add(a, b); });
  }
}

template <typename T, typename S>
void AddColumns(const void* x, Patch patch, T* sums) {
  const auto add = [sums]<int kVectors>(Pass pass, auto load) MATLANE_LAMBDA {
    Vec<T> parts[kVectors];
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) parts[v] = Splat<T>(0);
    for (int64_t i = pass.first; i < pass.stop; ++i) {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) parts[v] = hn::Add(parts[v], load(i, v));
    }
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      T* to = sums + pass.result + v * kLanes<T>;
      Store<T>(pass.resumes ? hn::Add(Load<T>(to), parts[v]) : parts[v], to);
    }
  };
  ForEachPass<T>(static_cast<const S*>(x), patch, add);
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

  HWY_INLINE Vec<Key> OfIntegers(Vec<Key> bits) const { return hn::Xor(bits, flip_); }

  // Of floats or integers.
  HWY_INLINE Vec<Key> Of(Vec<Key> bits) const {
    const Vec<Key> flipped = OfIntegers(bits);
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

// Each lane's largest key in `count` elements, which are whole runs of kChains vectors. In any
// ranking, the best element's bits are an extreme as a signed or an unsigned number, and those are
// quicker to find than each element's key.
template <typename Key>
HWY_INLINE Vec<Key> LaneMaxima(const Key* x, int64_t count, const Keys<Key>& keys) {
  const hn::RebindToUnsigned<Tag<Key>> du;
  Vec<Key> highest = Load<Key>(x);
  Vec<Key> lowest = highest;
  auto unsigned_highest = hn::BitCast(du, highest);
  Vec<Key> of_bytes = keys.Of(highest);
  for (int64_t i = 0; i < count; i += 2 * kLanes<Key>) {
    const Vec<Key> a = LoadStreaming<Key>(x + i, kPrefetchBytes);
    const Vec<Key> b = LoadStreaming<Key>(x + i + kLanes<Key>, kPrefetchBytes);
    highest = hn::Max(highest, hn::Max(a, b));
    lowest = hn::Min(lowest, hn::Min(a, b));
    unsigned_highest = hn::Max(unsigned_highest, hn::Max(hn::BitCast(du, a), hn::BitCast(du, b)));
    of_bytes = hn::Max(of_bytes, hn::Max(keys.Of(a), keys.Of(b)));
  }
  // A byte's key is quicker still.
  if (sizeof(Key) == 1) return of_bytes;
  return hn::Max(hn::Max(keys.Of(highest), keys.Of(lowest)),
                 keys.Of(hn::BitCast(Tag<Key>(), unsigned_highest)));
}

template <typename Key>
void RowMaxima(const Key* x, int64_t rows, int64_t length, const Ranking& ranking, Key* best,
               int32_t* where) {
  const Keys<Key> keys(ranking);
  const Key* const end = x + rows * length;
  for (int64_t i = 0; i < rows; ++i, x += length) {
    const int64_t bulk = length - length % (kChains * kLanes<Key>);
    const Key max = best[i] = FinishRow<Key>(
        bulk > 0 ? LaneMaxima(x, bulk, keys) : Splat(std::numeric_limits<Key>::min()), x + bulk,
        length - bulk, end, [&](Vec<Key> v) MATLANE_LAMBDA { return keys.Of(v); },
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

template <typename Key, bool kNumbered, bool kFloats>
void RaiseColumns(const Key* x, Patch patch, const Ranking& ranking, Key* best, Key* where) {
  const Keys<Key> keys(ranking);
  const auto raise = [&]<int kVectors>(Pass pass, auto load) MATLANE_LAMBDA {
    Vec<Key> max[kVectors];
    Vec<Key> row[kVectors];
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t at = pass.result + v * kLanes<Key>;
      max[v] = pass.resumes ? Load<Key>(best + at) : Splat(std::numeric_limits<Key>::min());
      row[v] =
          kNumbered && pass.first > 0 ? Load<Key>(where + at) : Splat<Key>(pass.resumes ? -1 : 0);
    }
    for (int64_t i = pass.first; i < pass.stop; ++i) {
      MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec<Key> key = kFloats ? keys.Of(load(i, v)) : keys.OfIntegers(load(i, v));
        row[v] = hn::IfThenElse(hn::Gt(key, max[v]), Splat<Key>(i), row[v]);
        max[v] = hn::Max(max[v], key);
      }
    }
    MATLANE_UNROLL for (int v = 0; v < kVectors; ++v) {
      Store<Key>(max[v], best + pass.result + v * kLanes<Key>);
      if (kNumbered) Store<Key>(row[v], where + pass.result + v * kLanes<Key>);
    }
  };
  ForEachPass<Key>(x, patch, raise);
}

template <typename Key>
void ColumnMaxima(const Key* x, Patch patch, const Ranking& ranking, Key* best, Key* where) {
  if (where != nullptr) return RaiseColumns<Key, true, true>(x, patch, ranking, best, where);
  // Only 4 and 8 bytes may be either a float or an integer.
  if (sizeof(Key) >= 4 && ranking.infinity == ranking.most) {
    return RaiseColumns<Key, false, sizeof(Key) < 4>(x, patch, ranking, best, where);
  }
  RaiseColumns<Key, false, true>(x, patch, ranking, best, where);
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
