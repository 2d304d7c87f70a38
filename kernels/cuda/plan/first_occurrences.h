#ifndef MATLANE_KERNELS_CUDA_PLAN_FIRST_OCCURRENCES_H_
#define MATLANE_KERNELS_CUDA_PLAN_FIRST_OCCURRENCES_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "tensor/storage.h"

namespace matlane::kernels::cuda {

// For each of `count` buffers, the index of the first that has the same id(index).
//
// The standard maps allocate for each entry. Abseil's fail where only some of a program is built
// with AddressSanitizer, as on the emulation.
template <typename Id>
std::vector<size_t> FirstOccurrences(size_t count, Id id) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const int bits = std::bit_width(2 * count + 1);
  // `count` marks an empty slot.
  std::vector<size_t> slots(size_t{1} << bits, count);
  std::vector<size_t> firsts(count);
  for (size_t index = 0; index < count; ++index) {
    const BufferId sought = id(index);
    // Addresses at regular strides would crowd together after one multiplication.
    const uint64_t mixed = reinterpret_cast<uintptr_t>(sought.first) * kGoldenRatio;
    size_t slot = (mixed ^ mixed >> 32) * kGoldenRatio >> (64 - bits);
    while (slots[slot] != count && id(slots[slot]) != sought)
      slot = (slot + 1) & (slots.size() - 1);
    if (slots[slot] == count) slots[slot] = index;
    firsts[index] = slots[slot];
  }
  return firsts;
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_FIRST_OCCURRENCES_H_
