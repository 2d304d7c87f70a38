// Gemm with a in a half type, and b in the same or in 8 bits. Sums run in a fixed order.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_GEMM_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_GEMM_CUH_

#include "kernels/cuda/device/gemm_epilogue.cuh"
#include "kernels/cuda/device/tiles/core.cuh"
#include "kernels/cuda/device/tiles/problems.h"

namespace matlane::kernels::cuda {

// A block's rows of a or columns of b, in global memory. Strides count bytes.
struct GemmOperand {
  const uint8_t* corner;
  // Whether a line holds one term of all rows or columns.
  bool by_terms;
  int64_t line_stride;
  int outer;
};

// kDepth terms of kOuter rows or columns, as they lie in global memory.
template <int kOuter, int kDepth, int kElementBytes>
union OperandPanel {
  // From the operand's term `first` on, of `terms`.
  template <int kThreads>
  __device__ __forceinline__ void Fill(const GemmOperand& x, int64_t first, int64_t terms) {
    if (x.by_terms) {
      by_terms.template Fill<kThreads>(x.corner + first * x.line_stride, x.line_stride,
                                       terms - first, x.outer * kElementBytes);
    } else {
      by_outer.template Fill<kThreads>(x.corner + first * kElementBytes, x.line_stride, x.outer,
                                       (terms - first) * kElementBytes);
    }
  }

  // The squares of halves from `outer` on.
  template <Factor kFactor, int N>
  __device__ __forceinline__ void Load(const GemmOperand& x, int outer, int depth,
                                       Fragment (&squares)[N]) const {
    const auto load = [&](auto square) {
#pragma unroll
      for (int i = 0; i < N; ++i) squares[i] = square(outer + i * kSide);
    };
    if (x.by_terms) {
      load([&](int at) { return by_terms.template Load<kFactor, true>(at, depth); });
    } else {
      load([&](int at) { return by_outer.template Load<kFactor, false>(at, depth); });
    }
  }

  Panel<kDepth, kOuter * kElementBytes> by_terms;
  Panel<kOuter, kDepth * kElementBytes> by_outer;
};

// Widens 8-bit weights on their way from shared memory. Less their offset, they lie within 255 of
// zero, which both half types hold exactly.
template <typename T>
class ByteWeights {
 public:
  __device__ __forceinline__ explicit ByteWeights(const GemmProblem& p)
      : flip_(0x4b000000 + (p.b.dtype == DType::kInt8 ? 128 : 0)),
        zero_(BitCast<float>(flip_ + p.offset_b)) {}

  template <int kOuter, int kDepth, int N>
  __device__ __forceinline__ void Load(const OperandPanel<kOuter, kDepth, 1>& panel,
                                       const GemmOperand& x, int outer, int depth,
                                       Fragment (&squares)[N]) const {
    outer += LaneRow();
    depth += LaneColumn();
    const auto load = [&](auto byte) {
#pragma unroll
      for (int n = 0; n < 4 * N; ++n) {
        const int col = outer + n / 2 * 8;
        const int term = depth + n % 2 * 8;
        squares[n / 4][n % 4] = RoundPair<T>(Widen(byte(col, term)), Widen(byte(col, term + 1)));
      }
    };
    if (x.by_terms) {
      load([&](int col, int term) { return panel.by_terms.lines[term][col]; });
    } else {
      load([&](int col, int term) { return panel.by_outer.lines[col][term]; });
    }
  }

 private:
  // The low bits of the float 2^23 count units, so this needs no conversion.
  __device__ __forceinline__ float Widen(uint32_t byte) const {
    return BitCast<float>(byte ^ flip_) - zero_;
  }

  uint32_t flip_;
  float zero_;
};

// Eight warps share a block of y, and where they outnumber its parts, each stage's terms too.
template <typename T, typename Shape>
struct GemmMma {
  static constexpr int kArchitecture = kAmpere;
  static constexpr int kThreads = 8 * kWarpLanes;
  static constexpr int kResidentBlocks = Shape::kResidentBlocks;
  static constexpr int kRows = Shape::kRows;
  static constexpr int kCols = Shape::kCols;
  static constexpr int kWarpRows = Shape::kWarpRows;
  static constexpr int kWarpCols = 2 * kSide;
  static constexpr int kParts = kRows / kWarpRows * (kCols / kWarpCols);
  static constexpr int kSplits = kThreads / kWarpLanes / kParts;
  static constexpr int kWarpDepth = 2 * kSide;
  static constexpr int kDepth = kSplits * kWarpDepth;
  // Bounds how much the tensor cores' rounding towards zero adds up.
  static constexpr int kStepsPerCarry = 8;

  struct Stage {
    OperandPanel<kRows, kDepth, 2> a;
    union {
      OperandPanel<kCols, kDepth, 2> halves;
      OperandPanel<kCols, kDepth, 1> bytes;
    };
  };
  union Shared {
    Stage stages[Shape::kStages];
    // Lets the epilogue go along rows, in a loop. The padding spreads a column over the banks.
    float sums[kSplits][kRows][kCols + 8];
  };

  static __device__ __forceinline__ void Run(const GemmProblem& p, int64_t block) {
    Shared& shared = SharedMemory<Shared>();
    // Neighbouring blocks share their columns of b.
    const int64_t blocks_down = CeilDiv(p.m, kRows);
    const int64_t blocks_across = CeilDiv(p.n, kCols);
    const int64_t strip = block / blocks_down;
    const int64_t member = strip / blocks_across;
    const Position corner = {member, (block - strip * blocks_down) * kRows,
                             (strip - member * blocks_across) * kCols};
    const bool bytes = p.b.dtype != p.a.dtype;
    const GemmOperand a = OperandOf(p.a, 2, p.a.Index(member, corner.row, 0), p.a.row_stride,
                                    p.a.col_stride, UpTo(kRows, p.m - corner.row));
    const GemmOperand b = OperandOf(p.b, bytes ? 1 : 2, p.b.Index(member, 0, corner.col),
                                    p.b.col_stride, p.b.row_stride, UpTo(kCols, p.n - corner.col));
    const ByteWeights<T> weights(p);
    const int64_t k = p.k;
    const int split = WarpIndex() / kParts;
    const int row = WarpIndex() % kParts / (kCols / kWarpCols) * kWarpRows;
    const int col = WarpIndex() % (kCols / kWarpCols) * kWarpCols;
    const bool idle = row >= a.outer || col >= b.outer;

    constexpr int kSquaresDown = kWarpRows / kSide;
    constexpr int kSums = kSquaresDown * 4;
    Sums sums[kSums] = {};
    Sums totals[kSums] = {};
    RunPipeline(
        shared.stages, static_cast<int>(CeilDiv(k, kDepth)),
        [&](int step, Stage& stage) {
          const int64_t first = int64_t{step} * kDepth;
          stage.a.template Fill<kThreads>(a, first, k);
          if (bytes) {
            stage.bytes.template Fill<kThreads>(b, first, k);
          } else {
            stage.halves.template Fill<kThreads>(b, first, k);
          }
        },
        [](const Stage& /*stage*/) { __syncthreads(); },
        [&](int step, const Stage& stage) {
          if (idle) return;
#pragma unroll 1
          for (int depth = split * kWarpDepth; depth < (split + 1) * kWarpDepth; depth += kSide) {
            Fragment left[kSquaresDown];
            Fragment right[2];
            stage.a.template Load<Factor::kLeft>(a, row, depth, left);
            if (bytes) {
              weights.Load(stage.bytes, b, col, depth, right);
            } else {
              stage.halves.template Load<Factor::kRight>(b, col, depth, right);
            }
#pragma unroll
            for (int n = 0; n < 2 * kSquaresDown; ++n) {
              MultiplySquares<T>(left[n / 2], right[n % 2], sums[2 * n], sums[2 * n + 1]);
            }
          }
          if (step % kStepsPerCarry != kStepsPerCarry - 1) return;
#pragma unroll
          for (int n = 0; n < 4 * kSums; ++n) {
            totals[n / 4][n % 4] += sums[n / 4][n % 4];
            sums[n / 4][n % 4] = 0;
          }
        });

    __syncthreads();
    if (!idle) {
#pragma unroll
      for (int n = 0; n < 4 * kSums; ++n) {
        shared.sums[split][row + n / 16 * kSide + n / 2 % 2 * 8 + LaneRow()]
                   [col + n / 4 % 4 * 8 + n % 2 + LaneColumn()] =
            totals[n / 4][n % 4] + sums[n / 4][n % 4];
      }
    }
    __syncthreads();
    Finish(p, corner, a.outer, b.outer);
  }

  static __device__ __forceinline__ GemmOperand OperandOf(const Matrix& x, int element_bytes,
                                                          int64_t corner, int64_t outer_stride,
                                                          int64_t term_stride, int outer) {
    const bool by_terms = term_stride != 1;
    return {static_cast<const uint8_t*>(x.data) + corner * element_bytes, by_terms,
            (by_terms ? term_stride : outer_stride) * element_bytes, outer};
  }

  // It copies the problem, so that stores do not force its fields to be loaded again.
  static __device__ __forceinline__ void Finish(const GemmProblem& problem, const Position& corner,
                                                int rows, int cols) {
    const int col = static_cast<int>(threadIdx.x % kCols);
    if (col >= cols) return;
    const GemmProblem p = problem;
#pragma unroll 1
    for (int row = static_cast<int>(threadIdx.x / kCols); row < rows; row += kThreads / kCols) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < kSplits; ++i) sum += SharedMemory<Shared>().sums[i][row][col];
      FinishGemm(p, {corner.member, corner.row + row, corner.col + col}, sum);
    }
  }
};

struct WideGemmShape {
  static constexpr int kRows = kWideGemmBlock.rows;
  static constexpr int kCols = kWideGemmBlock.cols;
  static constexpr int kWarpRows = 64;
  static constexpr int kStages = 4;
  static constexpr int kResidentBlocks = 1;
};

// For few rows, where reading b takes the time: many blocks, each with much of b under way.
struct ThinGemmShape {
  static constexpr int kRows = kThinGemmBlock.rows;
  static constexpr int kCols = kThinGemmBlock.cols;
  static constexpr int kWarpRows = kRows;
  static constexpr int kStages = 3;
  static constexpr int kResidentBlocks = 2;
};

template <typename T>
struct GemmWideMmaKernel : GemmMma<T, WideGemmShape> {};
template <typename T>
struct GemmThinMmaKernel : GemmMma<T, ThinGemmShape> {};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_GEMM_CUH_
