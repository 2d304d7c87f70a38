#include "tensor/io/compression.h"
#include "tensor/io/formats.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/fuzzer.h"

namespace matlane::fuzz {

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds = SampleFiles(io::EncodeMatrixMarket);
  for (const char* rest : {"coordinate pattern symmetric\r\n% note\r\n3 3 3\r\n1 1\r\n2 1\r\n1 3",
                           "coordinate integer skew-symmetric\n2 2 1\n2 1 4\n",
                           "coordinate integer hermitian\n2.0 2 1e0\n2 1 -1.50e+02\n",
                           "array real symmetric\n2 2\n1.5D+02\n-inf\n\t nan\n",
                           "array integer skew-symmetric\n3 3\n1\n2\n3\n"}) {
    const std::string text = absl::StrCat("%%MatrixMarket matrix ", rest);
    seeds.push_back(text);
    seeds.push_back(io::Gzip(text.substr(0, 30)).value() + io::Gzip(text.substr(30)).value());
  }
  return seeds;
}

void Try(const std::string& bytes) {
  if (const auto matrix = io::ParseMatrixMarket(io::TextOf(bytes), SmallMemory()); matrix.ok()) {
    RequireMatrixMarketRoundTrip(*matrix);
    Use(*matrix);
  }
}

}  // namespace matlane::fuzz
