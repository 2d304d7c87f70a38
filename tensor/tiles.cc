#include "tensor/tiles.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/status.h"
#include "tensor/sizes.h"

namespace matlane {
namespace {

// A tile is kTileLines lines of LineLength elements.
constexpr int64_t kTileLines = 16;
int64_t LineLength(DType dtype) { return SizeOf(dtype) == 1 ? 32 : 16; }

// Calls copy(offset in the dense tensor, offset in the tiles) for every element, in bytes.
template <typename Copy>
void ForEachElement(const Tiling& tiling, const DenseTensor& dense, Copy copy) {
  const int64_t size = SizeOf(dense.dtype());
  for (int64_t i = 0; i < dense.size(); ++i) {
    const int64_t line = i / tiling.cols.length;
    copy(i * size, (line / tiling.rows.length * tiling.member_stride +
                    tiling.Offset(line % tiling.rows.length, i % tiling.cols.length)) *
                       size);
  }
}

absl::Status CheckMatrixShape(const std::string& name, const Shape& shape) {
  if (shape.size() < 2 || *std::min_element(shape.begin(), shape.end()) < 0) {
    return Invalid(name, " has shape ", FormatShape(shape),
                   ", but tiles need at least 2 dimensions, none negative");
  }
  return absl::OkStatus();
}

}  // namespace

Tiling::Tiling(Layout format, DType dtype, const Shape& shape)
    : stored_shape(shape.begin(), shape.end() - 2) {
  const int64_t line = LineLength(dtype);
  const int64_t tile_size = kTileLines * line;
  const bool lines_are_columns = format == Layout::kZn;
  rows = {shape[shape.size() - 2], lines_are_columns ? line : kTileLines, 0,
          lines_are_columns ? 1 : line};
  cols = {shape.back(), lines_are_columns ? kTileLines : line, 0, lines_are_columns ? line : 1};
  Axis& outer = format == Layout::kNz ? cols : rows;
  Axis& inner = format == Layout::kNz ? rows : cols;
  const int64_t outer_tiles = CeilDiv(outer.length, outer.tile);
  const int64_t inner_tiles = CeilDiv(inner.length, inner.tile);
  inner.tile_stride = tile_size;
  outer.tile_stride = SatMul(inner_tiles, tile_size);
  members = SatProduct(stored_shape);
  member_stride = SatMul(outer_tiles, outer.tile_stride);
  stored_shape.insert(stored_shape.end(), {outer_tiles, inner_tiles, kTileLines, line});
}

absl::Status CheckTiled(const std::string& name, const TiledTensor& tiled) {
  if (!IsTiled(tiled.format)) {
    return Invalid(name, ".format is ", LayoutName(tiled.format), ", but must be nz, zz or zn");
  }
  RETURN_IF_ERROR(CheckMatrixShape(name, tiled.shape));
  const Shape stored = Tiling(tiled.format, tiled.data.dtype(), tiled.shape).stored_shape;
  if (tiled.data.shape() != stored) {
    return Invalid(name, ".data has shape ", FormatShape(tiled.data.shape()), ", but ",
                   DTypeName(tiled.data.dtype()), " ", FormatShape(tiled.shape), " in ",
                   LayoutName(tiled.format), " is stored as ", FormatShape(stored));
  }
  return absl::OkStatus();
}

absl::Status CheckCompressed(const std::string& name, const CompressedWeights& weights) {
  RETURN_IF_ERROR(CheckMatrixShape(name, weights.shape));
  if (weights.shape.size() != 2) {
    return Invalid(name, " has shape ", FormatShape(weights.shape),
                   ", but compressed weights are one matrix");
  }
  const DenseTensor& tiles = weights.tiles;
  const Shape stored = Tiling(Layout::kZn, tiles.dtype(), weights.shape).stored_shape;
  if (tiles.rank() != 3 || tiles.dim(1) != stored[2] || tiles.dim(2) != stored[3]) {
    return Invalid(name, ".tiles has shape ", FormatShape(tiles.shape()), ", but must be [tiles, ",
                   stored[2], ", ", stored[3], "]");
  }
  const DenseTensor& index = weights.compress_index;
  if (index.dtype() != DType::kInt32 || index.shape() != Shape{stored[0], stored[1]}) {
    return Invalid(name, ".compress_index is ", DTypeName(index.dtype()), " ",
                   FormatShape(index.shape()), ", but must be int32 [", stored[0], ", ", stored[1],
                   "]");
  }
  return absl::OkStatus();
}

absl::Status CheckCompressIndex(const std::string& name, const CompressedWeights& weights) {
  const auto places = weights.compress_index.elements<int32_t>();
  for (size_t i = 0; i < places.size(); ++i) {
    if (places[i] < -1 || places[i] >= weights.tiles.dim(0)) {
      return Invalid(name, ".compress_index[", i, "] is ", places[i], ", but ", name, " has ",
                     weights.tiles.dim(0), " tiles");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<DenseTensor> Untile(const TiledTensor& tiled) {
  RETURN_IF_ERROR(CheckTiled("tensor", tiled));
  const DType dtype = tiled.data.dtype();
  ASSIGN_OR_RETURN(DenseTensor dense, DenseTensor::Allocate(dtype, tiled.shape));
  ForEachElement(Tiling(tiled.format, dtype, tiled.shape), dense, [&](int64_t to, int64_t from) {
    std::copy_n(tiled.data.buffer().data() + from, SizeOf(dtype), dense.buffer().data() + to);
  });
  return dense;
}

absl::StatusOr<DenseTensor> Decompress(const CompressedWeights& weights) {
  RETURN_IF_ERROR(CheckCompressed("weights", weights));
  RETURN_IF_ERROR(CheckCompressIndex("weights", weights));
  const DType dtype = weights.tiles.dtype();
  ASSIGN_OR_RETURN(
      DenseTensor data,
      DenseTensor::Zeros(dtype, Tiling(Layout::kZn, dtype, weights.shape).stored_shape));
  const int64_t tile_bytes = kTileLines * LineLength(dtype) * SizeOf(dtype);
  std::byte* tile = data.buffer().data();
  for (int32_t place : weights.compress_index.elements<int32_t>()) {
    if (place >= 0) {
      std::copy_n(weights.tiles.buffer().data() + place * tile_bytes, tile_bytes, tile);
    }
    tile += tile_bytes;
  }
  return Untile({data, Layout::kZn, weights.shape});
}

absl::StatusOr<CompressedWeights> Compress(const DenseTensor& matrix) {
  if (matrix.rank() != 2) {
    return Invalid("only a matrix can be compressed, not shape ", FormatShape(matrix.shape()));
  }
  const DType dtype = matrix.dtype();
  const Tiling tiling(Layout::kZn, dtype, matrix.shape());
  const Shape& stored = tiling.stored_shape;
  ASSIGN_OR_RETURN(const DenseTensor data, DenseTensor::Zeros(dtype, stored));
  ForEachElement(tiling, matrix, [&](int64_t from, int64_t to) {
    std::copy_n(matrix.buffer().data() + from, SizeOf(dtype), data.buffer().data() + to);
  });

  const size_t tile_bytes = stored[2] * stored[3] * SizeOf(dtype);
  const std::string zeros(tile_bytes, '\0');
  std::unordered_map<std::string_view, int32_t> place_of = {{zeros, -1}};
  std::vector<char> distinct;
  std::vector<int32_t> places;
  for (int64_t i = 0; i < stored[0] * stored[1]; ++i) {
    const std::string_view tile(&data.buffer().as<const char>()[i * tile_bytes], tile_bytes);
    const auto [found, is_new] = place_of.emplace(tile, place_of.size() - 1);
    if (is_new) distinct.insert(distinct.end(), tile.begin(), tile.end());
    places.push_back(found->second);
  }
  CompressedWeights weights = {.shape = matrix.shape()};
  const int64_t count = place_of.size() - 1;
  ASSIGN_OR_RETURN(weights.tiles, DenseTensor::Create(dtype, {count, stored[2], stored[3]},
                                                      Buffer::Adopt(std::move(distinct))));
  ASSIGN_OR_RETURN(weights.compress_index,
                   DenseTensor::FromVector({stored[0], stored[1]}, std::move(places)));
  return weights;
}

}  // namespace matlane
