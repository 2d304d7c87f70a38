// Plans Map, Gather and LayerNorm.

#include "kernels/cuda/plan/elementwise.h"

#include <algorithm>

namespace matlane::kernels::cuda {
namespace {

MapFunction FunctionOf(Map::Function function) {
  switch (function) {
    case Map::Function::kScale:
      return MapFunction::kScale;
    case Map::Function::kRelu:
      return MapFunction::kRelu;
    case Map::Function::kGelu:
      return MapFunction::kGelu;
    case Map::Function::kAdd:
      return MapFunction::kAdd;
    case Map::Function::kMultiply:
      return MapFunction::kMultiply;
    case Map::Function::kCopy:
      break;
  }
  return MapFunction::kCopy;
}

// Whether a step along `outer` equals a whole pass along `inner`, in all three operands.
bool Continues(const MapProblem::Axis& inner, const MapProblem::Axis& outer) {
  return outer.a_stride == inner.a_stride * inner.size &&
         outer.b_stride == inner.b_stride * inner.size &&
         outer.y_stride == inner.y_stride * inner.size;
}

}  // namespace

void MapQueue::Add(MapProblem problem) {
  std::vector<MapProblem::Axis> axes(problem.axes, problem.axes + problem.rank);
  std::sort(axes.begin(), axes.end(),
            [](const auto& a, const auto& b) { return a.y_stride < b.y_stride; });
  problem.rank = 0;
  problem.size = 1;
  for (const MapProblem::Axis& axis : axes) {
    if (axis.size == 1) continue;
    problem.size *= axis.size;
    if (problem.rank > 0 && Continues(problem.axes[problem.rank - 1], axis)) {
      problem.axes[problem.rank - 1].size *= axis.size;
    } else {
      problem.axes[problem.rank++] = axis;
    }
  }
  const DType input = problem.input_dtype;
  queue_.Add(IsFloat(input) ? AccumulatorOf(input) : DType::kInt64, problem,
             CeilDiv(problem.size, kMapElements));
}

void MapQueue::AddCopy(const Matrix& from, const Matrix& to, int64_t count, int64_t rows,
                       int64_t cols) {
  Add({.function = from.data != nullptr ? MapFunction::kCopy : MapFunction::kZero,
       .axes = {{cols, from.col_stride, 0, to.col_stride},
                {rows, from.row_stride, 0, to.row_stride},
                {count, from.batch_stride, 0, to.batch_stride}},
       .rank = 3,
       .a = from.data,
       .y = to.data,
       .input_dtype = to.dtype,
       .y_dtype = to.dtype});
}

void PlanStage(Planner& planner, std::span<const Task<Map>> tasks) {
  MapQueue queue;
  for (const auto& [map, work] : tasks) {
    MapProblem problem = {.function = FunctionOf(map->function),
                          .parameter = map->parameter,
                          .rank = map->rank,
                          .a = planner.memory.Translate(*work, map->a.data),
                          .b = planner.memory.Translate(*work, map->b.data),
                          .y = planner.memory.Translate(*work, map->y.data),
                          .input_dtype = map->a.dtype,
                          .y_dtype = map->y.dtype};
    for (int axis = 0; axis < map->rank; ++axis) {
      problem.axes[axis] = {map->shape[axis], map->a.strides[axis],
                            map->binary() ? map->b.strides[axis] : 0, map->y.strides[axis]};
    }
    queue.Add(problem);
  }
  queue.Flush(planner);
}

void PlanStage(Planner& planner, std::span<const Task<Gather>> tasks) {
  KernelQueue<GatherProblem> queue(Method::kGather, LaunchGather);
  for (const auto& [gather, work] : tasks) {
    GatherProblem p = {
        .count = gather->count,
        .unit_bytes = kVectorBytes,
        .indices = static_cast<const int64_t*>(planner.memory.Translate(*work, gather->indices)),
        .x = planner.memory.Translate(*work, gather->x),
        .y = planner.memory.Translate(*work, gather->y)};
    const int64_t row_bytes = gather->width * SizeOf(gather->dtype);
    while (row_bytes % p.unit_bytes != 0 || !IsAligned(p.x, p.unit_bytes) ||
           !IsAligned(p.y, p.unit_bytes)) {
      p.unit_bytes /= 2;
    }
    p.units = row_bytes / p.unit_bytes;
    queue.Add(DType::kUInt8, p, p.count * p.units);
  }
  queue.Flush(planner);
}

void PlanStage(Planner& planner, std::span<const Task<LayerNorm>> tasks) {
  KernelQueue<LayerNormProblem> queue(Method::kLayerNorm, LaunchLayerNorm);
  for (const auto& [norm, work] : tasks) {
    LayerNormProblem p = {.rows = norm->rows,
                          .width = norm->width,
                          .x = planner.memory.Translate(*work, norm->x),
                          .weight = planner.memory.Translate(*work, norm->weight),
                          .bias = planner.memory.Translate(*work, norm->bias),
                          .y = planner.memory.Translate(*work, norm->y),
                          .epsilon = norm->epsilon};
    p.vectorized = FillsVectors(p.width, norm->dtype) && IsAligned(p.x) && IsAligned(p.weight) &&
                   IsAligned(p.bias) && IsAligned(p.y);
    p.lanes = LanesFor(p.width / VectorSize(p.vectorized, norm->dtype));
    queue.Add(norm->dtype, p, p.rows * p.lanes);
  }
  queue.Flush(planner);
}

}  // namespace matlane::kernels::cuda
