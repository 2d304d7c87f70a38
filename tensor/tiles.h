// The fractal formats, and weights compressed by tile.

#ifndef MATLANE_TENSOR_TILES_H_
#define MATLANE_TENSOR_TILES_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "matlane/tensor.h"

namespace matlane {

// Where a fractal format puts the elements of a tensor.
struct Tiling {
  // How one axis of the matrix is cut.
  struct Axis {
    int64_t length;
    int64_t tile;
    int64_t tile_stride;
    int64_t element_stride;

    int64_t Offset(int64_t i) const { return i / tile * tile_stride + i % tile * element_stride; }
  };

  // `shape` has at least two dimensions, none negative. Sizes saturate.
  Tiling(Layout format, DType dtype, const Shape& shape);

  int64_t Offset(int64_t row, int64_t col) const { return rows.Offset(row) + cols.Offset(col); }

  Axis rows;
  Axis cols;
  int64_t members;
  int64_t member_stride;
  Shape stored_shape;
};

// These read metadata only. `name` is the operand's, for messages.
absl::Status CheckTiled(const std::string& name, const TiledTensor& tiled);
absl::Status CheckCompressed(const std::string& name, const CompressedWeights& weights);

// Checks that every tile's place exists, once CheckCompressed has passed.
absl::Status CheckCompressIndex(const std::string& name, const CompressedWeights& weights);

absl::StatusOr<DenseTensor> Untile(const TiledTensor& tiled);
absl::StatusOr<DenseTensor> Decompress(const CompressedWeights& weights);

}  // namespace matlane

#endif  // MATLANE_TENSOR_TILES_H_
