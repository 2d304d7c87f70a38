// Turns a stage's products into jobs whose units are tiles of the results.

#include <cstring>
#include <map>
#include <tuple>

#include "kernels/cpu/gemm_epilogue.h"
#include "kernels/cpu/gemm_tile.h"
#include "kernels/cpu/jobs.h"
#include "kernels/cpu/views.h"

namespace matlane::kernels::cpu {
namespace {

constexpr int64_t kTileElements = kTileSide * kTileSide;
// Tiles are whole cache lines wide, and whole register tiles in both directions.
constexpr int64_t kRowMultiple = 6;
constexpr int64_t kColMultiple = 32;
// A tile that takes less is not worth splitting for another thread.
constexpr double kShortestTileNanoseconds = 30e3;

// Products of few rows with one large b are stacked into one, which reads b once.
constexpr int64_t kSmallestSharedB = 1 << 14;
constexpr int64_t kMostRowsToStack = 16;
constexpr int64_t kMostStackedRows = kSomeRows;
constexpr int64_t kStackedDepth = 512;

// Operands up to this size share the L1 cache without being packed.
constexpr int64_t kLargestPlainSide = 64;

// Up to this depth, sums of products of 8-bit operands less their offsets fit in 32 bits.
constexpr int64_t kDeepestExactSum = INT32_MAX / (255 * 255);

template <typename T>
struct Scratch {
  TileScratch<T> tile;
  T sums[kTileElements];
  std::byte stacked_a[kMostStackedRows * kStackedDepth * sizeof(double)];
};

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

double NanosecondsFor(int64_t rows, int64_t cols, int64_t depth) {
  constexpr double kPerTile = 40;
  constexpr double kPerTerm = 0.025;
  constexpr double kPerElement = 0.15;
  return kPerTile + kPerTerm * rows * cols * depth +
         kPerElement * (1.0 * (rows + cols) * depth + 1.0 * rows * cols);
}

int64_t WidestTile(int64_t rows) { return kTileElements / rows / kColMultiple * kColMultiple; }

// How a result is cut: into the largest equal tiles that give each thread the same amount.
class Tiling {
 public:
  Tiling(int64_t count, int64_t m, int64_t n, int64_t k, int threads)
      : m_(m), n_(n), rows_(m), cols_(n) {
    nanoseconds_ = count * NanosecondsFor(m, n, k);
    if (m * n <= kTileElements && NanosecondsFor(m, n, k) < kShortestTileNanoseconds) return;
    int64_t down = CeilDiv(m, kTileSide);
    int64_t across = CeilDiv(n, m <= kSomeRows ? WidestTile(m) : kTileSide);
    for (;; rows_ > cols_ ? ++down : ++across) {
      rows_ = std::min({CeilDiv(CeilDiv(m, down), kRowMultiple) * kRowMultiple, m, kTileSide});
      cols_ = std::min(CeilDiv(CeilDiv(n, across), kColMultiple) * kColMultiple, n);
      down_ = CeilDiv(m, rows_);
      across_ = CeilDiv(n, cols_);
      const bool even =
          count * tiles() % threads == 0 || count * tiles() >= kEnoughPerThread * threads;
      const bool smallest = std::max(rows_, cols_) <= kColMultiple ||
                            NanosecondsFor(rows_, cols_, k) < 2 * kShortestTileNanoseconds;
      if (even || smallest) return;
    }
  }

  // Per member.
  int64_t tiles() const { return down_ * across_; }
  double nanoseconds() const { return nanoseconds_; }

  Region At(int64_t unit) const {
    if (tiles() == 1) return {unit, 0, 0, m_, n_};
    const int64_t row = unit % tiles() / across_ * rows_;
    const int64_t col = unit % across_ * cols_;
    return {unit / tiles(), row, col, std::min(rows_, m_ - row), std::min(cols_, n_ - col)};
  }

 private:
  // With so many tiles, one more or less matters little.
  static constexpr int kEnoughPerThread = 6;

  int64_t m_;
  int64_t n_;
  int64_t rows_;
  int64_t cols_;
  int64_t down_ = 1;
  int64_t across_ = 1;
  double nanoseconds_;
};

// A tile of a wide result lies in several huge pages, whose first faults together would hold off a
// pause for longer than the arithmetic does. False if the job was cancelled.
template <typename T>
bool FaultIn(const Rows<T>& sums, int64_t rows, Worker& worker) {
  constexpr int64_t kHugePageElements = (2 << 20) / sizeof(T);
  if (rows * sums.stride <= kHugePageElements) return true;
  return ForEachSlice(rows, CeilDiv(kHugePageElements, sums.stride), sums.stride, worker,
                      [&](int64_t row, int64_t) { sums.data[row * sums.stride] = 0; });
}

template <typename T>
void RunTiles(const GemmGroup& g, const Tiling& tiling, int64_t begin, int64_t end,
              Worker& worker) {
  auto& scratch = worker.Scratch<Scratch<T>>();
  for (int64_t unit = begin; unit < end; ++unit) {
    const Region region = tiling.At(unit);
    const Rows<T> sums = g.y.dtype == kDTypeOf<T>
                             ? Rows<T>{static_cast<T*>(ResultAt(g, region).data), g.y.row_stride}
                             : Rows<T>{scratch.sums, region.cols};
    const Tile<T> tile = {region.rows,
                          region.cols,
                          g.k,
                          LeftOf(g, region.member).From(region.row, 0),
                          RightOf(g, region.member).From(region.col, 0),
                          sums};
    if (!FaultIn(sums, region.rows, worker) || !Multiply(tile, scratch.tile, worker)) return;
    Finish(g, region, sums);
  }
}

// Whether each member is one block that the kernel can take as it lies.
bool IsOnePlainBlock(const GemmGroup& g) {
  return g.a.dtype == g.y.dtype && g.b.dtype == g.y.dtype && !IsHalf(g.y.dtype) &&
         g.b.col_stride == 1 && g.n > 1 && std::max({g.m, g.n, g.k}) <= kLargestPlainSide;
}

// The same sums as RunTiles gives, without the decisions that cost as much as a small product.
template <typename T>
void RunPlainBlocks(const GemmGroup& g, int64_t begin, int64_t end, Worker& /*worker*/) {
  const auto& kernels = std::get<GemmKernels<T>>(AllGemmKernels());
  BlockProduct<T> block = {g.m, g.n, g.k, nullptr, g.a.row_stride, g.a.col_stride};
  block.b_panel_stride = kernels.panel_width;
  const bool finish = ChangesSums(g);
  for (int64_t member = begin; member < end; ++member) {
    block.a = MemberOf<T>(g.a, member).data;
    block.b = MemberOf<T>(g.b, member);
    block.y = {static_cast<T*>(g.y.data) + member * g.y.batch_stride, g.y.row_stride};
    kernels.multiply(block);
    if (finish) Finish(g, {member, 0, 0, g.m, g.n}, block.y);
  }
}

Job JobFor(const GemmGroup& g, const Work* work, int threads) {
  if (IsOnePlainBlock(g)) {
    const auto run = [&g](int64_t begin, int64_t end, Worker& worker) {
      (g.y.dtype == DType::kFloat64 ? RunPlainBlocks<double> : RunPlainBlocks<float>)(g, begin, end,
                                                                                      worker);
    };
    return {g.count, g.count * NanosecondsFor(g.m, g.n, g.k), run, {work}};
  }
  const Tiling tiling(g.count, g.m, g.n, g.k, threads);
  const auto run = VisitArithmetic(g, []<typename T>(T) { return &RunTiles<T>; });
  return {g.count * tiling.tiles(),
          tiling.nanoseconds(),
          std::bind_front(run, std::cref(g), tiling),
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
  for (int64_t col = begin * tile_cols; col < std::min(end * tile_cols, g.n); col += tile_cols) {
    const int64_t cols = std::min(tile_cols, g.n - col);
    Rows<T> sums = {scratch.sums, cols};
    for (int64_t l = 0; l < g.k; l += kStackedDepth) {
      const int64_t depth = std::min(kStackedDepth, g.k - l);
      CopyStackedRows(stack, l, depth, {scratch.stacked_a, g.a.dtype, depth});
      const Operand a = {true, {scratch.stacked_a, g.a.dtype, depth}, g.offset_a};
      const Tile<T> tile = {stack.rows, cols, depth, a, RightOf(g, 0).From(col, l), sums, l > 0};
      if (!Multiply(tile, scratch.tile, worker)) return;
    }
    for (const Stack::Layer& layer : stack.layers) {
      Finish(*layer.group, {layer.member, 0, col, layer.group->m, cols}, sums);
      sums = sums.From(layer.group->m);
    }
  }
}

Job JobFor(Stack stack, int threads) {
  const GemmGroup& g = *stack.layers[0].group;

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
    for (const GemmGroup& g : task.primitive->groups) {
      if (g.count == 0 || g.m == 0 || g.n == 0) continue;
      // A stack's height decides the order of its sums.
      if (task.work->reproducible || !MayStack(g)) {
        jobs.push_back(JobFor(g, task.work, threads));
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
