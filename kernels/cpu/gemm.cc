// Turns a stage's products into jobs whose units are tiles of the results, whole small products,
// or slices of the depth. Those that share b go to gemm_stack.h.

#include <map>

#include "kernels/cpu/gemm_stack.h"
#include "kernels/cpu/gemm_steps.h"
#include "kernels/cpu/jobs.h"
#include "kernels/cpu/partial_sums.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/views.h"

namespace matlane::kernels::cpu {
namespace {

// Products up to this size, with a b that fits the L1 cache, are not packed.
constexpr int64_t kLargestPlainSide = 128;
constexpr int64_t kLargestPlainBBytes = 32 << 10;

constexpr int64_t kManyGroupsPerThread = 8;
constexpr double kLongUnitNanoseconds = 1e6;

// Multiply, for a tile of any depth.
template <typename T>
bool MultiplyDeep(const Tile<T>& tile, const Tile<T>* next, GemmScratch<T>& scratch,
                  Worker& worker) {
  if (tile.depth <= kDeepestPart) return MultiplyPart(tile, next, scratch, worker);
  const bool done = MultiplyInParts(tile, kDeepestPart, scratch, [&](Tile<T> part, int64_t first) {
    part.a = tile.a.From(0, first);
    return MultiplyPart<T>(part, nullptr, scratch, worker);
  });
  if constexpr (std::is_same_v<T, float>) {
    if (done && tile.rounded.data != nullptr) {
      Converters<T>().narrow(tile.sums, tile.rows, tile.cols, tile.rounded);
    }
  }
  return done;
}

template <typename T>
void RunTiles(const GemmGroup& g, const Tiling& tiling, int64_t begin, int64_t end,
              Worker& worker) {
  auto& scratch = worker.Scratch<GemmScratch<T>>();
  // Prefetching for a shorter tile would cost more than it saves.
  constexpr double kShortestPrefetchedNanoseconds = 3e3;
  const double tile_nanoseconds = tiling.nanoseconds() / (g.count * tiling.tiles());
  const bool only_rounds = std::is_same_v<T, float> && IsHalf(g.y.dtype) && !ChangesSums(g);
  const PackedPanels panels = PanelsOf(g);
  const auto tile_of = [&](const Region& region) {
    const Sink y = ResultAt(g, region);
    return Tile<T>{.rows = region.rows,
                   .cols = region.cols,
                   .depth = g.k,
                   .a = LeftOf(g, region.member).From(region.row, 0),
                   .b = RightOf(g, region.member).From(region.col, 0),
                   .panels = panels.From(region.col, 0),
                   .sums = y.dtype == kDTypeOf<T> ? Rows<T>{static_cast<T*>(y.data), y.stride}
                                                  : Rows<T>{scratch.sums, region.cols},
                   .rounded = only_rounds ? y : Sink()};
  };
  for (int64_t unit = begin; unit < end; ++unit) {
    const Region region = tiling.At(unit);
    const Tile<T> tile = tile_of(region);
    const bool last = unit + 1 == end || tile_nanoseconds < kShortestPrefetchedNanoseconds;
    const Tile<T> next = last ? Tile<T>() : tile_of(tiling.At(unit + 1));
    if (!FaultIn(ResultAt(g, region), region.rows, worker) ||
        !MultiplyDeep(tile, last ? nullptr : &next, scratch, worker) ||
        (!only_rounds && !FinishInSlices(g, region, tile.sums, worker))) {
      return;
    }
  }
}

// Whether each member is one block that the kernel can take as it lies, but for a transposed a.
bool IsOnePlainBlock(const GemmGroup& g) {
  return g.a.dtype == g.y.dtype && g.b.dtype == g.y.dtype && !IsHalf(g.y.dtype) &&
         g.b.col_stride == 1 && g.n > 1 && std::max({g.m, g.n, g.k}) <= kLargestPlainSide &&
         g.n * g.k * SizeOf(g.b.dtype) <= kLargestPlainBBytes;
}

// What RunTiles does, without the decisions that cost as much as a small product.
template <typename T>
void RunPlainBlocks(const GemmGroup& g, int64_t begin, int64_t end, Worker& worker) {
  const auto& kernels = std::get<GemmKernels<T>>(AllGemmKernels());
  const bool transposes = g.a.col_stride != 1 && g.k > 0;
  const bool finishes = ChangesSums(g);
  const int64_t count = transposes || finishes ? 1 : end - begin;
  SmallProducts<T> products = {
      count, g.m, g.n, g.k, {}, {}, {}, g.a.batch_stride, g.b.batch_stride, g.y.batch_stride};
  for (int64_t member = begin; member < end; member += count) {
    products.a = MemberOf<T>(g.a, member);
    products.b = MemberOf<T>(g.b, member);
    products.y = {static_cast<T*>(g.y.data) + member * g.y.batch_stride, g.y.row_stride};
    if (transposes) {
      T* copy = worker.Scratch<GemmScratch<T>>().sums;
      Transpose(LeftOf(g, member).lines, g.k, g.m, {copy, kDTypeOf<T>, g.k});
      products.a = {copy, g.k};
    }
    kernels.multiply_small(products);
    if (finishes && !FinishInSlices(g, {member, 0, 0, g.m, g.n}, products.y, worker)) return;
  }
}

// A unit is a slice of the depth of the group's one product.
template <typename T>
void RunSlices(const GemmGroup& g, const std::shared_ptr<PartialSums<T>>& sums, int64_t begin,
               int64_t end, Worker& worker) {
  for (int64_t slice = begin; slice < end; ++slice) {
    const int64_t first = g.k * slice / sums->slices();
    const Tile<T> tile = {.rows = g.m,
                          .cols = g.n,
                          .depth = g.k * (slice + 1) / sums->slices() - first,
                          .a = LeftOf(g, 0).From(0, first),
                          .b = RightOf(g, 0).From(0, first),
                          .panels = PanelsOf(g).From(0, first),
                          .sums = {sums->ArrayFor(slice), g.n}};
    if (!MultiplyDeep<T>(tile, nullptr, worker.Scratch<GemmScratch<T>>(), worker)) return;
    if (const auto total = sums->Filled()) {
      FinishInSlices(g, {0, 0, 0, g.m, g.n}, Rows<T>{total.get(), g.n}, worker);
    }
  }
}

template <typename T>
Job SlicedJob(const GemmGroup& g, const Work* work, int64_t slices) {
  const auto sums = std::make_shared<PartialSums<T>>(slices, g.m * g.n);
  return {slices,
          NanosecondsFor(g.m, g.n, g.k),
          std::bind_front(RunSlices<T>, std::cref(g), sums),
          {work}};
}

// Into how many slices to cut the depth, if any. Threads that share out the rows of b, and not its
// columns, each read one stretch of memory.
int64_t SlicesFor(const GemmGroup& g, int threads) {
  constexpr int64_t kSlicesPerThread = 2;
  // At this depth for each row of the result, adding up the slices takes next to no time.
  constexpr int64_t kTermsPerRow = 32;
  if (g.count > 1 || threads == 1 || RightOf(g, 0).along_depth) return 0;
  // Columns of a packed b are one stretch too, if there are enough of them to share out.
  if (PanelsOf(g).rows.data != nullptr && g.m > 1 &&
      g.n >= kSlicesPerThread * threads * kColMultiple)
    return 0;
  const auto worthwhile =
      static_cast<int64_t>(NanosecondsFor(g.m, g.n, g.k) / kShortestTileNanoseconds);
  const int64_t slices =
      std::min({kSlicesPerThread * threads, worthwhile, g.k / (kTermsPerRow * g.m),
                PartialSums<float>::kCapacity / (g.m * g.n)});
  return ArithmeticOf(g) == DType::kInt32 ? 0 : slices / threads * threads;
}

// Tiles are joined into units of up to `unit_nanoseconds`, within which each prefetches the next.
Job JobFor(const GemmGroup& g, const Work* work, int threads, double unit_nanoseconds = 0) {
  if (IsOnePlainBlock(g)) {
    const auto run = [&g](int64_t begin, int64_t end, Worker& worker) {
      (g.y.dtype == DType::kFloat64 ? RunPlainBlocks<double> : RunPlainBlocks<float>)(g, begin, end,
                                                                                      worker);
    };
    return Streaming({g.count, g.count * NanosecondsFor(g.m, g.n, g.k), run, {work}});
  }
  if (const int64_t slices = SlicesFor(g, threads); slices > 0) {
    return (g.y.dtype == DType::kFloat64 ? SlicedJob<double> : SlicedJob<float>)(g, work, slices);
  }
  const Tiling tiling(g.count, g.m, g.n, g.k, threads);
  const auto run = VisitArithmetic(g, []<typename T>(T) { return &RunTiles<T>; });
  const int64_t tiles = g.count * tiling.tiles();
  const auto per_unit = static_cast<int64_t>(
      std::clamp<double>(unit_nanoseconds * tiles / tiling.nanoseconds(), 1, tiles));
  return {CeilDiv(tiles, per_unit),
          tiling.nanoseconds(),
          [=, &g](int64_t begin, int64_t end, Worker& worker) {
            run(g, tiling, begin * per_unit, std::min(end * per_unit, tiles), worker);
          },
          {work}};
}

}  // namespace

std::vector<Job> MakeGemmJobs(std::span<const Task<Gemm>> tasks, int threads) {
  std::vector<Job> jobs;
  jobs.reserve(tasks.size());
  std::map<Stack::Key, Stack> stacks;
  for (const Task<Gemm>& task : tasks) {
    if (task.work->cancelled()) continue;
    // With many groups, the threads have enough to share even if each group is in a few long
    // pieces.
    const bool many = std::ssize(task.primitive->groups) >= kManyGroupsPerThread * threads;
    for (const GemmGroup& g : task.primitive->groups) {
      if (g.count == 0 || g.m == 0 || g.n == 0) continue;
      // A stack's height decides the order of its sums.
      if (task.work->reproducible || !Stack::Accepts(g)) {
        jobs.push_back(JobFor(g, task.work, threads, many ? kLongUnitNanoseconds : 0));
      } else {
        stacks[Stack::KeyOf(g)].Add(g, task.work);
      }
    }
  }
  for (auto& entry : stacks) {
    Stack& stack = entry.second;
    const GemmGroup& g = stack.first();
    jobs.push_back(stack.rows() == g.m ? JobFor(g, stack.works()[0], threads)
                                       : MakeJob(std::move(stack), threads));
  }
  return jobs;
}

}  // namespace matlane::kernels::cpu
