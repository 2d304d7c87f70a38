#include "client/cli/files.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/status.h"
#include "tensor/sizes.h"

namespace matlane::cli {

std::vector<Flag> EdgeListFlags() {
  return {{"--first-id", "INTEGER", "The id of an edge list's first node; needed unless 0 occurs"},
          {"--edges", "directed|undirected", "undirected adds each edge's reverse"},
          {"--nodes", "N|ROWS,COLUMNS", "The matrix's size; by default the highest id decides"},
          {"--edge-columns", "LIST", "The columns, from 1, of source, target and any weight"},
          {"--skip-lines", "INTEGER", "Lines to pass over at the start of an edge list"}};
}

io::ReadOptions ReadOptionsOf(Arguments& in) {
  const auto count = [&](const char* name) {
    const std::optional<int64_t> number = in.Integer(name);
    if (number.value_or(0) < 0) in.Reject(name, "at least 0");
    return number;
  };
  const auto list = [&](const char* name, size_t shortest, int64_t least, const char* expected) {
    Shape numbers = in.Integers(name).value_or(Shape());
    const bool fits =
        (numbers.size() == shortest || numbers.size() == shortest + 1) &&
        std::all_of(numbers.begin(), numbers.end(), [&](int64_t n) { return n >= least; });
    if (in.Has(name) && !fits) in.Reject(name, expected);
    return numbers;
  };
  io::EdgeListOptions edges = {
      .first_id = count("--first-id"),
      .nodes = list("--nodes", 1, 0, "a number of nodes, or ROWS,COLUMNS"),
      .columns = list("--edge-columns", 2, 1, "SOURCE,TARGET or SOURCE,TARGET,WEIGHT, from 1"),
      .skip_lines = count("--skip-lines")};
  if (std::set(edges.columns.begin(), edges.columns.end()).size() < edges.columns.size()) {
    in.Reject("--edge-columns", "different columns");
  }
  if (in.Has("--edges")) {
    edges.undirected = in.Text("--edges") == "undirected";
    if (!*edges.undirected && in.Text("--edges") != "directed") {
      in.Reject("--edges", "directed or undirected");
    }
  }
  return {.edge_list = edges, .allow_pipe = true};
}

Reserve MachineMemory() {
  const int64_t limit = SatMul(sysconf(_SC_PHYS_PAGES), sysconf(_SC_PAGESIZE));
  return [limit, total = int64_t{0}](int64_t bytes) mutable {
    total = SatAdd(total, bytes);
    if (total <= limit) return absl::OkStatus();
    return Exhausted("reading it needs ", FormatBytes(total), ", but this machine has ",
                     FormatBytes(limit), " of memory");
  };
}

}  // namespace matlane::cli
