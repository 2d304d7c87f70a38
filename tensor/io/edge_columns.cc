#include "tensor/io/edge_columns.h"

#include <algorithm>
#include <initializer_list>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"

namespace matlane::io {
namespace {

// The first column with one of the names, or the header's size. "FromNodeId" counts as "from".
int64_t FindColumn(const Fields& header, std::initializer_list<absl::string_view> names) {
  const auto named = [&](absl::string_view field) {
    std::string name = absl::AsciiStrToLower(field);
    std::erase_if(name, [](char c) { return c == '_' || c == ' '; });
    const absl::string_view stem = absl::StripSuffix(absl::StripSuffix(name, "id"), "node");
    return std::find(names.begin(), names.end(), stem) != names.end();
  };
  return std::find_if(header.begin(), header.end(), named) - header.begin();
}

int64_t SourceColumn(const Fields& header) {
  return FindColumn(header, {"source", "src", "from", "row"});
}

int64_t TargetColumn(const Fields& header) {
  return FindColumn(header, {"target", "dst", "dest", "destination", "to", "col", "column"});
}

}  // namespace

char DelimiterOf(absl::string_view line) {
  line = line.substr(0, line.find_first_of("#%{", 1));
  for (const char delimiter : {'\t', ';', ','}) {
    // "1, 2" has a comma between its ids even if a tab follows it.
    if (delimiter == '\t' && (absl::StrContains(line, ",\t") || absl::StrContains(line, ";\t"))) {
      continue;
    }
    if (absl::StrContains(absl::StripAsciiWhitespace(line), delimiter)) return delimiter;
  }
  return ' ';
}

void SplitFields(absl::string_view line, char delimiter, Fields& fields) {
  constexpr size_t kMostFields = 4096;
  fields.clear();
  for (size_t end = 0; end < line.size() && fields.size() < kMostFields; ++end) {
    const size_t start = end;
    for (bool quoted = false; end < line.size(); ++end) {
      const char c = line[end];
      quoted ^= c == '"';
      if (quoted) continue;
      if (c == delimiter || (delimiter == ' ' && c == '\t')) break;
      if ((c == '#' || c == '%') && end > 0 && absl::ascii_isspace(line[end - 1])) {
        line = line.substr(0, end);
        break;
      }
    }
    absl::string_view field = absl::StripAsciiWhitespace(line.substr(start, end - start));
    if (field.size() >= 2 && field.front() == '"' && field.back() == '"') {
      field = absl::StripAsciiWhitespace(field.substr(1, field.size() - 2));
    }
    if (delimiter != ' ' || !field.empty()) fields.push_back(field);
  }
  while (!fields.empty() && fields.back().empty()) fields.pop_back();
}

bool IsHeader(const Fields& fields) {
  if (fields.size() >= 3 && fields[0].empty() && fields[1] == "0" && fields[2] == "1") return true;
  const auto numeric = [](absl::string_view field) {
    return !field.empty() && (absl::ascii_isdigit(field[0]) || absl::StrContains("+-.", field[0]));
  };
  return std::none_of(fields.begin(), fields.end(), numeric);
}

bool NamesSourceAndTarget(const Fields& header) {
  return std::max(SourceColumn(header), TargetColumn(header)) < std::ssize(header);
}

std::vector<int64_t> ColumnsByName(const Fields& header) {
  const int64_t count = std::ssize(header);
  const int64_t source = SourceColumn(header);
  const int64_t target = TargetColumn(header);
  const int64_t weight =
      FindColumn(header, {"weight", "weights", "w", "value", "val", "data", "rating"});
  // pandas leaves its index unnamed.
  const int64_t first = header[0].empty() ? 1 : 0;
  const bool both_named = NamesSourceAndTarget(header);
  if (both_named && weight < count) return {source, target, weight};
  if (both_named && count - first == 2) return {source, target};
  if (source == first + 1 || target == first) return {};
  if (count - first == 2 && weight == count) return {first, first + 1};
  if (count - first == 3 && weight == first + 2) return {first, first + 1, weight};
  return {};
}

}  // namespace matlane::io
