#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tensor/io/formats.h"
#include "tensor/status.h"

namespace matlane::io {
namespace {

constexpr absl::string_view kMagic = "\x93NUMPY";

constexpr std::pair<DType, const char*> kTypeCodes[] = {
    {DType::kFloat64, "f8"}, {DType::kFloat32, "f4"}, {DType::kFloat16, "f2"},
    {DType::kInt8, "i1"},    {DType::kUInt8, "u1"},   {DType::kInt32, "i4"},
    {DType::kInt64, "i8"},   {DType::kBool, "b1"}};

// What follows a key of the header, which is a Python dict. Empty if the key is absent.
absl::string_view After(absl::string_view header, absl::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == absl::string_view::npos) return {};
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

struct Header {
  DType dtype;
  bool big_endian;
  bool fortran_order;
  Shape shape;
};

absl::StatusOr<Header> ParseHeader(absl::string_view text) {
  const absl::Status damaged = Invalid("the header is damaged: ", Quoted(text));
  absl::string_view type = After(text, "descr");
  if (absl::StartsWith(type, "[")) return Invalid("arrays of records are not supported");
  if (type.size() < 2) return damaged;
  type = type.substr(1, type.find(type[0], 1) - 1);
  const auto* known = std::find_if(std::begin(kTypeCodes), std::end(kTypeCodes), [&](auto entry) {
    return type.size() == 3 && absl::EndsWith(type, entry.second);
  });
  if (known == std::end(kTypeCodes)) {
    return Invalid("dtype ", Quoted(type),
                   " is not supported; save the array as float64, float32, ",
                   "float16, int8, uint8, int32, int64 or bool");
  }

  const absl::string_view order = After(text, "fortran_order");
  Header header = {known->first, type[0] == '>', absl::StartsWith(order, "True")};
  absl::string_view dims = After(text, "shape");
  if (!header.fortran_order && !absl::StartsWith(order, "False")) return damaged;
  if (!absl::ConsumePrefix(&dims, "(") || !absl::StrContains(dims, ')')) return damaged;
  for (absl::string_view dim :
       absl::StrSplit(dims.substr(0, dims.find(')')), ',', absl::SkipWhitespace())) {
    // Python 2 wrote long integers with an L.
    if (!absl::SimpleAtoi(absl::StripSuffix(dim, "L"), &header.shape.emplace_back()))
      return damaged;
  }
  return header;
}

absl::StatusOr<DenseTensor> FromFortranOrder(const DenseTensor& stored) {
  ASSIGN_OR_RETURN(DenseTensor array, DenseTensor::Allocate(stored.dtype(), stored.shape()));
  const int64_t size = SizeOf(array.dtype());
  for (int64_t i = 0; i < array.size(); ++i) {
    int64_t from = 0;
    for (int64_t axis = array.rank() - 1, rest = i; axis >= 0; rest /= array.dim(axis--)) {
      from = from * array.dim(axis) + rest % array.dim(axis);
    }
    std::memcpy(array.buffer().data() + i * size, stored.buffer().data() + from * size, size);
  }
  return array;
}

}  // namespace

absl::StatusOr<Tensor> ParseNpy(absl::string_view bytes) {
  if (!absl::ConsumePrefix(&bytes, kMagic)) return Invalid("this is not a NumPy .npy file");
  const absl::Status truncated = Invalid("the file ends within its header");
  if (bytes.size() < 6) return truncated;
  const int version = bytes[0];
  if (version < 1 || version > 3) return Invalid(".npy version ", version, " is not supported");
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, &bytes[2], length_bytes);
  bytes.remove_prefix(2 + length_bytes);
  if (length > bytes.size()) return truncated;

  ASSIGN_OR_RETURN(const Header header, ParseHeader(bytes.substr(0, length)));
  ASSIGN_OR_RETURN(DenseTensor array,
                   ArrayFromBytes(header.dtype, header.shape, bytes.substr(length)));
  if (header.big_endian) {
    const int64_t size = SizeOf(header.dtype);
    std::byte* data = array.buffer().data();
    for (int64_t i = 0; i < array.size(); ++i) std::reverse(data + i * size, data + (i + 1) * size);
  }
  return header.fortran_order ? FromFortranOrder(array) : array;
}

absl::StatusOr<std::string> EncodeNpy(const Tensor& tensor) {
  if (tensor.dense() == nullptr) {
    return Invalid(".npy holds dense tensors, not ", LayoutName(tensor.layout()), "; use ",
                   IsSparse(tensor.layout()) ? ".mtx or " : "", ".safetensors");
  }
  const auto* known = std::find_if(std::begin(kTypeCodes), std::end(kTypeCodes),
                                   [&](auto entry) { return entry.first == tensor.dtype(); });
  if (known == std::end(kTypeCodes)) {
    return Invalid(".npy cannot hold ", DTypeName(tensor.dtype()), "; use .safetensors");
  }
  std::string header =
      absl::StrCat("{'descr': '", SizeOf(tensor.dtype()) == 1 ? "|" : "<", known->second,
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(tensor.shape(), ", "),
                   tensor.shape().size() == 1 ? "," : "", "), }");
  // Spaces and a newline bring the data to a multiple of 64 bytes.
  header.append(63 - (kMagic.size() + 4 + header.size()) % 64, ' ').push_back('\n');
  const char version_and_length[] = {1, 0, static_cast<char>(header.size()),
                                     static_cast<char>(header.size() >> 8)};
  return absl::StrCat(kMagic, absl::string_view(version_and_length, 4), header,
                      BytesOf(*tensor.dense()));
}

}  // namespace matlane::io
