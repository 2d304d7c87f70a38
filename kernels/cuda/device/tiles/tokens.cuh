// Tokens in shared memory, and the dot products of a warp's 16 with a tile of others.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_TOKENS_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_TOKENS_CUH_

#include "kernels/cuda/device/tiles/core.cuh"
#include "kernels/cuda/device/tiles/problems.h"

namespace matlane::kernels::cuda {

// Tokens are copied and multiplied in bands of so many elements, up to their depth.
inline constexpr int kBand = 32;
inline constexpr int kBands = kMostTileDepth / kBand;

// A lane's part of a matrix [the warp's tokens, 8 * N]. It has 2 * N elements in each of two rows.
template <int N>
struct LaneRows {
  static constexpr int kCount = 2 * N;
  static __device__ __forceinline__ int Column(int i) { return i / 2 * 8 + i % 2 + LaneColumn(); }

  __device__ __forceinline__ float& operator()(int row, int i) {
    return sums[i / 2][2 * row + i % 2];
  }
  __device__ __forceinline__ float operator()(int row, int i) const {
    return sums[i / 2][2 * row + i % 2];
  }

  Sums sums[N];
};

// With a column for each token of a tile.
using Pairs = LaneRows<kTileTokens / 8>;

// Calls visit(row, i) for each of a lane's pairs.
template <typename Visit>
__device__ __forceinline__ void ForEachPair(Visit visit) {
#pragma unroll
  for (int n = 0; n < 2 * Pairs::kCount; ++n) visit(n / Pairs::kCount, n % Pairs::kCount);
}

// Which of the block's tokens a lane's row is.
__device__ __forceinline__ int OwnToken(int row) {
  return WarpIndex() * kSide + LaneRow() + 8 * row;
}

// For each of a lane's rows, a bit for each token of the tile that it meets.
struct PairMasks {
  __device__ __forceinline__ bool Has(int row, int i) const {
    return (bits[row] >> LaneColumn() >> (i / 2 * 8 + i % 2) & 1) != 0;
  }
  __device__ __forceinline__ bool AnyInWarp() const {
    return __ballot_sync(kWholeWarp, (bits[0] | bits[1]) != 0) != 0;
  }

  Vector<uint32_t, 2> bits;
};

// One head's tokens in global memory.
struct Tokens {
  __device__ __forceinline__ Tokens(const void* data, int64_t start, int64_t token_stride,
                                    int64_t elements)
      : first(static_cast<const uint16_t*>(data) + start),
        stride(token_stride),
        depth(static_cast<int>(elements)) {}
  __device__ __forceinline__ Tokens(const Matrix& x, int64_t member, int64_t head, int64_t elements)
      : Tokens(x.data, member * x.batch_stride + head * elements, x.row_stride, elements) {}

  const uint16_t* first;
  int64_t stride;
  int depth;
};

// Bit 15 and bit 31 say whether the word's elements are infinite or NaN. Other bits mean nothing.
template <typename T>
__device__ __forceinline__ uint32_t NonFiniteFlags(uint32_t word) {
  return std::is_same_v<T, __half> ? (word & 0x7c007c00) + 0x04000400
                                   : (word & 0x7f807f80) + 0x00800080;
}

// All bits of those elements.
template <typename T>
__device__ __forceinline__ uint32_t NonFiniteBits(uint32_t word) {
  return (NonFiniteFlags<T>(word) >> 15 & 0x10001) * 0xffff;
}

// A tile of tokens. Each thread of the block copies one vector of each band, all of one token.
struct TokenPanel : Panel<kTileTokens, 2 * kMostTileDepth> {
  static constexpr int kVector = kVectorBytes / 2;
  static_assert(kTileTokens * kBand == kBlockThreads * kVector);

  static __device__ __forceinline__ int ThreadLine() {
    return static_cast<int>(threadIdx.x / (kBand / kVector));
  }

  // Starts to copy `token` to this thread's line, or zeros unless it is `present`.
  __device__ __forceinline__ void Fill(const Tokens& x, int64_t token, bool present) {
    const uint16_t* from = x.first + (present ? token : 0) * x.stride + ThreadColumn();
    const int bytes = present ? 2 * (x.depth - ThreadColumn()) : 0;
#pragma unroll
    for (int col = 0; col < kMostTileDepth; col += kBand) {
      if (col >= x.depth) break;
      StartCopy(&lines[ThreadLine()][2 * (col + ThreadColumn())], from + col,
                UpTo(kVectorBytes, bytes - 2 * col));
    }
  }

  // Among what this thread has copied.
  template <typename T>
  __device__ __forceinline__ bool HasNonFinite(int depth) const {
    uint32_t flags = 0;
#pragma unroll 1
    for (int col = ThreadColumn(); col < depth; col += kBand) {
      const uint4 words = *reinterpret_cast<const uint4*>(&lines[ThreadLine()][2 * col]);
      flags |= NonFiniteFlags<T>(words.x) | NonFiniteFlags<T>(words.y) |
               NonFiniteFlags<T>(words.z) | NonFiniteFlags<T>(words.w);
    }
    return (flags & 0x80008000) != 0;
  }

 private:
  static __device__ __forceinline__ int ThreadColumn() {
    return static_cast<int>(threadIdx.x % (kBand / kVector)) * kVector;
  }
};

// The block's own tokens.
struct OwnPanels {
  // Starts to copy `count` tokens from `first` on.
  __device__ __forceinline__ void Fill(const Tokens& x, int64_t first, int count) {
#pragma unroll 1
    for (int line = TokenPanel::ThreadLine(); line < kOwnTokens; line += kTileTokens) {
      panels[line / kTileTokens].Fill(x, first + line, line < count);
    }
  }

  // The terms go in one order whichever side is the own, so all passes get the same scores.
  template <typename T>
  __device__ __forceinline__ Pairs Dots(const TokenPanel& others, int depth) const {
    const int first = WarpIndex() * kSide;
    const TokenPanel& own = panels[first / kTileTokens];
    Pairs dots = {};
#pragma unroll 1
    for (int band = 0; band < depth; band += kBand) {
#pragma unroll
      for (int col = 0; col < kBand; col += kSide) {
        const Fragment left = own.Load<Factor::kLeft, false>(first % kTileTokens, band + col);
#pragma unroll
        for (int token = 0; token < kTileTokens; token += kSide) {
          MultiplySquares<T>(left, others.Load<Factor::kRight, false>(token, band + col),
                             dots.sums[token / 8], dots.sums[token / 8 + 1]);
        }
      }
    }
    return dots;
  }

  TokenPanel panels[kOwnTokens / kTileTokens];
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_TOKENS_CUH_
