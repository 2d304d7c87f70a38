// Gradients against finite differences in float64, and the other dtypes against float64.

#include <numeric>

#include "graph/ops/sparse_steps.h"
#include "tests/ops/oracle.h"

namespace matlane::graph {
namespace {

using enum DType;
using Operands = std::vector<Tensor>;
using Forward = std::function<Tensor(const Operands&)>;
using Backward = std::function<std::vector<Tensor>(const Operands&, const Tensor& grad)>;

Tensor WithStored(const Tensor& x, const Numbers& values, DType dtype) {
  const DenseTensor array = Dense(x.stored_values().shape(), values, dtype);
  return x.sparse() != nullptr ? Tensor(WithValues(*x.sparse(), array)) : Tensor(array);
}

Tensor As(const Tensor& x, DType dtype) { return WithStored(x, ValuesOf(x), dtype); }

double Dot(const Numbers& a, const Numbers& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// `grad` weights the result's elements into one loss. Each operand's gradient must predict the
// loss's slope along random directions.
void CheckGradients(const Operands& operands, const Tensor& grad, const Forward& forward,
                    const Backward& backward, std::mt19937& random) {
  constexpr double kStep = 1e-5;
  const std::vector<Tensor> gradients = backward(operands, grad);
  ASSERT_EQ(gradients.size(), operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    SCOPED_TRACE(testing::Message() << "operand " << i);
    const Numbers values = ValuesOf(operands[i]);
    ASSERT_TRUE(Identical(WithStored(gradients[i], values, kFloat64), operands[i]));
    for (int trial = 0; trial < 2; ++trial) {
      Numbers direction(values.size());
      for (double& step : direction) step = std::uniform_real_distribution<double>(-1, 1)(random);
      const auto loss = [&](double step) {
        Operands moved = operands;
        moved[i] = WithStored(operands[i], Axpby(1, values, step, direction), kFloat64);
        return Dot(ElementsOf(forward(moved)), ElementsOf(grad));
      };
      EXPECT_NEAR(Dot(ValuesOf(gradients[i]), direction),
                  (loss(kStep) - loss(-kStep)) / (2 * kStep), 1e-8);
    }
  }
}

void CheckNarrowDTypes(const Operands& operands, const Tensor& grad, const Backward& backward,
                       Exactness exactness) {
  const std::vector<Tensor> wide = backward(operands, grad);
  for (DType dtype : {kFloat32, kFloat16, kBFloat16}) {
    Operands narrow;
    for (const Tensor& operand : operands) narrow.push_back(As(operand, dtype));
    const std::vector<Tensor> gradients = backward(narrow, As(grad, dtype));
    for (size_t i = 0; i < wide.size(); ++i) {
      EXPECT_EQ(gradients[i].dtype(), dtype);
      ExpectElements(gradients[i], ElementsOf(wide[i]), exactness);
    }
  }
}

TEST_P(OperatorTest, MaskedMatmulGradient) {
  for (Layout layout : kSparseLayouts) {
    for (bool shared : {false, true}) {
      SCOPED_TRACE(testing::Message() << LayoutName(layout) << " " << shared);
      const MaskedMatmulOptions o = {shared, 2, 0.5};
      const Shape shape = {2, 4, 6};
      const Operands operands = {Random({2, 4, 3}, kFloat64),
                                 Random(shared ? Shape{2, 6, 3} : Shape{2, 3, 6}, kFloat64),
                                 RandomSparse(shared ? Shape{4, 6} : shape, layout, kFloat64)};
      const Forward forward = [&](const Operands& in) {
        return Result(PlanMaskedMatmul(in[0], in[1], in[2], o));
      };
      const Backward backward = [&](const Operands& in, const Tensor& grad) {
        return Run(PlanMaskedMatmulGrad(in[0], in[1], in[2], grad, o)).value();
      };
      // Dense; on another pattern; and on the result's own.
      for (const Tensor& grad :
           Operands{Random(shape, kFloat64), RandomSparse(shape, Layout::kCsc, kFloat64),
                    forward(operands)}) {
        CheckGradients(operands, grad, forward, backward, random_);
      }
      CheckNarrowDTypes(operands, Random(shape, kFloat64), backward, kExact);
    }
  }
}

TEST_P(OperatorTest, SoftmaxGradient) {
  const Shape shape = {2, 4, 6, 2};
  Operands inputs = {Random(shape, kFloat64)};
  for (Layout layout : kSparseLayouts)
    inputs.emplace_back(RandomSparse(shape, layout, kFloat64, 1));
  for (const Tensor& x : inputs) {
    for (int axis = 0; axis < 4; ++axis) {
      SCOPED_TRACE(testing::Message() << LayoutName(x.layout()) << " " << axis);
      const Forward forward = [&](const Operands& in) { return Result(PlanSoftmax(in[0], axis)); };
      const Backward from_result = [&](const Operands& y, const Tensor& grad) {
        return Run(PlanSoftmaxGrad(y[0], grad, axis)).value();
      };
      const Tensor grad = axis % 2 == 0 ? Tensor(Random(shape, kFloat64))
                                        : RandomSparse(shape, Layout::kCoo, kFloat64, 1);
      CheckGradients(
          {x}, grad, forward,
          [&](const Operands& in, const Tensor& g) { return from_result({forward(in)}, g); },
          random_);
      if (axis == 1) CheckNarrowDTypes({x}, grad, from_result, kExact);
    }
  }
}

TEST_P(OperatorTest, SparseMatmulGradient) {
  struct Case {
    Shape a, b, c;
    bool trans_a = false;
  };
  for (Layout layout : kSparseLayouts) {
    for (const Case& s : std::vector<Case>{{{4, 6}, {2, 6, 3}, {4, 1}},
                                           {{2, 4, 6}, {4, 3}, {2, 1, 3}, true},
                                           {{2, 4, 6}, {6}, {4}},
                                           {{4, 6}, {0, 6, 3}, {3}},
                                           {{4, 0}, {0, 2}, {}}}) {
      SCOPED_TRACE(testing::Message() << LayoutName(layout) << " " << FormatShape(s.b));
      const Operands operands = {RandomSparse(s.a, layout, kFloat64), Random(s.b, kFloat64),
                                 Random(s.c, kFloat64)};
      const Forward forward = [&](const Operands& in) {
        return Result(PlanSparseMatmul(in[0], in[1], {in[2], 2, 0.5, s.trans_a}));
      };
      const Backward backward = [&](const Operands& in, const Tensor& grad) {
        return Run(PlanSparseMatmulGrad(in[0], in[1], grad, {in[2], 2, 0.5, s.trans_a})).value();
      };
      const Tensor grad = Random(forward(operands).shape(), kFloat64);
      CheckGradients(operands, grad, forward, backward, random_);
      CheckNarrowDTypes(operands, grad, backward, kExact);
    }
  }
}

TEST_P(OperatorTest, GradientOfASharedOperandIsNotHeldOncePerMember) {
  constexpr int64_t kSide = 20'000;
  const SparseTensor a = Coo({kSide, 1, kSide}, {3, 9, 0, 0, 5, 5}, {2, 4});
  const std::vector<Tensor> grads =
      Run(PlanSparseMatmulGrad(a, Filled({kSide, 1}, 3), Filled({kSide, 1, 1}, 1), {})).value();
  EXPECT_EQ(ValuesOf(grads[0]), Numbers(2, 3));
  Numbers db(kSide);
  db[5] = 6;
  ExpectElements(grads[1], db);
}

TEST_P(OperatorTest, AttentionGradient) {
  for (Layout layout : kSparseLayouts) {
    for (const Shape& mask_shape : {Shape{4, 6}, Shape{2, 4, 6}, Shape{4, 4, 6}}) {
      SCOPED_TRACE(testing::Message() << LayoutName(layout) << " " << FormatShape(mask_shape));
      const SparseTensor mask = RandomSparse(mask_shape, layout, kBool);
      SparseAttentionOptions o = {.heads = 2};
      if (mask_shape.size() == 2)
        o = {2, 0.75, Dense({2, 6}, {1, 0, 1, 1, 1, 1, 0, 1, 1, 1, 0, 1}), Random({4, 6}, kBool)};
      const Operands operands = {Random({2, 4, 6}, kFloat64), Random({2, 6, 6}, kFloat64),
                                 Random({2, 6, 4}, kFloat64)};
      const Backward backward = [&](const Operands& in, const Tensor& grad) {
        return Run(PlanSparseAttentionGrad(in[0], in[1], in[2], mask, grad, o)).value();
      };
      const Tensor grad = Random({2, 4, 4}, kFloat64);
      CheckGradients(
          operands, grad,
          [&](const Operands& in) {
            return Result(PlanSparseAttention(in[0], in[1], in[2], mask, o));
          },
          backward, random_);
      CheckNarrowDTypes(operands, grad, backward, kInexact);
    }
  }
}

}  // namespace
}  // namespace matlane::graph
