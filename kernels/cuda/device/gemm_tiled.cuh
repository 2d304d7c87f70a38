#ifndef MATLANE_KERNELS_CUDA_DEVICE_GEMM_TILED_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_GEMM_TILED_CUH_

#include "kernels/cuda/device/gemm_epilogue.cuh"
#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/long_sums.cuh"

namespace matlane::kernels::cuda {

// A block per tile of y. Panels of a and b are converted once, on their way into shared memory, so
// one kernel serves every pairing of dtypes and strides. Each sum runs in the order of k.
template <typename Sum>
struct GemmTiledKernel {
  static constexpr int kDepth = 16;
  // A thread's sums, which lie kRowStep rows and kColStep columns apart.
  static constexpr int kRows = 8;
  static constexpr int kCols = 4;
  static constexpr int kRowStep = kGemmTile / kRows;
  static constexpr int kColStep = kGemmTile / kCols;
  static_assert(kRowStep * kColStep == kBlockThreads);

  // The padding spreads a column over the banks.
  using Panel = Sum[kDepth][kGemmTile + 1];
  struct Shared {
    Panel a;
    Panel b;
    // Lets the epilogue index a thread's sums in a loop, which registers cannot do.
    Sum sums[kRows * kCols / 2][kBlockThreads];
  };

  static __device__ __forceinline__ void Run(const GemmProblem& p, int64_t block) {
    auto& shared = SharedMemory<Shared>();
    const int64_t tiles_across = CeilDiv(p.n, kGemmTile);
    const int64_t tiles_down = CeilDiv(p.m, kGemmTile);
    const Position corner = {block / tiles_across / tiles_down,
                             block / tiles_across % tiles_down * kGemmTile,
                             block % tiles_across * kGemmTile};
    const int row = static_cast<int>(threadIdx.x) / kColStep;
    const int col = static_cast<int>(threadIdx.x) % kColStep;

    Vector<Sum, kRows* kCols> sums = {};
    Vector<Sum, kRows* kCols> totals = {};
    CarryCounter carry;
    for (int64_t l = 0; l < p.k; l += kDepth) {
      Fill(shared.a, {p.a, p.a.Index(corner.member, corner.row, l), p.a.row_stride, p.a.col_stride,
                      p.m - corner.row, p.k - l, p.offset_a});
      Fill(shared.b, {p.b, p.b.Index(corner.member, l, corner.col), p.b.col_stride, p.b.row_stride,
                      p.n - corner.col, p.k - l, p.offset_b});
      __syncthreads();
#pragma unroll 4
      for (int d = 0; d < kDepth; ++d) {
#pragma unroll
        for (int i = 0; i < kRows * kCols; ++i) {
          sums[i] +=
              shared.a[d][row + i / kCols * kRowStep] * shared.b[d][col + i % kCols * kColStep];
        }
      }
      __syncthreads();
      if (carry.Due()) Carry(sums, totals);
    }
    AddTotals(sums, totals);

    constexpr int kHalf = kRows * kCols / 2;
#pragma unroll 1
    for (int first = 0; first < 2 * kHalf; first += kHalf) {
#pragma unroll
      for (int i = 0; i < kHalf; ++i) {
        shared.sums[i][threadIdx.x] = first == 0 ? sums[i] : sums[kHalf + i];
      }
#pragma unroll 1
      for (int i = first; i < first + kHalf; ++i) {
        const Position at = {corner.member, corner.row + row + i / kCols * kRowStep,
                             corner.col + col + i % kCols * kColStep};
        if (at.row < p.m && at.col < p.n) FinishGemm(p, at, shared.sums[i - first][threadIdx.x]);
      }
    }
  }

  // What is left of an operand from a panel's corner: `lines` rows of a or columns of b.
  struct Source {
    const Matrix& matrix;
    int64_t start, line_stride, depth_stride;
    int64_t lines, depth;
    int32_t offset;
  };

  // Reads along the contiguous direction, and pads with zeros.
  static __device__ __forceinline__ void Fill(Panel& panel, const Source& source) {
    const bool along_depth = source.depth_stride == 1;
#pragma unroll 2
    for (int i = static_cast<int>(threadIdx.x); i < kDepth * kGemmTile; i += kBlockThreads) {
      const int line = along_depth ? i / kDepth : i % kGemmTile;
      const int d = along_depth ? i % kDepth : i / kGemmTile;
      Sum value = 0;
      if (line < source.lines && d < source.depth) {
        value = LoadAs<Sum>(source.matrix.data, source.matrix.dtype,
                            source.start + line * source.line_stride + d * source.depth_stride) -
                static_cast<Sum>(source.offset);
      }
      panel[d][line] = value;
    }
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_GEMM_TILED_CUH_
