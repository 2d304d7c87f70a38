#include "graph/passes/cut_gemms.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "base/status.h"

namespace matlane::graph {
namespace {

// Cuts fall on multiples of this, which keeps tiles whole and addresses aligned.
constexpr int64_t kCutMultiple = 256;
constexpr int kMostTurnsPerGemm = 256;

double ProductsOf(const GemmGroup& group) {
  return 1.0 * group.count * group.m * group.n * group.k;
}

double ProductsOf(const Step& step) {
  double products = 0;
  if (const auto* gemm = std::get_if<Gemm>(&step)) {
    for (const GemmGroup& group : gemm->groups) products += ProductsOf(group);
  }
  return products;
}

template <typename View>
void Skip(View& view, int64_t elements) {
  view.data = view.data.Advanced(elements * SizeOf(view.dtype));
}

// What is left of a group from a member, a row and a column on.
GemmGroup From(GemmGroup group, int64_t member, int64_t row, int64_t col) {
  group.count -= member;
  group.m -= row;
  group.n -= col;
  Skip(group.a, group.a.Index(member, row, 0));
  Skip(group.b, group.b.Index(member, 0, col));
  Skip(group.c, group.c.Index(member, row, col));
  Skip(group.y, group.y.Index(member, row, col));
  Skip(group.scale, col);
  Skip(group.bias, col);
  for (Link<MatrixView>& link : group.chain) {
    for (MatrixView* view : {&link.operand, &link.third})
      Skip(*view, view->Index(member, row, col));
  }
  return group;
}

// Halves the group until its pieces are small enough, or cannot be halved.
absl::Status Halve(const GemmGroup& group, double most_products,
                   const std::function<absl::Status(const GemmGroup&)>& add) {
  const int64_t cut = std::max(group.m, group.n) / 2 / kCutMultiple * kCutMultiple;
  if (ProductsOf(group) <= most_products || (group.count == 1 && cut == 0)) return add(group);
  GemmGroup first = group;
  GemmGroup second;
  if (group.count > 1) {
    first.count /= 2;
    second = From(group, first.count, 0, 0);
  } else if (group.m >= group.n) {
    first.m = cut;
    second = From(group, 0, cut, 0);
  } else {
    first.n = cut;
    second = From(group, 0, 0, cut);
  }
  RETURN_IF_ERROR(Halve(first, most_products, add));
  return Halve(second, most_products, add);
}

absl::Status AppendCut(const Step& step, double most_products, const Reserve& reserve,
                       std::vector<Step>& steps) {
  most_products = std::max(most_products, ProductsOf(step) / kMostTurnsPerGemm);
  double room = -1;
  const auto add = [&](const GemmGroup& piece) {
    // Vectors may take twice what they hold.
    RETURN_IF_ERROR(reserve(2 * (sizeof(Step) + sizeof(GemmGroup)) +
                            piece.chain.size() * sizeof(Link<MatrixView>)));
    if (ProductsOf(piece) > room) {
      steps.emplace_back(Gemm());
      room = most_products;
    }
    room -= ProductsOf(piece);
    std::get<Gemm>(steps.back()).groups.push_back(piece);
    return absl::OkStatus();
  };
  for (const GemmGroup& group : std::get<Gemm>(step).groups) {
    RETURN_IF_ERROR(Halve(group, most_products, add));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CutGemms(double most_products, const Reserve& reserve, Work& work) {
  const auto is_long = [=](const Step& step) { return ProductsOf(step) > most_products; };
  if (std::none_of(work.steps.begin(), work.steps.end(), is_long)) return absl::OkStatus();
  std::vector<Step> steps = std::exchange(work.steps, {});
  const std::vector<int32_t> origins = std::exchange(work.origins, {});
  for (size_t i = 0; i < steps.size(); ++i) {
    if (is_long(steps[i])) {
      RETURN_IF_ERROR(AppendCut(steps[i], most_products, reserve, work.steps));
    } else {
      work.steps.push_back(std::move(steps[i]));
    }
    if (!origins.empty()) work.origins.resize(work.steps.size(), origins[i]);
  }
  return absl::OkStatus();
}

}  // namespace matlane::graph
