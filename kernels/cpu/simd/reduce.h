// Sums and extremes of rows and of columns. An array with an element for each column is padded by
// kColumnPadding.

#ifndef MATLANE_KERNELS_CPU_SIMD_REDUCE_H_
#define MATLANE_KERNELS_CPU_SIMD_REDUCE_H_

#include "kernels/cpu/simd/types.h"
#include "kernels/ranking.h"

namespace matlane::kernels::cpu {

// The most elements of any size in a vector.
inline constexpr int64_t kColumnPadding = 64;

// The longest row of which a kernel takes the sum.
inline constexpr int64_t kLongestSummedRow = 4 * kLongestChain;
// The rows that add_columns sums before it adds to its result.
inline constexpr int64_t kRowsPerPass = 8;
// The most rows in a patch, so that a key of any size can number them.
inline constexpr int64_t kMostPatchRows = 128;

// Some of an array's columns, in some of its rows. Several `members` are whole matrices that lie
// end to end, and so do their results. They are never resumed.
struct Patch {
  // Where its first element is.
  int64_t first;
  int64_t rows;
  int64_t cols;
  int64_t stride;
  int64_t members = 1;
  // Whether the results hold those of earlier rows. If not, they are only written.
  bool resumes = false;
};

// T is double for float64, float for the other floats, and for the rest int64_t, which wraps.
template <typename T>
struct SumKernels {
  // x holds the rows end to end.
  void (*sum_rows)(const void* x, int64_t rows, int64_t length, T* sums);
  void (*add_columns)(const void* x, Patch patch, T* sums);
};

// An element by its key, and where it is.
struct Candidate {
  // Whether it ranks earlier.
  bool operator<(const Candidate& other) const {
    return key != other.key ? key > other.key : position < other.position;
  }

  int64_t key;
  int64_t position;
};

// Key is the signed integer of the elements' size.
template <typename Key>
struct RankKernels {
  // The largest key of each row, and unless `where` is null its first place in the row. x holds the
  // rows end to end.
  void (*row_maxima)(const Key* x, int64_t rows, int64_t length, const Ranking& ranking, Key* best,
                     int32_t* where);
  // Raises `best` to each column's largest key. Unless `where` is null, it gets the first row with
  // that key, or -1 if the key did not rise.
  void (*column_maxima)(const Key* x, Patch patch, const Ranking& ranking, Key* best, Key* where);
  // The elements that have these keys, of a ranking with signed zeros.
  void (*elements_of)(const Key* keys, int64_t count, const Ranking& ranking, Key* y);
  // Appends those of x[begin] to x[end - 1] whose keys are at least `least` to `found`, which it
  // advances. It stops once that reaches `full`, or up to kColumnPadding later, and gives the
  // position from which to go on.
  int64_t (*filter)(const Key* x, int64_t begin, int64_t end, const Ranking& ranking, Key least,
                    Candidate*& found, const Candidate* full);
};

struct ReduceKernels {
  // For each dtype.
  SumKernels<double> float64;
  SumKernels<float> float32, float16, bfloat16;
  SumKernels<int64_t> int8, uint8, int32, int64;
  std::tuple<RankKernels<int8_t>, RankKernels<int16_t>, RankKernels<int32_t>, RankKernels<int64_t>>
      ranks;
};

const ReduceKernels& AllReduceKernels();

template <typename Key>
const RankKernels<Key>& RankParts() {
  return std::get<RankKernels<Key>>(AllReduceKernels().ranks);
}

// Calls `visitor` with a zero of the dtype's Key.
template <typename Visitor>
decltype(auto) VisitKey(DType dtype, Visitor visitor) {
  if (SizeOf(dtype) == 1) return visitor(int8_t{});
  if (SizeOf(dtype) == 2) return visitor(int16_t{});
  return SizeOf(dtype) == 4 ? visitor(int32_t{}) : visitor(int64_t{});
}

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_SIMD_REDUCE_H_
