// The shared suites on the emulated device: each choice of sparse kernels, in one order of threads.

#include "tests/kernels/backend_suite.h"
#include "tests/kernels/cuda/emulated_backend.h"
#include "tests/ops/operator_suite.h"

namespace matlane::kernels {
namespace {

using emulation::ThreadOrder;
using graph::OperatorTest;

BackendFactory Emulated(const char* name, SparseKernels sparse_kernels, ThreadOrder order) {
  return {name, [=] { return NewEmulatedBackend(EmulatedOptionsWith(sparse_kernels), {order}); }};
}

INSTANTIATE_TEST_SUITE_P(
    Emulated, BackendTest,
    testing::Values(Emulated("own_forward", SparseKernels::kOwn, ThreadOrder::kForward),
                    Emulated("cusparse_reverse", SparseKernels::kCusparse, ThreadOrder::kReverse),
                    Emulated("auto_shuffled", SparseKernels::kAuto, ThreadOrder::kShuffled)),
    NameOf);

INSTANTIATE_TEST_SUITE_P(
    Emulated, OperatorTest,
    testing::Values(Emulated("auto_shuffled", SparseKernels::kAuto, ThreadOrder::kShuffled),
                    Emulated("cusparse_reverse", SparseKernels::kCusparse, ThreadOrder::kReverse)),
    NameOf);

}  // namespace
}  // namespace matlane::kernels
