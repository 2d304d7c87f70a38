// Selects the best k of each row, in O(n log^2 n) at worst. In every level, elements with equal
// keys lie in the order of their indices, so their places break ties.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_TOP_K_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TOP_K_CUH_

#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/reduce.cuh"

namespace matlane::kernels::cuda {

__device__ __forceinline__ int64_t KeyAt(const Level& level, int64_t index) {
  return VisitBits(level.ranking, [&](auto zero) -> int64_t {
    return level.ranking.KeyOf(Read(static_cast<const decltype(zero)*>(level.x) + index));
  });
}

// A block takes as many spans as fill its shared memory, and puts them through a bitonic network.
// Once the sorted runs are as long as what is kept, only the front of each goes on.
struct TopKTilesKernel {
  struct Shared {
    int64_t keys[kSortedPerBlock];
    // Within the span.
    int places[kSortedPerBlock];
  };

  // Where a span of the block lies.
  struct Span {
    __device__ __forceinline__ Span(const SelectProblem& p, int64_t span)
        : row(span / p.spans()), number(span % p.spans()), first(number * p.span) {}

    __device__ __forceinline__ bool Has(const SelectProblem& p, int place) const {
      return row < p.rows && first + place < p.length;
    }

    int64_t row;
    int64_t number;
    int64_t first;
  };

  static __device__ __forceinline__ void Run(const SelectProblem& problem, int64_t block) {
    const SelectProblem p = problem;
    Shared& shared = SharedMemory<Shared>();
    const auto span = static_cast<int>(p.span);
    const int64_t first_span = block * (kSortedPerBlock / span);
#pragma unroll 1
    for (int slot = static_cast<int>(threadIdx.x); slot < kSortedPerBlock; slot += kBlockThreads) {
      const Span own(p, first_span + slot / span);
      const int place = slot & (span - 1);
      shared.keys[slot] =
          own.Has(p, place) ? KeyAt(p.level, own.row * p.length + own.first + place) : INT64_MIN;
      shared.places[slot] = place;
    }

    // The leading elements of each run that may still be kept.
    int front = 1;
#pragma unroll 1
    for (int run = 1; run < span; run *= 2) {
      // Two runs become one: each front's ith element meets the other's ith from the end.
      const int pairs = kSortedPerBlock / (2 * run);
      Exchange(shared, pairs * front, [&](int i) {
        const int within = i & (front - 1);
        const int start = i / front * 2 * run;
        return Vector<int, 2>{start + within, start + run + front - 1 - within};
      });
      const int compared = front;
      if (front < p.keep) front *= 2;
#pragma unroll 1
      for (int gap = compared / 2; gap > 0; gap /= 2) {
        Exchange(shared, pairs * front / 2, [&](int i) {
          const int within = i & (front / 2 - 1);
          const int low = i / (front / 2) * 2 * run + 2 * within - (within & (gap - 1));
          return Vector<int, 2>{low, low + gap};
        });
      }
    }

    __syncthreads();
#pragma unroll 1
    for (int slot = static_cast<int>(threadIdx.x); slot < kSortedPerBlock; slot += kBlockThreads) {
      const int rank = slot & (span - 1);
      if (rank >= p.keep) continue;
      const Span own(p, first_span + slot / span);
      if (!own.Has(p, rank)) continue;
      const int64_t entry = own.first + shared.places[slot];
      Keep(p.level, own.row * p.length + entry, entry,
           own.row * p.kept() + own.number * p.keep + rank);
    }
  }

  // After a barrier, puts the better element first in each of `count` pairs of slots.
  template <typename SlotsOf>
  static __device__ __forceinline__ void Exchange(Shared& shared, int count, SlotsOf slots_of) {
    __syncthreads();
#pragma unroll 1
    for (int i = static_cast<int>(threadIdx.x); i < count; i += kBlockThreads) {
      const Vector<int, 2> slots = slots_of(i);
      const Vector<int64_t, 2> keys = {shared.keys[slots[0]], shared.keys[slots[1]]};
      const Vector<int, 2> places = {shared.places[slots[0]], shared.places[slots[1]]};
      if (keys[0] > keys[1] || (keys[0] == keys[1] && places[0] < places[1])) continue;
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        shared.keys[slots[side]] = keys[1 - side];
        shared.places[slots[side]] = places[1 - side];
      }
    }
  }
};

// A thread per element of x, which finds its rank by a binary search in the span's other half.
struct TopKMergeKernel {
  static __device__ __forceinline__ void Run(const SelectProblem& problem, int64_t block) {
    const SelectProblem p = problem;
    const int64_t thread = ThreadIndex(block);
    if (thread >= p.rows * p.length) return;
    const int64_t row = thread / p.length;
    const int64_t entry = thread % p.length;
    const int64_t half = p.span / 2;
    const int64_t run = entry / half;
    const int64_t other = (run ^ 1) * half;
    const int64_t key = KeyAt(p.level, thread);
    // How many of the other half come before it.
    int64_t low = 0;
    int64_t high = p.length - other < half ? p.length - other : half;
#pragma unroll 1
    while (low < high) {
      const int64_t middle = (low + high) >> 1;
      const int64_t rival = KeyAt(p.level, row * p.length + other + middle);
      if (rival > key || (rival == key && other < entry)) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    const int64_t rank = entry - run * half + low;
    if (rank < p.keep) Keep(p.level, thread, entry, row * p.kept() + run / 2 * p.keep + rank);
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TOP_K_CUH_
