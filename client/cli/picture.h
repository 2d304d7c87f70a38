#ifndef MATLANE_CLIENT_CLI_PICTURE_H_
#define MATLANE_CLIENT_CLI_PICTURE_H_

#include <cstdint>
#include <ostream>
#include <vector>

#include "matlane/dense_tensor.h"

namespace matlane::cli {

// Where a matrix of any size has something, small enough for a terminal.
class Picture {
 public:
  // `shape` has at least one dimension, and none is 0. A vector is one row, and a batch's matrices
  // lie on top of each other.
  explicit Picture(const Shape& shape);

  void Mark(int64_t row, int64_t column) {
    ++marks_[row / down_.step * across_.cells + column / across_.step];
  }

  // A cell is blank only if it has no mark, and the densest cells are the darkest.
  void Print(const char* what, std::ostream& out) const;

 private:
  // `length` positions, `step` to a cell. The last cell may have fewer.
  struct Axis {
    Axis(int64_t length, int64_t most_cells);
    double PositionsIn(int64_t cell) const;

    int64_t length;
    int64_t step;
    int64_t cells;
  };

  bool batched_;
  Axis down_;
  Axis across_;
  std::vector<int64_t> marks_;
};

}  // namespace matlane::cli

#endif  // MATLANE_CLIENT_CLI_PICTURE_H_
