// What the planner tells the tensor-core kernels, under the rules of device/problems.h. Their
// launchers take the operands' half dtype, and rows of operands start at multiples of kVectorBytes.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_PROBLEMS_H_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_PROBLEMS_H_

#include <cstdint>

#include "kernels/cuda/device/dense_attention_problem.h"
#include "kernels/cuda/device/divisor.h"

namespace matlane::kernels::cuda {

// A block has so many tokens, 16 for each warp, and meets the other side's a tile at a time.
inline constexpr int kOwnTokens = 64;
inline constexpr int kTileTokens = 32;
// The most elements of a token. Attention needs whole vectors of them.
inline constexpr int kMostTileDepth = 128;
// The most other tokens that a block may meet, since it adds up their tiles in plain float32.
inline constexpr int64_t kMostWalkedTokens = 1 << 18;
// The same for a Gemm's terms, which it adds up 256 or more at a time.
inline constexpr int64_t kMostMmaTerms = 1 << 18;
// Keeps offsets into a block's part of the bias within 32 bits.
inline constexpr int64_t kMostBiasStride = 1 << 24;

// The rows and columns of y that a block of each Gemm kernel computes.
struct GemmBlock {
  constexpr int64_t CountFor(const GemmProblem& p) const {
    return p.count * CeilDiv(p.m, rows) * CeilDiv(p.n, cols);
  }

  int rows, cols;
};
inline constexpr GemmBlock kWideGemmBlock = {128, 128};
inline constexpr GemmBlock kThinGemmBlock = {16, 32};

// A window is kOwnTokens rows of elements of a pattern. The columns in which it has any are packed
// into tiles, in rising order.
struct alignas(kVectorBytes) PatternTile {
  // -1 past the window's last.
  int32_t columns[kTileTokens];
  // For each row, bit i says whether it has an element in columns[i].
  uint32_t masks[kOwnTokens];
};

// A pattern whose members each serve `repeats` members of the dense operands.
struct PatternTiles {
  constexpr int64_t member_windows() const { return CeilDiv(rows, kOwnTokens); }
  constexpr int64_t blocks() const { return members * repeats * member_windows(); }

  const PatternTile* tiles;
  // Each window's first tile, and then the number of tiles.
  const int64_t* first_tiles;
  int64_t members, repeats;
  // Of one member, in elements.
  int64_t rows;
};

struct SddmmMmaProblem {
  PatternTiles pattern;
  // The pattern's own, which say where its values lie.
  const int64_t* offsets;
  int64_t block_rows;
  Divisor block_cols;
  int width;
  Matrix a, b;
  // Absent if null.
  const void* c;
  void* y;
  int64_t y_stride;
  float alpha, beta;
};

struct AttentionMmaProblem {
  PatternTiles pattern;
  int64_t heads, keys;
  int depth, value_depth;
  const void* q;
  const void* k;
  const void* v;
  const uint8_t* key_keep;
  void* y;
  float scale;
};

// A block computes one result: dq, if that is wanted, or dk or dv.
struct DenseAttentionGradMmaProblem {
  DenseAttentionProblem attention;
  BackwardPass pass;
};

// b has a's dtype or 8 bits. The chain is not applied.
Launcher<GemmProblem> LaunchGemmWideMma, LaunchGemmThinMma;
Launcher<SddmmMmaProblem> LaunchSddmmMma;
Launcher<AttentionMmaProblem> LaunchAttentionMma;
// The bias is bool, float32 or of the operands' dtype.
Launcher<DenseAttentionProblem> LaunchDenseAttentionMma;
Launcher<DenseAttentionGradMmaProblem> LaunchDenseAttentionGradMma;

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_PROBLEMS_H_
