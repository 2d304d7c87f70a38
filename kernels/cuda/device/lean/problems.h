// What the planner tells the lean kernels. Each does the commonest cases of a general kernel in few
// instructions: float32 and the half types, aligned 16-byte vectors, 1 x 1 blocks, 32-bit counts.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_LEAN_PROBLEMS_H_
#define MATLANE_KERNELS_CUDA_DEVICE_LEAN_PROBLEMS_H_

#include <cstdint>

#include "kernels/cuda/device/divisor.h"
#include "kernels/cuda/device/launchers.h"

namespace matlane::kernels::cuda {

// Every count of threads, entries or bytes that a lean kernel keeps in 32 bits is below this.
inline constexpr int64_t kLeanLimit = int64_t{1} << 30;

// The most entries that a thread adds up in one running sum. Longer rows are cut into pieces.
inline constexpr int kLeanPiece = 128;

// SparseRows, with its strands in the same order.
struct LeanRows {
  const int64_t* offsets;
  const int32_t* columns;
  const Piece* pieces;
  uint32_t piece_count, strands;
  int piece_length;
  Divisor repeats, member_rows;
};

// The elements of a dense row that a lane holds in a team, or that a thread of a map computes.
inline constexpr int kLeanElements = 8;
// The fewest lanes of a team, and the entries that it takes in each round.
inline constexpr int kQuad = 4;
inline constexpr int kLeanWidest = kLeanElements * kWarpLanes;

// Dense rows [member, row, width], each of which is whole vectors.
struct LeanMatrix {
  void* data;
  int64_t member_bytes;
  uint32_t row_bytes;
};

struct LeanSpmmProblem {
  LeanRows rows;
  // Of a dense row.
  Divisor vectors;
  // These are as in SpmmProblem, whose merge finishes the rows that were cut.
  const void* values;
  int64_t values_stride;
  LeanMatrix b, c, y;
  float* partials;
  float alpha, beta;
  bool mean;
};

struct LeanSddmmProblem {
  LeanRows rows;
  int lanes;
  // Of a dense row.
  int vectors;
  // These are as in SddmmProblem.
  LeanMatrix a, b;
  const void* c;
  void* y;
  int64_t y_stride;
  float alpha, beta;
};

// As EdgeProblem's forward pass, without edge_k and edge_v. The depth is 1 or whole vectors.
struct LeanAttentionProblem {
  LeanRows rows;
  int lanes;
  Divisor heads;
  uint32_t keys;
  int depth, value_depth;
  const void* q;
  const void* k;
  const void* v;
  const uint8_t* key_keep;
  const int32_t* edge_ids;
  const float* weight;
  const float* bias;
  const int64_t* seed;
  void* y;
  // As in AttentionProblem, whose merge finishes the rows that were cut.
  float* partials;
  double dropout;
  float scale, negative_slope, kept_factor;
  bool additive, shared_bias;
};

// The entries of a run that a lane of the softmax keeps in registers.
inline constexpr int kSoftmaxHeld = 32;

// The softmax of each run of x [entries] that has at most `longest` entries.
struct LeanSoftmaxProblem {
  // runs + 1 offsets; or null, if every run has `length` entries.
  const int64_t* offsets;
  uint32_t runs;
  int length, longest, entries;
  int lanes;
  bool logarithm;
  const void* x;
  void* y;
};

// All that the lean map applies, since each costs the code for kLeanElements elements.
inline constexpr MapFunction kLeanFunctions[] = {MapFunction::kAdd,
                                                 MapFunction::kMultiply,
                                                 MapFunction::kScale,
                                                 MapFunction::kRelu,
                                                 MapFunction::kRoundToFloat16,
                                                 MapFunction::kRoundToBFloat16,
                                                 MapFunction::kGelu,
                                                 MapFunction::kSilu,
                                                 MapFunction::kGeluTanh,
                                                 MapFunction::kSubtract,
                                                 MapFunction::kDivide,
                                                 MapFunction::kMaximum,
                                                 MapFunction::kMinimum,
                                                 MapFunction::kNegative,
                                                 MapFunction::kAbs,
                                                 MapFunction::kSquare,
                                                 MapFunction::kExp,
                                                 MapFunction::kTanh,
                                                 MapFunction::kSigmoid};

// A map in float32 arithmetic over three axes. Along the first, y is contiguous and starts at a
// vector, and each input is either that, in a float dtype or int32, or does not change.
struct LeanMapProblem {
  uint32_t threads;
  // Along the first axis: the whole groups of kLeanElements, and those plus the other elements.
  uint32_t groups;
  Divisor row_threads;
  // The second axis's size.
  Divisor rows;
  // Zeros if it is absent.
  ChainLink::Operand a;
  // A sum multiplies its second argument by the link's parameter, as a Gemm does with c.
  Links chain;
  Matrix y;
};

// The dtype is that of the operands.
Launcher<LeanSpmmProblem> LaunchSpmmLean;
Launcher<LeanSddmmProblem> LaunchSddmmLean;
Launcher<LeanAttentionProblem> LaunchAttentionLean;
Launcher<LeanSoftmaxProblem> LaunchSoftmaxLean;
// The dtype plays no part.
Launcher<LeanMapProblem> LaunchMapLean;

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LEAN_PROBLEMS_H_
