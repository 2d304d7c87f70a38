#include <algorithm>
#include <cstring>

#include "kernels/cpu/jobs.h"
#include "kernels/cpu/simd/convert.h"
#include "kernels/cpu/simd/maps.h"
#include "tensor/scalar.h"

namespace matlane::kernels::cpu {
namespace {

// A map is done in tiles over its last two axes. A tile and its copies stay in the L1 cache.
constexpr int64_t kTileElements = 4096;
// A tile that needs no copies is larger, since finding it takes as long as a thousand elements do.
constexpr int64_t kDirectTileBytes = 1 << 17;
// Where an operand is transposed, tiles are square, so that both sides use whole cache lines.
constexpr int64_t kTransposedTileSide = 64;

// Shorter rows waste much of their last vector, so a tile of them is computed as one long row.
constexpr int64_t kShortestRow = 32;

constexpr double kNanosecondsPerElement = 0.3;

// The operands of a map are y, a, and then those of its links.
constexpr int kY = 0;
constexpr int kA = 1;
constexpr int kFirstLink = 2;
using PerOperand = absl::InlinedVector<int64_t, kFirstLink + 2>;

// An extent, and the strides of the operands along it.
struct Axis {
  int64_t extent = 1;
  PerOperand strides;
};
using Axes = absl::InlinedVector<Axis, 4>;

// The fewest axes, but at least two, that visit the same elements in the order of y's memory.
Axes Simplify(const Map& op) {
  Axes sorted;
  for (int i = 0; i < op.rank; ++i) {
    if (op.shape[i] == 1) continue;
    Axis& axis = sorted.emplace_back(Axis{op.shape[i], {op.y.strides[i], op.a.strides[i]}});
    for (const Link<StridedView>& link : op.chain) {
      if (InfoOf(link.function).binary()) axis.strides.push_back(link.operand.strides[i]);
      if (InfoOf(link.function).ternary()) axis.strides.push_back(link.third.strides[i]);
    }
  }
  std::sort(sorted.begin(), sorted.end(),
            [](const Axis& p, const Axis& q) { return p.strides[kY] > q.strides[kY]; });
  Axes axes;
  for (const Axis& inner : sorted) {
    const auto continues = [&](int64_t outer, int64_t own) { return outer == inner.extent * own; };
    if (!axes.empty() && std::ranges::equal(axes.back().strides, inner.strides, continues)) {
      axes.back() = {axes.back().extent * inner.extent, inner.strides};
    } else {
      axes.push_back(inner);
    }
  }
  size_t operands = 0;
  op.ForEachDType([&](DType) { ++operands; });
  while (axes.size() < 2) axes.insert(axes.begin(), {1, PerOperand(operands, 1)});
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
  // For a function's arguments.
  T in[3][kTileElements];
  T y[kTileElements];
};

template <typename T>
struct Scratch {
  // Contiguous copies of strided tiles, in their own dtypes.
  Buffers<int64_t> packed;
  Buffers<T> converted;
  T flattened[3][kTileElements];
};

// `buffer` holds a tile of floats or doubles.
void Cast(Source from, int64_t rows, int64_t cols, void* buffer, Sink to) {
  const auto fits_float = [](DType t) {
    return t != DType::kFloat64 && (IsFloat(t) || SizeOf(t) == 1);
  };
  if (to.dtype == DType::kFloat32 || (fits_float(from.dtype) && fits_float(to.dtype))) {
    return CastThrough(from, rows, cols, static_cast<float*>(buffer), to);
  }
  if (IsFloat(to.dtype) || to.dtype == DType::kBool) {
    return CastThrough(from, rows, cols, static_cast<double*>(buffer), to);
  }
  if (to.dtype == DType::kInt64 && !IsFloat(from.dtype)) {
    return CastThrough(from, rows, cols, static_cast<int64_t*>(buffer), to);
  }
  VisitDType(from.dtype, [&]<typename From>(From) {
    VisitDType(to.dtype, [&]<typename To>(To) { CastElements<From, To>(from, rows, cols, to); });
  });
}

// What a chain is computed in: its arithmetic's type, or a narrower one that gives the same.
DType LaneType(const Map& op) {
  const DType arithmetic = op.arithmetic();
  if (IsFloat(arithmetic)) return arithmetic;
  bool bools = std::ranges::all_of(op.chain, [](const Link<StridedView>& link) {
    return InfoOf(link.function).kind != MapKind::kArithmetic;
  });
  bool narrow = op.chain.size() == 1;
  // The low bits of a sum or a product need only those of its operands.
  const bool wraps = narrow && InfoOf(op.chain[0].function).kind == MapKind::kArithmetic &&
                     InfoOf(op.chain[0].function).binary() && op.y.dtype != DType::kInt64 &&
                     op.y.dtype != DType::kBool;
  op.ForEachDType([&](DType dtype) {
    bools = bools && dtype == DType::kBool;
    narrow = narrow && (dtype != DType::kInt64 || wraps);
  });
  return bools ? DType::kUInt8 : narrow ? DType::kInt32 : DType::kInt64;
}

// Bools are 0 or 1, and so serve as bytes.
DType SeenAs(DType lane_type, DType dtype) {
  return lane_type == DType::kUInt8 ? lane_type : dtype;
}

// Whether contiguous operands go through no buffer, at a speed that only memory limits.
bool IsDirect(const Map& op, DType lane_type) {
  const DType from = op.a.dtype;
  const DType to = op.y.dtype;
  if (!op.chain.empty()) {
    bool direct = op.chain.size() == 1 && !InfoOf(op.chain.front().function).transcendental();
    op.ForEachDType([&](DType dtype) { direct = direct && SeenAs(lane_type, dtype) == lane_type; });
    return direct;
  }
  return from == to || (from == DType::kFloat32 && IsHalf(to)) ||
         (IsHalf(from) && to == DType::kFloat32);
}

bool HasShortRows(int64_t cols) { return cols < kShortestRow && cols % kPadding != 0; }

// An input as one row, which is written to `buffer` if it must be.
template <typename T>
MapInput<T> Flattened(const MapInput<T>& x, int64_t rows, int64_t cols, T* buffer) {
  if (x.rows.stride == (x.repeated ? 0 : cols)) return x;
  if (x.repeated) {
    for (int64_t j = 0; j < cols; ++j) {
      for (int64_t i = 0; i < rows; ++i) buffer[i * cols + j] = *x.rows[i];
    }
  } else if (x.rows.stride == 0) {
    std::copy_n(x.rows.data, cols, buffer);
    for (int64_t done = 1; done < rows; done *= 2) {
      std::copy_n(buffer, std::min(done, rows - done) * cols, buffer + done * cols);
    }
  } else {
    for (int64_t i = 0; i < rows; ++i) std::copy_n(x.rows[i], cols, buffer + i * cols);
  }
  return {{buffer}};
}

class TiledMap {
 public:
  explicit TiledMap(const Map& op) : op_(op), axes_(Simplify(op)), lane_type_(LaneType(op)) {
    // The axis along which a strided input is contiguous becomes the tiles' other one.
    const auto across = axes_.end() - 1;
    const auto down = std::find_if(axes_.begin(), across, [&](const Axis& axis) {
      for (size_t i = kA; i < axis.strides.size() && axis.extent > 1; ++i) {
        if (across->strides[i] > 1 && axis.strides[i] == 1) return true;
      }
      return false;
    });
    const int64_t least_stride = op.chain.empty() ? 1 : 0;
    const bool contiguous = std::ranges::all_of(
        across->strides, [&](int64_t stride) { return stride == 1 || stride == least_stride; });
    const int64_t elements =
        contiguous && !HasShortRows(across->extent) && IsDirect(op, lane_type_)
            ? kDirectTileBytes / std::max(SizeOf(op.a.dtype), SizeOf(op.y.dtype))
            : kTileElements;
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
    const auto run = [&]<typename T>(T) {
      for (int64_t tile = begin; tile < end; ++tile) RunTile(tile, worker.Scratch<Scratch<T>>());
    };
    if (op_.chain.empty() || lane_type_ == DType::kFloat64) return run(double{});
    if (lane_type_ == DType::kFloat32) return run(float{});
    if (lane_type_ == DType::kInt64) return run(int64_t{});
    return lane_type_ == DType::kInt32 ? run(int32_t{}) : run(uint8_t{});
  }

 private:
  int64_t StepAlong(size_t axis) const {
    return axis + 1 == axes_.size() ? tile_cols_ : axis + 2 == axes_.size() ? tile_rows_ : 1;
  }

  // Where a tile starts in each operand, and its size.
  struct Tile {
    PerOperand starts;
    int64_t rows;
    int64_t cols;
  };

  Tile TileAt(int64_t number) const {
    const size_t rank = axes_.size();
    PerOperand starts(axes_[0].strides.size());
    Extents sizes;
    for (size_t i = rank; i-- > 0;) {
      const int64_t steps = CeilDiv(axes_[i].extent, StepAlong(i));
      const int64_t index = number % steps * StepAlong(i);
      number /= steps;
      sizes[i] = std::min(StepAlong(i), axes_[i].extent - index);
      for (size_t j = 0; j < starts.size(); ++j) starts[j] += index * axes_[i].strides[j];
    }
    return {std::move(starts), sizes[rank - 2], sizes[rank - 1]};
  }

  template <typename Void>
  Strided<Void> PartOf(const BasicStridedView<Void>& view, size_t operand, const Tile& tile) const {
    const UntypedRows<Void> whole = {view.data, view.dtype, (axes_.end() - 2)->strides[operand]};
    return {whole.From(0, tile.starts[operand]), axes_.back().strides[operand]};
  }

  // A part with contiguous rows, copied to `buffer` if need be.
  static Source Packed(Strided<const void> from, int64_t rows, int64_t cols, void* buffer) {
    if (from.col_stride == 1) return from.rows;
    Copy(from, rows, cols, {{buffer, from.rows.dtype, cols}});
    return {buffer, from.rows.dtype, cols};
  }

  // An input's part of the tile, for the function's argument `slot`. What it repeats is read once.
  template <typename T>
  MapInput<T> Read(const StridedView& view, size_t operand, const Tile& tile, Scratch<T>& scratch,
                   int slot) const {
    Strided<const void> from = PartOf(view, operand, tile);
    from.rows.dtype = SeenAs(lane_type_, from.rows.dtype);
    const bool repeated = from.col_stride == 0;
    if (repeated) from.col_stride = 1;
    const int64_t rows = from.rows.stride == 0 ? 1 : tile.rows;
    const int64_t cols = repeated ? 1 : tile.cols;
    const Source packed = Packed(from, rows, cols, scratch.packed.in[slot]);
    T* const buffer = scratch.converted.in[slot];
    Rows<const T> x = packed.stride == cols
                          ? Rows<const T>{ReadAs(packed, rows * cols, buffer), cols}
                          : ReadAs(packed, rows, cols, buffer);
    if (rows == 1) x.stride = 0;
    return {x, repeated};
  }

  template <typename T>
  void RunTile(int64_t number, Scratch<T>& scratch) const {
    const Tile tile = TileAt(number);
    const Strided<void> y = PartOf(op_.y, kY, tile);
    if (op_.chain.empty() && op_.a.dtype == op_.y.dtype) {
      return Copy(PartOf(op_.a, kA, tile), tile.rows, tile.cols, y);
    }
    const Sink result =
        y.col_stride == 1 ? y.rows : Sink{scratch.packed.y, y.rows.dtype, tile.cols};
    if (op_.chain.empty()) {
      Cast(Packed(PartOf(op_.a, kA, tile), tile.rows, tile.cols, scratch.packed.in[0]), tile.rows,
           tile.cols, scratch.converted.y, result);
    } else {
      ApplyChain(tile, scratch, {result.data, SeenAs(lane_type_, result.dtype), result.stride});
    }
    if (y.col_stride != 1) Copy({{result.data, result.dtype, tile.cols}}, tile.rows, tile.cols, y);
  }

  template <typename T>
  void ApplyChain(const Tile& tile, Scratch<T>& scratch, Sink y) const {
    const bool flat = HasShortRows(axes_.back().extent) && y.stride == tile.cols;
    const int64_t rows = flat ? 1 : tile.rows;
    const int64_t cols = flat ? tile.rows * tile.cols : tile.cols;
    size_t operand = kA;
    const auto read_next = [&](const StridedView& view, int slot) {
      const MapInput<T> input = Read(view, operand++, tile, scratch, slot);
      return flat ? Flattened(input, tile.rows, tile.cols, scratch.flattened[slot]) : input;
    };
    MapInput<T> x = read_next(op_.a, 0);
    WriteAs(y, rows, cols, scratch.converted.y, [&](Rows<T> result) {
      for (const Link<StridedView>& link : op_.chain) {
        const MapFunctionInfo& info = InfoOf(link.function);
        MapInputs<T> inputs = {x};
        if (info.binary()) inputs[1] = read_next(link.operand, 1);
        if (info.ternary()) inputs[2] = read_next(link.third, 2);
        std::swap(inputs[0], inputs[link.position]);
        ApplyMap<T>(link.function, link.parameter, inputs, rows, cols, result);
        x = {result};
      }
    });
  }

  const Map& op_;
  Axes axes_;
  DType lane_type_;
  int64_t tile_rows_;
  int64_t tile_cols_;
};

}  // namespace

Job MakeJob(const Map& op) {
  constexpr double kTranscendentalCost = 4;
  double passes = op.chain.empty() ? 1 : 0;
  for (const Link<StridedView>& link : op.chain) {
    passes += InfoOf(link.function).transcendental() ? kTranscendentalCost : 1;
  }
  TiledMap map(op);
  const double elements = SatProduct(std::span(op.shape).first(op.rank));
  return Streaming({map.tiles(), elements * kNanosecondsPerElement * passes, std::move(map)});
}

}  // namespace matlane::kernels::cpu
