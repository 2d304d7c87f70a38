// docs/files.md specifies what Matlane puts in these files.

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/status.h"
#include "tensor/arrays.h"
#include "tensor/io/formats.h"
#include "tensor/io/json.h"
#include "tensor/io/stored_array.h"
#include "tensor/sizes.h"

namespace matlane::io {
namespace {

constexpr char kHeader[] = "the header";
constexpr char kMetadataKey[] = "__metadata__";
constexpr char kVersionKey[] = "matlane.version";
constexpr char kLayoutKey[] = "matlane.layout";
constexpr char kShapeKey[] = "matlane.shape";
constexpr char kVersion[] = "1";
constexpr char kCompressed[] = "compressed";

// In the order of ArraysOf.
std::vector<const char*> KeysOf(const Tensor& tensor) {
  if (tensor.compressed_weights() != nullptr) return {"tiles", "compress_index"};
  if (tensor.sparse() == nullptr) return {"data"};
  if (tensor.layout() == Layout::kCoo) return {"indices", "values"};
  return {"compressed_indices", "plain_indices", "values"};
}

// Json::get would round a fraction and wrap a large number.
absl::StatusOr<std::vector<int64_t>> Sizes(const Json& list, const char* what) {
  const auto is_size = [](const Json& n) {
    return n.is_number_unsigned() && n.get<uint64_t>() <= kTooLarge;
  };
  if (list.is_array() && std::all_of(list.begin(), list.end(), is_size)) return list.get<Shape>();
  return Invalid("the header is damaged: ", what, " is not a list of sizes");
}

class SafetensorsFile : public Archive {
 public:
  SafetensorsFile(Input input, Json header, int64_t data_at)
      : input_(std::move(input)), header_(std::move(header)), data_at_(data_at) {}

  absl::Status ListArrays() {
    const int64_t data_size = input_.size() - data_at_;
    int64_t total = 0;
    for (const auto& item : header_.items()) {
      if (item.key() == kMetadataKey) continue;
      ASSIGN_OR_RETURN(const auto range, Sizes(item.value().at("data_offsets"), "data_offsets"));
      if (range.size() != 2) return Invalid("the header is damaged: data_offsets is not a pair");
      if (range[0] > range[1] || range[1] > data_size) {
        return Invalid("tensor ", Quoted(item.key()), " lies at bytes ", range[0], " to ", range[1],
                       ", but the file's data ends at ", data_size);
      }
      total = SatAdd(total, range[1] - range[0]);
      AddKey(item.key());
    }
    const auto metadata = header_.find(kMetadataKey);
    own_tensor_ = metadata != header_.end() && metadata->contains(kVersionKey);
    if (own_tensor_) SetOneTensor();
    if (total <= data_size) return absl::OkStatus();
    return Invalid("the tensors overlap: they take ", total, " bytes of the file's ", data_size);
  }

  absl::StatusOr<Description> Describe(const std::string& key,
                                       const Reserve& /*reserve*/) override {
    if (!header_.contains(key)) return Invalid("there is no tensor ", Quoted(key));
    ASSIGN_OR_RETURN(const StoredArray array, Guarded(kHeader, [&] { return Locate(key); }));
    return array.Describe();
  }

 private:
  absl::StatusOr<Tensor> ReadKey(const std::string& key, const Reserve& reserve) override {
    if (own_tensor_ && key.empty()) {
      return Guarded(kHeader, [&] { return OwnTensor(header_.at(kMetadataKey), reserve); });
    }
    ASSIGN_OR_RETURN(const StoredArray array, Guarded(kHeader, [&] { return Locate(key); }));
    return array.Read(input_, reserve);
  }

  absl::StatusOr<StoredArray> Locate(const std::string& key) const {
    const Json& entry = header_.at(key);
    const auto range = entry.at("data_offsets").get<std::array<int64_t, 2>>();
    StoredArray array = {.offset = data_at_ + range[0], .length = range[1] - range[0]};
    ASSIGN_OR_RETURN(array.shape, Sizes(entry.at("shape"), "shape"));
    const auto code = entry.at("dtype").get<std::string>();
    for (const StoredType& type : kStoredTypes) {
      if (code == type.safetensors_code) array.type = &type;
    }
    if (array.type == nullptr) array.foreign_type = Quoted(code);
    return array;
  }

  absl::StatusOr<Tensor> OwnTensor(const Json& metadata, const Reserve& reserve) {
    if (const auto version = metadata.at(kVersionKey).get<std::string>(); version != kVersion) {
      return Invalid("format version ", Quoted(version), " needs a newer Matlane");
    }
    ASSIGN_OR_RETURN(const Json list,
                     ParseJson(metadata.at(kShapeKey).get<std::string>(), reserve));
    ASSIGN_OR_RETURN(const Shape shape, Sizes(list, kShapeKey));
    const auto name = metadata.at(kLayoutKey).get<std::string>();
    if (name == kCompressed) return Filled(CompressedWeights{.shape = shape}, reserve);
    const std::optional<Layout> layout = ParseLayout(name);
    if (!layout) return Invalid("layout ", Quoted(name), " is unknown");
    if (IsSparse(*layout)) return Filled(SparseTensor{.layout = *layout, .shape = shape}, reserve);
    if (IsTiled(*layout)) return Filled(TiledTensor{.format = *layout, .shape = shape}, reserve);
    return Filled(DenseTensor(), reserve);
  }

  absl::StatusOr<Tensor> Filled(const Tensor& empty, const Reserve& reserve) {
    const std::vector<const char*> keys = KeysOf(empty);
    auto key = keys.begin();
    return WithArrays(empty,
                      [&](const DenseTensor& /*array*/) { return ReadPart(*key++, reserve); });
  }

  Input input_;
  Json header_;
  int64_t data_at_;
  // The arrays are the parts of one tensor that Matlane wrote.
  bool own_tensor_ = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Archive>> OpenSafetensors(const Input& input,
                                                         const Reserve& reserve) {
  absl::Status foreign = Invalid("this is not a .safetensors file, or it ends within its header");
  int64_t length = 0;
  constexpr int64_t kHeaderAt = sizeof(length);
  if (input.size() <= kHeaderAt) return foreign;
  RETURN_IF_ERROR(input.Read(0, {reinterpret_cast<char*>(&length), sizeof(length)}));
  if (length <= 0 || length > std::min(input.size() - kHeaderAt, kLongestJson)) return foreign;
  RETURN_IF_ERROR(reserve(length));
  ASSIGN_OR_RETURN(const std::string header, input.Text(kHeaderAt, length));
  if (header[0] != '{') return foreign;
  return Guarded(kHeader, [&]() -> absl::StatusOr<std::unique_ptr<Archive>> {
    ASSIGN_OR_RETURN(Json json, ParseJson(header, reserve));
    auto file = std::make_unique<SafetensorsFile>(input, std::move(json), kHeaderAt + length);
    RETURN_IF_ERROR(file->ListArrays());
    return file;
  });
}

absl::StatusOr<std::string> EncodeSafetensors(const Tensor& tensor) {
  const char* layout =
      tensor.compressed_weights() != nullptr ? kCompressed : LayoutName(tensor.layout());
  const std::vector<const char*> keys = KeysOf(tensor);
  std::vector<std::pair<const char*, const DenseTensor*>> arrays;
  arrays.reserve(keys.size());
  for (const DenseTensor* array : ArraysOf(tensor)) arrays.emplace_back(keys[arrays.size()], array);
  // Widest first keeps every array aligned.
  std::stable_sort(arrays.begin(), arrays.end(), [](const auto& a, const auto& b) {
    return SizeOf(a.second->dtype()) > SizeOf(b.second->dtype());
  });
  Json header;
  header[kMetadataKey] = {
      {kVersionKey, kVersion}, {kLayoutKey, layout}, {kShapeKey, FormatShape(tensor.shape())}};
  int64_t offset = 0;
  for (const auto& [key, array] : arrays) {
    header[key] = {{"dtype", StoredTypeOf(array->dtype()).safetensors_code},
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

}  // namespace matlane::io
