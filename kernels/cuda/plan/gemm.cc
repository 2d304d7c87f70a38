// Sends each Gemm group one of three ways:
//   cuBLAS alone                 a plain product that cuBLAS can write straight into y
//   cuBLAS, then the epilogue    a large product with an epilogue, which is still rounded once
//   an own kernel                everything else, and all reproducible work

#include <optional>

#include "kernels/cuda/plan/blas.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {
namespace {

// Below this many multiplications, a launch costs more than a slower kernel does.
constexpr double kSmallProducts = 0x1p21;
// With fewer rows or columns than this, most of a tile would be padding.
constexpr int64_t kLeastTiledSide = 9;
// The terms of a sum that each lane of the dot kernel should have.
constexpr int64_t kTermsPerLane = 16;

GemmProblem Translate(const Planner& planner, const Work& work, const GemmGroup& g) {
  const auto per_column = [&](const VectorView& vector) {
    return Matrix{planner.memory.Translate(work, vector.data), vector.dtype, 0, 1, 0};
  };
  return {.count = g.count,
          .m = g.m,
          .n = g.n,
          .k = g.k,
          .a = planner.Translate(work, g.a),
          .b = planner.Translate(work, g.b),
          .c = g.beta != 0 ? planner.Translate(work, g.c) : Matrix{},
          .y = planner.Translate(work, g.y),
          .scale = per_column(g.scale),
          .bias = per_column(g.bias),
          .alpha = g.alpha,
          .beta = g.beta,
          .offset_a = g.offset_a,
          .offset_b = g.offset_b,
          .activation = g.activation};
}

class GemmStage {
 public:
  explicit GemmStage(Planner& planner) : planner_(planner) {}

  void Add(const Work& work, const GemmGroup& group) {
    const GemmProblem p = Translate(planner_, work, group);
    // cuBLAS picks its kernel, and so its order of summation, by what else is in the call.
    if (work.reproducible || !planner_.routing.Allows({Method::kCublasStrided, p.a.dtype}) ||
        !(TryPlain(p, group.allow_tf32) || TryEpilogue(p, group.allow_tf32))) {
      return AddOwn(p);
    }
    const auto home = [&](const void* host) {
      const Buffer buffer = planner_.memory.BufferOf(work, host);
      return reinterpret_cast<uintptr_t>(Residency::DeviceAddress(buffer));
    };
    BlasRun& run = runs_.back();
    run.a.home = home(group.a.data);
    run.b.home = home(group.b.data);
    if (!run.temporary) run.y.home = home(group.y.data);
  }

  void Flush() {
    PlanBlas(planner_, std::move(runs_));
    epilogues_.Flush(planner_);
    tiled_.Flush(planner_);
    dots_.Flush(planner_);
  }

 private:
  bool IsSmall(const GemmProblem& p) const {
    return !planner_.routing.as_if_large &&
           static_cast<double>(p.count) * p.m * p.n * p.k < kSmallProducts;
  }

  // Each of these two appends to runs_ if it succeeds.
  bool TryPlain(const GemmProblem& p, bool allow_tf32) {
    if (p.c.data != nullptr || p.scale.data != nullptr || p.bias.data != nullptr ||
        p.activation != Activation::kNone) {
      return false;
    }
    const std::optional<BlasRun> run = DescribeForBlas(p, allow_tf32);
    if (!run) return false;
    // These could each need a call of their own, where the own kernels need one for all.
    if (IsSmall(p) && (run->input == DType::kInt8 || !IsAlignedForBatching(*run))) return false;
    runs_.push_back(*run);
    return true;
  }

  bool TryEpilogue(GemmProblem p, bool allow_tf32) {
    if (IsSmall(p)) return false;
    GemmProblem product = p;
    product.alpha = 1;
    product.y = {nullptr, AccumulatorOf(p.a.dtype), p.n, 1, p.m * p.n};
    std::optional<BlasRun> run = DescribeForBlas(product, allow_tf32);
    if (!run) return false;
    const int64_t size = p.count * p.m * p.n;
    p.a = product.y;
    p.a.data = planner_.memory.Temporary(size * SizeOf(p.a.dtype));
    run->y.data = static_cast<std::byte*>(p.a.data);
    run->temporary = true;
    runs_.push_back(*run);
    epilogues_.Add(AccumulatorOf(p.y.dtype), p, size);
    return true;
  }

  void AddOwn(GemmProblem p) {
    const DType arithmetic = AccumulatorOf(p.y.dtype);
    if (std::min(p.m, p.n) >= kLeastTiledSide) {
      const int64_t tiles = p.count * CeilDiv(p.m, kGemmTile) * CeilDiv(p.n, kGemmTile);
      return tiled_.Add(arithmetic, p, tiles * kBlockThreads);
    }
    // If b runs along n, few lanes per sum leave a warp on neighbouring columns.
    const int64_t most_lanes = p.b.row_stride == 1 || p.n == 1 ? kWarpLanes : 4;
    p.lanes = LanesFor(std::min(p.k / kTermsPerLane, most_lanes));
    dots_.Add(arithmetic, p, p.count * p.m * p.n * p.lanes);
  }

  Planner& planner_;
  std::vector<BlasRun> runs_;
  KernelQueue<GemmProblem> epilogues_{Method::kGemmEpilogue, LaunchGemmEpilogue};
  KernelQueue<GemmProblem> tiled_{Method::kGemmTiled, LaunchGemmTiled};
  KernelQueue<GemmProblem> dots_{Method::kGemmDot, LaunchGemmDot};
};

}  // namespace

void PlanStage(Planner& planner, std::span<const Task<Gemm>> tasks) {
  GemmStage stage(planner);
  for (const auto& [gemm, work] : tasks) {
    for (const GemmGroup& group : gemm->groups) {
      if (group.count * group.m * group.n > 0) stage.Add(*work, group);
    }
  }
  stage.Flush();
}

}  // namespace matlane::kernels::cuda
