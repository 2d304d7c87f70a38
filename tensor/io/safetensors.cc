// docs/files.md specifies what Matlane puts in these files.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "tensor/arrays.h"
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

// In the order of ArraysOf.
std::vector<const char*> KeysOf(const Tensor& tensor) {
  if (tensor.compressed_weights() != nullptr) return {"tiles", "compress_index"};
  if (tensor.sparse() == nullptr) return {"data"};
  if (tensor.layout() == Layout::kCoo) return {"indices", "values"};
  return {"compressed_indices", "plain_indices", "values"};
}

// Calls `read`, which throws where the header has the wrong structure.
template <typename Read>
auto Guarded(Read read) -> decltype(read()) {
  try {
    return read();
  } catch (const Json::exception& error) {
    constexpr size_t kLongest = 200;
    return Invalid("the header is damaged: ",
                   absl::CHexEscape(absl::string_view(error.what()).substr(0, kLongest)));
  }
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
      keys_.insert(item.key());
    }
    if (total <= data_size) return absl::OkStatus();
    return Invalid("the tensors overlap: they take ", total, " bytes of the file's ", data_size);
  }

 private:
  absl::StatusOr<DenseTensor> Read(const std::string& key) const override {
    return Guarded([&]() -> absl::StatusOr<DenseTensor> {
      const Json& entry = header_.at(key);
      const auto type = entry.at("dtype").get<std::string>();
      const auto* known = std::find(std::begin(kTypeNames), std::end(kTypeNames), type);
      if (known == std::end(kTypeNames))
        return Invalid("dtype ", Quoted(type), " is not supported");
      ASSIGN_OR_RETURN(Shape shape, Sizes(entry.at("shape"), "shape"));
      const auto range = entry.at("data_offsets").get<std::array<int64_t, 2>>();
      return input_.Array(kAllDTypes[known - kTypeNames], std::move(shape), data_at_ + range[0],
                          range[1] - range[0]);
    });
  }

  absl::StatusOr<std::optional<Tensor>> Assembled() const override {
    const auto metadata = header_.find(kMetadataKey);
    if (metadata == header_.end() || !metadata->contains(kVersionKey))
      return std::optional<Tensor>();
    ASSIGN_OR_RETURN(Tensor tensor, Guarded([&] { return OwnTensor(*metadata); }));
    return std::optional(std::move(tensor));
  }

  absl::StatusOr<Tensor> OwnTensor(const Json& metadata) const {
    if (const auto version = metadata.at(kVersionKey).get<std::string>(); version != kVersion) {
      return Invalid("format version ", Quoted(version), " needs a newer Matlane");
    }
    ASSIGN_OR_RETURN(const Shape shape,
                     Sizes(Json::parse(metadata.at(kShapeKey).get<std::string>()), kShapeKey));
    const auto name = metadata.at(kLayoutKey).get<std::string>();
    if (name == kCompressed) return Filled(CompressedWeights{.shape = shape});
    const std::optional<Layout> layout = ParseLayout(name);
    if (!layout) return Invalid("layout ", Quoted(name), " is unknown");
    if (IsSparse(*layout)) return Filled(SparseTensor{.layout = *layout, .shape = shape});
    if (IsTiled(*layout)) return Filled(TiledTensor{.format = *layout, .shape = shape});
    return Filled(DenseTensor());
  }

  absl::StatusOr<Tensor> Filled(const Tensor& empty) const {
    const std::vector<const char*> keys = KeysOf(empty);
    auto key = keys.begin();
    return WithArrays(empty, [&](const DenseTensor& /*array*/) { return Array(*key++); });
  }

  Input input_;
  Json header_;
  int64_t data_at_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Archive>> OpenSafetensors(const Input& input) {
  // The format's own limit.
  constexpr int64_t kLongestHeader = 100'000'000;
  const absl::Status foreign =
      Invalid("this is not a .safetensors file, or it ends within its header");
  int64_t length = 0;
  constexpr int64_t kHeaderAt = sizeof(length);
  if (input.size() <= kHeaderAt) return foreign;
  RETURN_IF_ERROR(input.Read(0, {reinterpret_cast<char*>(&length), sizeof(length)}));
  if (length <= 0 || length > std::min(input.size() - kHeaderAt, kLongestHeader)) return foreign;
  ASSIGN_OR_RETURN(const std::string header, input.Text(kHeaderAt, length));
  if (header[0] != '{') return foreign;
  return Guarded([&]() -> absl::StatusOr<std::unique_ptr<Archive>> {
    auto file = std::make_unique<SafetensorsFile>(input, Json::parse(header), kHeaderAt + length);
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

}  // namespace matlane::io
