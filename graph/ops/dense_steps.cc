#include "graph/ops/dense_steps.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/status.h"
#include "graph/passes/map_axes.h"
#include "tensor/tiles.h"

namespace matlane::graph {
namespace {

// A copy between contiguous tensors, of y's shape.
Map CopyInto(Lowering& lowering, const DenseTensor& y, const DenseTensor& a) {
  Map map = {.rank = y.rank()};
  std::copy(y.shape().begin(), y.shape().end(), map.shape.begin());
  map.a = {lowering.RefTo(a), a.dtype(), BroadcastStrides(a.shape(), y.rank())};
  map.y = {lowering.RefTo(y), y.dtype(), BroadcastStrides(y.shape(), y.rank())};
  return map;
}

// Neighbouring axes, from `first` to `last`, that one step reduces.
struct AxisRun {
  int first;
  int last;
  int64_t length;
};

// The runs that a reduction of a tensor with elements takes. The longest comes first, since it
// leaves the least.
std::vector<AxisRun> RunsOf(const Shape& shape, AxisSet axes) {
  std::vector<AxisRun> runs;
  bool continues = false;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 1) continue;
    if (axes[axis] && !continues) runs.push_back({axis, axis, 1});
    continues = axes[axis];
    if (!continues) continue;
    runs.back().last = axis;
    runs.back().length *= shape[axis];
  }
  std::ranges::stable_sort(runs, std::greater(), &AxisRun::length);
  return runs;
}

// Part of an axis: `tiles` tiles of `length` elements, from element `first` on.
struct Stretch {
  int64_t first;
  int64_t tiles;
  int64_t length;
};

// The whole tiles, and the partial one after them.
std::array<Stretch, 2> StretchesOf(const Tiling::Axis& axis) {
  const int64_t whole = axis.length / axis.tile;
  return {{{0, whole, axis.tile}, {whole * axis.tile, 1, axis.length % axis.tile}}};
}

enum class Direction { kToTiles, kFromTiles };

// Copies the elements, and leaves the padding alone.
void CopyTiles(Lowering& lowering, const DenseTensor& dense, const TiledTensor& tiled,
               Direction direction) {
  if (dense.size() == 0) return;
  const DType dtype = dense.dtype();
  const Tiling t(tiled.format, dtype, tiled.shape);
  const auto at = [&](const DenseTensor& tensor, int64_t index) {
    return lowering.RefTo(tensor).Advanced(index * SizeOf(dtype));
  };
  const int64_t width = t.cols.length;
  for (const Stretch& rows : StretchesOf(t.rows)) {
    for (const Stretch& cols : StretchesOf(t.cols)) {
      if (rows.tiles * rows.length * cols.tiles * cols.length == 0) continue;
      MutableStridedView from = {
          at(dense, rows.first * width + cols.first),
          dtype,
          {t.rows.length * width, t.rows.tile * width, t.cols.tile, width, 1}};
      MutableStridedView to = {at(tiled.data, t.Offset(rows.first, cols.first)),
                               dtype,
                               {t.member_stride, t.rows.tile_stride, t.cols.tile_stride,
                                t.rows.element_stride, t.cols.element_stride}};
      if (direction == Direction::kFromTiles) std::swap(from, to);
      AddMap(lowering, {.rank = 5,
                        .shape = {t.members, rows.tiles, cols.tiles, rows.length, cols.length},
                        .a = {from.data, dtype, from.strides},
                        .y = to});
    }
  }
}

absl::StatusOr<TiledTensor> Decompressed(Lowering& lowering, const char* name,
                                         const CompressedWeights& weights) {
  RETURN_IF_ERROR(CheckCompressIndex(name, weights));
  RETURN_IF_ERROR(lowering.reserve()(weights.compress_index.size() * sizeof(int64_t)));
  ASSIGN_OR_RETURN(const DenseTensor places, weights.compress_index.CastTo(DType::kInt64));
  const Tiling tiling(Layout::kZn, weights.tiles.dtype(), weights.shape);
  ASSIGN_OR_RETURN(DenseTensor data,
                   Gathered(lowering, weights.tiles, places.buffer(), tiling.stored_shape));
  return TiledTensor{std::move(data), Layout::kZn, weights.shape};
}

}  // namespace

Extents BroadcastStrides(const Shape& shape, size_t rank) {
  Extents strides = {};
  int64_t stride = 1;
  for (auto dim = shape.rbegin(); dim != shape.rend(); stride *= *dim++) {
    strides[--rank] = *dim == 1 ? 0 : stride;
  }
  return strides;
}

void AddMap(Lowering& lowering, Map map) {
  if (ElementCount(map) == 0) return;
  Collapse(map);
  lowering.Add(std::move(map));
}

absl::StatusOr<DenseTensor> Mapped(Lowering& lowering, MapFunction function, const Shape& shape,
                                   const DenseTensor& a, const DenseTensor& b, double parameter) {
  // A sparse tensor's values can exceed the highest rank by one. Nothing broadcasts then.
  if (std::ssize(shape) > kMaxRank) {
    ASSIGN_OR_RETURN(const DenseTensor flat_a, a.Reshaped({a.size()}));
    ASSIGN_OR_RETURN(const DenseTensor flat_b, b.Reshaped({b.size()}));
    ASSIGN_OR_RETURN(const DenseTensor y,
                     Mapped(lowering, function, flat_a.shape(), flat_a, flat_b, parameter));
    return y.Reshaped(shape);
  }
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(a.dtype(), shape));
  Map map = CopyInto(lowering, y, a);
  map.chain = {{function, parameter}};
  if (InfoOf(function).binary()) {
    map.chain[0].operand = {lowering.RefTo(b), b.dtype(), BroadcastStrides(b.shape(), y.rank())};
  }
  AddMap(lowering, std::move(map));
  return y;
}

absl::StatusOr<DenseTensor> Broadcasted(Lowering& lowering, const DenseTensor& x,
                                        const Shape& shape) {
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(x.dtype(), shape));
  AddMap(lowering, CopyInto(lowering, y, x));
  return y;
}

absl::StatusOr<DenseTensor> Casted(Lowering& lowering, const DenseTensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(dtype, x.shape()));
  AddMap(lowering, {.shape = {x.size()},
                    .a = {lowering.RefTo(x), x.dtype(), {1}},
                    .y = {lowering.RefTo(y), dtype, {1}}});
  return y;
}

absl::StatusOr<DenseTensor> Widened(Lowering& lowering, const DenseTensor& x) {
  return Casted(lowering, x, IsHalf(x.dtype()) ? DType::kFloat32 : x.dtype());
}

absl::StatusOr<DenseTensor> Zeros(Lowering& lowering, DType dtype, Shape shape) {
  ASSIGN_OR_RETURN(const DenseTensor zero, DenseTensor::Zeros(dtype, {}));
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(dtype, std::move(shape)));
  AddMap(lowering, {.shape = {y.size()},
                    .a = {lowering.RefTo(zero), dtype, {0}},
                    .y = {lowering.RefTo(y), dtype, {1}}});
  return y;
}

absl::StatusOr<DenseTensor> Permuted(Lowering& lowering, const DenseTensor& x,
                                     std::span<const int> order) {
  Shape shape = PermutedShape(x.shape(), order);
  std::vector<int> moved(order.begin(), order.end());
  std::erase_if(moved, [&](int axis) { return x.dim(axis) == 1; });
  if (std::ranges::is_sorted(moved)) return x.Reshaped(std::move(shape));
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(x.dtype(), std::move(shape)));
  Map map = CopyInto(lowering, y, x);
  const Extents strides = map.a.strides;
  for (int axis = 0; axis < y.rank(); ++axis) map.a.strides[axis] = strides[order[axis]];
  AddMap(lowering, std::move(map));
  return y;
}

absl::StatusOr<DenseTensor> Swapped(Lowering& lowering, const DenseTensor& x, int axis) {
  if (axis < 0) axis += x.rank();
  std::vector<int> order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order[axis + 1]);
  return Permuted(lowering, x, order);
}

absl::StatusOr<DenseTensor> Reduced(Lowering& lowering, Reduce::Kind kind, const DenseTensor& x,
                                    AxisSet axes, bool averages) {
  const double scale = averages ? 1.0 / SatProduct(ReducedShape(x.shape(), ~axes, false)) : 1;
  const bool sums = kind == Reduce::Kind::kSum;
  const DType dtype = sums ? SumDType(x.dtype()) : x.dtype();
  if (x.size() == 0) {
    ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(dtype, ReducedShape(x.shape(), axes, true)));
    if (y.size() > 0) {
      lowering.Add(
          Reduce{.outer = y.size(), .dtype = dtype, .y = lowering.RefTo(y), .scale = scale});
    }
    return y;
  }
  const std::vector<AxisRun> runs = RunsOf(x.shape(), axes);
  ASSIGN_OR_RETURN(DenseTensor rest, sums && runs.size() > 1 ? Widened(lowering, x) : x);
  for (const AxisRun& run : runs) {
    Shape shape = rest.shape();
    std::fill(&shape[run.first], &shape[run.last] + 1, 1);
    ASSIGN_OR_RETURN(DenseTensor y,
                     lowering.NewTensor(sums ? SumDType(rest.dtype()) : dtype, shape));
    lowering.Add(Reduce{.outer = SizeBefore(shape, run.first),
                        .length = run.length,
                        .inner = SizeAfter(shape, run.last),
                        .dtype = rest.dtype(),
                        .x = lowering.RefTo(rest),
                        .y = lowering.RefTo(y),
                        .kind = kind,
                        .scale = &run == &runs.back() ? scale : 1});
    rest = std::move(y);
  }
  return Casted(lowering, rest, dtype);
}

absl::StatusOr<DenseTensor> ScaledSum(Lowering& lowering, const DenseTensor& x, double beta,
                                      const Shape& shape) {
  if (beta == 0) return Zeros(lowering, x.dtype(), shape);
  const int missing = x.rank() - static_cast<int>(shape.size());
  AxisSet axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    axes[axis] = axis < missing || shape[axis - missing] == 1;
  }
  ASSIGN_OR_RETURN(DenseTensor sum, Widened(lowering, x));
  ASSIGN_OR_RETURN(sum, Reduced(lowering, Reduce::Kind::kSum, sum, axes));
  ASSIGN_OR_RETURN(sum, Mapped(lowering, MapFunction::kScale, sum.shape(), sum, {}, beta));
  ASSIGN_OR_RETURN(sum, Casted(lowering, sum, x.dtype()));
  return sum.Reshaped(shape);
}

absl::StatusOr<DenseTensor> Gathered(Lowering& lowering, const DenseTensor& x,
                                     const Buffer& indices, Shape shape) {
  ASSIGN_OR_RETURN(DenseTensor y, lowering.NewTensor(x.dtype(), std::move(shape)));
  if (y.size() == 0) return y;
  const int64_t count = std::ssize(indices.as<int64_t>());
  lowering.Add(Gather{count, y.size() / count, x.dtype(), lowering.RefTo(indices),
                      lowering.RefTo(x), lowering.RefTo(y)});
  return y;
}

absl::StatusOr<DenseTensor> Materialize(Lowering& lowering, const char* name,
                                        const Tensor& tensor) {
  if (tensor.dense() != nullptr) return *tensor.dense();
  if (tensor.sparse() != nullptr) {
    ASSIGN_OR_RETURN(const Tensor on_host, lowering.OnHost(tensor));
    return SparseToDense(name, *on_host.sparse(), lowering.reserve());
  }
  ASSIGN_OR_RETURN(const TiledTensor tiled,
                   tensor.tiled() != nullptr
                       ? *tensor.tiled()
                       : Decompressed(lowering, name, *tensor.compressed_weights()));
  ASSIGN_OR_RETURN(DenseTensor dense, lowering.NewTensor(tensor.dtype(), tensor.shape()));
  CopyTiles(lowering, dense, tiled, Direction::kFromTiles);
  return dense;
}

absl::StatusOr<DenseTensor> UnpackedOnHost(Lowering& lowering, const Tensor& tensor) {
  ASSIGN_OR_RETURN(const Tensor x, lowering.OnHost(tensor));
  if (x.dense() != nullptr) return *x.dense();
  RETURN_IF_ERROR(lowering.reserve()(SatMul(SatProduct(x.shape()), SizeOf(x.dtype()), 2)));
  return x.ToDense();
}

absl::StatusOr<TiledTensor> Tiled(Lowering& lowering, const DenseTensor& x, Layout format) {
  const Shape stored = Tiling(format, x.dtype(), x.shape()).stored_shape;
  const bool padded = SatProduct(stored) != x.size();
  TiledTensor tiled = {.format = format, .shape = x.shape()};
  ASSIGN_OR_RETURN(tiled.data, padded ? Zeros(lowering, x.dtype(), stored)
                                      : lowering.NewTensor(x.dtype(), stored));
  CopyTiles(lowering, x, tiled, Direction::kToTiles);
  return tiled;
}

MatrixView MatricesOf(Lowering& lowering, const DenseTensor& x) {
  const int64_t matrix_size = x.dim(-2) * x.dim(-1);
  return {lowering.RefTo(x), x.dtype(), x.dim(-1), 1, x.size() == matrix_size ? 0 : matrix_size};
}

}  // namespace matlane::graph
