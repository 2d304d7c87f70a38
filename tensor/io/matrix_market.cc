#include <algorithm>
#include <limits>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "tensor/coordinates.h"
#include "tensor/io/element_text.h"
#include "tensor/io/formats.h"
#include "tensor/io/lines.h"
#include "tensor/sizes.h"
#include "tensor/sparse_check.h"
#include "tensor/status.h"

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
                   symmetry == "symmetric"        ? 1
                   : symmetry == "skew-symmetric" ? -1
                                                  : 0};
  if (!header.coordinate && words[2] != "array") {
    return lines.Error("the format is ", Quoted(words[2]), ", but must be coordinate or array");
  }
  if (!header.integer && !header.pattern && field != "real" && field != "double") {
    return lines.Error("the field is ", Quoted(field), ", but must be real, integer or pattern");
  }
  if (header.mirror == 0 && symmetry != "general") {
    return lines.Error("the symmetry is ", Quoted(symmetry),
                       ", but must be general, symmetric or skew-symmetric");
  }
  if (header.pattern && !header.coordinate) return lines.Error("an array cannot be a pattern");
  return header;
}

absl::StatusOr<Header> ParseHeader(Lines& lines) {
  ASSIGN_OR_RETURN(Header h, ParseBanner(lines));
  if (!lines.NextData()) return lines.Error("the file ends before the matrix's size");
  const auto read = [&](size_t i, int64_t& size) {
    return absl::SimpleAtoi(lines.words()[i], &size) && size >= 0;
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

bool ParseValue(absl::string_view word, int64_t& value) {
  // The lowest int64 could not be mirrored.
  return absl::SimpleAtoi(word, &value) && value != std::numeric_limits<int64_t>::min();
}

bool ParseValue(absl::string_view word, double& value) {
  // Fortran writes its exponents with a D.
  return absl::SimpleAtod(word, &value) ||
         absl::SimpleAtod(absl::StrReplaceAll(word, {{"d", "e"}, {"D", "e"}}), &value);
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
  // `rows` and `cols` hold each earlier entry off the diagonal and its image.
  bool ImageIsListed(int64_t row, int64_t col, const std::vector<int64_t>& rows,
                     const std::vector<int64_t>& cols) {
    if (!starts_below_) starts_below_ = row > col;
    if (listed_.empty()) {
      if ((row > col) == *starts_below_) return false;
      for (size_t i = 0; i < rows.size(); ++i) {
        if ((rows[i] > cols[i]) == *starts_below_) listed_.insert({rows[i], cols[i]});
      }
    }
    listed_.insert({row, col});
    return listed_.contains({col, row});
  }

 private:
  std::optional<bool> starts_below_;
  absl::flat_hash_set<std::pair<int64_t, int64_t>> listed_;
};

template <typename T>
absl::StatusOr<Tensor> ParseCoordinates(Lines& lines, const Header& h) {
  std::vector<int64_t> rows;
  std::vector<int64_t> cols;
  std::vector<T> values;
  MirrorCheck mirror_check;
  const auto add = [&](int64_t row, int64_t col, T value) {
    rows.push_back(row - 1);
    cols.push_back(col - 1);
    values.push_back(value);
  };
  RETURN_IF_ERROR(ForEachEntry(lines, h, [&] {
    const auto& words = lines.words();
    int64_t row = 0;
    int64_t col = 0;
    T value = 1;
    if (words.size() != (h.pattern ? 2 : 3) || !absl::SimpleAtoi(words[0], &row) ||
        !absl::SimpleAtoi(words[1], &col) || (!h.pattern && !ParseValue(words[2], value))) {
      return lines.Expected(h.pattern   ? "a row and a column"
                            : h.integer ? "a row, a column and an integer"
                                        : "a row, a column and a number such as 1.5");
    }
    if (row < 1 || row > h.rows || col < 1 || col > h.cols) {
      return lines.Error("entry (", row, ", ", col, ") is outside the ", h.rows, " x ", h.cols,
                         " matrix, whose indices start at 1");
    }
    if (h.mirror < 0 && row == col && value != 0) {
      return lines.Error("a skew-symmetric matrix has zeros on its diagonal");
    }
    const bool mirrored = h.mirror != 0 && row != col;
    if (mirrored && mirror_check.ImageIsListed(row - 1, col - 1, rows, cols)) {
      return lines.Error("entries (", col, ", ", row, ") and (", row, ", ", col,
                         ") are both listed, but a symmetric file lists one of the two; if it ",
                         "lists every entry, call it general");
    }
    add(row, col, value);
    if (mirrored) add(col, row, h.mirror * value);
    return absl::OkStatus();
  }));

  SparseTensor matrix = {.layout = Layout::kCoo, .shape = {h.rows, h.cols}};
  ASSIGN_OR_RETURN(matrix.indices, CooIndices(matrix.shape, std::move(rows), cols));
  matrix.values = DenseTensor::FromVector(std::move(values));
  return matrix;
}

template <typename T>
absl::StatusOr<Tensor> ParseArray(Lines& lines, const Header& h) {
  // Read before anything is allocated, so that the declared size alone costs nothing.
  std::vector<T> listed;
  RETURN_IF_ERROR(ForEachEntry(lines, h, [&] {
    if (lines.words().size() == 1 && ParseValue(lines.words()[0], listed.emplace_back())) {
      return absl::OkStatus();
    }
    return lines.Expected(h.integer ? "one integer" : "one number such as 1.5");
  }));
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

absl::StatusOr<Tensor> ParseMatrixMarket(const Input& input) {
  Lines lines(TextOf(input));
  ASSIGN_OR_RETURN(const Header h, ParseHeader(lines));
  if (h.coordinate) {
    return h.integer ? ParseCoordinates<int64_t>(lines, h) : ParseCoordinates<double>(lines, h);
  }
  return h.integer ? ParseArray<int64_t>(lines, h) : ParseArray<double>(lines, h);
}

absl::StatusOr<std::string> EncodeMatrixMarket(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const absl::Status unfit =
      Invalid(".mtx holds one plain matrix, not this ", LayoutName(tensor.layout()), " ",
              FormatShape(shape), "; use .safetensors");
  if (shape.size() != 2 || IsTiled(tensor.layout())) return unfit;
  const DenseTensor& values = tensor.stored_values();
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
