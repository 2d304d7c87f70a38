#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "tensor/io/formats.h"
#include "tensor/io/stored_array.h"
#include "tensor/sizes.h"

namespace matlane::io {
namespace {

constexpr absl::string_view kMagic = "\x93NUMPY";

// What follows the key at `key_at` in the header, which is a Python dict. Empty if it is absent.
absl::string_view After(absl::string_view header, size_t key_at) {
  const size_t colon = header.find(':', key_at);
  if (colon == absl::string_view::npos) return {};
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

// The header's dtype, as "<f4", or "[" for records. Empty if there is none.
absl::string_view TypeCode(absl::string_view header) {
  const absl::string_view type = After(header, header.find("descr"));
  if (absl::StartsWith(type, "[")) return "[";
  return type.size() < 2 ? "" : type.substr(1, type.find(type[0], 1) - 1);
}

// A name for a type code that cannot be read.
std::string ForeignType(absl::string_view code) {
  constexpr std::pair<char, const char*> kKinds[] = {
      {'c', "complex"}, {'f', "longdouble"}, {'S', "string"},   {'U', "string"},
      {'O', "object"},  {'V', "void"},       {'M', "datetime"}, {'m', "timedelta"}};
  if (code == "[") return "record";
  for (const auto& [kind, name] : kKinds) {
    if (code.size() > 1 && code[1] == kind) return absl::StrCat(name, " (", Quoted(code), ")");
  }
  return Quoted(code);
}

absl::StatusOr<StoredArray> ParseHeader(absl::string_view text) {
  absl::Status damaged = Invalid("the header is damaged: ", Quoted(text));
  const absl::string_view code = TypeCode(text);
  if (code.empty()) return damaged;
  StoredArray array = {.big_endian = code[0] == '>'};
  for (const StoredType& type : kStoredTypes) {
    if (code.size() == 3 && code.substr(1) == type.npy_code) array.type = &type;
  }
  if (array.type == nullptr) array.foreign_type = ForeignType(code);

  // From the end, since a record's fields come first and may have these names.
  const absl::string_view order = After(text, text.rfind("fortran_order"));
  absl::string_view dims = After(text, text.rfind("shape"));
  array.fortran_order = absl::StartsWith(order, "True");
  if (!array.fortran_order && !absl::StartsWith(order, "False")) return damaged;
  if (!absl::ConsumePrefix(&dims, "(") || !absl::StrContains(dims, ')')) return damaged;
  for (absl::string_view dim :
       absl::StrSplit(dims.substr(0, dims.find(')')), ',', absl::SkipWhitespace())) {
    // NumPy's own limit.
    constexpr size_t kMostAxes = 64;
    if (array.shape.size() == kMostAxes) return damaged;
    // Python 2 wrote long integers with an L.
    int64_t& length = array.shape.emplace_back();
    if (!absl::SimpleAtoi(absl::StripSuffix(dim, "L"), &length) || length < 0) return damaged;
  }
  return array;
}

// The header's text, and where the data starts.
absl::StatusOr<std::pair<std::string, int64_t>> ReadHeader(const Input& input) {
  // An array's header takes about 100 bytes.
  constexpr uint32_t kLongest = 1 << 20;
  constexpr int64_t kLengthAt = kMagic.size() + 2;
  ASSIGN_OR_RETURN(const std::string start, input.Text(0, std::min(input.size(), kLengthAt)));
  if (!absl::StartsWith(start, kMagic)) return Invalid("this is not a NumPy .npy file");
  absl::Status truncated = Invalid("the file ends within its header");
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

absl::StatusOr<StoredArray> Locate(const Input& input) {
  ASSIGN_OR_RETURN(const auto text_and_end, ReadHeader(input));
  ASSIGN_OR_RETURN(StoredArray array, ParseHeader(text_and_end.first));
  array.offset = text_and_end.second;
  array.length = input.size() - array.offset;
  return array;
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

absl::StatusOr<DenseTensor> ParseNpy(const Input& input, const Reserve& reserve) {
  ASSIGN_OR_RETURN(const StoredArray array, Locate(input));
  return array.Read(input, reserve);
}

absl::StatusOr<Description> DescribeNpy(const Input& input) {
  ASSIGN_OR_RETURN(const StoredArray array, Locate(input));
  return array.Describe();
}

absl::StatusOr<std::string> EncodeNpy(const Tensor& tensor) {
  if (tensor.dense() == nullptr) {
    return Invalid(".npy holds dense tensors, not ", LayoutName(tensor.layout()), "; use ",
                   IsSparse(tensor.layout()) ? ".npz, .mtx or " : "", ".safetensors");
  }
  const absl::string_view code = StoredTypeOf(tensor.dtype()).npy_code;
  if (code.empty()) {
    return Invalid(".npy cannot hold ", DTypeName(tensor.dtype()), "; use .safetensors");
  }
  return Encode(absl::StrCat(SizeOf(tensor.dtype()) == 1 ? "|" : "<", code), tensor.shape(),
                BytesOf(*tensor.dense()));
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
