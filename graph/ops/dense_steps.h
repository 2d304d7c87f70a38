// Steps on dense tensors that operators compose. Each returns the tensor that its steps will fill,
// or its argument if there is nothing to do.

#ifndef MATLANE_GRAPH_OPS_DENSE_STEPS_H_
#define MATLANE_GRAPH_OPS_DENSE_STEPS_H_

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "graph/lowering.h"
#include "graph/ops/axes.h"
#include "matlane/tensor.h"

namespace matlane::graph {

// The host memory to reserve for each group of a Gemm: its own, and what a backend makes of it.
inline constexpr int64_t kBytesPerGemmGroup = 1024;

// The strides that read a contiguous tensor of `shape` as one of `rank` dimensions, broadcasting.
Extents BroadcastStrides(const Shape& shape, size_t rank);

// Adds `map` with as few dimensions as it can have, unless it is empty.
void AddMap(Lowering& lowering, Map map);

// `function` of a, and of b if it takes two, both broadcast to `shape`.
absl::StatusOr<DenseTensor> Mapped(Lowering& lowering, MapFunction function, const Shape& shape,
                                   const DenseTensor& a, const DenseTensor& b = {},
                                   double parameter = 0);

absl::StatusOr<DenseTensor> Broadcasted(Lowering& lowering, const DenseTensor& x,
                                        const Shape& shape);

absl::StatusOr<DenseTensor> Casted(Lowering& lowering, const DenseTensor& x, DType dtype);

// Casts a half type to float32, so that a chain of steps rounds only at its end.
absl::StatusOr<DenseTensor> Widened(Lowering& lowering, const DenseTensor& x);

absl::StatusOr<DenseTensor> Zeros(Lowering& lowering, DType dtype, Shape shape);

// Axis i of the result is axis order[i] of x.
absl::StatusOr<DenseTensor> Permuted(Lowering& lowering, const DenseTensor& x,
                                     std::span<const int> order);

// Exchanges `axis` and the next one. A negative axis counts from the end.
absl::StatusOr<DenseTensor> Swapped(Lowering& lowering, const DenseTensor& x, int axis = -2);

constexpr DType SumDType(DType dtype) { return IsFloat(dtype) ? dtype : DType::kInt64; }

// x with `axes` reduced to length 1. Only a sum's may be empty. A sum has SumDType and is rounded
// once. With `averages`, one of floats is first multiplied by the reciprocal of its terms' number.
absl::StatusOr<DenseTensor> Reduced(Lowering& lowering, Reduce::Kind kind, const DenseTensor& x,
                                    AxisSet axes, bool averages = false);

// beta times the sum over the axes along which `shape` broadcasts to x's. Zeros if beta is 0.
absl::StatusOr<DenseTensor> ScaledSum(Lowering& lowering, const DenseTensor& x, double beta,
                                      const Shape& shape);

// A tensor of `shape` whose rows are the rows of x that `indices` (int64) name, or zeros for -1.
absl::StatusOr<DenseTensor> Gathered(Lowering& lowering, const DenseTensor& x,
                                     const Buffer& indices, Shape shape);

// Any checked tensor, as a dense one.
absl::StatusOr<DenseTensor> Materialize(Lowering& lowering, const char* name, const Tensor& tensor);

// A dense, tiled or compressed tensor, as a dense one that the host may read.
absl::StatusOr<DenseTensor> UnpackedOnHost(Lowering& lowering, const Tensor& tensor);

absl::StatusOr<TiledTensor> Tiled(Lowering& lowering, const DenseTensor& x, Layout format);

// x's last two dimensions as a batch of matrices. One matrix alone is shared by the batch.
MatrixView MatricesOf(Lowering& lowering, const DenseTensor& x);

}  // namespace matlane::graph

#endif  // MATLANE_GRAPH_OPS_DENSE_STEPS_H_
