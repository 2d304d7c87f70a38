// The sparse products with Ties. T is double or float.

#ifndef MATLANE_KERNELS_CUDA_DEVICE_TIES_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_TIES_CUH_

#include "kernels/cuda/device/aggregation_problems.h"
#include "kernels/cuda/device/spmm.cuh"

namespace matlane::kernels::cuda {

// Its threads are those of SpmmKernel.
template <typename T>
struct SpmmTiesKernel : Vectorizing<T, SpmmTiesKernel<T>> {
  template <int N>
  static __device__ __forceinline__ void Compute(const SpmmTiesProblem& p, int64_t block) {
    const int64_t index = ThreadIndex(block) * N / p.width;
    const int64_t col = ThreadIndex(block) * N % p.width;
    if (index >= p.rows.strands()) return;
    Strand strand(p.rows, index);
    if (strand.unit.idle) return;
    const bool counts = p.factors.data == nullptr;
    const Vector<T, N> own =
        counts ? LoadVector<T, N>(p.extremes.data, p.extremes.Index(strand.member, strand.row, col))
               : LoadVector<T, N>(p.factors.data, p.factors.Index(strand.member, strand.row, col));
    const int64_t b_start = p.b.Index(strand.member, 0, 0) + col;
    const int64_t extremes_start = p.extremes.Index(strand.member, 0, 0) + col;
    Vector<T, N> sum = {};
    Vector<T, N> total = {};
    CarryCounter carry;
    while (!strand.done()) {
      const Fetched next = strand.Fetch();
      const auto weights = WeightsOf<T>(p, strand, next);
#pragma unroll
      for (int i = 0; i < kFetch; ++i) {
        if (next.columns[i] < 0) continue;
        const auto row = LoadVector<T, N>(p.b.data, b_start + next.columns[i] * p.b.row_stride);
        if (counts) {
#pragma unroll
          for (int j = 0; j < N; ++j) sum[j] += weights[i] * row[j] == own[j] ? 1 : 0;
          continue;
        }
        const auto extreme = LoadVector<T, N>(
            p.extremes.data, extremes_start + next.columns[i] * p.extremes.row_stride);
#pragma unroll
        for (int j = 0; j < N; ++j) {
          sum[j] += (weights[i] * own[j] == extreme[j] ? weights[i] : 0) * row[j];
        }
      }
      if (carry.Due()) Carry(sum, total);
    }
    AddTotals(sum, total);
    StoreStrand<T, N>(p, strand, index, col, sum);
  }
};

// Its teams are those of SddmmKernel.
template <typename T>
struct SddmmTiesKernel : Vectorizing<T, SddmmTiesKernel<T>> {
  template <int N>
  static __device__ __forceinline__ void Compute(const SddmmTiesProblem& p, int64_t block) {
    const Team team(block, p.lanes);
    if (team.index >= p.rows.strands()) return;
    Strand strand(p.rows, team.index);
    if (strand.unit.idle) return;
    const int64_t a_start = p.a.Index(strand.member, strand.row, 0);
    const int64_t extremes_start = p.extremes.Index(strand.member, strand.row, 0);
    const int64_t b_start = p.b.Index(strand.member, 0, 0);
    while (!strand.done()) {
      const Fetched next = strand.Fetch();
      Vector<T, kFetch> dots = {};
      Vector<T, kFetch> totals = {};
      CarryCounter carry;
#pragma unroll 1
      for (int64_t d = team.lane * N; d < p.width; d += team.lanes * N) {
        const auto left = LoadVector<T, N>(p.a.data, a_start + d);
        const auto extreme = LoadVector<T, N>(p.extremes.data, extremes_start + d);
#pragma unroll
        for (int i = 0; i < kFetch; ++i) {
          if (next.columns[i] < 0) continue;
          const T weight = Load<T>(p.c, next.values[i]);
          const auto right =
              LoadVector<T, N>(p.b.data, b_start + next.columns[i] * p.b.row_stride + d);
#pragma unroll
          for (int j = 0; j < N; ++j) {
            dots[i] += left[j] * (weight * right[j] == extreme[j] ? right[j] : 0);
          }
        }
        if (carry.Due()) Carry(dots, totals);
      }
      AddTotals(dots, totals);
#pragma unroll
      for (int i = 0; i < kFetch; ++i) {
        const T dot = team.Sum(dots[i]);
        if (next.columns[i] < 0 || team.lane != 0) continue;
        Store<T>(p.y, strand.repeat * p.y_stride + next.values[i], dot);
      }
    }
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_TIES_CUH_
