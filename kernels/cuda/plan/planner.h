// What the planning of every primitive shares.

#ifndef MATLANE_KERNELS_CUDA_PLAN_PLANNER_H_
#define MATLANE_KERNELS_CUDA_PLAN_PLANNER_H_

#include <algorithm>
#include <bit>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "kernels/cuda/device/launchers.h"
#include "kernels/cuda/options.h"
#include "kernels/cuda/plan/batch_memory.h"
#include "kernels/cuda/plan/routes.h"
#include "kernels/cuda/runtime/context.h"
#include "kernels/cuda/runtime/errors.h"
#include "kernels/stages.h"

namespace matlane::kernels::cuda {

// One kernel launch or library call.
struct Command {
  absl::Status Enqueue(Context& context) const {
    const ProfilerRange range(NameOf(route.method));
    return call(context);
  }

  Route route;
  std::function<absl::Status(Context&)> call;
};

struct Planner {
  template <typename Void>
  Matrix Bind(const Work& work, const BasicMatrixView<Void>& view) const {
    return {memory.Bind(work, view.data), view.dtype, view.row_stride, view.col_stride,
            view.batch_stride};
  }

  ChainLink::Operand BindOperand(const Work& work, const MatrixView& view) const {
    return {memory.Bind(work, view.data),
            view.dtype,
            {view.col_stride, view.row_stride, view.batch_stride}};
  }

  ChainLink::Operand BindOperand(const Work& work, const StridedView& view) const {
    ChainLink::Operand operand = {memory.Bind(work, view.data), view.dtype};
    std::copy(view.strides.begin(), view.strides.end(), operand.strides);
    return operand;
  }

  template <typename View>
  std::vector<ChainLink> Bind(const Work& work, const Chain<View>& chain) const {
    std::vector<ChainLink> links;
    links.reserve(chain.size());
    for (const Link<View>& link : chain) {
      links.push_back({link.function,
                       link.position,
                       link.parameter,
                       {BindOperand(work, link.operand), BindOperand(work, link.third)}});
    }
    return links;
  }

  Links Upload(const std::vector<ChainLink>& links) const {
    return {links.empty() ? nullptr : memory.Table(links), static_cast<int>(links.size())};
  }

  BatchMemory& memory;
  SparseKernels sparse_kernels;
  const Routing& routing;
  std::vector<Command> commands;
};

// Each appends the commands for one stage.
void PlanStage(Planner& planner, std::span<const Task<Gemm>> tasks);
void PlanStage(Planner& planner, std::span<const Task<Sddmm>> tasks);
void PlanStage(Planner& planner, std::span<const Task<Spmm>> tasks);
void PlanStage(Planner& planner, std::span<const Task<Spgemm>> tasks);
void PlanStage(Planner& planner, std::span<const Task<Softmax>> tasks);
void PlanStage(Planner& planner, std::span<const Task<SoftmaxGrad>> tasks);
void PlanStage(Planner& planner, std::span<const Task<Attention>> tasks);
void PlanStage(Planner& planner, std::span<const Task<AttentionGrad>> tasks);
void PlanStage(Planner& planner, std::span<const Task<Gather>> tasks);
void PlanStage(Planner& planner, std::span<const Task<DenseAttention>> tasks);
void PlanStage(Planner& planner, std::span<const Task<DenseAttentionGrad>> tasks);
void PlanStage(Planner& planner, std::span<const Task<Map>> tasks);
void PlanStage(Planner& planner, std::span<const Task<Dropout>> tasks);
void PlanStage(Planner& planner, std::span<const Task<Reduce>> tasks);
void PlanStage(Planner& planner, std::span<const Task<LayerNorm>> tasks);

// Collects problems for one kernel, and launches it once for each dtype.
template <typename Problem>
class KernelQueue {
 public:
  KernelQueue(Method method, Launcher<Problem>* launcher) : method_(method), launcher_(launcher) {}

  // For a kernel with blocks of kBlockThreads.
  void Add(DType dtype, const Problem& problem, int64_t threads) {
    AddBlocks(dtype, problem, CeilDiv(threads, kBlockThreads));
  }

  // Drops a problem that needs no blocks.
  void AddBlocks(DType dtype, const Problem& problem, int64_t blocks) {
    if (blocks == 0) return;
    Queued& queued = queued_[dtype];
    queued.problems.push_back(problem);
    queued.first_blocks.push_back(queued.blocks);
    queued.blocks += blocks;
  }

  void Flush(Planner& planner) {
    for (const auto& entry : queued_) {
      const Queued& queued = entry.second;
      const Grid<Problem> grid = {planner.memory.Table(queued.problems),
                                  planner.memory.Table(queued.first_blocks),
                                  std::ssize(queued.problems), queued.blocks};
      const Route route = {method_, entry.first};
      const auto launch = [route, launcher = launcher_, grid](Context& context) {
        return Check(launcher(route.dtype, grid, context.stream()), NameOf(route.method));
      };
      planner.commands.push_back({route, launch});
    }
    queued_.clear();
  }

 private:
  struct Queued {
    std::vector<Problem> problems;
    std::vector<int64_t> first_blocks;
    int64_t blocks = 0;
  };

  Method method_;
  Launcher<Problem>* launcher_;
  std::map<DType, Queued> queued_;
};

// The type in which sums of `dtype` are kept.
inline DType AccumulatorOf(DType dtype) {
  if (!IsFloat(dtype)) return DType::kInt32;
  return dtype == DType::kFloat64 ? dtype : DType::kFloat32;
}

// The smallest team, of at most a warp, that has a lane for each of `items`.
inline int LanesFor(int64_t items) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(items, 1, kWarpLanes)));
}

inline bool IsAligned(const void* address, int64_t bytes = kVectorBytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

// Whether `count` elements are a whole number of vectors.
inline bool FillsVectors(int64_t count, DType dtype) {
  return count * SizeOf(dtype) % kVectorBytes == 0;
}

// The elements that a thread moves at once.
inline int64_t VectorSize(bool vectorized, DType dtype) {
  return vectorized ? kVectorBytes / SizeOf(dtype) : 1;
}

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_PLANNER_H_
