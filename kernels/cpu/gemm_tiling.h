// How the results of a group of products are cut into tiles for the threads.

#ifndef MATLANE_KERNELS_CPU_GEMM_TILING_H_
#define MATLANE_KERNELS_CPU_GEMM_TILING_H_

#include <algorithm>

#include "kernels/cpu/gemm_epilogue.h"
#include "kernels/cpu/gemm_tile.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cpu {

inline constexpr int64_t kTileElements = kTileSide * kTileSide;
// Tiles are whole cache lines wide, and whole register tiles in both directions.
inline constexpr int64_t kRowMultiple = kTileRows;
inline constexpr int64_t kColMultiple = 64;
// A tile that takes less is not worth splitting for another thread.
inline constexpr double kShortestTileNanoseconds = 30e3;

inline double NanosecondsFor(int64_t rows, int64_t cols, int64_t depth) {
  constexpr double kPerTile = 40;
  constexpr double kPerTerm = 0.025;
  constexpr double kPerElement = 0.15;
  return kPerTile + kPerTerm * rows * cols * depth +
         kPerElement * (1.0 * (rows + cols) * depth + 1.0 * rows * cols);
}

inline int64_t WidestTile(int64_t rows) {
  return kTileElements / rows / kColMultiple * kColMultiple;
}

// How a result is cut: into the largest equal tiles that give each thread the same amount.
class Tiling {
 public:
  Tiling(int64_t count, int64_t m, int64_t n, int64_t k, int threads)
      : m_(m), n_(n), rows_(m), cols_(n) {
    nanoseconds_ = count * NanosecondsFor(m, n, k);
    if (m * n <= kTileElements && NanosecondsFor(m, n, k) < kShortestTileNanoseconds) return;
    int64_t down = CeilDiv(m, kTileSide);
    int64_t across = CeilDiv(n, m <= kSomeRows ? WidestTile(m) : kTileSide);
    for (;; rows_ > cols_ ? ++down : ++across) {
      rows_ = std::min({CeilDiv(CeilDiv(m, down), kRowMultiple) * kRowMultiple, m, kTileSide});
      cols_ = std::min(CeilDiv(CeilDiv(n, across), kColMultiple) * kColMultiple, n);
      down_ = CeilDiv(m, rows_);
      across_ = CeilDiv(n, cols_);
      const bool even =
          count * tiles() % threads == 0 || count * tiles() >= kEnoughPerThread * threads;
      const bool smallest = std::max(rows_, cols_) <= kColMultiple ||
                            NanosecondsFor(rows_, cols_, k) < 2 * kShortestTileNanoseconds;
      if (even || smallest) return;
    }
  }

  // Per member.
  int64_t tiles() const { return down_ * across_; }
  double nanoseconds() const { return nanoseconds_; }

  Region At(int64_t unit) const {
    if (tiles() == 1) return {unit, 0, 0, m_, n_};
    const int64_t row = unit % tiles() / across_ * rows_;
    const int64_t col = unit % across_ * cols_;
    return {unit / tiles(), row, col, std::min(rows_, m_ - row), std::min(cols_, n_ - col)};
  }

 private:
  // With so many tiles, one more or less matters little.
  static constexpr int kEnoughPerThread = 6;

  int64_t m_;
  int64_t n_;
  int64_t rows_;
  int64_t cols_;
  int64_t down_ = 1;
  int64_t across_ = 1;
  double nanoseconds_;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_GEMM_TILING_H_
