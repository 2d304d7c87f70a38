#include "kernels/cpu/cpu_backend.h"
#include "kernels/reference/reference_backend.h"
#include "tests/ops/operator_suite.h"

namespace matlane::kernels {

INSTANTIATE_TEST_SUITE_P(Host, OperatorTest,
                         testing::Values(BackendFactory{"reference", NewReferenceBackend},
                                         BackendFactory{"cpu", [] { return NewCpuBackend(2); }}),
                         NameOf);

}  // namespace matlane::kernels
