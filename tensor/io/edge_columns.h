// The columns of an edge list: where they lie in a line, and what a header says that they hold.

#ifndef MATLANE_TENSOR_IO_EDGE_COLUMNS_H_
#define MATLANE_TENSOR_IO_EDGE_COLUMNS_H_

#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"

namespace matlane::io {

using Fields = std::vector<absl::string_view>;

// A tab, a semicolon, a comma, or a space, which stands for any run of spaces and tabs.
char DelimiterOf(absl::string_view line);

// Splits a line at the delimiters outside quotes. Drops a final comment and final empty fields.
void SplitFields(absl::string_view line, char delimiter, Fields& fields);

// A header has no number, except that pandas numbers the columns after its unnamed index.
bool IsHeader(const Fields& fields);

bool NamesSourceAndTarget(const Fields& header);

// The columns, from 0, of the source, the target and any weight. Empty unless the header, which
// has a field, makes them plain.
std::vector<int64_t> ColumnsByName(const Fields& header);

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_EDGE_COLUMNS_H_
