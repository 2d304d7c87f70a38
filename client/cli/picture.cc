#include "client/cli/picture.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "tensor/sizes.h"

namespace matlane::cli {
namespace {

// A character is about twice as tall as it is wide, so this is a square.
constexpr int64_t kMostLines = 32;
constexpr int64_t kMostCharacters = 64;

constexpr const char* kShades[] = {" ", "░", "▒", "▓", "█"};
constexpr int kDarkest = std::size(kShades) - 1;

}  // namespace

Picture::Axis::Axis(int64_t length, int64_t most_cells)
    : length(length), step(CeilDiv(length, most_cells)), cells(CeilDiv(length, step)) {}

double Picture::Axis::PositionsIn(int64_t cell) const {
  return std::min(step, length - cell * step);
}

Picture::Picture(const Shape& shape)
    : batched_(shape.size() > 2),
      down_(shape.size() >= 2 ? shape[shape.size() - 2] : 1, kMostLines),
      across_(shape.back(), kMostCharacters),
      marks_(down_.cells * across_.cells) {}

void Picture::Print(const char* what, std::ostream& out) const {
  std::vector<double> densities(marks_.size());
  for (size_t i = 0; i < marks_.size(); ++i) {
    densities[i] =
        marks_[i] / down_.PositionsIn(i / across_.cells) / across_.PositionsIn(i % across_.cells);
  }
  const double densest = *std::max_element(densities.begin(), densities.end());
  std::string edge;
  for (int64_t i = 0; i < across_.cells; ++i) edge += "─";

  out << "pattern  " << what << (batched_ ? " of all the matrices" : "") << ", " << down_.step
      << " x " << across_.step << " to a character\n┌" << edge << "┐\n";
  for (size_t i = 0; i < marks_.size(); ++i) {
    if (i % across_.cells == 0) out << "│";
    out << kShades[marks_[i] == 0 ? 0
                                  : static_cast<int>(std::ceil(densities[i] / densest * kDarkest))];
    if ((i + 1) % across_.cells == 0) out << "│\n";
  }
  out << "└" << edge << "┘\n";
}

}  // namespace matlane::cli
