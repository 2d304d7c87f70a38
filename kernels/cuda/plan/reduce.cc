#include <array>

#include "kernels/cuda/device/reduce_problems.h"
#include "kernels/cuda/plan/levels.h"

namespace matlane::kernels::cuda {
namespace {

// A team has no more lanes than can each make this many loads.
constexpr int64_t kUsualLoadsPerLane = 2;
// Tiles are sorted again while that drops at least three quarters. Otherwise they are merged.
constexpr int64_t kMostKeptForAnotherSort = kSortedPerBlock / 4;

// The arrays of one Reduce's levels, in turn.
class LevelArrays {
 public:
  LevelArrays(BatchMemory& memory, const Task<Reduce>& task)
      : memory_(memory), op_(*task.primitive), work_(*task.work) {
    const bool smallest = op_.kind == Reduce::Kind::kSmallest;
    level_ = {.y = memory.Bind(work_, op_.x),
              .ranking = Ranking::Of(op_.dtype, smallest, !op_.indices.present())};
  }

  // What the next level reads.
  const void* input() const { return level_.y; }

  // A level that reads what the one before wrote, and writes `count` elements or the results.
  Level Next(DType from, DType to, int64_t count, bool last) {
    level_.dtype = from;
    level_.x = level_.y;
    level_.x_indices = level_.y_indices;
    // Levels only shrink, so two arrays serve them all.
    std::swap(temporaries_[0], temporaries_[1]);
    Arrays& spare = temporaries_[0];
    if (last) {
      spare = {memory_.Bind(work_, op_.y), memory_.Bind(work_, op_.indices)};
    } else if (spare.elements == nullptr) {
      spare.elements = memory_.Temporary(count * SizeOf(to));
      if (op_.indices.present()) spare.indices = memory_.Temporary(count * sizeof(int64_t));
    }
    level_.y = spare.elements;
    level_.y_indices = static_cast<int64_t*>(spare.indices);
    return level_;
  }

 private:
  struct Arrays {
    void* elements = nullptr;
    void* indices = nullptr;
  };

  BatchMemory& memory_;
  const Reduce& op_;
  const Work& work_;
  Level level_;
  std::array<Arrays, 2> temporaries_;
};

void AddReduction(const Reduce& op, LevelArrays arrays, LevelQueues<ReduceProblem>& queues) {
  const bool sums = op.kind == Reduce::Kind::kSum;
  const DType arithmetic = IsFloat(op.dtype) ? AccumulatorOf(op.dtype) : DType::kInt64;
  const DType between = sums ? arithmetic : op.dtype;
  ReduceProblem p = {.outer = op.outer, .length = op.length, .inner = op.inner};
  for (size_t level = 0; level == 0 || p.parts > 1; ++level) {
    if (level > 0) p.length = p.parts;
    const DType dtype = level == 0 ? op.dtype : between;
    p.vectorized = p.inner == 1 && (p.outer == 1 || FillsVectors(p.length, dtype)) &&
                   IsAligned(arrays.input());
    const int64_t loads = CeilDiv(p.length, VectorSize(p.vectorized, dtype));
    p.lanes = p.inner == 1 ? LanesFor(loads / kUsualLoadsPerLane) : 1;
    p.parts = std::max<int64_t>(CeilDiv(loads, p.lanes * kLoadsPerThread), 1);
    const bool last = p.parts == 1;
    p.y_dtype = last && IsFloat(op.dtype) ? op.dtype : between;
    p.scale = last ? op.scale : 1;
    p.level = arrays.Next(dtype, between, p.teams(), last);
    queues[level].Add(sums ? arithmetic : DType::kUInt8, p, p.teams() * p.lanes);
  }
}

void AddSelection(const Reduce& op, LevelArrays arrays, LevelQueues<SelectProblem>& tiles,
                  LevelQueues<SelectProblem>& merges) {
  SelectProblem p = {.rows = op.outer, .length = op.length};
  // Gives whether that was the last level.
  const auto add = [&](KernelQueue<SelectProblem>& queue, int64_t span, int64_t threads) {
    p.span = span;
    p.keep = std::min(op.k, span);
    const bool last = p.spans() == 1;
    p.level = arrays.Next(op.dtype, op.dtype, p.rows * p.kept(), last);
    queue.Add(DType::kUInt8, p, threads);
    p.length = p.kept();
    return last;
  };
  for (size_t level = 0; level == 0 || op.k <= kMostKeptForAnotherSort; ++level) {
    const auto span =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min<int64_t>(p.length, kSortedPerBlock)));
    const int64_t blocks = CeilDiv(p.rows * CeilDiv(p.length, span), kSortedPerBlock / span);
    if (add(tiles[level], span, blocks * kBlockThreads)) return;
  }
  for (size_t level = 0; !add(merges[level], 2 * p.keep, p.rows * p.length); ++level) {
  }
}

}  // namespace

void PlanStage(Planner& planner, std::span<const Task<Reduce>> tasks) {
  LevelQueues<ReduceProblem> sums(Method::kSum, LaunchSum);
  LevelQueues<ReduceProblem> extremes(Method::kExtreme, LaunchExtreme);
  LevelQueues<SelectProblem> tiles(Method::kTopKTiles, LaunchTopKTiles);
  LevelQueues<SelectProblem> merges(Method::kTopKMerge, LaunchTopKMerge);
  for (const Task<Reduce>& task : tasks) {
    const Reduce& op = *task.primitive;
    const LevelArrays arrays(planner.memory, task);
    if (op.k > 1) {
      AddSelection(op, arrays, tiles, merges);
    } else {
      AddReduction(op, arrays, op.kind == Reduce::Kind::kSum ? sums : extremes);
    }
  }
  sums.Flush(planner);
  extremes.Flush(planner);
  tiles.Flush(planner);
  merges.Flush(planner);
}

}  // namespace matlane::kernels::cuda
