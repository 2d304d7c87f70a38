#include "kernels/cuda/plan/routes.h"

#include <span>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/device/problems.h"

namespace matlane::kernels::cuda {
namespace {

constexpr DType kFloats[] = {DType::kFloat64, DType::kFloat32, DType::kFloat16, DType::kBFloat16};
constexpr DType kFloatsAndInt8[] = {DType::kFloat64, DType::kFloat32, DType::kFloat16,
                                    DType::kBFloat16, DType::kInt8};
constexpr DType kIeeeFloats[] = {DType::kFloat64, DType::kFloat32, DType::kFloat16};
constexpr DType kWideFloats[] = {DType::kFloat64, DType::kFloat32};
constexpr DType kLeanFloats[] = {DType::kFloat32, DType::kFloat16, DType::kBFloat16};
constexpr DType kHalves[] = {DType::kFloat16, DType::kBFloat16};
constexpr DType kFloat32Alone[] = {DType::kFloat32};
constexpr DType kFloat64Alone[] = {DType::kFloat64};
constexpr DType kGemmArithmetic[] = {DType::kFloat64, DType::kFloat32, DType::kInt32};
constexpr DType kMapArithmetic[] = {DType::kFloat64, DType::kFloat32, DType::kInt64};
constexpr DType kBytes[] = {DType::kUInt8};

struct MethodRow {
  Method method;
  const char* name;
  std::span<const DType> dtypes;
  int architecture = kTuring;
};

constexpr MethodRow kMethods[] = {
    {Method::kCublasStrided, "cublas_strided", kFloatsAndInt8},
    {Method::kCublasPointerArray, "cublas_pointer_array", kFloats},
    {Method::kCublasGrouped, "cublas_grouped", kFloats},
    {Method::kCublasLtBias, "cublaslt_bias", kFloats},
    {Method::kCusparseSddmm, "cusparse_sddmm", kIeeeFloats},
    {Method::kCusparseSpmm, "cusparse_spmm", kWideFloats},
    {Method::kCudaGraph, "cuda_graph", kBytes},
    {Method::kGemmTiled, "gemm_tiled", kGemmArithmetic},
    {Method::kGemmDot, "gemm_dot", kGemmArithmetic},
    {Method::kGemmWideMma, "gemm_wide_mma", kHalves, kAmpere},
    {Method::kGemmThinMma, "gemm_thin_mma", kHalves, kAmpere},
    {Method::kGemmEpilogue, "gemm_epilogue", kGemmArithmetic},
    {Method::kSpgemmRows, "spgemm_rows", kFloat64Alone},
    {Method::kSpgemmSample, "spgemm_sample", kFloat64Alone},
    {Method::kSddmm, "sddmm", kFloats},
    {Method::kSddmmLean, "sddmm_lean", kLeanFloats},
    {Method::kSddmmMma, "sddmm_mma", kHalves, kAmpere},
    {Method::kSddmmTies, "sddmm_ties", kWideFloats},
    {Method::kSpmm, "spmm", kFloats},
    {Method::kSpmmLean, "spmm_lean", kLeanFloats},
    {Method::kSpmmExtreme, "spmm_extreme", kFloats},
    {Method::kSpmmExtremeMerge, "spmm_extreme_merge", kFloats},
    {Method::kSpmmTies, "spmm_ties", kWideFloats},
    {Method::kSpmmMerge, "spmm_merge", kFloats},
    {Method::kAttention, "attention", kFloats},
    {Method::kAttentionLean, "attention_lean", kLeanFloats},
    {Method::kAttentionMma, "attention_mma", kHalves, kAmpere},
    {Method::kAttentionMerge, "attention_merge", kFloats},
    {Method::kDenseAttention, "dense_attention", kWideFloats},
    {Method::kDenseAttentionQueries, "dense_attention_queries", kWideFloats},
    {Method::kDenseAttentionKeys, "dense_attention_keys", kWideFloats},
    {Method::kDenseAttentionMma, "dense_attention_mma", kHalves, kAmpere},
    {Method::kDenseAttentionGradMma, "dense_attention_grad_mma", kHalves, kAmpere},
    {Method::kEdgeSoftmax, "edge_softmax", kFloats},
    {Method::kAttentionGrad, "attention_grad", kFloats},
    {Method::kAttentionGradMerge, "attention_grad_merge", kFloats},
    {Method::kSoftmax, "softmax", kFloats},
    {Method::kSoftmaxLean, "softmax_lean", kLeanFloats},
    {Method::kLogSoftmax, "log_softmax", kFloats},
    {Method::kSoftmaxGrad, "softmax_grad", kFloats},
    {Method::kSum, "sum", kMapArithmetic},
    {Method::kExtreme, "extreme", kBytes},
    {Method::kTopKTiles, "top_k_tiles", kBytes},
    {Method::kTopKMerge, "top_k_merge", kBytes},
    {Method::kIndexCheck, "index_check", kBytes},
    {Method::kGather, "gather", kBytes},
    {Method::kMap, "map", kMapArithmetic},
    {Method::kMapLean, "map_lean", kFloat32Alone},
    {Method::kDropout, "dropout", kFloats},
    {Method::kLayerNorm, "layer_norm", kFloats},
};

bool IsReachable(Route route, SparseKernels option) {
  return option != SparseKernels::kOwn ||
         (route.method != Method::kCusparseSddmm && route.method != Method::kCusparseSpmm);
}

}  // namespace

const char* NameOf(Method method) {
  for (const MethodRow& row : kMethods) {
    if (row.method == method) return row.name;
  }
  return "unlisted";
}

std::string NameOf(Route route) {
  return absl::StrCat(NameOf(route.method), "/", DTypeName(route.dtype));
}

bool Routing::Allows(Route route) const {
  const bool needs_strided = route.method == Method::kCublasPointerArray ||
                             route.method == Method::kCublasGrouped ||
                             route.method == Method::kCublasLtBias;
  return !switched_off.contains(route) &&
         !(needs_strided && switched_off.contains({Method::kCublasStrided, route.dtype}));
}

RouteLog::RouteLog(SparseKernels sparse_kernels) {
  for (const MethodRow& row : kMethods) {
    for (const DType dtype : row.dtypes) {
      if (IsReachable({row.method, dtype}, sparse_kernels)) stats_[{row.method, dtype}] = {};
    }
  }
}

void RouteLog::LimitTo(int architecture) {
  const MutexLock lock(mutex_);
  for (const MethodRow& row : kMethods) {
    if (row.architecture <= architecture) continue;
    for (const DType dtype : row.dtypes) {
      stats_.erase({row.method, dtype});
      routing_.switched_off.insert({row.method, dtype});
    }
  }
}

void RouteLog::CountLaunch(Route route) {
  const MutexLock lock(mutex_);
  ++stats_[route].launches;
}

void RouteLog::CountRefusal(Route route, const absl::Status& reason) {
  const MutexLock lock(mutex_);
  RouteStats& stats = stats_[route];
  ++stats.refusals;
  stats.last_refusal = std::string(reason.message());
  if (route.is_library() ? !absl::IsResourceExhausted(reason) : absl::IsDataLoss(reason)) {
    routing_.switched_off.insert(route);
  }
}

Routing RouteLog::routing() const {
  const MutexLock lock(mutex_);
  return routing_;
}

std::vector<RouteStats> RouteLog::Stats() const {
  const MutexLock lock(mutex_);
  std::vector<RouteStats> all;
  for (const auto& [route, counted] : stats_) {
    RouteStats& stats = all.emplace_back(counted);
    stats.name = NameOf(route);
    stats.enabled = routing_.Allows(route);
  }
  return all;
}

}  // namespace matlane::kernels::cuda
