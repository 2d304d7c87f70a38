#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_SDDMM_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_SDDMM_CUH_

#include "kernels/cuda/device/tiles/pattern_walk.cuh"

namespace matlane::kernels::cuda {

// A block multiplies one window's rows by its tiles, and keeps the products that the pattern has.
template <typename T>
struct SddmmMmaKernel {
  static constexpr int kArchitecture = kAmpere;
  struct Stage {
    TokenPanel b;
    PatternTile tile;
  };
  struct Shared {
    OwnPanels a;
    Stage stages[3];
  };

  // Where a row's values lie.
  struct Row {
    int64_t first_value;
    // How many of its elements earlier tiles had.
    unsigned done;
  };

  static __device__ __forceinline__ void Run(const SddmmMmaProblem& problem, int64_t block) {
    // Stores would otherwise force its fields to be loaded again.
    const SddmmMmaProblem p = problem;
    Shared& shared = SharedMemory<Shared>();
    PatternWalk walk(p.pattern, block);
    shared.a.Fill({p.a, walk.member, 0, p.width}, walk.first, walk.count);
    const Tokens b(p.b, walk.member, 0, p.width);
    T* const y =
        static_cast<T*>(p.y) + (walk.member - walk.pattern_member * p.pattern.repeats) * p.y_stride;
    Row rows[2] = {};
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      if (OwnToken(row) >= walk.count) break;
      const int64_t stacked = walk.pattern_member * p.pattern.rows + walk.first + OwnToken(row);
      const int64_t line = stacked / p.block_rows;
      rows[row].first_value =
          ((Read(p.offsets + line) - line) * p.block_rows + stacked) * p.block_cols.value();
    }
    // From the end of a row in one block to its start in the next.
    const int64_t gap = (p.block_rows - 1) * p.block_cols.value();
    RunPipeline(
        shared.stages, walk.tiles,
        [&](int tile, Stage& stage) {
          const int32_t column = walk.Fetch(tile, stage.tile);
          stage.b.Fill(b, column, column >= 0);
        },
        [](const Stage& /*stage*/) { __syncthreads(); },
        [&](int /*tile*/, const Stage& stage) {
          const PairMasks masks = PatternWalk::Masks(stage.tile);
          if (!masks.AnyInWarp()) return;
          const Pairs dots = shared.a.template Dots<T>(stage.b, p.width);
          ForEachPair([&](int row, int i) {
            if (!masks.Has(row, i)) return;
            const unsigned element =
                rows[row].done + __popc(masks.bits[row] & ((1U << Pairs::Column(i)) - 1));
            const int64_t value =
                rows[row].first_value + element + p.block_cols.Divide(element).quotient * gap;
            float sum = p.alpha * dots(row, i);
            if (p.c != nullptr) sum += p.beta * Load<T>(p.c, value);
            Store<T>(y, value, sum);
          });
          rows[0].done += __popc(masks.bits[0]);
          rows[1].done += __popc(masks.bits[1]);
        });
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_SDDMM_CUH_
