// The gradients of the map functions. Where a function has a kink or a pole, they are PyTorch's.

#include <cmath>
#include <limits>
#include <numbers>

#include "graph/gradients/rules.h"
#include "graph/ops/operators.h"
#include "graph/ops/sparse_steps.h"
#include "graph/ops/values_at.h"

namespace matlane::graph {
namespace {

using enum MapFunction;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Term OneMinus(const Term& x) { return -x + 1; }

// For x * sigmoid(u), where `slope` is x times u's derivative.
Term GateDerivative(const Term& u, const Term& slope) {
  const Term gate = Map1(kSigmoid, u);
  return (OneMinus(gate) * slope + 1) * gate;
}

// A map's operands and gradient as dense tensors. If its result is sparse, they are flat, and hold
// what the operands have at the result's positions.
class Elements {
 public:
  explicit Elements(Backward& backward)
      : backward_(backward), positions_(backward.result().sparse()) {}

  Term Of(const Tensor& x) const {
    if (positions_ == nullptr) return backward_.Dense(x);
    Term wide = backward_.Wide(x);
    if (x.sparse() == nullptr && SatProduct(x.shape()) == 1) return Reshape(wide, {});
    if (!backward_.status().ok()) return wide;
    const DenseTensor values =
        backward_.Check(ValuesAt(backward_.lowering(), wide.tensor, *positions_));
    return Reshape(backward_.Of(values), {values.size()});
  }

  void Give(const std::string& operand, absl::FunctionRef<Term()> gradient) const {
    backward_.Give(operand, [&] {
      if (positions_ == nullptr) return gradient();
      const Term values = Reshape(gradient(), positions_->values.shape());
      return backward_.Of(WithValues(*positions_, values.tensor.stored_values()));
    });
  }

 private:
  Backward& backward_;
  const SparseTensor* positions_;
};

// Equal operands share the gradient.
Term ShareOfExtreme(MapFunction loses, const Term& own, const Term& other, const Term& g) {
  return Where(Map2(loses, own, other), 0, Where(Equal(own, other), g * 0.5, g));
}

void DifferentiateClip(Backward& backward, const Tensor& a, const MapOptions& options) {
  const Elements elements(backward);
  const Term g = elements.Of(backward.grad());
  const Term x = elements.Of(a);
  const Term min = options.min ? elements.Of(*options.min) : backward.Number(-kInfinity);
  const Term max = options.max ? elements.Of(*options.max) : backward.Number(kInfinity);
  elements.Give("a", [&] { return Where(x >= min, Where(x <= max, g, 0), 0); });
  elements.Give("min", [&] { return Where((x < min) & (min < max), g, 0); });
  elements.Give("max", [&] { return Where((x > max) | (max < min), g, 0); });
}

}  // namespace

Term Chained(MapFunction function, double parameter, const Term& x, const Term& g) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  switch (function) {
    case kRelu:
      return parameter == 0 ? Where(x <= 0, 0, g) : Where(x > 0, g, g * parameter);
    case kGelu:
      return ((Map1(kErf, x * (1 / sqrt2)) + 1) * 0.5 +
              Map1(kExp, Map1(kSquare, x) * -0.5) * x * (inv_sqrtpi / sqrt2)) *
             g;
    case kGeluTanh: {
      const Term linear = x * (2 * sqrt2 * inv_sqrtpi);
      const Term cubic = Map1(kSquare, x) * 0.044715 * linear;
      return GateDerivative(cubic + linear, cubic * 3 + linear) * g;
    }
    case kSilu:
      return GateDerivative(x, x) * g;
    case kElu:
      return Where(x <= 0, Map1(kExp, x) * parameter * g, g);
    case kNegative:
      return -g;
    case kAbs:
      return Where(x > 0, g, Where(x < 0, -g, 0));
    case kSquare:
      return x * 2 * g;
    case kSqrt:
      return Map1(kRsqrt, x) * 0.5 * g;
    case kRsqrt:
      return Map1(kRsqrt, x) / x * -0.5 * g;
    case kReciprocal:
      return -Map1(kSquare, Map1(kReciprocal, x)) * g;
    case kExp:
    case kExpm1:
      return Map1(kExp, x) * g;
    case kLog:
      return g / x;
    case kLog1p:
      return g / (x + 1);
    case kSin:
      return Map1(kCos, x) * g;
    case kCos:
      return -Map1(kSin, x) * g;
    case kTanh:
      return OneMinus(Map1(kSquare, Map1(kTanh, x))) * g;
    case kErf:
      return Map1(kExp, -Map1(kSquare, x)) * (2 * inv_sqrtpi) * g;
    case kSigmoid: {
      const Term y = Map1(kSigmoid, x);
      return OneMinus(y) * y * g;
    }
    default:
      return x.backward->Apply(absl::UnimplementedError(
          absl::StrCat(kernels::InfoOf(function).name, " has no gradient")));
  }
}

void DifferentiateMap(Backward& backward, MapFunction function, const Tensor& a,
                      const MapOptions& options) {
  if (function == kClip) return DifferentiateClip(backward, a, options);
  const Elements elements(backward);
  Term g = elements.Of(backward.grad());
  // Sums read neither operand.
  const auto x = [&] { return elements.Of(a); };
  const auto b = [&] { return elements.Of(options.b.value_or(Tensor())); };
  const auto give = [&](absl::FunctionRef<Term()> of_a, absl::FunctionRef<Term()> of_b) {
    elements.Give("a", of_a);
    elements.Give("b", of_b);
  };
  switch (function) {
    case kAdd:
      return give([&] { return g; }, [&] { return g; });
    case kSubtract:
      return give([&] { return g; }, [&] { return -g; });
    case kMultiply:
      return give([&] { return g * b(); }, [&] { return g * x(); });
    case kDivide:
      return give([&] { return g / b(); }, [&] { return -(x() / b() / b()) * g; });
    case kMaximum:
    case kMinimum: {
      const MapFunction loses = function == kMaximum ? kLess : kGreater;
      return give([&] { return ShareOfExtreme(loses, x(), b(), g); },
                  [&] { return ShareOfExtreme(loses, b(), x(), g); });
    }
    case kPow:
      return give([&] { return Where(Equal(b(), 0), 0, Map2(kPow, x(), b() - 1) * b() * g); },
                  [&] {
                    return Where(Equal(x(), 0) & (b() >= 0), 0,
                                 Map2(kPow, x(), b()) * Map1(kLog, x()) * g);
                  });
    case kWhere: {
      const Tensor given = options.condition.value_or(Tensor());
      const Term condition = given.dtype() == DType::kBool && backward.result().dense() != nullptr
                                 ? backward.Of(given)
                                 : elements.Of(Map2(kNotEqual, backward.Of(given), 0).tensor);
      return give([&] { return Where(condition, g, 0); }, [&] { return Where(condition, 0, g); });
    }
    default:
      if (options.approximate == Approximation::kTanh) function = kGeluTanh;
      return elements.Give("a", [&] { return Chained(function, options.parameter, x(), g); });
  }
}

void DifferentiateDropout(Backward& backward, const Tensor& /*x*/, const DropoutOptions& options) {
  backward.Give("x", [&] { return backward.Apply(PlanDropout(backward.grad(), options)); });
}

}  // namespace matlane::graph
