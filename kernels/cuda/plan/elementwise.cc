// Plans Map and LayerNorm.

#include "kernels/cuda/plan/elementwise.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace matlane::kernels::cuda {
namespace {

// Sorts the axes by y's strides, and joins those along which every operand continues.
void Simplify(MapProblem& problem, std::span<ChainLink> chain) {
  const MapProblem given = problem;
  const std::vector<ChainLink> given_chain(chain.begin(), chain.end());
  std::vector<int> order(given.rank);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int a, int b) { return given.axes[a].y_stride < given.axes[b].y_stride; });
  problem.rank = 0;
  problem.size = 1;
  for (const int from : order) {
    const MapProblem::Axis& axis = given.axes[from];
    if (axis.size == 1) continue;
    problem.size *= axis.size;
    const int last = problem.rank - 1;
    bool joins = last >= 0 &&
                 axis.a_stride == problem.axes[last].a_stride * problem.axes[last].size &&
                 axis.y_stride == problem.axes[last].y_stride * problem.axes[last].size;
    for (size_t i = 0; joins && i < chain.size(); ++i) {
      for (int o = 0; joins && o < 2; ++o) {
        joins = given_chain[i].operands[o].strides[from] ==
                chain[i].operands[o].strides[last] * problem.axes[last].size;
      }
    }
    if (joins) {
      problem.axes[last].size *= axis.size;
      continue;
    }
    for (size_t i = 0; i < chain.size(); ++i) {
      for (int o = 0; o < 2; ++o) {
        chain[i].operands[o].strides[problem.rank] = given_chain[i].operands[o].strides[from];
      }
    }
    problem.axes[problem.rank++] = axis;
  }
}

MapProblem BetweenMatrices(const Matrix& from, const Matrix& to, int64_t count, int64_t rows,
                           int64_t cols) {
  return {.axes = {{cols, from.col_stride, to.col_stride},
                   {rows, from.row_stride, to.row_stride},
                   {count, from.batch_stride, to.batch_stride}},
          .rank = 3,
          .a = from.data,
          .y = to.data,
          .input_dtype = to.dtype,
          .y_dtype = to.dtype};
}

// What holds every element of `dtype`.
DType ExactIn(DType dtype) { return IsFloat(dtype) ? AccumulatorOf(dtype) : DType::kInt64; }

}  // namespace

void MapQueue::Queue(DType arithmetic, const MapProblem& problem) {
  queue_.Add(arithmetic, problem, CeilDiv(problem.size, kMapElements));
}

void MapQueue::Add(Planner& planner, DType arithmetic, MapProblem problem,
                   std::vector<ChainLink> chain) {
  Simplify(problem, chain);
  problem.chain = planner.Upload(chain);
  Queue(arithmetic, problem);
}

void MapQueue::AddCopy(const Matrix& from, const Matrix& to, int64_t count, int64_t rows,
                       int64_t cols) {
  MapProblem problem = BetweenMatrices(from, to, count, rows, cols);
  Simplify(problem, {});
  Queue(ExactIn(to.dtype), problem);
}

void MapQueue::AddChain(Planner& planner, const Matrix& from, std::vector<ChainLink> chain,
                        const Matrix& to, int64_t count, int64_t rows, int64_t cols) {
  MapProblem problem = BetweenMatrices(from, to, count, rows, cols);
  problem.input_dtype = from.dtype;
  Add(planner, AccumulatorOf(to.dtype), problem, std::move(chain));
}

void PlanStage(Planner& planner, std::span<const Task<Map>> tasks) {
  MapQueue queue;
  for (const auto& [map, work] : tasks) {
    MapProblem problem = {.rank = map->rank,
                          .a = planner.memory.Bind(*work, map->a.data),
                          .y = planner.memory.Bind(*work, map->y.data),
                          .input_dtype = map->a.dtype,
                          .y_dtype = map->y.dtype};
    for (int axis = 0; axis < map->rank; ++axis) {
      problem.axes[axis] = {map->shape[axis], map->a.strides[axis], map->y.strides[axis]};
    }
    queue.Add(planner, map->chain.empty() ? ExactIn(map->a.dtype) : map->arithmetic(), problem,
              planner.Bind(*work, map->chain));
  }
  queue.Flush(planner);
}

void PlanStage(Planner& planner, std::span<const Task<LayerNorm>> tasks) {
  KernelQueue<LayerNormProblem> queue(Method::kLayerNorm, LaunchLayerNorm);
  for (const auto& [norm, work] : tasks) {
    LayerNormProblem p = {.rows = norm->rows,
                          .width = norm->width,
                          .x = planner.memory.Bind(*work, norm->x),
                          .weight = planner.memory.Bind(*work, norm->weight),
                          .bias = planner.memory.Bind(*work, norm->bias),
                          .y = planner.memory.Bind(*work, norm->y),
                          .epsilon = norm->epsilon,
                          .centered = norm->centered};
    p.vectorized = FillsVectors(p.width, norm->dtype) && IsAligned(p.x) && IsAligned(p.weight) &&
                   IsAligned(p.bias) && IsAligned(p.y);
    p.lanes = LanesFor(p.width / VectorSize(p.vectorized, norm->dtype));
    queue.Add(norm->dtype, p, p.rows * p.lanes);
  }
  queue.Flush(planner);
}

}  // namespace matlane::kernels::cuda
