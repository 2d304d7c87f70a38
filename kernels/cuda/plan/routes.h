// The ways in which the backend computes, and the record of how each has fared.

#ifndef MATLANE_KERNELS_CUDA_PLAN_ROUTES_H_
#define MATLANE_KERNELS_CUDA_PLAN_ROUTES_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "kernels/backend.h"
#include "kernels/cuda/options.h"
#include "matlane/dtype.h"

namespace matlane::kernels::cuda {

// A kind of library call, or an own kernel. A new one needs a row in routes.cc and a case in the
// self-check, which fails until it has one.
enum class Method {
  kCublasStrided,
  kCublasPointerArray,
  kCublasGrouped,
  kCublasLtBias,
  kCusparseSddmm,
  kCusparseSpmm,
  // The launches of a whole turn, which count under their own routes too.
  kCudaGraph,
  kGemmTiled,
  kGemmDot,
  kGemmWideMma,
  kGemmThinMma,
  kGemmEpilogue,
  kSpgemmRows,
  kSpgemmSample,
  kSddmm,
  kSddmmLean,
  kSddmmMma,
  kSddmmTies,
  kSpmm,
  kSpmmLean,
  kSpmmExtreme,
  kSpmmExtremeMerge,
  kSpmmTies,
  kSpmmMerge,
  kAttention,
  kAttentionLean,
  kAttentionMma,
  kAttentionMerge,
  kDenseAttention,
  kDenseAttentionQueries,
  kDenseAttentionKeys,
  kDenseAttentionMma,
  kDenseAttentionGradMma,
  kEdgeSoftmax,
  kAttentionGrad,
  kAttentionGradMerge,
  kSoftmax,
  kSoftmaxLean,
  kLogSoftmax,
  kSoftmaxGrad,
  kSum,
  kExtreme,
  kTopKTiles,
  kTopKMerge,
  kIndexCheck,
  kGather,
  kMap,
  kMapLean,
  kDropout,
  kLayerNorm,
};

const char* NameOf(Method method);

struct Route {
  // Only a library's work has somewhere else to go if it is refused.
  bool is_library() const { return method <= Method::kCudaGraph; }
  bool operator<(const Route& other) const {
    return std::pair(method, dtype) < std::pair(other.method, other.dtype);
  }

  Method method;
  // That of a library's inputs, or the one that picks a kernel's instance.
  DType dtype;
};

// As "cublas_grouped/float16".
std::string NameOf(Route route);

// Which routes a plan may take.
struct Routing {
  // The other cuBLAS calls fall back on the strided one, and so need it too.
  bool Allows(Route route) const;

  std::set<Route> switched_off;
  // Ignores the sizes below which a library is not worth calling.
  bool as_if_large = false;
  // What the steps are to take, as far as they can and it is allowed.
  std::optional<Method> demanded;
};

// What all streams know of the routes. Thread-safe.
class RouteLog {
 public:
  // Lists the routes that this choice of sparse kernels can reach.
  explicit RouteLog(SparseKernels sparse_kernels);

  // Switches off, and stops listing, the kernels that need a later architecture than this.
  void LimitTo(int architecture);

  void CountLaunch(Route route);

  // Also switches a library's route off, unless it only lacked memory; and any route whose result
  // was wrong, which is DATA_LOSS.
  void CountRefusal(Route route, const absl::Status& reason);

  Routing routing() const;
  std::vector<RouteStats> Stats() const;

 private:
  mutable Mutex mutex_;
  std::map<Route, RouteStats> stats_ ABSL_GUARDED_BY(mutex_);
  Routing routing_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace matlane::kernels::cuda

#endif  // MATLANE_KERNELS_CUDA_PLAN_ROUTES_H_
