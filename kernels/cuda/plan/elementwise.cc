// Plans Map and LayerNorm.

#include "kernels/cuda/plan/elementwise.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/cuda/plan/lean.h"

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

// The lean kernel's axes.
constexpr int kLeanRank = 3;

ChainLink::Operand OperandAlong(const MapProblem& problem, const void* data, DType dtype,
                                int64_t MapProblem::Axis::*stride) {
  ChainLink::Operand operand = {data, dtype};
  for (int axis = 0; axis < problem.rank; ++axis)
    operand.strides[axis] = problem.axes[axis].*stride;
  return operand;
}

ChainLink::Operand InputOf(const MapProblem& problem) {
  return OperandAlong(problem, problem.a, problem.input_dtype, &MapProblem::Axis::a_stride);
}

ChainLink::Operand OutputOf(const MapProblem& problem) {
  return OperandAlong(problem, problem.y, problem.y_dtype, &MapProblem::Axis::y_stride);
}

bool IsLeanOperand(const ChainLink::Operand& x, int rank) {
  if (x.data == nullptr || x.strides[0] == 0) return true;
  return (IsLeanDType(x.dtype) || x.dtype == DType::kInt32) && x.strides[0] == 1 &&
         IsAligned(x.data) && std::all_of(x.strides + 1, x.strides + rank, [&](int64_t stride) {
           return FillsVectors(stride, x.dtype);
         });
}

// For a simplified problem.
bool FitsLeanMap(DType arithmetic, const MapProblem& p, std::span<const ChainLink> chain) {
  return arithmetic == DType::kFloat32 && p.rank > 0 && p.rank <= kLeanRank && p.size > 0 &&
         p.size < kLeanLimit && IsLeanDType(p.y_dtype) && IsLeanOperand(OutputOf(p), p.rank) &&
         IsLeanOperand(InputOf(p), p.rank) &&
         std::ranges::all_of(chain, [&](const ChainLink& link) {
           return std::ranges::count(kLeanFunctions, link.function) > 0 &&
                  IsLeanOperand(link.operands[0], p.rank);
         });
}

// The lean kernel's sums have a factor.
void SetFactorsOfSums(std::span<ChainLink> chain) {
  for (ChainLink& link : chain) {
    if (link.function == MapFunction::kAdd) link.parameter = 1;
  }
}

// All that a Gemm does to its sums before its chain, for the lean kernel.
std::vector<ChainLink> EpilogueLinks(const GemmProblem& p) {
  std::vector<ChainLink> links;
  const auto add = [&](MapFunction function, double parameter, const Matrix& x) {
    if (x.data == nullptr) return;
    links.push_back({function,
                     0,
                     parameter,
                     {{x.data, x.dtype, {x.col_stride, x.row_stride, x.batch_stride}}}});
  };
  if (p.alpha != 1) links.push_back({MapFunction::kScale, 0, p.alpha});
  add(MapFunction::kMultiply, 0, p.scale);
  add(MapFunction::kAdd, 1, p.bias);
  add(MapFunction::kAdd, p.beta, p.c);
  if (p.activation != Activation::kNone) links.push_back({FunctionOf(p.activation)});
  return links;
}

}  // namespace

void MapQueue::Queue(DType arithmetic, const MapProblem& problem, bool lean) {
  if (!lean) return general_.Add(arithmetic, problem, CeilDiv(problem.size, kMapElements));
  const ChainLink::Operand y = OutputOf(problem);
  const int64_t cols = problem.axes[0].size;
  const int64_t row_threads = cols / kLeanElements + cols % kLeanElements;
  const int64_t threads = problem.size / cols * row_threads;
  lean_.Add(arithmetic,
            {.threads = static_cast<uint32_t>(threads),
             .groups = static_cast<uint32_t>(cols / kLeanElements),
             .row_threads = Divisor(row_threads),
             .rows = Divisor(problem.rank > 1 ? problem.axes[1].size : 1),
             .a = InputOf(problem),
             .chain = problem.chain,
             .y = {problem.y, y.dtype, y.strides[1], 1, y.strides[2]}},
            threads);
}

void MapQueue::Add(Planner& planner, DType arithmetic, MapProblem problem,
                   std::vector<ChainLink> chain) {
  Simplify(problem, chain);
  SetFactorsOfSums(chain);
  problem.chain = planner.Upload(chain);
  Queue(arithmetic, problem, FitsLeanMap(arithmetic, problem, chain));
}

void MapQueue::AddCopy(const Matrix& from, const Matrix& to, int64_t count, int64_t rows,
                       int64_t cols) {
  MapProblem problem = BetweenMatrices(from, to, count, rows, cols);
  Simplify(problem, {});
  Queue(ExactIn(to.dtype), problem, FitsLeanMap(ExactIn(to.dtype), problem, {}));
}

bool MapQueue::TryAddEpilogue(Planner& planner, const GemmProblem& p, const Matrix& sums,
                              const std::vector<ChainLink>& chain) {
  MapProblem problem = BetweenMatrices(sums, p.y, p.count, p.m, p.n);
  problem.input_dtype = sums.dtype;
  std::vector<ChainLink> links = EpilogueLinks(p);
  links.insert(links.end(), chain.begin(), chain.end());
  SetFactorsOfSums(std::span(links).last(chain.size()));
  Simplify(problem, links);
  const DType arithmetic = AccumulatorOf(p.y.dtype);
  if (!FitsLeanMap(arithmetic, problem, links)) return false;
  problem.chain = planner.Upload(links);
  Queue(arithmetic, problem, true);
  return true;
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
