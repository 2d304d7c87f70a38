#include <cstring>

#include "kernels/cpu/jobs.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/elementwise.h"
#include "tensor/scalar.h"

namespace matlane::kernels::cpu {
namespace {

// A map is done in tiles over its last two axes. A tile and its copies stay in the L1 cache.
constexpr int64_t kTileElements = 4096;
// A tile that needs no copies is larger, since finding it takes as long as a thousand elements do.
constexpr int64_t kDirectTileElements = 1 << 15;
// Where an operand is transposed, tiles are square, so that both sides use whole cache lines.
constexpr int64_t kTransposedTileSide = 64;

constexpr double kNanosecondsPerElement = 0.3;

// An extent, and the strides of the operands along it.
struct Axis {
  int64_t extent = 1;
  int64_t a = 0;
  int64_t b = 0;
  int64_t y = 0;
};
using Axes = absl::InlinedVector<Axis, kMaxRank>;

// The fewest axes, but at least two, that visit the same elements in the order of y's memory.
Axes Simplify(const Map& op) {
  Axes sorted;
  for (int i = 0; i < op.rank; ++i) {
    if (op.shape[i] == 1) continue;
    sorted.push_back(
        {op.shape[i], op.a.strides[i], op.binary() ? op.b.strides[i] : 0, op.y.strides[i]});
  }
  std::sort(sorted.begin(), sorted.end(), [](const Axis& p, const Axis& q) { return p.y > q.y; });
  Axes axes;
  for (const Axis& inner : sorted) {
    const int64_t n = inner.extent;
    if (!axes.empty() && axes.back().a == n * inner.a && axes.back().b == n * inner.b &&
        axes.back().y == n * inner.y) {
      axes.back() = {axes.back().extent * n, inner.a, inner.b, inner.y};
    } else {
      axes.push_back(inner);
    }
  }
  while (axes.size() < 2) axes.insert(axes.begin(), Axis{1, 1, 1, 1});
  return axes;
}

// A tile of an operand whose rows need not be contiguous.
template <typename Void>
struct Strided {
  UntypedRows<Void> rows;
  int64_t col_stride = 1;
};

template <size_t kSize>
void CopyElements(Strided<const void> from, int64_t rows, int64_t cols, Strided<void> to) {
  for (int64_t i = 0; i < rows; ++i) {
    const auto* source =
        static_cast<const std::byte*>(from.rows.data) + i * from.rows.stride * kSize;
    auto* sink = static_cast<std::byte*>(to.rows.data) + i * to.rows.stride * kSize;
    if (from.col_stride == 1 && to.col_stride == 1) {
      std::memcpy(sink, source, cols * kSize);
      continue;
    }
    for (int64_t j = 0; j < cols; ++j) {
      std::memcpy(sink + j * to.col_stride * kSize, source + j * from.col_stride * kSize, kSize);
    }
  }
}

// Both have one dtype.
void Copy(Strided<const void> from, int64_t rows, int64_t cols, Strided<void> to) {
  if (from.rows.stride == 1 && from.col_stride > 1 && to.col_stride == 1) {
    return Transpose({from.rows.data, from.rows.dtype, from.col_stride}, cols, rows, to.rows);
  }
  VisitDType(from.rows.dtype, [&](auto zero) { CopyElements<sizeof(zero)>(from, rows, cols, to); });
}

bool IsByte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }

template <typename T>
void CastThrough(Source from, int64_t rows, int64_t cols, T* buffer, Sink to) {
  if (to.dtype == kDTypeOf<T>) {
    Converters<T>().widen(from, rows, cols, 0, {static_cast<T*>(to.data), to.stride});
  } else {
    Converters<T>().narrow(ReadAs(from, rows, cols, buffer), rows, cols, to);
  }
}

template <typename From, typename To>
void CastElements(Source from, int64_t rows, int64_t cols, Sink to) {
  const Rows<const From> source = {static_cast<const From*>(from.data), from.stride};
  const Rows<To> sink = {static_cast<To*>(to.data), to.stride};
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < cols; ++j) sink[i][j] = CastScalar<To>(source[i][j]);
  }
}

template <typename T>
struct Buffers {
  T a[kTileElements];
  T b[kTileElements];
  T y[kTileElements];
};

struct Scratch {
  // Contiguous copies of strided tiles, in their own dtypes.
  Buffers<int64_t> packed;
  Buffers<float> floats;
  Buffers<double> doubles;
};

void Cast(Source from, int64_t rows, int64_t cols, Scratch& scratch, Sink to) {
  const auto fits_float = [](DType t) { return t == DType::kFloat32 || IsHalf(t) || IsByte(t); };
  if (fits_float(from.dtype) && fits_float(to.dtype)) {
    return CastThrough(from, rows, cols, scratch.floats.a, to);
  }
  if (IsFloat(from.dtype) && IsFloat(to.dtype)) {
    return CastThrough(from, rows, cols, scratch.doubles.a, to);
  }
  VisitDType(from.dtype, [&]<typename From>(From) {
    VisitDType(to.dtype, [&]<typename To>(To) { CastElements<From, To>(from, rows, cols, to); });
  });
}

// Whether contiguous operands go through no buffer, at a speed that only memory limits.
bool IsDirect(const Map& op) {
  const DType from = op.a.dtype;
  const DType to = op.y.dtype;
  if (op.function != Map::Function::kCopy)
    return !IsHalf(to) && op.function != Map::Function::kGelu;
  return from == to || (from == DType::kFloat32 && IsHalf(to)) ||
         (IsHalf(from) && to == DType::kFloat32);
}

class TiledMap {
 public:
  explicit TiledMap(const Map& op) : op_(op), axes_(Simplify(op)) {
    // The axis along which a strided input is contiguous becomes the tiles' other one.
    const auto across = axes_.end() - 1;
    const auto down = std::find_if(axes_.begin(), across, [&](const Axis& axis) {
      return axis.extent > 1 && ((across->a > 1 && axis.a == 1) || (across->b > 1 && axis.b == 1));
    });
    const bool contiguous = across->a == 1 && across->y == 1 && (!op.binary() || across->b == 1);
    const int64_t elements = contiguous && IsDirect(op) ? kDirectTileElements : kTileElements;
    int64_t widest = elements;
    if (down != across) {
      widest /= std::min(down->extent, kTransposedTileSide);
      std::rotate(down, down + 1, across);
    }
    tile_cols_ = std::min(across->extent, widest);
    tile_rows_ = elements / tile_cols_;
  }

  int64_t tiles() const {
    int64_t tiles = 1;
    for (size_t i = 0; i < axes_.size(); ++i) tiles *= CeilDiv(axes_[i].extent, StepAlong(i));
    return tiles;
  }

  void operator()(int64_t begin, int64_t end, Worker& worker) const {
    for (int64_t tile = begin; tile < end; ++tile) RunTile(tile, worker.Scratch<Scratch>());
  }

 private:
  int64_t StepAlong(size_t axis) const {
    return axis + 1 == axes_.size() ? tile_cols_ : axis + 2 == axes_.size() ? tile_rows_ : 1;
  }

  void RunTile(int64_t tile, Scratch& scratch) const {
    const size_t rank = axes_.size();
    Axis start;
    Extents sizes;
    for (size_t i = rank; i-- > 0;) {
      const int64_t steps = CeilDiv(axes_[i].extent, StepAlong(i));
      const int64_t index = tile % steps * StepAlong(i);
      tile /= steps;
      sizes[i] = std::min(StepAlong(i), axes_[i].extent - index);
      start.a += index * axes_[i].a;
      start.b += index * axes_[i].b;
      start.y += index * axes_[i].y;
    }
    const Axis& down = axes_[rank - 2];
    const Axis& across = axes_[rank - 1];
    Compute({Source{op_.a.data, op_.a.dtype, down.a}.From(0, start.a), across.a},
            {Source{op_.b.data, op_.b.dtype, down.b}.From(0, op_.binary() ? start.b : 0), across.b},
            sizes[rank - 2], sizes[rank - 1], scratch,
            {Sink{op_.y.data, op_.y.dtype, down.y}.From(0, start.y), across.y});
  }

  void Compute(Strided<const void> a, Strided<const void> b, int64_t rows, int64_t cols,
               Scratch& scratch, Strided<void> y) const {
    const bool copy = op_.function == Map::Function::kCopy;
    if (copy && a.rows.dtype == y.rows.dtype) return Copy(a, rows, cols, y);

    const auto contiguous = [&](Strided<const void> from, void* buffer) {
      if (from.col_stride == 1) return from.rows;
      Copy(from, rows, cols, {{buffer, from.rows.dtype, cols}});
      return Source{buffer, from.rows.dtype, cols};
    };
    const Source first = contiguous(a, scratch.packed.a);
    const Source second = op_.binary() ? contiguous(b, scratch.packed.b) : Source();
    const Sink result = y.col_stride == 1 ? y.rows : Sink{scratch.packed.y, y.rows.dtype, cols};
    if (copy) {
      Cast(first, rows, cols, scratch, result);
    } else if (result.dtype == DType::kFloat64) {
      Apply(first, second, rows, cols, scratch.doubles, result);
    } else {
      Apply(first, second, rows, cols, scratch.floats, result);
    }
    if (y.col_stride != 1) Copy({{result.data, result.dtype, cols}}, rows, cols, y);
  }

  template <typename T>
  void Apply(Source a, Source b, int64_t rows, int64_t cols, Buffers<T>& buffers, Sink y) const {
    const Rows<const T> first = ReadAs(a, rows, cols, buffers.a);
    const Rows<const T> second = op_.binary() ? ReadAs(b, rows, cols, buffers.b) : Rows<const T>();
    WriteAs(y, rows, cols, buffers.y, [&](Rows<T> result) {
      Elementwise<T>().map(op_.function, op_.parameter, first, second, rows, cols, result);
    });
  }

  const Map& op_;
  Axes axes_;
  int64_t tile_rows_;
  int64_t tile_cols_;
};

}  // namespace

Job MakeJob(const Map& op) {
  constexpr double kGeluCost = 4;
  const TiledMap map(op);
  const double elements = SatProduct(std::span(op.shape).first(op.rank));
  return {map.tiles(),
          elements * kNanosecondsPerElement * (op.function == Map::Function::kGelu ? kGeluCost : 1),
          map};
}

}  // namespace matlane::kernels::cpu
