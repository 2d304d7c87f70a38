#include <algorithm>
#include <deque>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "base/status.h"
#include "tensor/coordinates.h"
#include "tensor/io/element_text.h"
#include "tensor/io/entries.h"
#include "tensor/io/formats.h"
#include "tensor/io/lines.h"
#include "tensor/io/numbers.h"
#include "tensor/sizes.h"
#include "tensor/sparse_check.h"

namespace matlane::io {
namespace {

struct Header {
  bool coordinate = false;
  bool integer = false;
  bool pattern = false;
  // What an entry is multiplied by across the diagonal: 0 if it is not mirrored.
  int mirror = 0;
  int64_t rows = 0;
  int64_t cols = 0;
  // The data lines that follow.
  int64_t entries = 0;
};

absl::StatusOr<Header> ParseBanner(Lines& lines) {
  lines.Next();
  std::vector<std::string> words;
  for (absl::string_view word : lines.words()) words.push_back(absl::AsciiStrToLower(word));
  if (words.size() != 5 || (words[0] != "%%matrixmarket" && words[0] != "%matrixmarket") ||
      words[1] != "matrix") {
    return lines.Expected("\"%%MatrixMarket matrix FORMAT FIELD SYMMETRY\" in ASCII or UTF-8");
  }
  const std::string& field = words[3];
  const std::string& symmetry = words[4];
  Header header = {words[2] == "coordinate", field == "integer" || field == "unsigned-integer",
                   field == "pattern",
                   // With real entries, hermitian is symmetric.
                   symmetry == "symmetric" || symmetry == "hermitian" ? 1
                   : symmetry == "skew-symmetric"                     ? -1
                                                                      : 0};
  if (!header.coordinate && words[2] != "array") {
    return lines.Error("the format is ", Quoted(words[2]), ", but must be coordinate or array");
  }
  if (!header.integer && !header.pattern && field != "real" && field != "double") {
    return lines.Error("the field is ", Quoted(field), ", but must be real, integer or pattern");
  }
  if (header.mirror == 0 && symmetry != "general") {
    return lines.Error("the symmetry is ", Quoted(symmetry),
                       ", but must be general, symmetric, skew-symmetric or hermitian");
  }
  if (header.pattern && !header.coordinate) return lines.Error("an array cannot be a pattern");
  return header;
}

absl::StatusOr<Header> ParseHeader(Lines& lines) {
  ASSIGN_OR_RETURN(Header h, ParseBanner(lines));
  if (!lines.NextData()) return lines.Error("the file ends before the matrix's size");
  const auto read = [&](size_t i, int64_t& size) {
    return ParseNumber(lines.words()[i], size) && size >= 0;
  };
  if (lines.words().size() != (h.coordinate ? 3 : 2) || !read(0, h.rows) || !read(1, h.cols) ||
      (h.coordinate && !read(2, h.entries))) {
    return lines.Expected(h.coordinate ? "the numbers of rows, columns and entries"
                                       : "the numbers of rows and columns");
  }
  if (h.mirror != 0 && h.rows != h.cols) {
    return lines.Error("a symmetric matrix is square, not ", h.rows, " x ", h.cols);
  }
  if (!h.coordinate) {
    const int64_t cells = SatMul(h.rows, h.cols);
    h.entries = h.mirror == 0 ? cells : (cells - h.rows) / 2 + (h.mirror > 0 ? h.rows : 0);
  }
  return h;
}

bool ParseValue(absl::string_view word, const Header& h, int64_t& value) {
  // The lowest int64 cannot be negated.
  return ParseNumber(word, value) &&
         (h.mirror >= 0 || value != std::numeric_limits<int64_t>::min());
}

bool ParseValue(absl::string_view word, const Header& /*h*/, double& value) {
  return ParseNumber(word, value);
}

// Calls parse() at each of the header's data lines.
template <typename Parse>
absl::Status ForEachEntry(Lines& lines, const Header& h, Parse parse) {
  for (int64_t i = 0; i < h.entries; ++i) {
    if (!lines.NextData())
      return lines.Error("the file ends after ", i, " of ", h.entries, " entries");
    RETURN_IF_ERROR(parse());
  }
  if (lines.NextData())
    return lines.Error("there are more than the ", h.entries, " entries declared");
  return lines.status();
}

// A symmetric file lists one of each pair of mirrored entries. One that lists both would count them
// twice. Costs nothing while the file keeps to one side of the diagonal.
class MirrorCheck {
 public:
  // `entries` holds each earlier entry and its image.
  template <typename T>
  absl::StatusOr<bool> ImageIsListed(int64_t row, int64_t col, const Entries<T>& entries,
                                     Allowance& allowance) {
    constexpr int64_t kBytesPerHashedEntry = 64;
    if (!starts_below_) starts_below_ = row > col;
    if (listed_.empty()) {
      if ((row > col) == *starts_below_) return false;
      for (const Entry<T>& entry : entries) {
        if ((entry.row > entry.col) != *starts_below_) continue;
        RETURN_IF_ERROR(allowance.Spend(kBytesPerHashedEntry));
        listed_.insert({entry.row, entry.col});
      }
    }
    RETURN_IF_ERROR(allowance.Spend(kBytesPerHashedEntry));
    listed_.insert({row, col});
    return listed_.contains({col, row});
  }

 private:
  std::optional<bool> starts_below_;
  absl::flat_hash_set<std::pair<int64_t, int64_t>> listed_;
};

template <typename T>
absl::StatusOr<Tensor> ParseCoordinates(Lines& lines, const Header& h, const Reserve& reserve) {
  Entries<T> entries;
  Allowance allowance(reserve);
  MirrorCheck mirror_check;
  RETURN_IF_ERROR(ForEachEntry(lines, h, [&] {
    const auto& words = lines.words();
    int64_t row = 0;
    int64_t col = 0;
    T value = 1;
    if (words.size() != (h.pattern ? 2 : 3) || !ParseNumber(words[0], row) ||
        !ParseNumber(words[1], col) || (!h.pattern && !ParseValue(words[2], h, value))) {
      return lines.Expected(h.pattern   ? "a row and a column"
                            : h.integer ? "a row, a column and a whole number that fits int64"
                                        : "a row, a column and a number such as 1.5");
    }
    if (row < 1 || row > h.rows || col < 1 || col > h.cols) {
      return lines.Error("entry (", row, ", ", col, ") is outside the ", h.rows, " x ", h.cols,
                         " matrix, whose indices start at 1");
    }
    if (h.mirror < 0 && row == col && value != 0) {
      return lines.Error("a skew-symmetric matrix has zeros on its diagonal");
    }
    if (h.mirror == 0 || row == col) return allowance.Append(entries, {row - 1, col - 1, value});
    ASSIGN_OR_RETURN(const bool both,
                     mirror_check.ImageIsListed(row - 1, col - 1, entries, allowance));
    if (both) {
      return lines.Error("entries (", col, ", ", row, ") and (", row, ", ", col,
                         ") are both listed, but a symmetric file lists one of the two; if it ",
                         "lists every entry, call it general");
    }
    RETURN_IF_ERROR(allowance.Append(entries, {row - 1, col - 1, value}));
    return allowance.Append(entries, {col - 1, row - 1, h.mirror * value});
  }));
  return CooMatrix({h.rows, h.cols}, entries, reserve);
}

template <typename T>
absl::StatusOr<Tensor> ParseArray(Lines& lines, const Header& h, const Reserve& reserve) {
  // Read before anything is allocated, so that the declared size alone costs nothing.
  std::deque<T> listed;
  Allowance allowance(reserve);
  RETURN_IF_ERROR(ForEachEntry(lines, h, [&] {
    T value = 0;
    if (lines.words().size() == 1 && ParseValue(lines.words()[0], h, value)) {
      return allowance.Append(listed, value);
    }
    return lines.Expected(h.integer ? "one whole number that fits int64"
                                    : "one number such as 1.5");
  }));
  RETURN_IF_ERROR(reserve(SatMul(h.rows, h.cols, sizeof(T))));
  ASSIGN_OR_RETURN(DenseTensor matrix, DenseTensor::Zeros(kDTypeOf<T>, {h.rows, h.cols}));
  const auto elements = matrix.mutable_elements<T>();
  auto value = listed.begin();
  for (int64_t col = 0; value != listed.end(); ++col) {
    const int64_t first = h.mirror == 0 ? 0 : h.mirror > 0 ? col : col + 1;
    for (int64_t row = first; row < h.rows; ++row, ++value) {
      elements[row * h.cols + col] = *value;
      if (h.mirror != 0) elements[col * h.cols + row] = h.mirror * *value;
    }
  }
  return matrix;
}

}  // namespace

absl::StatusOr<Description> DescribeMatrixMarket(TextSource text, const Reserve& reserve) {
  Lines lines(std::move(text), reserve);
  ASSIGN_OR_RETURN(const Header h, ParseHeader(lines));
  const DType dtype = h.integer ? DType::kInt64 : DType::kFloat64;
  return Description{
      h.coordinate ? Layout::kCoo : Layout::kDense, DTypeName(dtype), {h.rows, h.cols}, dtype};
}

absl::StatusOr<Tensor> ParseMatrixMarket(TextSource text, const Reserve& reserve) {
  Lines lines(std::move(text), reserve);
  ASSIGN_OR_RETURN(const Header h, ParseHeader(lines));
  if (h.coordinate) {
    return h.integer ? ParseCoordinates<int64_t>(lines, h, reserve)
                     : ParseCoordinates<double>(lines, h, reserve);
  }
  return h.integer ? ParseArray<int64_t>(lines, h, reserve) : ParseArray<double>(lines, h, reserve);
}

absl::StatusOr<std::string> EncodeMatrixMarket(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  absl::Status unfit =
      Invalid(".mtx holds one plain matrix, not this ", LayoutName(tensor.layout()), " ",
              FormatShape(shape), "; use .safetensors");
  if (shape.size() != 2 || IsTiled(tensor.layout())) return unfit;
  // The shortest text of a narrower float would be read as another float64.
  ASSIGN_OR_RETURN(
      const DenseTensor values,
      tensor.stored_values().CastTo(IsFloat(tensor.dtype()) ? DType::kFloat64 : tensor.dtype()));
  std::string text = absl::StrCat("%%MatrixMarket matrix ", tensor.dense() ? "array" : "coordinate",
                                  IsFloat(tensor.dtype()) ? " real" : " integer", " general\n",
                                  shape[0], " ", shape[1]);
  if (tensor.dense() != nullptr) {
    for (int64_t i = 0; i < values.size(); ++i) {
      absl::StrAppend(&text, "\n", ElementText(values, i % shape[0] * shape[1] + i / shape[0]));
    }
    return std::move(text) + "\n";
  }
  ASSIGN_OR_RETURN(const SparseForm form, DescribeSparse("tensor", *tensor.sparse()));
  if (form.sparse_rank != 2) return unfit;
  RETURN_IF_ERROR(CheckIndices("tensor", *tensor.sparse(), form).status());
  const Coordinates at = CoordinatesOf(*tensor.sparse(), form);
  absl::StrAppend(&text, " ", values.size(), "\n");
  for (int64_t i = 0; i < values.size(); ++i) {
    absl::StrAppend(&text, at[0][i] + 1, " ", at[1][i] + 1, " ", ElementText(values, i), "\n");
  }
  return text;
}

}  // namespace matlane::io
