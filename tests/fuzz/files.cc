#include "tests/fuzz/files.h"

#include <algorithm>

#include "base/status.h"
#include "tensor/io/formats.h"
#include "tensor/sizes.h"
#include "tests/fuzz/fuzzer.h"

namespace matlane::fuzz {
namespace {

DenseTensor Ints(const Shape& shape, std::vector<int32_t> elements) {
  return DenseTensor::FromVector(shape, std::move(elements)).value();
}

}  // namespace

std::vector<std::string> SampleFiles(Encoder encode) {
  const DenseTensor matrix = Ints({2, 3}, {1, 0, 2, 0, 3, 0});
  const DenseTensor values = DenseTensor::FromVector<float>({1.5, -2});
  const DenseTensor offsets = Ints({3}, {0, 1, 2});
  const DenseTensor plain = Ints({2}, {1, 0});
  const DenseTensor blocks = Ints({2, 1, 2}, {1, 2, 3, 4});
  const CompressedWeights weights = Compress(matrix.CastTo(DType::kInt8).value()).value();
  std::vector<Tensor> tensors = {
      Ints({}, {7}),
      Ints({0, 2}, {}),
      SparseTensor{Layout::kCoo, {2, 3}, Ints({2, 2}, {0, 1, 2, 0}), {}, {}, values},
      SparseTensor{Layout::kCoo, {2, 3, 4}, Ints({3, 2}, {0, 1, 2, 0, 3, 3}), {}, {}, values},
      SparseTensor{Layout::kCsr, {2, 3}, {}, offsets, plain, values},
      SparseTensor{Layout::kCsc, {3, 2}, {}, offsets, plain, values},
      SparseTensor{Layout::kBsr, {2, 4}, {}, offsets, plain, blocks},
      TiledTensor{weights.tiles, Layout::kZn, {2, 3}},
      weights};
  for (DType dtype : kAllDTypes) tensors.emplace_back(matrix.CastTo(dtype).value());
  std::vector<std::string> files;
  for (const Tensor& tensor : tensors) {
    if (auto file = encode(tensor); file.ok()) files.push_back(*std::move(file));
  }
  Require(!files.empty(), "the format holds some sample");
  return files;
}

void RequireRoundTrip(const Tensor& tensor, Encoder encode, const Parser& parse) {
  const auto file = encode(tensor);
  Require(file.ok(), "what was read can be written");
  const auto again = parse(*file);
  Require(again.ok(), "what was written can be read");
  Require(again->shape() == tensor.shape() && again->dtype() == tensor.dtype() &&
              encode(*again) == file,
          "it reads back the same");
}

void RequireMatrixMarketRoundTrip(const Tensor& matrix) {
  RequireRoundTrip(matrix, io::EncodeMatrixMarket, [](const std::string& file) {
    return io::ParseMatrixMarket(io::TextOf(file), NoLimit);
  });
}

Reserve SmallMemory() {
  return [left = int64_t{16} << 20](int64_t bytes) mutable {
    Require(bytes >= 0, "no reservation is negative");
    if (bytes > left) return Exhausted("no room");
    left -= bytes;
    return absl::OkStatus();
  };
}

absl::StatusOr<Tensor> ReadAll(io::Archive& archive) {
  for (const std::string& key : archive.keys()) {
    if (key.empty()) continue;
    const auto description = archive.Describe(key, SmallMemory());
    const auto tensor = archive.Read(key, SmallMemory());
    if (!tensor.ok()) continue;
    Require(description.ok() && description->shape == tensor->shape() &&
                description->read_as == tensor->dtype() && description->layout == tensor->layout(),
            "a tensor is as it is described");
  }
  return archive.Read("", SmallMemory());
}

void Use(const Tensor& tensor) {
  constexpr int64_t kSmall = 4096;
  int64_t extent = 1;
  for (int64_t dim : tensor.shape()) extent = SatMul(extent, std::max<int64_t>(dim, 1));
  if (extent <= kSmall) tensor.ToDense().IgnoreError();
}

}  // namespace matlane::fuzz
