#include "bench/gpu/patterns.h"

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <numeric>
#include <random>

#include "base/status.h"
#include "tensor/io/tensor_file.h"
#include "tensor/scalar.h"
#include "tests/gpu/card.h"

namespace matlane::kernels::cuda {
namespace {

using Positions = std::vector<std::pair<int32_t, int32_t>>;

Pattern FromPositions(Positions positions, int64_t side) {
  std::sort(positions.begin(), positions.end());
  positions.erase(std::unique(positions.begin(), positions.end()), positions.end());
  std::vector<int64_t> offsets(side + 1);
  std::vector<int32_t> columns;
  for (const auto& [row, col] : positions) {
    ++offsets.at(row + 1);
    columns.push_back(col);
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  return {.rows = side,
          .cols = side,
          .offset_buffer = Buffer::Adopt(std::move(offsets)),
          .column_buffer = Buffer::Adopt(std::move(columns))};
}

template <typename Predicate>
Pattern Where(int32_t side, Predicate has) {
  Positions positions;
  for (int32_t row = 0; row < side; ++row) {
    for (int32_t col = 0; col < side; ++col) {
      if (has(row, col)) positions.emplace_back(row, col);
    }
  }
  return FromPositions(std::move(positions), side);
}

// A power-law graph: each draw picks a quadrant at each level.
Pattern Rmat(int levels, std::mt19937& random) {
  std::discrete_distribution<int32_t> quadrants = {0.57, 0.19, 0.19, 0.05};
  Positions positions(size_t{16} << levels);
  for (auto& [row, col] : positions) {
    for (int level = 0; level < levels; ++level) {
      const int32_t quadrant = quadrants(random);
      row = 2 * row + quadrant / 2;
      col = 2 * col + quadrant % 2;
    }
  }
  return FromPositions(std::move(positions), int64_t{1} << levels);
}

// From a Matrix Market file of a square matrix, of which at most `most_rows` rows and columns
// count.
absl::StatusOr<Pattern> ReadPattern(const std::string& path, int64_t most_rows) {
  ASSIGN_OR_RETURN(const Tensor matrix, io::ReadTensor(path));
  const SparseTensor* coo = matrix.sparse();
  if (coo == nullptr || coo->shape[0] != coo->shape[1]) {
    return Invalid(path, " is not a square sparse matrix");
  }
  const auto index = [&](int64_t i) {
    return LoadScalar<int32_t>(coo->indices.buffer().data(), coo->indices.dtype(), i);
  };
  const int64_t side = std::min(coo->shape[0], most_rows);
  Positions positions;
  for (int64_t e = 0; e < coo->nnz(); ++e) {
    const int32_t row = index(e);
    const int32_t col = index(coo->nnz() + e);
    if (std::max(row, col) < side) positions.emplace_back(row, col);
  }
  return FromPositions(std::move(positions), side);
}

}  // namespace

std::vector<NamedPattern> StandardPatterns(const std::string& data, bool tiny) {
  std::vector<NamedPattern> patterns;
  for (const std::string name : {"pubmed", "cora", "bcsstk13"}) {
    const std::string path = absl::StrCat(data, "/", name, ".mtx");
    if (std::filesystem::exists(path)) {
      patterns.push_back({name, Must(ReadPattern(path, tiny ? 24 : INT32_MAX)), name == "pubmed"});
    } else {
      std::cerr << name << " is left out: there is no " << path << "\n";
    }
  }
  std::mt19937 random(1);
  const int32_t reach = tiny ? 2 : 128;
  const int32_t global = tiny ? 1 : 16;
  const auto in_window = [&](int32_t row, int32_t col) {
    return std::abs(row - col) <= reach || std::min(row, col) < global;
  };
  patterns.push_back({"window", Where(tiny ? 24 : 4096, in_window), true});
  patterns.push_back(
      {"pruned", Where(tiny ? 24 : 2048, [&](int32_t, int32_t) { return random() % 10 == 0; })});
  patterns.push_back({"rmat", Rmat(tiny ? 4 : 16, random), true});
  return patterns;
}

NamedPattern BlockPattern(bool tiny) {
  std::mt19937 random(1);
  Pattern pattern = Where(
      tiny ? 2 : 256, [&](int32_t row, int32_t col) { return row == col || random() % 10 == 0; });
  pattern.block_rows = pattern.block_cols = 16;
  return {"blocks", pattern};
}

std::shared_ptr<const Pattern> AlongDiagonal(const Pattern& pattern, int64_t copies) {
  std::vector<int64_t> offsets = {0};
  std::vector<int32_t> columns;
  for (int64_t copy = 0; copy < copies; ++copy) {
    for (const int64_t end : pattern.offsets().subspan(1)) {
      offsets.push_back(copy * pattern.entries() + end);
    }
    for (const int32_t col : pattern.columns()) columns.push_back(copy * pattern.cols + col);
  }
  return std::make_shared<Pattern>(Pattern{
      1, copies * pattern.rows, copies * pattern.cols, pattern.block_rows, pattern.block_cols,
      Buffer::Adopt(std::move(offsets)), Buffer::Adopt(std::move(columns))});
}

}  // namespace matlane::kernels::cuda
