#ifndef MATLANE_KERNELS_CUDA_DEVICE_TILES_PATTERN_WALK_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TILES_PATTERN_WALK_CUH_

#include "kernels/cuda/device/tiles/tokens.cuh"

namespace matlane::kernels::cuda {

// A block's window of a pattern, in one member of the dense operands.
class PatternWalk {
 public:
  __device__ __forceinline__ PatternWalk(const PatternTiles& pattern, int64_t block) {
    const int64_t windows = pattern.member_windows();
    member = block / windows;
    const int64_t window = block - member * windows;
    pattern_member = member / pattern.repeats;
    first = window * kOwnTokens;
    count = UpTo(kOwnTokens, pattern.rows - first);
    const int64_t* first_tile = pattern.first_tiles + pattern_member * windows + window;
    tiles_ = pattern.tiles + Read(first_tile);
    tiles = static_cast<int>(Read(first_tile + 1) - Read(first_tile));
    ReadColumn(0);
  }

  // Starts to copy a tile, and returns the column whose token this thread is to copy, or -1. Tiles
  // go in order, so that each column is read a step before it is needed.
  __device__ __forceinline__ int32_t Fetch(int tile, PatternTile& to) {
    const size_t byte = threadIdx.x * kVectorBytes;
    if (byte < sizeof(PatternTile)) {
      StartCopy(reinterpret_cast<uint8_t*>(&to) + byte,
                reinterpret_cast<const uint8_t*>(tiles_ + tile) + byte, kVectorBytes);
    }
    const int32_t column = next_column_;
    ReadColumn(tile + 1);
    return column;
  }

  static __device__ __forceinline__ PairMasks Masks(const PatternTile& tile) {
    return {{tile.masks[OwnToken(0)], tile.masks[OwnToken(1)]}};
  }

  int64_t member, pattern_member;
  // The block's rows.
  int64_t first;
  int count;
  int tiles;

 private:
  __device__ __forceinline__ void ReadColumn(int tile) {
    if (tile < tiles) next_column_ = Read(&tiles_[tile].columns[TokenPanel::ThreadLine()]);
  }

  const PatternTile* tiles_;
  int32_t next_column_ = -1;
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TILES_PATTERN_WALK_CUH_
