// Dense arithmetic in double precision that shares no code with the operators.

#ifndef MATLANE_TESTS_OPS_ORACLE_H_
#define MATLANE_TESTS_OPS_ORACLE_H_

#include <cmath>
#include <utility>

#include "tests/ops/operator_suite.h"

namespace matlane::graph {

// a' b' of the given shape, with the batch dimensions broadcast.
inline Numbers Product(const Tensor& a, bool trans_a, const Tensor& b, bool trans_b,
                       const Shape& shape) {
  const Numbers left = ElementsOf(a);
  const Numbers right = ElementsOf(b);
  const size_t row = shape.size() - 2;
  Numbers product(SatProduct(shape));
  for (int64_t i = 0; i < std::ssize(product); ++i) {
    for (int64_t l = 0; l < a.shape().rbegin()[trans_a ? 1 : 0]; ++l) {
      Shape in_a = PositionOf(i, shape);
      Shape in_b = in_a;
      in_a[row + 1] = in_b[row] = l;
      if (trans_a) std::swap(in_a[row], in_a[row + 1]);
      if (trans_b) std::swap(in_b[row], in_b[row + 1]);
      product[i] += left[IndexOf(in_a, a.shape())] * right[IndexOf(in_b, b.shape())];
    }
  }
  return product;
}

// `elements`, of shape `from`, broadcast to `to`.
inline Numbers Expanded(const Numbers& elements, const Shape& from, const Shape& to) {
  Numbers expanded(SatProduct(to));
  for (int64_t i = 0; i < std::ssize(expanded); ++i) {
    expanded[i] = elements[IndexOf(PositionOf(i, to), from)];
  }
  return expanded;
}

inline Numbers Expanded(const Tensor& x, const Shape& to) {
  return Expanded(ElementsOf(x), x.shape(), to);
}

inline Numbers Axpby(double alpha, Numbers x, double beta, const Numbers& y) {
  for (size_t i = 0; i < x.size(); ++i) x[i] = alpha * x[i] + beta * y[i];
  return x;
}

inline Numbers Times(Numbers x, const Numbers& y) {
  for (size_t i = 0; i < x.size(); ++i) x[i] *= y[i];
  return x;
}

// The softmax along `axis` over the stored positions, for moderate values.
inline Numbers MaskedSoftmax(const Numbers& x, const Numbers& stored, const Shape& shape,
                             int axis) {
  Shape reduced = shape;
  reduced[axis] = 1;
  Numbers y(x.size());
  Numbers sums(SatProduct(reduced));
  const auto sum_of = [&](int64_t i) -> double& {
    return sums[IndexOf(PositionOf(i, shape), reduced)];
  };
  for (int64_t i = 0; i < std::ssize(x); ++i) sum_of(i) += y[i] = stored[i] * std::exp(x[i]);
  for (int64_t i = 0; i < std::ssize(x); ++i) y[i] = stored[i] == 0 ? 0 : y[i] / sum_of(i);
  return y;
}

}  // namespace matlane::graph

#endif  // MATLANE_TESTS_OPS_ORACLE_H_
