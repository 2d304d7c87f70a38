// docs/files.md says which edge lists are read, and which are ambiguous.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "tensor/io/edge_columns.h"
#include "tensor/io/entries.h"
#include "tensor/io/formats.h"
#include "tensor/io/lines.h"
#include "tensor/io/numbers.h"

namespace matlane::io {
namespace {

// No more of a comment is looked at.
constexpr size_t kLongestComment = 4096;

constexpr char kPickColumns[] =
    "name the columns of the source, the target and any weight, as in --edge-columns 1,2 or "
    "--edge-columns 1,2,3";

bool IsComment(absl::string_view text) {
  absl::ConsumePrefix(&text, "\"");
  // A spreadsheet's errors stand where a node was meant.
  for (const char* error : {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}) {
    if (absl::StartsWith(text, error)) return false;
  }
  // Excel's hint at the delimiter.
  if (absl::StartsWith(text, "sep=")) return true;
  return absl::StartsWith(text, "#") || absl::StartsWith(text, "%") || absl::StartsWith(text, "//");
}

// As SNAP and KONECT write it.
bool SaysUndirected(absl::string_view comment) {
  const std::string text = absl::AsciiStrToLower(comment.substr(0, kLongestComment));
  return absl::StrContains(text, "undirected") || absl::StartsWith(text, "% sym ");
}

class EdgeListParser {
 public:
  EdgeListParser(Lines& lines, const EdgeListOptions& options, const Reserve& reserve)
      : lines_(lines), options_(options), reserve_(reserve), allowance_(reserve) {
    for (const int64_t column : options.columns) columns_.push_back(column - 1);
  }

  // The first line that is not blank has been read, if there is one.
  absl::StatusOr<Tensor> Parse() {
    for (bool more = !lines_.words().empty(); more; more = lines_.Next()) {
      if (lines_.number() > options_.skip_lines.value_or(0)) RETURN_IF_ERROR(ParseLine());
    }
    RETURN_IF_ERROR(lines_.status());
    RETURN_IF_ERROR(CheckFirstLineIsAnEdge());
    ASSIGN_OR_RETURN(const Shape shape, NumberNodes());
    if (says_undirected_ || options_.undirected.value_or(false)) RETURN_IF_ERROR(Mirror(shape));
    ASSIGN_OR_RETURN(SparseTensor matrix, CooMatrix(shape, edges_, reserve_));
    return Tensor(std::move(matrix));
  }

 private:
  absl::Status ParseLine() {
    if (IsComment(lines_.words()[0])) {
      says_undirected_ |= !options_.undirected && edges_.empty() && SaysUndirected(lines_.line());
      if (columns_.empty()) last_comment_ = std::string(lines_.line().substr(0, kLongestComment));
      return absl::OkStatus();
    }
    if (absl::StrContains(lines_.line(), '\0')) return lines_.Expected("text in ASCII or UTF-8");
    // The header and the edges may differ in their delimiter.
    if (edges_.empty()) {
      delimiter_ = DelimiterOf(lines_.line());
      // Columns that tabs align have no empty ones, unless they are named or picked.
      if (delimiter_ == '\t' && !header_width_ && columns_.empty() && !StartsWithWord()) {
        delimiter_ = ' ';
      }
    }
    SplitFields(lines_.line(), delimiter_, fields_);
    if (fields_.empty()) return absl::OkStatus();
    if (edges_.empty() && !header_width_ && IsHeader(fields_)) return ParseHeader();
    lines_.CountAsData();
    return ParseEdge();
  }

  bool StartsWithWord() const { return IsHeader({lines_.words()[0]}); }

  absl::Status ParseHeader() {
    header_width_ = fields_.size();
    if (columns_.empty()) columns_ = ColumnsByName(fields_);
    if (!columns_.empty()) return absl::OkStatus();
    return lines_.Error("it is not plain from ", Quoted(lines_.line()), " what the columns hold; ",
                        "if that is no header, pass --skip-lines ", lines_.number(),
                        ", and otherwise ", kPickColumns);
  }

  // NetworkX ends each line with the edge's attributes, as {} or {'weight': 2}.
  void UnwrapAttributes() {
    if (fields_.size() == 3 && fields_[2] == "{}") fields_[2] = "1";
    if (fields_.size() == 4 && fields_[2] == "{'weight':" && absl::EndsWith(fields_[3], "}")) {
      fields_ = {fields_[0], fields_[1], absl::StripSuffix(fields_[3], "}")};
    }
  }

  // np.savetxt and SNAP put the header in the last comment before the edges.
  absl::Status ParseCommentedHeader() {
    absl::string_view text = last_comment_;
    text.remove_prefix(std::min(text.size(), text.find_first_not_of("#%/ \t")));
    Fields names;
    SplitFields(text, DelimiterOf(text), names);
    if (names.size() != fields_.size() || !NamesSourceAndTarget(names)) {
      return absl::OkStatus();
    }
    header_width_ = names.size();
    columns_ = ColumnsByName(names);
    if (!columns_.empty()) return absl::OkStatus();
    return Invalid("a comment names the columns ", Quoted(text), ", but none as a weight; ",
                   kPickColumns);
  }

  absl::Status ParseEdge() {
    UnwrapAttributes();
    if (columns_.empty()) RETURN_IF_ERROR(ParseCommentedHeader());
    if (columns_.empty()) {
      if (fields_.size() > 3)
        return lines_.Error("there are ", fields_.size(), " columns; ", kPickColumns);
      columns_ = {0, 1};
      if (fields_.size() == 3) columns_.push_back(2);
    }
    if (edges_.empty()) first_line_ = lines_.number();
    // A column that nothing accounts for may be a weight, or half of a decimal such as 0,5.
    const bool wide =
        options_.columns.empty() && fields_.size() > header_width_.value_or(columns_.size());
    const int64_t last = *std::max_element(columns_.begin(), columns_.end());
    if (wide || last >= std::ssize(fields_)) {
      return lines_.Error("expected ", wide ? header_width_.value_or(last + 1) : last + 1,
                          " columns, but found ", Quoted(lines_.line()), "; see --edge-columns",
                          " and --skip-lines");
    }
    Entry<double> edge = {.value = 1};
    if (!ParseId(fields_[columns_[0]], edge.row) || !ParseId(fields_[columns_[1]], edge.col)) {
      return lines_.Error("expected node ids that are whole numbers from 0, but found ",
                          Quoted(lines_.line()),
                          edges_.empty() ? "; --skip-lines passes over a title" : "");
    }
    if (columns_.size() == 3 && !ParseNumber(fields_[columns_[2]], edge.value)) {
      return lines_.Error(
          "the weight is ", Quoted(fields_[columns_[2]]),
          ", but must be a number such as 1.5; or leave it out with --edge-columns");
    }
    return allowance_.Append(edges_, edge);
  }

  static bool ParseId(absl::string_view text, int64_t& id) {
    return ParseNumber(text, id) && id >= 0 && id < kTooLarge;
  }

  absl::Status CheckFirstLineIsAnEdge() const {
    if (options_.skip_lines || header_width_ || edges_.size() < 2) return absl::OkStatus();
    const char* const doubt = MayStartWithSizes()    ? " may give the numbers of nodes and edges"
                              : MayStartWithLabels() ? " may number the columns, as pandas does"
                                                     : nullptr;
    if (doubt == nullptr) return absl::OkStatus();
    return Invalid("line ", first_line_, doubt, "; pass --skip-lines ", first_line_,
                   " if it does, or --skip-lines 0 if it is an edge");
  }

  // Some lists start with "NODES EDGES" or "ROWS COLUMNS EDGES", which reads like an edge.
  bool MayStartWithSizes() const {
    const Entry<double>& first = edges_.front();
    const bool weighted = columns_.size() == 3;
    const int64_t cols = weighted ? first.col : first.row;
    const auto within = [&](const auto& edge) { return edge.row <= first.row && edge.col <= cols; };
    return edges_.size() >= 3 &&
           (weighted ? first.value : static_cast<double>(first.col)) ==
               static_cast<double>(edges_.size() - 1) &&
           std::all_of(edges_.begin() + 1, edges_.end(), within);
  }

  // pandas heads unnamed columns with "0,1" or "0,1,2". Most sorted lists start with the edge 0,1
  // too, so that one is doubted only if it comes again, or is the only edge without its reverse.
  bool MayStartWithLabels() const {
    const Entry<double>& first = edges_.front();
    if (delimiter_ != ',' || first.row != 0 || first.col != 1) return false;
    if (columns_.size() == 3) return first.value == 2;
    size_t asymmetry = 0;
    for (auto edge = edges_.begin() + 1; edge != edges_.end(); ++edge) {
      if (edge->row == 0 && edge->col == 1) return true;
      asymmetry += absl::HashOf(edge->row, edge->col) - absl::HashOf(edge->col, edge->row);
    }
    return asymmetry == 0;
  }

  // Turns the ids into indices, and gives the matrix's shape.
  absl::StatusOr<Shape> NumberNodes() {
    if (edges_.empty() && options_.nodes.empty()) {
      return Invalid("there are no edges; for an empty graph, give its size with --nodes");
    }
    int64_t lowest = edges_.empty() ? 0 : kTooLarge;
    for (const auto& edge : edges_) lowest = std::min({lowest, edge.row, edge.col});
    if (!options_.first_id && lowest > 0) {
      return Invalid("the lowest node id is ", lowest, ", so the ids may start at 0 or at 1; ",
                     "pass --first-id 0 or --first-id 1");
    }
    const int64_t first = options_.first_id.value_or(0);
    if (!edges_.empty() && lowest < first) {
      return Invalid("there is a node ", lowest, ", but --first-id is ", first);
    }
    int64_t rows = 0;
    int64_t cols = 0;
    for (auto& edge : edges_) {
      rows = std::max(rows, (edge.row -= first) + 1);
      cols = std::max(cols, (edge.col -= first) + 1);
    }
    if (options_.nodes.empty()) return Shape(2, std::max(rows, cols));
    Shape shape = {options_.nodes.front(), options_.nodes.back()};
    if (rows <= shape[0] && cols <= shape[1]) return shape;
    return Invalid("the edges need a matrix of ", rows, " x ", cols, ", but --nodes gives ",
                   shape[0], " x ", shape[1]);
  }

  // Adds the reverse of each edge, unless the file lists it.
  absl::Status Mirror(const Shape& shape) {
    constexpr int64_t kBytesPerHashedEdge = 64;
    if (shape[0] != shape[1]) return Invalid("an undirected graph takes one number as --nodes");
    const int64_t listed = std::ssize(edges_);
    RETURN_IF_ERROR(reserve_(listed * kBytesPerHashedEdge));
    absl::flat_hash_map<std::pair<int64_t, int64_t>, double> weights;
    weights.reserve(listed);
    Pacer pacer(reserve_);
    RETURN_IF_ERROR(pacer.For(listed, [&](int64_t i) {
      weights[{edges_[i].row, edges_[i].col}] += edges_[i].value;
    }));
    for (int64_t i = 0; i < listed; ++i) {
      RETURN_IF_ERROR(pacer.Count(1));
      const Entry<double> edge = edges_[i];
      if (edge.row == edge.col) continue;
      const auto reverse = weights.find({edge.col, edge.row});
      const double weight = weights.at({edge.row, edge.col});
      if (reverse != weights.end() && reverse->second == weight) continue;
      if (says_undirected_) {
        return Invalid("a comment calls the graph undirected; pass --edges undirected to add ",
                       "each edge's reverse, or --edges directed to take them as they are listed");
      }
      if (reverse != weights.end()) {
        const int64_t first = options_.first_id.value_or(0);
        return Invalid("the edge between ", edge.row + first, " and ", edge.col + first, " weighs ",
                       weight, " one way and ", reverse->second,
                       " the other, so it is not undirected");
      }
      RETURN_IF_ERROR(allowance_.Append(edges_, {edge.col, edge.row, edge.value}));
    }
    return absl::OkStatus();
  }

  Lines& lines_;
  const EdgeListOptions& options_;
  const Reserve& reserve_;
  Allowance allowance_;
  char delimiter_ = ' ';
  Fields fields_;
  std::string last_comment_;
  std::optional<size_t> header_width_;
  // Of the source, the target and any weight. Empty until they are known.
  std::vector<int64_t> columns_;
  // A comment does, and the options leave it open.
  bool says_undirected_ = false;
  int64_t first_line_ = 0;
  Entries<double> edges_;
};

}  // namespace

absl::StatusOr<Tensor> ParseEdgeList(const Input& input, const EdgeListOptions& options,
                                     const Reserve& reserve) {
  Lines lines(TextOf(input), reserve);
  // Its banner would pass for a comment, and its size for an edge.
  if (lines.Next() && absl::EndsWithIgnoreCase(lines.words()[0], "%MatrixMarket")) {
    return ParseMatrixMarket(TextOf(input), reserve);
  }
  return EdgeListParser(lines, options, reserve).Parse();
}

}  // namespace matlane::io
