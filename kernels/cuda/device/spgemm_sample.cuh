#ifndef MATLANE_KERNELS_CUDA_DEVICE_SPGEMM_SAMPLE_CUH_
#define MATLANE_KERNELS_CUDA_DEVICE_SPGEMM_SAMPLE_CUH_

#include "kernels/cuda/device/spgemm_operand.cuh"
#include "kernels/cuda/device/team.cuh"

namespace matlane::kernels::cuda {

// A team for each sampled entry. Its lanes share the entries of one row, and search for the partner
// of each.
struct SpgemmSampleKernel {
  // `factor` times the value in a row at `column`, or 0 if there is none.
  static __device__ __forceinline__ double Term(const SpgemmProblem& p, double factor,
                                                const SpgemmOperand& x, EntryRange row,
                                                int32_t column) {
    const int64_t entry = FirstAtLeast(x.columns, row, column);
    if (entry == row.end || Read(x.columns + entry) != column) return 0;
    return factor * ValueOf(x, p.dtype, entry);
  }

  static __device__ __forceinline__ void Run(const SpgemmProblem& p, int64_t block) {
    const Team team(block, p.lanes);
    if (team.index >= p.outputs) return;
    const int64_t entry = team.index % p.sampled_entries;
    const int64_t line = FirstAtLeast(p.sampled.offsets, {0, p.sampled_lines}, entry + 1) - 1;
    // One of the two terms is 0, depending on whether the members share the pattern.
    const int64_t member = team.index / p.sampled_entries + line / p.member_rows;
    const int32_t column = Read(p.sampled.columns + entry);
    const EntryRange a = RowOf(p.a, member, line % p.member_rows);
    const EntryRange b = p.dots ? RowOf(p.b, member, column) : a;
    const bool walks_b = b.size() < a.size();
    const SpgemmOperand& walked = walks_b ? p.b : p.a;
    const EntryRange walk = {walks_b ? b.begin : a.begin, walks_b ? b.end : a.end};
    const EntryRange other = {walks_b ? a.begin : b.begin, walks_b ? a.end : b.end};
    double sum = 0;
    for (int64_t e = walk.begin + team.lane; e < walk.end; e += team.lanes) {
      const int32_t inner = Read(walked.columns + e);
      const double factor = ValueOf(walked, p.dtype, e);
      sum += p.dots ? Term(p, factor, walks_b ? p.a : p.b, other, inner)
                    : Term(p, factor, p.b, RowOf(p.b, member, inner), column);
    }
    sum = team.Sum(sum);
    if (team.lane == 0) StoreFloat(p.values, p.dtype, team.index, p.alpha * sum);
  }
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_DEVICE_SPGEMM_SAMPLE_CUH_
