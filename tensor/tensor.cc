#include "matlane/tensor.h"

#include "base/status.h"
#include "tensor/sparse_convert.h"
#include "tensor/tiles.h"

namespace matlane {
namespace {

constexpr const char* kLayoutNames[] = {"dense", "coo", "csr", "csc", "bsr",
                                        "bsc",   "nz",  "zz",  "zn"};

}  // namespace

const char* LayoutName(Layout layout) { return kLayoutNames[static_cast<int>(layout)]; }

std::optional<Layout> ParseLayout(std::string_view name) {
  for (size_t i = 0; i < std::size(kLayoutNames); ++i) {
    if (name == kLayoutNames[i]) return static_cast<Layout>(i);
  }
  return std::nullopt;
}

int64_t SparseTensor::nnz() const {
  if (layout != Layout::kCoo) return plain_indices.size();
  return indices.rank() == 2 ? indices.dim(1) : 0;
}

Layout Tensor::layout() const {
  if (sparse() != nullptr) return sparse()->layout;
  if (tiled() != nullptr) return tiled()->format;
  if (remote() != nullptr) return remote()->layout;
  return compressed_weights() != nullptr ? Layout::kZn : Layout::kDense;
}

const Shape& Tensor::shape() const {
  if (sparse() != nullptr) return sparse()->shape;
  if (tiled() != nullptr) return tiled()->shape;
  if (remote() != nullptr) return remote()->shape;
  return compressed_weights() != nullptr ? compressed_weights()->shape : stored_values().shape();
}

DType Tensor::dtype() const {
  return remote() != nullptr ? remote()->dtype : stored_values().dtype();
}

const DenseTensor& Tensor::stored_values() const {
  if (sparse() != nullptr) return sparse()->values;
  if (tiled() != nullptr) return tiled()->data;
  if (dense() != nullptr) return *dense();
  if (compressed_weights() != nullptr) return compressed_weights()->tiles;
  static const DenseTensor& none = *new DenseTensor;
  return none;
}

int64_t Tensor::bytes() const {
  int64_t bytes = stored_values().buffer().size();
  if (const SparseTensor* s = sparse()) {
    bytes += s->indices.buffer().size() + s->compressed_indices.buffer().size() +
             s->plain_indices.buffer().size();
  }
  if (const CompressedWeights* w = compressed_weights()) bytes += w->compress_index.buffer().size();
  return bytes;
}

absl::StatusOr<DenseTensor> Tensor::ToDense() const {
  if (sparse() != nullptr) return SparseToDense("", *sparse());
  if (tiled() != nullptr) return Untile(*tiled());
  if (dense() != nullptr) return *dense();
  if (compressed_weights() != nullptr) return Decompress(*compressed_weights());
  return Invalid("the tensor's elements are not in this process");
}

}  // namespace matlane
