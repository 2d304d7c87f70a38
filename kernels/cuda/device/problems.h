// What the planner tells the kernels. Every pointer here is a device pointer, and strides count
// elements. kernels/primitives.h defines what each problem computes.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_PROBLEMS_H_
#define MATLANE_KERNELS_CUDA_DEVICE_PROBLEMS_H_

#include <cstdint>

#include "kernels/map_functions.h"
#include "matlane/activation.h"
#include "matlane/choices.h"
#include "matlane/dtype.h"
#include "tensor/sizes.h"

namespace matlane::kernels::cuda {

inline constexpr int kWarpLanes = 32;
// Unless a kernel has its own. Small, since a block holds its registers until its longest row is
// done.
inline constexpr int kBlockThreads = 128;
// Compute capabilities, times ten: the oldest card served, and the first with cp.async and
// mma.sync's m16n8k16.
inline constexpr int kTuring = 75;
inline constexpr int kAmpere = 80;
// The widest load that a thread can issue.
inline constexpr int kVectorBytes = 16;
// The rows and columns of y that a block of the tiled Gemm computes.
inline constexpr int kGemmTile = 64;
// The elements that a thread of the Map kernel computes.
inline constexpr int kMapElements = 4;

// One launch for many problems. Problem i has the blocks from first_blocks[i] up to the next's.
template <typename Problem>
struct Grid {
  const Problem* problems;
  const int64_t* first_blocks;
  int64_t count;
  int64_t blocks;
};

struct Matrix {
  void* data = nullptr;
  DType dtype = DType::kFloat32;
  int64_t row_stride = 0;
  int64_t col_stride = 0;
  int64_t batch_stride = 0;

  constexpr int64_t Index(int64_t member, int64_t row, int64_t col) const {
    return member * batch_stride + row * row_stride + col * col_stride;
  }
};

// A link of a chain.
struct ChainLink {
  // Absent if `data` is null.
  struct Operand {
    const void* data;
    DType dtype;
    // Along the problem's axes, the fastest first. A product's are its columns, rows and members.
    int64_t strides[kMaxRank];
  };
  MapFunction function;
  int position;
  double parameter;
  Operand operands[2];
};

// All that the Gemm epilogue kernel applies, which keeps it small. They take at most two operands,
// in any order. A chain with any other function is left to the Map kernel.
inline constexpr MapFunction kEpilogueFunctions[] = {
    MapFunction::kAdd,      MapFunction::kMultiply,       MapFunction::kScale,
    MapFunction::kRelu,     MapFunction::kGelu,           MapFunction::kSilu,
    MapFunction::kGeluTanh, MapFunction::kRoundToFloat16, MapFunction::kRoundToBFloat16};

struct Links {
  const ChainLink* first;
  int count;
};

// c, scale and bias are absent if their data is null.
struct GemmProblem {
  int64_t count, m, n, k;
  Matrix a, b, c, y, scale, bias;
  double alpha, beta;
  int32_t offset_a, offset_b;
  // None, ReLU or GELU. Any other starts the chain.
  Activation activation;
  // The threads that share one sum in the dot kernel.
  int lanes;
  // Only the epilogue kernel applies it.
  Links chain;
};

struct Piece {
  int64_t row;
  // Its place among the row's pieces.
  int64_t index;
};

// Balances rows by their entries. A row longer than piece_length is cut into pieces, which are
// computed apart and merged in order. The units of work are the pieces, and then all the rows.
struct Partition {
  int64_t rows;
  // rows + 1 offsets; or null, if every row has row_length entries.
  const int64_t* offsets;
  int64_t row_length;
  int64_t piece_length;
  const Piece* pieces;
  int64_t piece_count;
  // The most pieces that one row has.
  int64_t most_pieces;

  constexpr int64_t units() const { return piece_count + rows; }
};

// A pattern whose members each serve `repeats` members of the dense operands. A strand is one row
// of elements of one unit, in one repeat. The pieces' strands come first.
struct SparseRows {
  Partition partition;
  const int32_t* columns;
  int64_t member_rows, block_rows, block_cols;
  int64_t repeats;

  constexpr int64_t strands_per_unit() const { return repeats * block_rows; }
  constexpr int64_t strands() const { return partition.units() * strands_per_unit(); }
  constexpr int64_t piece_strands() const { return partition.piece_count * strands_per_unit(); }
};

// In the three sparse problems, `vectorized` says that every dense row is made of whole, aligned
// vectors, and c is absent if null.
struct SddmmProblem {
  SparseRows rows;
  int64_t width;
  Matrix a, b;
  const void* c;
  void* y;
  // From one repeat's values in y to the next's.
  int64_t y_stride;
  double alpha, beta;
  int lanes;
  bool vectorized;
};

struct SpmmProblem {
  SparseRows rows;
  int64_t width;
  // All 1 if null.
  const void* values;
  int64_t values_stride;
  Matrix b, c, y;
  // Accumulators [piece strands, width].
  void* partials;
  double alpha, beta;
  Reduction reduce;
  bool vectorized;
};

// A piece's weighted values precede its largest score, its sum of weights, and 1 if it had a key.
inline constexpr int kAttentionStatistics = 3;

struct AttentionProblem {
  SparseRows rows;
  int64_t heads, keys, depth, value_depth;
  const void* q;
  const void* k;
  const void* v;
  const uint8_t* key_keep;
  void* y;
  // Only for the merge: if not null, it writes AttentionGrad's statistics in place of y.
  void* statistics;
  // Accumulators [piece strands, value_depth + kAttentionStatistics].
  void* partials;
  double scale;
  // A strand has `slices` teams of `lanes` threads, each for one vector per lane of the result.
  int64_t slices;
  int lanes;
  bool vectorized;
};

// Holds the state of any reduction over a piece.
inline constexpr int kSegmentStateBytes = 16;

// Softmax or its gradient: a reduction over each column of each run of x [entries, width].
struct SegmentProblem {
  enum class Phase {
    kReduce,  // Finishes the uncut runs, and stores the state of each piece.
    kMerge,   // Merges a cut run's states into its first.
    kFinish,  // Writes the entries of the pieces.
  };
  Phase phase;
  Partition partition;
  int64_t width;
  const void* x;
  const void* g;
  void* y;
  // [pieces, width].
  void* states;
  int lanes;
  // The width is 1, and x, g and y are aligned to a vector.
  bool vectorized;

  constexpr int64_t teams() const {
    return (phase == Phase::kReduce ? partition.units() : partition.piece_count) * width;
  }
};

// Rows of `units` units of `unit_bytes`, a power of two up to kVectorBytes.
struct GatherProblem {
  int64_t outer, count, rows, units;
  int unit_bytes;
  // Whether the Gather has a `fault`.
  bool checked;
  const int64_t* indices;
  const void* x;
  void* y;
};

// With a null `a`, it writes zeros.
struct MapProblem {
  struct Axis {
    int64_t size, a_stride, y_stride;
  };
  int64_t size;
  // The fastest first.
  Axis axes[kMaxRank];
  int rank;
  const void* a;
  Links chain;
  void* y;
  DType input_dtype, y_dtype;
};

// A thread has one vector of elements if it is `vectorized`, and otherwise one element.
struct DropoutProblem {
  int64_t count;
  const int64_t* seed;
  const void* x;
  void* y;
  double probability, scale;
  // x and y are aligned to a vector. The last one may be partial.
  bool vectorized;
};

struct LayerNormProblem {
  int64_t rows, width;
  const void* x;
  const void* weight;
  const void* bias;
  void* y;
  double epsilon;
  bool centered;
  int lanes;
  bool vectorized;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_PROBLEMS_H_
