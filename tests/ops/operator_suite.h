// The operators, planned, lowered and run on a backend. Link matlane_operator_suite, and write
//   INSTANTIATE_TEST_SUITE_P(Cpu, OperatorTest, testing::Values(BackendFactory{...}), NameOf);

#ifndef MATLANE_TESTS_OPS_OPERATOR_SUITE_H_
#define MATLANE_TESTS_OPS_OPERATOR_SUITE_H_

#include <functional>
#include <memory>
#include <random>

#include "graph/ops/operators.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/map_plans.h"
#include "tests/support/prepare.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tensors.h"

namespace matlane::graph {

using kernels::BackendFactory, kernels::NameOf;

inline constexpr DType kFloatDTypes[] = {DType::kFloat64, DType::kFloat32, DType::kFloat16,
                                         DType::kBFloat16};
inline constexpr Layout kSparseLayouts[] = {Layout::kCoo, Layout::kCsr, Layout::kCsc, Layout::kBsr,
                                            Layout::kBsc};

class OperatorTest : public testing::TestWithParam<BackendFactory> {
 protected:
  // Runs with the outputs poisoned, and within a memory limit of 1 GiB.
  Results Run(const absl::StatusOr<Plan>& plan);
  // The first result of a call that must succeed.
  Tensor Result(const absl::StatusOr<Plan>& plan) { return Run(plan).value()[0]; }

  DenseTensor Random(const Shape& shape, DType dtype) {
    return matlane::Random(shape, dtype, random_);
  }

  // A canonical tensor of `shape`, whose rows are ragged: some empty, one full. Blocks are 2 x 3.
  SparseTensor RandomSparse(const Shape& shape, Layout layout, DType dtype, int64_t dense_dim = 0);

  // Calls `body` for every sparse layout and float dtype.
  static void ForEachKind(const std::function<void(Layout, DType)>& body);

  Backend& backend() { return *backend_; }

  std::mt19937 random_{7};

 private:
  std::unique_ptr<Backend> backend_ = GetParam().make();
};

// 1 where the tensor stores an element, and 0 elsewhere.
Numbers StoredPositions(const SparseTensor& tensor);

// Holds every element to `expected` rounded to the tensor's dtype. With `inexact`, for results that
// are more than sums of products, it allows 64 roundoffs of the arithmetic and one of the dtype, at
// the scale of 1 or of the element.
enum Exactness { kExact, kInexact };
void ExpectElements(const Tensor& actual, const Numbers& expected, Exactness exactness = kExact);

// The position of `flat` in `shape`, and the index of a position in a shape that broadcasts to it.
Shape PositionOf(int64_t flat, const Shape& shape);
int64_t IndexOf(const Shape& position, const Shape& shape);

}  // namespace matlane::graph

#endif  // MATLANE_TESTS_OPS_OPERATOR_SUITE_H_
