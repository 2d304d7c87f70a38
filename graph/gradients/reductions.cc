// The gradients of the reductions, the norms and the softmaxes.

#include <limits>

#include "graph/gradients/rules.h"
#include "graph/ops/operators.h"

namespace matlane::graph {
namespace {

using enum MapFunction;

const Shape& LastAxis() {
  static const Shape axes = {-1};
  return axes;
}

// The result's shape if its axes were kept.
Shape KeptShape(Shape shape, const std::optional<Shape>& axes) {
  if (!axes) shape.assign(shape.size(), 1);
  for (const int64_t axis : axes.value_or(Shape())) {
    if (!shape.empty()) shape[axis < 0 ? axis + shape.size() : axis] = 1;
  }
  return shape;
}

// 1 where x is the extreme, and else 0.
Term Ties(const Term& x, const Term& extreme) {
  return Where(Equal(x, extreme) | Map2(kNotEqual, x, x), 1, 0);
}

// Equal elements share the gradient.
void DifferentiateExtreme(Backward& backward, const Tensor& x, const std::optional<Shape>& axes) {
  backward.Give("x", [&] {
    const Shape kept = KeptShape(x.shape(), axes);
    const Term ties = Ties(backward.Of(x), Reshape(backward.Of(backward.result()), kept));
    return Where(ties, Reshape(backward.Grad(), kept) / Sum(ties, axes), 0);
  });
}

// `rows` is x less its mean, or x itself for the RMS norm.
void DifferentiateNorm(Backward& backward, const Term& rows, const Term& normalized, bool centered,
                       const std::optional<Tensor>& weight, double epsilon) {
  Term g = backward.Grad();
  backward.Give("x", [&] {
    const Term scaled = weight ? g * backward.Dense(*weight) : g;
    const Term along = normalized * Mean(scaled * normalized, LastAxis());
    const Term across = centered ? scaled - along - Mean(scaled, LastAxis()) : scaled - along;
    return across * Map1(kRsqrt, Mean(Map1(kSquare, rows), LastAxis()) + epsilon);
  });
  backward.Give("weight", [&] { return g * normalized; });
  backward.Give("bias", [&] { return g; });
}

}  // namespace

void DifferentiateSum(Backward& backward, const Tensor& x, const SumOptions& options) {
  backward.Give("x", [&] {
    const Term g = Reshape(backward.Of(backward.grad()), KeptShape(x.shape(), options.axis));
    return x.sparse() != nullptr ? g : BroadcastTo(g, x.shape());
  });
}

void DifferentiateMean(Backward& backward, const Tensor& x, const MeanOptions& options) {
  backward.Give("x", [&] {
    const Shape kept = KeptShape(x.shape(), options.axis);
    const int64_t count = SatProduct(x.shape()) / SatProduct(kept);
    return BroadcastTo(Reshape(backward.Grad(), kept) / static_cast<double>(count), x.shape());
  });
}

void DifferentiateMax(Backward& backward, const Tensor& x, const MaxOptions& options) {
  DifferentiateExtreme(backward, x, options.axis);
}

void DifferentiateMin(Backward& backward, const Tensor& x, const MinOptions& options) {
  DifferentiateExtreme(backward, x, options.axis);
}

void DifferentiateTopK(Backward& backward, const Tensor& x, const TopKOptions& options) {
  backward.Give("x", [&] {
    const Shape& shape = x.shape();
    if (shape.empty()) return backward.Grad();
    const size_t axis = options.axis < 0 ? options.axis + shape.size() : options.axis;
    const int64_t inner = SatProduct(std::span(shape).subspan(axis + 1));
    const DenseTensor chosen =
        backward.Check(backward.lowering().OnHost(*backward.result(1).dense()));
    std::vector<int64_t> places = backward.NewIndices(chosen.size());
    for (int64_t i = 0; i < std::ssize(places); ++i) {
      const int64_t outer = i / inner / options.k;
      places[i] = (outer * shape[axis] + chosen.elements<int64_t>()[i]) * inner + i % inner;
    }
    const Term g = Reshape(backward.Of(backward.grad()), {chosen.size()});
    return Reshape(SegmentSum(g, DenseTensor::FromVector(std::move(places)), SatProduct(shape)),
                   shape);
  });
}

void DifferentiateSegmentReduce(Backward& backward, const Tensor& x, const Tensor& index,
                                const SegmentReduceOptions& options) {
  backward.Give("x", [&] {
    if (options.reduce == Reduction::kSum) return Take(backward.Of(backward.grad()), index);
    // Each row's part in its group's result.
    Shape column(x.shape().size(), 1);
    column[0] = x.shape()[0];
    const Term parts = options.reduce == Reduction::kMean
                           ? BroadcastTo(backward.Number(1), column)
                           : Ties(backward.Of(x), Take(backward.Of(backward.result()), index));
    return Where(parts, Take(backward.Grad() / SegmentSum(parts, index, options.size), index), 0);
  });
}

void DifferentiateLayerNorm(Backward& backward, const Tensor& x, const LayerNormOptions& options) {
  const Term wide = backward.Dense(x);
  const Term normalized = backward.Apply(PlanLayerNorm(wide.tensor, {.epsilon = options.epsilon}));
  DifferentiateNorm(backward, wide - Mean(wide, LastAxis()), normalized, /*centered=*/true,
                    options.weight, options.epsilon);
}

void DifferentiateRmsNorm(Backward& backward, const Tensor& x, const RmsNormOptions& options) {
  const double epsilon = options.epsilon.value_or(x.dtype() == DType::kFloat64
                                                      ? std::numeric_limits<double>::epsilon()
                                                      : std::numeric_limits<float>::epsilon());
  const Term wide = backward.Dense(x);
  const Term normalized = backward.Apply(PlanRmsNorm(wide.tensor, {.epsilon = epsilon}));
  DifferentiateNorm(backward, wide, normalized, /*centered=*/false, options.weight, epsilon);
}

void DifferentiateSoftmax(Backward& backward, const Tensor& /*x*/, int64_t axis) {
  backward.GiveAll({"x"}, PlanSoftmaxGrad(backward.result(), backward.grad(), axis));
}

void DifferentiateLogSoftmax(Backward& backward, const Tensor& x, int64_t axis) {
  backward.Give("x", [&] {
    const Term g = backward.Grad();
    return g - backward.Apply(PlanSoftmax(backward.Dense(x).tensor, axis)) * Sum(g, Shape{axis});
  });
}

}  // namespace matlane::graph
