// docs/cli.md specifies what Matlane puts in these files.

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "tensor/io/formats.h"
#include "tensor/sizes.h"
#include "tensor/status.h"

namespace matlane::io {
namespace {

using Json = nlohmann::json;

constexpr char kMetadataKey[] = "__metadata__";
constexpr char kVersionKey[] = "matlane.version";
constexpr char kLayoutKey[] = "matlane.layout";
constexpr char kShapeKey[] = "matlane.shape";
constexpr char kVersion[] = "1";
constexpr char kCompressed[] = "compressed";

// In the order of DType.
constexpr const char* kTypeNames[] = {"F64", "F32", "F16", "BF16", "I8",
                                      "U8",  "I32", "I64", "BOOL"};

using NamedArrays = std::vector<std::pair<const char*, DenseTensor*>>;

NamedArrays ArraysOf(DenseTensor& t) { return {{"data", &t}}; }

NamedArrays ArraysOf(TiledTensor& t) { return {{"data", &t.data}}; }

NamedArrays ArraysOf(CompressedWeights& t) {
  return {{"tiles", &t.tiles}, {"compress_index", &t.compress_index}};
}

NamedArrays ArraysOf(SparseTensor& t) {
  if (t.layout == Layout::kCoo) return {{"indices", &t.indices}, {"values", &t.values}};
  return {{"compressed_indices", &t.compressed_indices},
          {"plain_indices", &t.plain_indices},
          {"values", &t.values}};
}

// Its methods throw Json::exception where the header has the wrong structure.
struct File {
  absl::StatusOr<DenseTensor> Array(const std::string& key) const {
    if (key == kMetadataKey || !header.contains(key)) {
      return Invalid("there is no tensor ", Quoted(key), "; ", Contents());
    }
    const Json& entry = header.at(key);
    const auto type = entry.at("dtype").get<std::string>();
    const auto* known = std::find(std::begin(kTypeNames), std::end(kTypeNames), type);
    if (known == std::end(kTypeNames)) return Invalid("dtype ", Quoted(type), " is not supported");
    const auto [begin, end] = entry.at("data_offsets").get<std::array<uint64_t, 2>>();
    if (begin > end || end > data.size()) {
      return Invalid("tensor ", Quoted(key), " lies at bytes ", begin, " to ", end,
                     ", but the file's data ends at ", data.size());
    }
    return WithContext(
        Quoted(key), ArrayFromBytes(kAllDTypes[known - kTypeNames], entry.at("shape").get<Shape>(),
                                    data.substr(begin, end - begin)));
  }

  template <typename Kind>
  absl::StatusOr<Tensor> Filled(Kind tensor) const {
    for (const auto& [key, array] : ArraysOf(tensor)) {
      ASSIGN_OR_RETURN(*array, Array(key));
    }
    return tensor;
  }

  absl::StatusOr<Tensor> OwnTensor(const Json& metadata) const {
    if (const auto version = metadata.at(kVersionKey).get<std::string>(); version != kVersion) {
      return Invalid("format version ", Quoted(version), " needs a newer Matlane");
    }
    const auto shape = Json::parse(metadata.at(kShapeKey).get<std::string>()).get<Shape>();
    const auto name = metadata.at(kLayoutKey).get<std::string>();
    if (name == kCompressed) return Filled(CompressedWeights{.shape = shape});
    const std::optional<Layout> layout = ParseLayout(name);
    if (!layout) return Invalid("layout ", Quoted(name), " is unknown");
    if (IsSparse(*layout)) return Filled(SparseTensor{.layout = *layout, .shape = shape});
    if (IsTiled(*layout)) return Filled(TiledTensor{.format = *layout, .shape = shape});
    return Filled(DenseTensor());
  }

  std::vector<std::string> Keys() const {
    std::vector<std::string> keys;
    for (const auto& item : header.items()) {
      if (item.key() != kMetadataKey) keys.push_back(item.key());
    }
    return keys;
  }

  std::string Contents() const {
    constexpr size_t kListed = 8;
    std::vector<std::string> keys = Keys();
    const size_t count = keys.size();
    keys.resize(std::min(count, kListed));
    for (std::string& key : keys) key = Quoted(key);
    return absl::StrCat("the file holds ", count, " tensors: ", absl::StrJoin(keys, ", "),
                        count > kListed ? ", ..." : "");
  }

  Json header;
  absl::string_view data;
};

template <typename Kind>
std::string Encode(Kind tensor, const Shape& shape, const char* layout) {
  NamedArrays arrays = ArraysOf(tensor);
  // Widest first keeps every array aligned.
  std::stable_sort(arrays.begin(), arrays.end(), [](const auto& a, const auto& b) {
    return SizeOf(a.second->dtype()) > SizeOf(b.second->dtype());
  });
  Json header;
  header[kMetadataKey] = {
      {kVersionKey, kVersion}, {kLayoutKey, layout}, {kShapeKey, FormatShape(shape)}};
  int64_t offset = 0;
  for (const auto& [key, array] : arrays) {
    header[key] = {{"dtype", kTypeNames[static_cast<int>(array->dtype())]},
                   {"shape", array->shape()},
                   {"data_offsets", {offset, offset + array->buffer().size()}}};
    offset += array->buffer().size();
  }
  std::string text = header.dump();
  const uint64_t length = CeilDiv(std::ssize(text), 8) * 8;
  text.resize(length, ' ');
  std::string bytes(reinterpret_cast<const char*>(&length), sizeof(length));
  bytes += text;
  for (const auto& named : arrays) absl::StrAppend(&bytes, BytesOf(*named.second));
  return bytes;
}

}  // namespace

absl::StatusOr<Tensor> ParseSafetensors(absl::string_view bytes, const std::string& key) {
  uint64_t length = 0;
  if (bytes.size() >= sizeof(length)) std::memcpy(&length, bytes.data(), sizeof(length));
  if (length == 0 || length > bytes.size() - sizeof(length) || bytes[sizeof(length)] != '{') {
    return Invalid("this is not a .safetensors file, or it ends within its header");
  }
  bytes.remove_prefix(sizeof(length));
  try {
    const File file = {Json::parse(bytes.begin(), bytes.begin() + length), bytes.substr(length)};
    if (!key.empty()) return file.Array(key);
    const auto metadata = file.header.find(kMetadataKey);
    if (metadata != file.header.end() && metadata->contains(kVersionKey)) {
      return file.OwnTensor(*metadata);
    }
    if (const std::vector<std::string> keys = file.Keys(); keys.size() == 1)
      return file.Array(keys[0]);
    return Invalid("pick a tensor as FILE/KEY; ", file.Contents());
  } catch (const Json::exception& error) {
    return Invalid("the header is damaged: ", absl::CHexEscape(error.what()));
  }
}

absl::StatusOr<std::string> EncodeSafetensors(const Tensor& tensor) {
  const char* layout = LayoutName(tensor.layout());
  if (tensor.dense() != nullptr) return Encode(*tensor.dense(), tensor.shape(), layout);
  if (tensor.sparse() != nullptr) return Encode(*tensor.sparse(), tensor.shape(), layout);
  if (tensor.tiled() != nullptr) return Encode(*tensor.tiled(), tensor.shape(), layout);
  return Encode(*tensor.compressed_weights(), tensor.shape(), kCompressed);
}

}  // namespace matlane::io
