// Turns a stage's products into jobs whose units are tiles of the results, whole small products,
// or slices of the depth.

#include <cstring>
#include <map>
#include <tuple>

#include "base/allocator.h"
#include "kernels/cpu/gemm_epilogue.h"
#include "kernels/cpu/gemm_tile.h"
#include "kernels/cpu/gemm_tiling.h"
#include "kernels/cpu/jobs.h"
#include "kernels/cpu/long_sums.h"
#include "kernels/cpu/partial_sums.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/views.h"

namespace matlane::kernels::cpu {
namespace {

// Products of few rows with one large b are stacked into one, which reads b once.
constexpr int64_t kSmallestSharedB = 1 << 14;
constexpr int64_t kMostRowsToStack = 16;
constexpr int64_t kMostStackedRows = kSomeRows;
constexpr int64_t kStackedElements = kMostStackedRows * 1024;

// Products up to this size, with a b that fits the L1 cache, are not packed.
constexpr int64_t kLargestPlainSide = 128;
constexpr int64_t kLargestPlainBBytes = 32 << 10;

constexpr int64_t kManyGroupsPerThread = 8;
constexpr double kLongUnitNanoseconds = 1e6;

// Up to this depth, sums of products of 8-bit operands less their offsets fit in 32 bits.
constexpr int64_t kDeepestExactSum = INT32_MAX / (255 * 255);

template <typename T>
struct Scratch {
  TileScratch<T> tile;
  T sums[kTileElements];
  std::byte stacked_a[kStackedElements * sizeof(double)];
  double totals[kTileElements];
};

// The shortest runs that a tile's kernels sum before they add to its sums have kLinesAtOnce terms.
constexpr int64_t kDeepestPart = kLongestChain * kLinesAtOnce;

// Sets `whole.sums` by calls of multiply(part, its first term), for parts of the depth that are at
// most `step` long. False if one of them is.
template <typename T, typename MultiplyPart>
bool MultiplyInParts(const Tile<T>& whole, int64_t step, Scratch<T>& scratch,
                     MultiplyPart multiply) {
  LongSums<T> long_sums(whole.sums, whole.rows, whole.cols, scratch.totals);
  Tile<T> part = whole;
  part.rounded = {};
  for (int64_t first = 0; first < whole.depth; first += step) {
    part.depth = std::min(step, whole.depth - first);
    part.accumulate = first > 0;
    if (std::is_floating_point_v<T>) long_sums.MakeRoomFor(CeilDiv(part.depth, kLinesAtOnce));
    if (!multiply(part, first)) return false;
  }
  long_sums.Finish();
  return true;
}

// Multiply, for a tile of any depth.
template <typename T>
bool MultiplyDeep(const Tile<T>& tile, const Tile<T>* next, Scratch<T>& scratch, Worker& worker) {
  if (tile.depth <= kDeepestPart) return Multiply(tile, next, scratch.tile, worker);
  const bool done = MultiplyInParts(tile, kDeepestPart, scratch, [&](Tile<T> part, int64_t first) {
    part.a = tile.a.From(0, first);
    part.b = tile.b.From(0, first);
    return Multiply<T>(part, nullptr, scratch.tile, worker);
  });
  if constexpr (std::is_same_v<T, float>) {
    if (done && tile.rounded.data != nullptr) {
      Converters<T>().narrow(tile.sums, tile.rows, tile.cols, tile.rounded);
    }
  }
  return done;
}

DType ArithmeticOf(const GemmGroup& g) {
  if (g.y.dtype == DType::kFloat64 || g.y.dtype == DType::kInt32) return g.y.dtype;
  const bool integers = !IsFloat(g.a.dtype) && !IsFloat(g.b.dtype);
  return integers && g.k <= kDeepestExactSum ? DType::kInt32 : DType::kFloat32;
}

template <typename Visitor>
auto VisitArithmetic(const GemmGroup& g, Visitor visitor) {
  const DType dtype = ArithmeticOf(g);
  if (dtype == DType::kFloat64) return visitor(double{});
  return dtype == DType::kFloat32 ? visitor(float{}) : visitor(int32_t{});
}

Operand OperandOf(const MatrixView& view, int64_t member, bool along_depth, bool by_rows,
                  int32_t offset) {
  const Source lines = {view.data, view.dtype, by_rows ? view.row_stride : view.col_stride};
  return {along_depth, lines.From(0, member * view.batch_stride), offset};
}

Operand LeftOf(const GemmGroup& g, int64_t member) {
  const bool by_rows = g.a.col_stride == 1;
  return OperandOf(g.a, member, by_rows, by_rows, g.offset_a);
}

Operand RightOf(const GemmGroup& g, int64_t member) {
  const bool by_rows = g.b.col_stride == 1 && !(g.n == 1 && g.b.row_stride == 1);
  return OperandOf(g.b, member, !by_rows, by_rows, g.offset_b);
}

// A tile of a wide result lies in several huge pages, whose first faults together would hold off a
// pause for longer than the arithmetic does. False if the job was cancelled.
bool FaultIn(const Sink& y, int64_t rows, Worker& worker) {
  const int64_t stride = y.stride * SizeOf(y.dtype);
  if (rows == 1 || rows * stride <= int64_t{kHugePage}) return true;
  return ForEachSlice(rows, CeilDiv(kHugePage, stride), y.stride, worker,
                      [&](int64_t row, int64_t) { *static_cast<char*>(y.From(row).data) = 0; });
}

// An activation over a whole tile can take milliseconds. False if the job was cancelled.
template <typename T>
bool FinishInSlices(const GemmGroup& g, const Region& region, Rows<T> sums, Worker& worker) {
  constexpr int64_t kSlice = 1 << 15;
  if (region.rows * region.cols <= kSlice) {
    Finish(g, region, sums);
    return worker.Continue(region.rows * region.cols);
  }
  for (int64_t j = 0; j < region.cols; j += kSlice) {
    const int64_t cols = std::min(kSlice, region.cols - j);
    if (!ForEachSlice(region.rows, kSlice / cols, cols, worker, [&](int64_t i, int64_t rows) {
          Finish(g, {region.member, region.row + i, region.col + j, rows, cols}, sums.From(i, j));
        })) {
      return false;
    }
  }
  return true;
}

template <typename T>
void RunTiles(const GemmGroup& g, const Tiling& tiling, int64_t begin, int64_t end,
              Worker& worker) {
  auto& scratch = worker.Scratch<Scratch<T>>();
  // Prefetching for a shorter tile would cost more than it saves.
  constexpr double kShortestPrefetchedNanoseconds = 3e3;
  const double tile_nanoseconds = tiling.nanoseconds() / (g.count * tiling.tiles());
  const bool only_rounds = std::is_same_v<T, float> && IsHalf(g.y.dtype) && !ChangesSums(g);
  const auto tile_of = [&](const Region& region) {
    const Sink y = ResultAt(g, region);
    return Tile<T>{.rows = region.rows,
                   .cols = region.cols,
                   .depth = g.k,
                   .a = LeftOf(g, region.member).From(region.row, 0),
                   .b = RightOf(g, region.member).From(region.col, 0),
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
      T* copy = worker.Scratch<Scratch<T>>().sums;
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
                          .sums = {sums->ArrayFor(slice), g.n}};
    if (!MultiplyDeep<T>(tile, nullptr, worker.Scratch<Scratch<T>>(), worker)) return;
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
    return {g.count, g.count * NanosecondsFor(g.m, g.n, g.k), run, {work}};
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

// Products that differ only in their rows of a and in their epilogues.
struct Stack {
  struct Layer {
    const GemmGroup* group;
    int64_t member;
  };
  std::vector<Layer> layers;
  int64_t rows = 0;
  absl::InlinedVector<const Work*, 1> works;
};

bool MayStack(const GemmGroup& g) {
  return g.m <= kMostRowsToStack && g.n * g.k >= kSmallestSharedB && g.a.col_stride == 1 &&
         (g.count == 1 || g.b.batch_stride == 0);
}

auto StackKeyOf(const GemmGroup& g) {
  return std::tuple(g.b.data, g.b.dtype, g.b.row_stride, g.b.col_stride, g.offset_b, g.n, g.k,
                    g.a.dtype, g.offset_a, ArithmeticOf(g));
}

void CopyStackedRows(const Stack& stack, int64_t first_term, int64_t depth, Sink to) {
  for (const Stack::Layer& layer : stack.layers) {
    const Source from = LeftOf(*layer.group, layer.member).lines;
    for (int64_t i = 0; i < layer.group->m; ++i, to = to.From(1)) {
      std::memcpy(to.data, from.From(i, first_term).data, depth * SizeOf(to.dtype));
    }
  }
}

// A unit is `tile_cols` columns of the whole stack.
template <typename T>
void RunStack(const Stack& stack, int64_t tile_cols, int64_t begin, int64_t end, Worker& worker) {
  auto& scratch = worker.Scratch<Scratch<T>>();
  const GemmGroup& g = *stack.layers[0].group;
  const int64_t most_depth =
      std::min(kStackedElements / stack.rows / kMaxBlockDepth * kMaxBlockDepth, kDeepestPart);
  for (int64_t col = begin * tile_cols; col < std::min(end * tile_cols, g.n); col += tile_cols) {
    const int64_t cols = std::min(tile_cols, g.n - col);
    Rows<T> sums = {scratch.sums, cols};
    const auto multiply = [&](Tile<T> part, int64_t first) {
      CopyStackedRows(stack, first, part.depth, {scratch.stacked_a, g.a.dtype, part.depth});
      part.a = {true, {scratch.stacked_a, g.a.dtype, part.depth}, g.offset_a};
      part.b = RightOf(g, 0).From(col, first);
      return Multiply<T>(part, nullptr, scratch.tile, worker);
    };
    const Tile<T> whole = {.rows = stack.rows, .cols = cols, .depth = g.k, .sums = sums};
    if (!MultiplyInParts(whole, most_depth, scratch, multiply)) return;
    for (const Stack::Layer& layer : stack.layers) {
      const Region region = {layer.member, 0, col, layer.group->m, cols};
      if (!FinishInSlices(*layer.group, region, sums, worker)) return;
      sums = sums.From(layer.group->m);
    }
  }
}

Job JobFor(Stack stack, int threads) {
  const GemmGroup& g = *stack.layers[0].group;
  if (stack.layers.size() == 1 && g.count == 1) return JobFor(g, stack.works[0], threads);
  const int64_t tiles = CeilDiv(CeilDiv(g.n, WidestTile(stack.rows)), threads) * threads;
  const int64_t tile_cols = CeilDiv(CeilDiv(g.n, tiles), kColMultiple) * kColMultiple;
  Job job = {CeilDiv(g.n, tile_cols), NanosecondsFor(stack.rows, g.n, g.k), {}, stack.works};
  const auto run = VisitArithmetic(g, []<typename T>(T) { return &RunStack<T>; });
  job.run = std::bind_front(run, std::move(stack), tile_cols);
  return job;
}

}  // namespace

std::vector<Job> MakeGemmJobs(std::span<const Task<Gemm>> tasks, int threads) {
  std::vector<Job> jobs;
  jobs.reserve(tasks.size());
  std::map<decltype(StackKeyOf({})), Stack> stacks;
  for (const Task<Gemm>& task : tasks) {
    // With many groups, the threads have enough to share even if each group is in a few long
    // pieces.
    const bool many = std::ssize(task.primitive->groups) >= kManyGroupsPerThread * threads;
    for (const GemmGroup& g : task.primitive->groups) {
      if (g.count == 0 || g.m == 0 || g.n == 0) continue;
      // A stack's height decides the order of its sums.
      if (task.work->reproducible || !MayStack(g)) {
        jobs.push_back(JobFor(g, task.work, threads, many ? kLongUnitNanoseconds : 0));
        continue;
      }
      Stack& stack = stacks[StackKeyOf(g)];
      for (int64_t member = 0; member < g.count; ++member) {
        if (stack.rows + g.m > kMostStackedRows)
          jobs.push_back(JobFor(std::exchange(stack, {}), threads));
        stack.layers.push_back({&g, member});
        stack.rows += g.m;
        if (stack.works.empty() || stack.works.back() != task.work)
          stack.works.push_back(task.work);
      }
    }
  }
  for (auto& entry : stacks) jobs.push_back(JobFor(std::move(entry.second), threads));
  return jobs;
}

}  // namespace matlane::kernels::cpu
