// Sums of tokens with float32 weights, on tensor cores.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_WEIGHTED_SUMS_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_WEIGHTED_SUMS_CUH_

#include "kernels/cuda/device/tiles/tokens.cuh"

namespace matlane::kernels::cuda {

// A value for each of a lane's two rows.
using RowValues = Vector<float, 2>;

// Over the four lanes that share a row. Every lane gets the same bits, and the maximum ignores NaN.
__device__ __forceinline__ float RowSum(float x) {
  x += __shfl_xor_sync(kWholeWarp, x, 1);
  return x + __shfl_xor_sync(kWholeWarp, x, 2);
}
__device__ __forceinline__ float RowMax(float x) {
  x = std::fmax(x, __shfl_xor_sync(kWholeWarp, x, 1));
  return std::fmax(x, __shfl_xor_sync(kWholeWarp, x, 2));
}

// float16 has few exponents, so a row's weights are scaled until the largest is near this.
template <typename T>
inline constexpr float kLargeWeight = std::is_same_v<T, __half> ? 0x1p14F : 1;

// A warp's sums [its tokens, depth].
template <typename T>
class WeightedSums {
 public:
  // sums = shrink * sums + weights x. Weights are finite or NaN, unless kAnyWeights.
  //
  // A pair outside `masks` has a weight of 0, and adds nothing whatever x holds. Tensor cores would
  // make NaN of it, so `non_finite` must say whether x has such an element. Only then are the masks
  // read.
  template <bool kAnyWeights>
  __device__ __forceinline__ void Add(const RowValues& shrink, const Pairs& weights,
                                      const PairMasks& masks, const TokenPanel& x, int depth,
                                      bool non_finite) {
    AddFinite<kAnyWeights>(shrink, weights, x, depth, non_finite);
    if (non_finite) AddNonFinite(weights, masks, x);
  }

  // Rounds factors * sums into `count` of the block's tokens, which start at y[start].
  __device__ __forceinline__ void Store(const RowValues& factors, void* y, int64_t start,
                                        int64_t stride, int count, int depth) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      if (OwnToken(row) >= count) break;
      T* to = static_cast<T*>(y) + start + OwnToken(row) * stride + LaneColumn();
#pragma unroll
      for (int i = 0; i < Columns::kCount; i += 2) {
        if (4 * i >= depth) continue;
        *reinterpret_cast<uint32_t*>(to + 4 * i) =
            RoundPair<T>(factors[row] * sums_(row, i), factors[row] * sums_(row, i + 1));
      }
    }
  }

 private:
  using Columns = LaneRows<kMostTileDepth / 8>;
  // A weight is the sum of so many halves, which keep 22 or 24 of its bits.
  static constexpr int kParts = std::is_same_v<T, __half> ? 2 : 3;
  static constexpr int kSquares = kTileTokens / kSide;

  template <bool kAnyWeights>
  __device__ __forceinline__ void AddFinite(const RowValues& shrink, const Pairs& weights,
                                            const TokenPanel& x, int depth, bool non_finite) {
    Fragment parts[kSquares][kParts];
#pragma unroll
    for (int n = 0; n < 4 * kSquares; ++n) {
      Vector<float, 2> rest = {weights(n % 2, n / 2 * 2), weights(n % 2, n / 2 * 2 + 1)};
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const uint32_t word = parts[n / 4][part][n % 4] = RoundPair<T>(rest[0], rest[1]);
        const Vector<float, 2> taken = Unpack<T, 2>(word);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          // Nothing is left of an infinity.
          rest[i] = kAnyWeights && part == 0 && rest[i] == taken[i] ? 0 : rest[i] - taken[i];
        }
      }
    }
#pragma unroll
    for (int band = 0; band < kBands; ++band) {
      if (band * kBand >= depth) break;
      static_assert(kBand == 2 * kSide);
      Fragment right[2 * kSquares];
#pragma unroll
      for (int n = 0; n < 2 * kSquares; ++n) {
        right[n] = x.Load<Factor::kRight, true>(band * kBand + n % 2 * kSide, n / 2 * kSide);
      }
      if (non_finite) {
#pragma unroll
        for (int n = 0; n < 8 * kSquares; ++n) {
          right[n / 4][n % 4] &= ~NonFiniteBits<T>(right[n / 4][n % 4]);
        }
      }
      // From zero and the smallest part, so that the running sums are rounded to nearest.
      LaneRows<kBand / 8> tile = {};
#pragma unroll
      for (int part = kParts - 1; part >= 0; --part) {
#pragma unroll
        for (int n = 0; n < 2 * kSquares; ++n) {
          MultiplySquares<T>(parts[n / 2][part], right[n], tile.sums[n % 2 * 2],
                             tile.sums[n % 2 * 2 + 1]);
        }
      }
#pragma unroll
      for (int n = 0; n < 2 * tile.kCount; ++n) {
        float& sum = sums_(n % 2, band * tile.kCount + n / 2);
        sum = std::fma(sum, shrink[n % 2], tile(n % 2, n / 2));
      }
    }
  }

  // The terms that AddFinite left out, a token at a time. The lanes of a row swap their weights.
  // Columns past the depth get sums that nobody reads.
  __device__ __forceinline__ void AddNonFinite(Pairs weights, const PairMasks& masks,
                                               const TokenPanel& x) {
#pragma unroll 1
    for (int n = 0; n < kTileTokens; ++n) {
      const int pair = n / 4;
      const int partner = n % 4;
      const unsigned own = (masks.Has(0, pair) ? 1 : 0) | (masks.Has(1, pair) ? 2 : 0);
      const unsigned rows = __shfl_xor_sync(kWholeWarp, own, partner);
      // Only their signs matter, and an infinite one would make NaN of the finite elements.
      const auto weight_of = [&](int row) {
        return std::fmin(std::fmax(__shfl_xor_sync(kWholeWarp, weights(row, 0), partner), -1.0F),
                         1.0F);
      };
      const RowValues weight = {weight_of(0), weight_of(1)};
      // Registers cannot be indexed, so the next pair moves to the front.
      if (partner == 3) {
#pragma unroll
        for (int i = 2; i < 2 * Pairs::kCount; ++i)
          weights(i % 2, i / 2 - 1) = weights(i % 2, i / 2);
      }
      if (rows == 0) continue;
      const auto* token = reinterpret_cast<const uint32_t*>(
          &x.lines[Pairs::Column(pair) ^ 2 * partner][2 * LaneColumn()]);
#pragma unroll
      for (int i = 0; i < Columns::kCount; i += 2) {
        const uint32_t word = token[2 * i] & NonFiniteBits<T>(token[2 * i]);
#pragma unroll
        for (int row = 0; row < 2; ++row) {
          const Vector<float, 2> two = Unpack<T, 2>(word & -(rows >> row & 1));
          sums_(row, i) += weight[row] * two[0];
          sums_(row, i + 1) += weight[row] * two[1];
        }
      }
    }
  }

  Columns sums_ = {};
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_WEIGHTED_SUMS_CUH_
