#include "kernels/cpu/gemm_stack.h"

#include <functional>
#include <utility>

#include "kernels/cpu/gemm_steps.h"

namespace matlane::kernels::cpu {
namespace {

// A smaller b stays in the cache from one product to the next.
constexpr int64_t kSmallestSharedB = 1 << 14;
// A taller product repays reading b by itself, and a stack would only add copies of its a and y.
// The same goes for an a that is larger than b.
constexpr int64_t kMostRowsToStack = 255;

// How much of the depth to copy at once, so that the copy stays in the L2 cache.
int64_t PartDepth(int64_t rows, int64_t depth, DType dtype) {
  constexpr int64_t kMultiple = 64;
  constexpr int64_t kShallowest = 3 * kMultiple;
  static_assert(kTileSide * UnaliasedStride(kShallowest, sizeof(double)) * sizeof(double) <=
                GemmScratch<double>::kStackedBytes);
  const int64_t most = std::clamp(LeftBytes() / SizeOf(dtype) / rows / kMultiple * kMultiple,
                                  kShallowest, kDeepestPart);
  return CeilDiv(CeilDiv(depth, CeilDiv(depth, most)), kMultiple) * kMultiple;
}

// False if the job was cancelled.
template <typename T>
bool RunTile(const Stack& stack, const Region& region, Worker& worker) {
  auto& scratch = worker.Scratch<GemmScratch<T>>();
  const GemmGroup& shared = stack.first();
  const DType dtype = shared.a.dtype;
  const Tile<T> whole = {.rows = region.rows,
                         .cols = region.cols,
                         .depth = shared.k,
                         .b = RightOf(shared, 0).From(region.col, 0),
                         .panels = PanelsOf(shared).From(region.col, 0),
                         .sums = {scratch.sums, region.cols}};
  const auto multiply = [&](Tile<T> part, int64_t first) {
    const Sink a = {scratch.stacked_a, dtype, UnaliasedStride(part.depth, SizeOf(dtype))};
    part.a = {true, {a.data, dtype, a.stride}, shared.offset_a};
    const auto copy = [&](const GemmGroup& g, const Region& own, int64_t row) {
      CopyOriented(LeftOf(g, own.member).From(own.row, first), own.rows, part.depth,
                   /*along_depth=*/true, a.From(row));
      return worker.Continue(own.rows * part.depth);
    };
    return stack.ForEachMember(region, copy) && MultiplyPart<T>(part, nullptr, scratch, worker);
  };
  const auto finish = [&](const GemmGroup& g, const Region& own, int64_t row) {
    return FaultIn(ResultAt(g, own), own.rows, worker) &&
           FinishInSlices(g, own, whole.sums.From(row), worker);
  };
  return MultiplyInParts(whole, PartDepth(region.rows, shared.k, dtype), scratch, multiply) &&
         stack.ForEachMember(region, finish);
}

template <typename T>
void RunTiles(const Stack& stack, const Tiling& tiling, int64_t begin, int64_t end,
              Worker& worker) {
  for (int64_t unit = begin; unit < end; ++unit) {
    if (!RunTile<T>(stack, tiling.At(unit), worker)) return;
  }
}

}  // namespace

bool Stack::Accepts(const GemmGroup& g) {
  return g.m <= std::min(kMostRowsToStack, g.n) && g.n * g.k >= kSmallestSharedB &&
         (g.count == 1 || g.b.batch_stride == 0);
}

Stack::Key Stack::KeyOf(const GemmGroup& g) {
  return {RightOf(g, 0).lines.data,
          g.b.dtype,
          g.b.row_stride,
          g.b.col_stride,
          g.offset_b,
          g.n,
          g.k,
          g.a.dtype,
          g.offset_a,
          ArithmeticOf(g)};
}

void Stack::Add(const GemmGroup& g, const Work* work) {
  rows_ += g.count * g.m;
  layers_.push_back({&g, rows_});
  if (works_.empty() || works_.back() != work) works_.push_back(work);
}

Job MakeJob(Stack stack, int threads) {
  const GemmGroup& g = stack.first();
  const Tiling tiling(1, stack.rows(), g.n, g.k, threads);
  Job job = {tiling.tiles(), tiling.nanoseconds(), {}, stack.works()};
  const auto run = VisitArithmetic(g, []<typename T>(T) { return &RunTiles<T>; });
  job.run = std::bind_front(run, std::move(stack), tiling);
  return job;
}

}  // namespace matlane::kernels::cpu
