#include "kernels/cuda/plan/own_sparse.h"

#include <algorithm>

#include "kernels/cuda/plan/lean.h"
#include "kernels/cuda/plan/partition.h"
#include "kernels/cuda/plan/pattern_tiles.h"
#include "kernels/cuda/plan/vector_rows.h"

namespace matlane::kernels::cuda {
namespace {

// The most elements of a row that one team takes. Pieces that must be merged are longer, and no
// shorter than the dense rows, so that their partial sums stay about as large as the pattern.
constexpr int64_t kSddmmPiece = kLeanPiece / 2;
constexpr int64_t kMergedPiece = 128;
// The lean kernel's pieces have one length, so its partial sums grow with the width.
constexpr int64_t kWidestLeanSpmm = 4 * kLeanPiece;

// Eight lanes of 16 bytes read a whole cache line. More only add shuffles, unless rows are long.
constexpr int64_t kSddmmLanes = 8;
constexpr int64_t kSddmmVectorsPerLane = 8;

bool AreLeanMatrices(std::initializer_list<Matrix> matrices, int64_t count) {
  return HaveAlignedRows(matrices, count) && std::ranges::all_of(matrices, [](const Matrix& x) {
           return x.data == nullptr ||
                  (x.col_stride == 1 && x.row_stride < kLeanLimit / SizeOf(x.dtype));
         });
}

LeanMatrix LeanMatrixOf(const Matrix& x) {
  return {x.data, x.batch_stride * SizeOf(x.dtype),
          static_cast<uint32_t>(x.row_stride * SizeOf(x.dtype))};
}

}  // namespace

Candidates OwnSddmm::CandidatesFor(const Work& work, const Sddmm& op, const SddmmProblem& p) const {
  if (op.ties.use != Ties::Use::kNone) return Candidates(Method::kSddmmTies);
  Candidates candidates(Method::kSddmm);
  const DType dtype = p.a.dtype;
  if (IsLeanDType(dtype) && IsVectorWidth(p.width, dtype, kLeanWidest) &&
      AreLeanMatrices({p.a, p.b}, op.count) &&
      IsLeanPattern(*op.pattern, op.count, LeanLanesFor(p.width))) {
    candidates.Add(Method::kSddmmLean);
  }
  if (p.width > 0 && p.width <= kMostTileDepth && HaveAlignedRows({p.a, p.b}, op.count)) {
    OfferTiles(planner_, work, *op.pattern, op.count, {Method::kSddmmMma, dtype}, candidates);
  }
  return candidates;
}

void OwnSddmm::Add(Method method, const Work& work, const Sddmm& op, const SddmmProblem& p) {
  if (method == Method::kSddmmMma) return AddTiles(op, p);
  if (method == Method::kSddmmLean) return AddLean(op, p);
  AddGeneral(work, op, p);
}

void OwnSddmm::Flush() {
  general_.Flush(planner_);
  ties_.Flush(planner_);
  lean_.Flush(planner_);
  tiles_.Flush(planner_);
}

void OwnSddmm::AddGeneral(const Work& work, const Sddmm& op, SddmmProblem p) {
  const Matrix extremes = planner_.Bind(work, op.ties.extremes);
  p.rows = PartitionPattern(planner_.memory, *op.pattern, op.count, kSddmmPiece);
  p.vectorized = HaveVectorRows({p.a, p.b, extremes}, op.count, p.width);
  const int64_t vectors = p.width / VectorSize(p.vectorized, p.a.dtype);
  p.lanes = LanesFor(std::max(std::min(vectors, kSddmmLanes), vectors / kSddmmVectorsPerLane));
  if (op.ties.use != Ties::Use::kNone) {
    ties_.Add(p.a.dtype, {p, extremes}, p.rows.strands() * p.lanes);
  } else {
    general_.Add(p.a.dtype, p, p.rows.strands() * p.lanes);
  }
}

void OwnSddmm::AddLean(const Sddmm& op, const SddmmProblem& p) {
  const SparseRows rows = PartitionPattern(planner_.memory, *op.pattern, op.count, kSddmmPiece);
  const LeanSddmmProblem lean = {.rows = LeanRowsOf(rows),
                                 .lanes = LeanLanesFor(p.width),
                                 .vectors = static_cast<int>(p.width / VectorSize(true, p.a.dtype)),
                                 .a = LeanMatrixOf(p.a),
                                 .b = LeanMatrixOf(p.b),
                                 .c = p.c,
                                 .y = p.y,
                                 .y_stride = p.y_stride,
                                 .alpha = static_cast<float>(p.alpha),
                                 .beta = static_cast<float>(p.beta)};
  lean_.Add(p.a.dtype, lean, rows.strands() * lean.lanes);
}

void OwnSddmm::AddTiles(const Sddmm& op, const SddmmProblem& p) {
  const Pattern& pattern = *op.pattern;
  const SddmmMmaProblem tiled = {
      .pattern = TilesOf(planner_.memory, pattern, op.count),
      .offsets = planner_.memory.Constant<int64_t>(pattern.offset_buffer),
      .block_rows = pattern.block_rows,
      .block_cols = Divisor(pattern.block_cols),
      .width = static_cast<int>(p.width),
      .a = p.a,
      .b = p.b,
      .c = p.c,
      .y = p.y,
      .y_stride = p.y_stride,
      .alpha = static_cast<float>(p.alpha),
      .beta = static_cast<float>(p.beta)};
  tiles_.AddBlocks(p.a.dtype, tiled, tiled.pattern.blocks());
}

Candidates OwnSpmm::CandidatesFor(const Spmm& op, const SpmmProblem& p) {
  if (op.ties.use != Ties::Use::kNone) return Candidates(Method::kSpmmTies);
  if (p.reduce == Reduction::kMax || p.reduce == Reduction::kMin) {
    return Candidates(Method::kSpmmExtreme);
  }
  Candidates candidates(Method::kSpmm);
  const DType dtype = p.b.dtype;
  if (IsLeanDType(dtype) && IsVectorWidth(p.width, dtype, kWidestLeanSpmm) &&
      AreLeanMatrices({p.b, p.c, p.y}, op.count) &&
      IsLeanPattern(*op.pattern, op.count, p.width / VectorSize(true, dtype))) {
    candidates.Add(Method::kSpmmLean);
  }
  return candidates;
}

void OwnSpmm::Add(Method method, const Work& work, const Spmm& op, SpmmProblem p) {
  const DType dtype = p.b.dtype;
  const bool lean = method == Method::kSpmmLean;
  p.rows = PartitionPattern(planner_.memory, *op.pattern, op.count,
                            lean ? kLeanPiece : std::max(kMergedPiece, p.width));
  const int64_t partials = p.rows.piece_strands() * p.width;
  p.partials = planner_.memory.Temporary(partials * SizeOf(AccumulatorOf(dtype)));
  lean ? AddLean(p) : AddGeneral(method, work, op, p);
  (method == Method::kSpmmExtreme ? extreme_merges_ : merges_).Add(dtype, p, partials);
}

void OwnSpmm::Flush() {
  ties_.Flush(planner_);
  lean_.Flush(planner_);
  for (auto* kernel : {&general_, &merges_, &extremes_, &extreme_merges_}) kernel->Flush(planner_);
}

void OwnSpmm::AddGeneral(Method method, const Work& work, const Spmm& op, SpmmProblem p) {
  const DType dtype = p.b.dtype;
  const Matrix targets = planner_.Bind(work, op.ties.extremes);
  const Matrix factors = planner_.Bind(work, op.ties.factors);
  p.vectorized = HaveVectorRows({p.b, p.y, targets, factors}, op.count, p.width);
  const int64_t threads = p.rows.strands() * (p.width / VectorSize(p.vectorized, dtype));
  if (method == Method::kSpmmTies) return ties_.Add(dtype, {p, targets, factors}, threads);
  (method == Method::kSpmmExtreme ? extremes_ : general_).Add(dtype, p, threads);
}

void OwnSpmm::AddLean(const SpmmProblem& p) {
  const int64_t vectors = p.width / VectorSize(true, p.b.dtype);
  const LeanSpmmProblem lean = {.rows = LeanRowsOf(p.rows),
                                .vectors = Divisor(vectors),
                                .values = p.values,
                                .values_stride = p.values_stride,
                                .b = LeanMatrixOf(p.b),
                                .c = LeanMatrixOf(p.c),
                                .y = LeanMatrixOf(p.y),
                                .partials = static_cast<float*>(p.partials),
                                .alpha = static_cast<float>(p.alpha),
                                .beta = static_cast<float>(p.beta),
                                .mean = p.reduce == Reduction::kMean};
  lean_.Add(p.b.dtype, lean, p.rows.strands() * vectors);
}

}  // namespace matlane::kernels::cuda
