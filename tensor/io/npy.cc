#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tensor/io/formats.h"
#include "tensor/sizes.h"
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

// The header's dtype, as "<f4". Empty if there is none.
absl::string_view TypeCode(absl::string_view header) {
  const absl::string_view type = After(header, "descr");
  return type.size() < 2 ? "" : type.substr(1, type.find(type[0], 1) - 1);
}

struct Header {
  DType dtype;
  bool big_endian;
  bool fortran_order;
  Shape shape;
};

absl::StatusOr<Header> ParseHeader(absl::string_view text) {
  const absl::Status damaged = Invalid("the header is damaged: ", Quoted(text));
  if (absl::StartsWith(After(text, "descr"), "["))
    return Invalid("arrays of records are not supported");
  const absl::string_view type = TypeCode(text);
  if (type.empty()) return damaged;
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
    int64_t& length = header.shape.emplace_back();
    if (!absl::SimpleAtoi(absl::StripSuffix(dim, "L"), &length) || length < 0) return damaged;
  }
  return header;
}

// The header's text, and where the data starts.
absl::StatusOr<std::pair<std::string, int64_t>> ReadHeader(const Input& input) {
  // An array's header takes about 100 bytes.
  constexpr uint32_t kLongest = 1 << 20;
  constexpr int64_t kLengthAt = kMagic.size() + 2;
  ASSIGN_OR_RETURN(const std::string start, input.Text(0, std::min(input.size(), kLengthAt)));
  if (!absl::StartsWith(start, kMagic)) return Invalid("this is not a NumPy .npy file");
  const absl::Status truncated = Invalid("the file ends within its header");
  if (input.size() < kLengthAt + 4) return truncated;
  const int version = static_cast<uint8_t>(start[kMagic.size()]);
  if (version < 1 || version > 3) return Invalid(".npy version ", version, " is not supported");
  const int64_t text_at = kLengthAt + (version == 1 ? 2 : 4);
  uint32_t length = 0;
  RETURN_IF_ERROR(
      input.Read(kLengthAt, std::span(reinterpret_cast<char*>(&length), text_at - kLengthAt)));
  if (length > input.size() - text_at) return truncated;
  if (length > kLongest) return Invalid("the header is longer than ", FormatBytes(kLongest));
  ASSIGN_OR_RETURN(std::string text, input.Text(text_at, length));
  return std::pair(std::move(text), text_at + length);
}

// Reads a piece at a time and puts each element in its row-major place, so that the array is never
// held twice.
template <typename T>
absl::Status ReadFortranOrder(const Input& input, int64_t offset, const DenseTensor& array) {
  constexpr int64_t kPiece = 1 << 20;
  std::vector<T> piece(std::min(array.size(), kPiece));
  // Axes of length 1 are left out: they would only be stepped over.
  struct Axis {
    int64_t length;
    int64_t stride;
    int64_t index = 0;
  };
  std::vector<Axis> axes;
  int64_t stride = array.size();
  for (int64_t length : array.shape()) {
    if (length > 1) axes.push_back({length, stride /= length});
  }
  const std::span<T> elements = array.buffer().as<T>();
  int64_t place = 0;
  for (int64_t left = array.size(); left > 0; left -= std::ssize(piece)) {
    piece.resize(std::min(left, kPiece));
    const std::span bytes(reinterpret_cast<char*>(piece.data()), piece.size() * sizeof(T));
    RETURN_IF_ERROR(input.Read(offset, bytes));
    offset += std::ssize(bytes);
    for (T element : piece) {
      elements[place] = element;
      for (Axis& axis : axes) {
        place += axis.stride;
        if (++axis.index < axis.length) break;
        place -= axis.stride * std::exchange(axis.index, 0);
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<DenseTensor> ReadElements(const Input& input, int64_t offset, const Header& h) {
  const int64_t length = input.size() - offset;
  const int64_t needed = SatMul(SatProduct(h.shape), SizeOf(h.dtype));
  if (needed != length) {
    return Invalid(DTypeName(h.dtype), " ", FormatShape(h.shape), " needs ", needed,
                   " bytes, but the data has ", length);
  }
  if (!h.fortran_order) return input.Array(h.dtype, h.shape, offset, length);
  ASSIGN_OR_RETURN(const DenseTensor array, DenseTensor::Allocate(h.dtype, h.shape));
  const int64_t size = SizeOf(h.dtype);
  RETURN_IF_ERROR((size == 1   ? ReadFortranOrder<uint8_t>
                   : size == 2 ? ReadFortranOrder<uint16_t>
                   : size == 4 ? ReadFortranOrder<uint32_t>
                               : ReadFortranOrder<uint64_t>)(input, offset, array));
  // Create checks the bools.
  return DenseTensor::Create(h.dtype, h.shape, array.buffer());
}

std::string Encode(absl::string_view type, const Shape& shape, absl::string_view data) {
  std::string header =
      absl::StrCat("{'descr': '", type, "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(shape, ", "), shape.size() == 1 ? "," : "", "), }");
  // Spaces and a newline bring the data to a multiple of 64 bytes.
  header.append(63 - (kMagic.size() + 4 + header.size()) % 64, ' ').push_back('\n');
  const char version_and_length[] = {1, 0, static_cast<char>(header.size()),
                                     static_cast<char>(header.size() >> 8)};
  return absl::StrCat(kMagic, absl::string_view(version_and_length, 4), header, data);
}

}  // namespace

absl::StatusOr<DenseTensor> ParseNpy(const Input& input) {
  ASSIGN_OR_RETURN(const auto text_and_end, ReadHeader(input));
  ASSIGN_OR_RETURN(const Header header, ParseHeader(text_and_end.first));
  ASSIGN_OR_RETURN(DenseTensor array, ReadElements(input, text_and_end.second, header));
  if (header.big_endian) {
    const int64_t size = SizeOf(header.dtype);
    std::byte* data = array.buffer().data();
    for (int64_t i = 0; i < array.size(); ++i) std::reverse(data + i * size, data + (i + 1) * size);
  }
  return array;
}

absl::StatusOr<std::string> EncodeNpy(const Tensor& tensor) {
  if (tensor.dense() == nullptr) {
    return Invalid(".npy holds dense tensors, not ", LayoutName(tensor.layout()), "; use ",
                   IsSparse(tensor.layout()) ? ".npz, .mtx or " : "", ".safetensors");
  }
  const auto* known = std::find_if(std::begin(kTypeCodes), std::end(kTypeCodes),
                                   [&](auto entry) { return entry.first == tensor.dtype(); });
  if (known == std::end(kTypeCodes)) {
    return Invalid(".npy cannot hold ", DTypeName(tensor.dtype()), "; use .safetensors");
  }
  return Encode(absl::StrCat(SizeOf(tensor.dtype()) == 1 ? "|" : "<", known->second),
                tensor.shape(), BytesOf(*tensor.dense()));
}

absl::StatusOr<std::optional<std::string>> ParseNpyWord(const Input& input) {
  constexpr int64_t kLongest = 256;
  ASSIGN_OR_RETURN(const auto text_and_end, ReadHeader(input));
  const absl::string_view type = TypeCode(text_and_end.first);
  const int64_t length = input.size() - text_and_end.second;
  if (type.find_first_of("SU") != 1 || length > kLongest) return std::optional<std::string>();
  ASSIGN_OR_RETURN(std::string word, input.Text(text_and_end.second, length));
  // ASCII in UTF-32 is ASCII among zeros.
  std::erase(word, '\0');
  return std::optional(std::move(word));
}

std::string EncodeNpyWord(absl::string_view word) {
  return Encode(absl::StrCat("|S", word.size()), {}, word);
}

}  // namespace matlane::io
