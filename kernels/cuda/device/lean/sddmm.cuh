#ifndef MATLANE_KERNELS_CUDA_DEVICE_LEAN_SDDMM_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_LEAN_SDDMM_CUH_

#include "kernels/cuda/device/lean/warp_team.cuh"

namespace matlane::kernels::cuda {

// A team per strand, which keeps its row of a in registers.
template <typename T>
struct SddmmLeanKernel {
  static constexpr int N = kVectorSize<T>;
  // The half types get 64 registers.
  static constexpr int kResidentBlocks = std::is_same_v<T, float> ? kLeanestBlocks : 8;

  static __device__ __forceinline__ void Run(const LeanSddmmProblem& p, int64_t block) {
    const QuadTeam team(block, p.lanes);
    const LeanStrand strand(p.rows, team.index);
    bool has[kVectorsPerLane<T>];
    Vector<float, N> a[kVectorsPerLane<T>] = {};
#pragma unroll
    for (int v = 0; v < kVectorsPerLane<T>; ++v) {
      const int vector = team.lane + v * team.lanes;
      has[v] = strand.length > 0 && vector < p.vectors;
      if (has[v]) a[v] = LoadVector<T, N>(VectorAt(p.a, strand.member, strand.row, vector), 0);
    }
    const char* b = Opaque(VectorAt(p.b, strand.member, 0, team.lane));
    const uint32_t row_bytes = p.b.row_bytes;
    T* y = Opaque(static_cast<T*>(p.y) + strand.repeat * p.y_stride);
    const bool adds_c = p.c != nullptr;
    const int end = strand.begin + strand.length;
#pragma unroll 1
    for (int first = strand.begin; AnyLane(first < end); first = Opaque(first + kQuad)) {
      // Row 0 stands in past the strand's end, and its products are dropped.
      const int32_t* columns = Opaque(p.rows.columns + first);
      Vector<int, kQuad> rows;
#pragma unroll
      for (int i = 0; i < kQuad; ++i) rows[i] = i < end - first ? Read(columns + i) : 0;
      Vector<float, kQuad> parts = {};
#pragma unroll
      for (int v = 0; v < kVectorsPerLane<T>; ++v) {
        if (!has[v]) continue;
        AddProducts(a[v], Opaque(b + v * team.lanes * kVectorBytes), row_bytes, rows, parts);
      }
      const float sum = team.OwnSum(parts);
      const int entry = first + team.lane;
      if (team.lane >= kQuad || entry >= end) continue;
      float result = p.alpha * sum;
      if (adds_c) result += p.beta * Load<T>(p.c, entry);
      Store<T>(y, entry, result);
    }
  }

  static __device__ __forceinline__ void AddProducts(const Vector<float, N>& a, const char* b,
                                                     uint32_t row_bytes,
                                                     const Vector<int, kQuad>& rows,
                                                     Vector<float, kQuad>& parts) {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      const auto row = Unpack<T, N>(ReadRow(b, rows[i], row_bytes));
#pragma unroll
      for (int j = 0; j < N; ++j) parts[i] += a[j] * row[j];
    }
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_LEAN_SDDMM_CUH_
