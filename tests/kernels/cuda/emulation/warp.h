// The instructions that several threads execute together, and asynchronous copies. The kernels'
// sources and their translated PTX both call these.

#ifndef MATLANE_TESTS_KERNELS_CUDA_EMULATION_WARP_H_
#define MATLANE_TESTS_KERNELS_CUDA_EMULATION_WARP_H_

#include <array>
#include <cstdint>

#include "matlane/dtype.h"

namespace matlane::emulation {

inline constexpr int kWarp = 32;

// Waits for all lanes of the warp, and calls `execute` once with each one's `operands`. The process
// ends unless they agree on that and on `site`, which stands for the instruction's address if
// known.
void MeetWarp(const void* site, void (*execute)(void* const* lanes), void* operands);

// A lane's registers, in the PTX manual's order.
struct MmaOperands {
  uint32_t a[4];
  uint32_t b[2];
  float sums[4];
};

// mma.sync m16n8k16 with float32 sums, which are rounded towards zero as a card's are.
void Mma(const void* site, DType dtype, MmaOperands& operands);

// ldmatrix .x4 of 16-bit elements.
std::array<uint32_t, 4> LoadMatrices(const void* site, bool transposed, const void* row);

// cp.async of 16 bytes. `shared` is full of NaN until the thread awaits the copy's group, which
// then calls `landed` with it, unless that is null.
void StartCopy(void* shared, const void* global, uint32_t bytes);
void CommitCopies();
void AwaitCopies(int pending_groups, void (*landed)(void* shared));
// For the end of a thread.
void RequireNoCopies();

}  // namespace matlane::emulation

#endif  // MATLANE_TESTS_KERNELS_CUDA_EMULATION_WARP_H_
