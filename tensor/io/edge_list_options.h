#ifndef MATLANE_TENSOR_IO_EDGE_LIST_OPTIONS_H_
#define MATLANE_TENSOR_IO_EDGE_LIST_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <vector>

namespace matlane::io {

// What an edge list may leave open. Where it does and the option is absent, the error names the
// CLI's flag. No number is negative.
struct EdgeListOptions {
  // The id of the node in row and column 0.
  std::optional<int64_t> first_id;
  // Whether each edge stands for its reverse too.
  std::optional<bool> undirected;
  // The number of nodes, or of rows and of columns. By default the highest id decides.
  std::vector<int64_t> nodes;
  // The columns, from 1, of the source, the target and optionally the weight.
  std::vector<int64_t> columns;
  // How many lines at the start of the file are passed over.
  std::optional<int64_t> skip_lines;
};

}  // namespace matlane::io

#endif  // MATLANE_TENSOR_IO_EDGE_LIST_OPTIONS_H_
