#include "kernels/cuda/plan/own_gemm.h"

#include <algorithm>

#include "kernels/cuda/plan/vector_rows.h"

namespace matlane::kernels::cuda {
namespace {

// With fewer rows or columns than this, most of a tile would be padding.
constexpr int64_t kLeastTiledSide = 9;
// The terms of a sum that each lane of the dot kernel should have.
constexpr int64_t kTermsPerLane = 16;
// Below these, a block of the tensor-core kernels would mostly copy zeros.
constexpr int64_t kLeastMmaCols = 16;
constexpr int64_t kLeastMmaTerms = 64;

// x's rows run along the sum. The kernels copy its rows if those are contiguous, or else its
// columns.
bool HasAlignedLines(Matrix x, int64_t count) {
  if (x.col_stride != 1) std::swap(x.row_stride, x.col_stride);
  return HaveAlignedRows({x}, count);
}

bool FitsTensorCores(const GemmProblem& p) {
  Matrix b_transposed = p.b;
  std::swap(b_transposed.row_stride, b_transposed.col_stride);
  return IsHalf(p.a.dtype) && p.k > 0 && p.k <= kMostMmaTerms && HasAlignedLines(p.a, p.count) &&
         HasAlignedLines(b_transposed, p.count);
}

}  // namespace

Candidates OwnGemm::CandidatesFor(const GemmProblem& p) const {
  Candidates candidates(std::min(p.m, p.n) >= kLeastTiledSide ? Method::kGemmTiled
                                                              : Method::kGemmDot);
  if (FitsTensorCores(p) && planner_.routing.Allows({Method::kGemmThinMma, p.a.dtype})) {
    const bool suits = p.n >= kLeastMmaCols && p.k >= kLeastMmaTerms;
    candidates.Add(Method::kGemmThinMma, suits);
    candidates.Add(Method::kGemmWideMma,
                   suits && p.m > kWideGemmBlock.rows / 2 && p.n > kThinGemmBlock.cols);
  }
  return candidates;
}

void OwnGemm::Add(Method method, GemmProblem p) {
  if (method == Method::kGemmWideMma) {
    return wide_.AddBlocks(p.a.dtype, p, kWideGemmBlock.CountFor(p));
  }
  if (method == Method::kGemmThinMma) {
    return thin_.AddBlocks(p.a.dtype, p, kThinGemmBlock.CountFor(p));
  }
  const DType arithmetic = AccumulatorOf(p.y.dtype);
  if (method == Method::kGemmTiled) {
    return tiled_.AddBlocks(arithmetic, p, GemmBlock{kGemmTile, kGemmTile}.CountFor(p));
  }
  // If b runs along n, few lanes per sum leave a warp on neighbouring columns.
  const int64_t most_lanes = p.b.row_stride == 1 || p.n == 1 ? kWarpLanes : 4;
  p.lanes = LanesFor(std::min(p.k / kTermsPerLane, most_lanes));
  dots_.Add(arithmetic, p, p.count * p.m * p.n * p.lanes);
}

void OwnGemm::Flush() {
  for (auto* kernel : {&tiled_, &dots_, &wide_, &thin_}) kernel->Flush(planner_);
}

}  // namespace matlane::kernels::cuda
