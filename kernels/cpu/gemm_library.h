// Large float32 tiles through oneDNN, on the calling thread alone.

#ifndef MATLANE_KERNELS_CPU_GEMM_LIBRARY_H_
#define MATLANE_KERNELS_CPU_GEMM_LIBRARY_H_

#include "kernels/cpu/gemm_tile.h"

namespace matlane::kernels::cpu {

// Whether the library accepts the tile, and is large enough to repay its setup.
bool SuitsLibrary(const Tile<float>& tile);

// After kFailed, for lack of memory, the tile can still be multiplied another way.
enum class LibraryOutcome { kDone, kCancelled, kFailed };

LibraryOutcome MultiplyByLibrary(const Tile<float>& tile, LibraryScratch& scratch, Worker& worker);

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_GEMM_LIBRARY_H_
