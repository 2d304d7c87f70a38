// Sends each Gemm group one of four ways:
//   cuBLAS alone                 a plain product that cuBLAS can write straight into y
//   cuBLASLt                     a large product that only adds a bias
//   cuBLAS, then the epilogue    a large product with another epilogue, which is still rounded once
//   an own kernel                everything else, and all reproducible work; the epilogue kernel
//                                follows it only for a chain
// A chain that the epilogue kernel cannot apply is left to the Map kernel, after any of these. The
// lean Map kernel stands in for the epilogue kernel wherever it can.

#include <algorithm>
#include <optional>

#include "kernels/cuda/plan/blas.h"
#include "kernels/cuda/plan/blas_bias.h"
#include "kernels/cuda/plan/elementwise.h"
#include "kernels/cuda/plan/own_gemm.h"
#include "kernels/cuda/plan/planner.h"

namespace matlane::kernels::cuda {
namespace {

// Below this many multiplications, a launch costs more than a slower kernel does.
constexpr double kSmallProducts = 0x1p21;

GemmProblem Bind(const Planner& planner, const Work& work, const GemmGroup& g) {
  const auto per_column = [&](const VectorView& vector) {
    return Matrix{planner.memory.Bind(work, vector.data), vector.dtype, 0, 1, 0};
  };
  return {.count = g.count,
          .m = g.m,
          .n = g.n,
          .k = g.k,
          .a = planner.Bind(work, g.a),
          .b = planner.Bind(work, g.b),
          .c = g.beta != 0 ? planner.Bind(work, g.c) : Matrix{},
          .y = planner.Bind(work, g.y),
          .scale = per_column(g.scale),
          .bias = per_column(g.bias),
          .alpha = g.alpha,
          .beta = g.beta,
          .offset_a = g.offset_a,
          .offset_b = g.offset_b,
          .activation = g.activation};
}

bool EpilogueApplies(const ChainLink& link) {
  return std::ranges::count(kEpilogueFunctions, link.function) > 0;
}

class GemmStage {
 public:
  GemmStage(Planner& planner, size_t groups) : planner_(planner) { runs_.reserve(groups); }

  void Add(const Work& work, const GemmGroup& group) {
    GemmProblem p = Bind(planner_, work, group);
    std::vector<ChainLink> chain = planner_.Bind(work, group.chain);
    // The product kernels inline their activations for each sum, and so have only the commonest.
    if (p.activation > Activation::kGelu) {
      chain.insert(chain.begin(), {FunctionOf(std::exchange(p.activation, Activation::kNone))});
    }
    const bool mapped = !std::ranges::all_of(chain, EpilogueApplies);
    if (mapped) p.y = AddMap(p, std::exchange(chain, {}));
    // cuBLAS picks its kernel, and so its order of summation, by what else is in the call.
    std::optional<BlasRun> run =
        work.reproducible ? std::nullopt : TryCublas(p, chain, group.allow_tf32);
    if (!run) return AddOwn(p, chain);
    const auto home = [&](const InputRef& ref) {
      return reinterpret_cast<uintptr_t>(DeviceAddress(work.value(ref.value)));
    };
    run->a.home = home(group.a.data);
    run->b.home = home(group.b.data);
    run->temporary |= mapped;
    run->y.home =
        run->temporary ? planner_.memory.HomeOfTemporary(run->y.data) : home(group.y.data);
    AppendRun(runs_, *run);
  }

  void Flush() {
    PlanBlas(planner_, std::move(runs_));
    own_.Flush();
    epilogues_.Flush(planner_);
    lean_epilogues_.Flush(planner_);
    maps_.Flush(planner_);
  }

 private:
  bool MayUseCublas(const GemmProblem& p) const {
    const Route wanted = {planner_.routing.demanded.value_or(Method::kCublasStrided), p.a.dtype};
    return (wanted.is_library() || !planner_.routing.Allows(wanted)) &&
           planner_.routing.Allows({Method::kCublasStrided, p.a.dtype});
  }

  bool IsSmall(const GemmProblem& p) const {
    return !planner_.routing.as_if_large &&
           static_cast<double>(p.count) * p.m * p.n * p.k < kSmallProducts;
  }

  std::optional<BlasRun> TryCublas(const GemmProblem& p, const std::vector<ChainLink>& chain,
                                   bool allow_tf32) {
    if (!MayUseCublas(p)) return std::nullopt;
    const bool plain = chain.empty() && p.c.data == nullptr && p.scale.data == nullptr &&
                       p.bias.data == nullptr && p.activation == Activation::kNone;
    if (IsSmall(p)) return plain ? TrySmall(p, allow_tf32) : std::nullopt;
    std::optional<BlasRun> run =
        plain ? DescribeForBlas(p, allow_tf32) : TryBias(p, chain, allow_tf32);
    return run ? run : TryEpilogue(p, chain, allow_tf32);
  }

  static std::optional<BlasRun> TrySmall(const GemmProblem& p, bool allow_tf32) {
    std::optional<BlasRun> run = DescribeForBlas(p, allow_tf32);
    // These could each need a call of their own, where the own kernels need one for all.
    if (run && (run->input == DType::kInt8 || !IsAlignedForBatching(*run))) run.reset();
    return run;
  }

  std::optional<BlasRun> TryBias(const GemmProblem& p, const std::vector<ChainLink>& chain,
                                 bool allow_tf32) const {
    const bool allowed = planner_.routing.demanded != Method::kCublasStrided &&
                         planner_.routing.Allows({Method::kCublasLtBias, p.a.dtype});
    return allowed ? DescribeWithBias(p, chain, allow_tf32) : std::nullopt;
  }

  // Adds the epilogue if it succeeds.
  std::optional<BlasRun> TryEpilogue(const GemmProblem& p, const std::vector<ChainLink>& chain,
                                     bool allow_tf32) {
    const GemmProblem product = BareProduct(p, AccumulatorOf(p.a.dtype));
    std::optional<BlasRun> run = DescribeForBlas(product, allow_tf32);
    if (run) {
      run->y.data = static_cast<std::byte*>(AddEpilogue(p, chain, product.y));
      run->temporary = true;
    }
    return run;
  }

  // The sums alone, for a y of `dtype` that has no place yet.
  static GemmProblem BareProduct(const GemmProblem& p, DType dtype) {
    return {.count = p.count,
            .m = p.m,
            .n = p.n,
            .k = p.k,
            .a = p.a,
            .b = p.b,
            .y = {nullptr, dtype, p.n, 1, p.m * p.n},
            .alpha = 1,
            .offset_a = p.offset_a,
            .offset_b = p.offset_b};
  }

  // Gives the place where the epilogue will read the sums.
  void* AddEpilogue(GemmProblem p, const std::vector<ChainLink>& chain, const Matrix& sums) {
    const int64_t size = p.count * p.m * p.n;
    p.a = sums;
    p.a.data = planner_.memory.Temporary(size * SizeOf(sums.dtype));
    if (!lean_epilogues_.TryAddEpilogue(planner_, p, p.a, chain)) {
      p.chain = planner_.Upload(chain);
      epilogues_.Add(AccumulatorOf(p.y.dtype), p, size);
    }
    return p.a.data;
  }

  // Gives the place where the Map kernel will read the unrounded result.
  Matrix AddMap(const GemmProblem& p, std::vector<ChainLink> chain) {
    Matrix result = BareProduct(p, AccumulatorOf(p.y.dtype)).y;
    result.data = planner_.memory.Temporary(p.count * p.m * p.n * SizeOf(result.dtype));
    maps_.AddChain(planner_, result, std::move(chain), p.y, p.count, p.m, p.n);
    return result;
  }

  void AddOwn(GemmProblem p, const std::vector<ChainLink>& chain) {
    if (!chain.empty()) {
      GemmProblem product = BareProduct(p, AccumulatorOf(p.y.dtype));
      product.y.data = AddEpilogue(p, chain, product.y);
      p = product;
    }
    own_.Add(own_.CandidatesFor(p).Pick(planner_.routing, p.a.dtype), p);
  }

  Planner& planner_;
  std::vector<BlasRun> runs_;
  KernelQueue<GemmProblem> epilogues_{Method::kGemmEpilogue, LaunchGemmEpilogue};
  OwnGemm own_{planner_};
  MapQueue lean_epilogues_;
  MapQueue maps_;
};

}  // namespace

void PlanStage(Planner& planner, std::span<const Task<Gemm>> tasks) {
  GemmStage stage(planner, tasks.size());
  for (const auto& [gemm, work] : tasks) {
    for (const GemmGroup& group : gemm->groups) {
      if (group.count * group.m * group.n > 0) stage.Add(*work, group);
    }
  }
  stage.Flush();
}

}  // namespace matlane::kernels::cuda
