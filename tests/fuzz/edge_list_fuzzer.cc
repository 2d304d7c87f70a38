// An input's first byte picks the options.

#include "tensor/io/compression.h"
#include "tensor/io/formats.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzzer.h"

namespace matlane::fuzz {

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const std::string text :
       {"# Undirected graph\n0\t1\n1\t0\n2\t2\n",
        "\xEF\xBB\xBF,\"source\",target,weight\r\n0,1,2,0.5", "% note\n3 2\n1 2\n2 3 # last",
        "1;2;3e0;4\n;;\n", "0 1 {'weight': 2}\n1.0 2e+01 {}\n"}) {
    for (const char options : {0, 1, 3, 12, 31}) {
      seeds.push_back(options + text);
      seeds.push_back(options + io::Gzip(text).value());
    }
  }
  return seeds;
}

void Try(const std::string& bytes) {
  if (bytes.empty()) return;
  io::EdgeListOptions options;
  if (bytes[0] & 1) options.first_id = 1;
  if (bytes[0] & 2) options.undirected = true;
  if (bytes[0] & 4) options.nodes = {30};
  if (bytes[0] & 8) options.columns = {3, 1, 2};
  if (bytes[0] & 16) options.skip_lines = 1;
  const auto matrix = io::ParseEdgeList(bytes.substr(1), options, SmallMemory());
  if (!matrix.ok()) return;
  // Writing checks that every entry lies within the matrix.
  RequireMatrixMarketRoundTrip(*matrix);
  Use(*matrix);
}

}  // namespace matlane::fuzz
